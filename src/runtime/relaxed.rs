//! A second session for runs whose inputs disagree on a symbolic dimension.
//!
//! ONNX Runtime takes dimensions of one name to be equal when it reuses buffers and fuses nodes, so such a run may fail although
//! the graph broadcasts that input. Whether it fails depends on how much the runtime can infer, which differs between a model,
//! its source and an entry of the start cache. This session has no names. It is created when a run first needs it.

use std::sync::{Mutex, OnceLock, PoisonError};

use super::{
    Options,
    load::{Prepared, list_files},
    loaded::Loaded,
    settings::Settings,
};
use crate::{Dim, Result, Shape, graph::Graph};

pub(super) struct RelaxedSession {
    graph: Graph,
    options: Options,
    session: OnceLock<Loaded>,
    creation_lock: Mutex<()>,
}

impl RelaxedSession {
    /// Returns `None` if no two axes of the inputs share a name.
    pub fn prepare(graph: &Graph, options: &Options) -> Option<Self> {
        let create = || Self {
            graph: graph.clone(),
            options: options.clone(),
            session: OnceLock::new(),
            creation_lock: Mutex::new(()),
        };
        graph.has_shared_dimension_name().then(create)
    }

    /// The session, if an earlier run has created it.
    pub fn get(&self) -> Option<&Loaded> {
        self.session.get()
    }

    pub fn get_or_create(&self) -> Result<&Loaded> {
        let _guard = self.creation_lock.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(session) = self.get() {
            return Ok(session);
        }
        let session = self.create_session()?;
        Ok(self.session.get_or_init(|| session))
    }

    fn create_session(&self) -> Result<Loaded> {
        list_files(&self.graph).iter().try_for_each(|file| file.check_unchanged())?;
        let mut graph = self.graph.clone();
        graph.inputs.iter_mut().chain(&mut graph.outputs).for_each(|port| remove_names(&mut port.shape));
        // An exporter derived these from the equality too.
        graph.values.iter_mut().for_each(|value| remove_names(&mut value.shape));
        Prepared::of(&graph)?.load(Settings::new(&self.options, None)?, &self.options)
    }
}

fn remove_names(shape: &mut Shape) {
    for dim in shape.0.iter_mut().flatten().filter(|dim| matches!(dim, Dim::Named(_))) {
        *dim = Dim::Unknown;
    }
}

#[cfg(all(test, feature = "runtime"))]
mod tests {
    use crate::{
        Options, Result, Tensor,
        graph::sample,
        runtime::{Engine, Named, Placing},
    };

    #[test]
    fn an_input_broadcasts_although_it_shares_a_dimension_name() -> Result<()> {
        let graph =
            sample::graph("x: [b, 2]; z: [b, 2]; a = Neg(z); s = Add(x, a); t = Sin(s); u = Mul(s, t); y = Neg(u)");
        let cache = tempfile::tempdir()?;
        let create_inputs = |z_rows: usize| -> Result<Named> {
            let [x, z] = [3, z_rows].map(|rows| Tensor::new([rows, 2], vec![1.0_f32; 2 * rows]));
            Ok(vec![("x".into(), x?.into()), ("z".into(), z?.into())])
        };
        for options in [Options::new(), Options::new().cache(cache.path()), Options::new().cache(cache.path())] {
            let engine = Engine::of_graph(graph.clone(), &options)?;
            let error = engine.run(create_inputs(2)?, Placing::default()).unwrap_err().to_string();
            assert!(error.contains("`x`") && error.contains("`z`"), "{error}");
            assert!(!engine.has_relaxed_session(), "inputs that cannot fit created a session");
            for z_rows in [1, 3, 1] {
                let y = engine.run(create_inputs(z_rows)?, Placing::default())?.remove(0).1.into_tensor()?;
                assert_eq!(y.into_typed::<f32>()?.as_slice()?, [0.0; 6]);
            }
            assert!(engine.has_relaxed_session());
        }
        let mut engine = Engine::of_graph(graph, &Options::new().profile(true))?;
        engine.run(create_inputs(1)?, Placing::default())?;
        assert!(engine.profile().is_err_and(|error| error.to_string().contains("differ in a dimension")));
        Ok(())
    }
}
