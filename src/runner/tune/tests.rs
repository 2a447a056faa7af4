//! Runs the search end to end, with real errors and with a cost model instead of timing.

use std::{fs, sync::Arc};

use clap::{Args, Command, FromArgMatches};
use rustc_hash::FxHashMap;
use tempfile::TempDir;

use super::*;
use crate::{
    Shape, Tensor,
    graph::{Graph, NodeSource, Site, Stored, proto, sample},
    runner::distance::compute_output_error,
    runtime::{Engine, Placing},
    tensor_file,
};

const SAMPLE_COUNT: usize = 16;

/// Only matmuls and convolutions take time, and those of `int8-matmul` and `int8-conv` take the least.
fn estimate_module_times(graph: &Graph) -> FxHashMap<String, f64> {
    let mut times = FxHashMap::default();
    graph.body.for_each_node(&mut |node| {
        *times.entry(node.source.module().to_owned()).or_default() += match node.op.name() {
            "MatMulIntegerToFloat" | "QLinearConv" => 0.25,
            "MatMul" | "MatMulNBits" | "Conv" => 1.0,
            _ => 0.0,
        };
    });
    times
}

fn generate_floats(seed: u64, count: usize) -> Vec<f32> {
    let mut random = fastrand::Rng::with_seed(seed);
    (0..count).map(|_| 2.0 * random.f32() - 1.0).collect()
}

/// A [`sample`] graph with random weights, in which the producer of `block/y` is in the module `block`.
fn build_graph(nodes: &str) -> Graph {
    let mut graph = sample::graph(nodes);
    graph.outputs.iter_mut().for_each(|output| output.shape = Shape::ANY);
    for node in &mut graph.body.nodes {
        let name = proto::text(&graph.values[node.outputs[0].unwrap()].name);
        let module = name.rsplit_once('/').map_or("", |(module, _)| module);
        node.source = NodeSource::Call { site: Site::caller(), module: module.into() };
    }
    let mut seed = 100;
    graph.body.for_each_constant_mut(&mut |constant| {
        if !constant.is_literal() {
            seed += 1;
            let random = Stored::floats(constant.stored.shape.clone(), &generate_floats(seed, constant.stored.count()));
            constant.stored = Arc::new(Stored { name: constant.stored.name.clone(), ..random });
        }
    });
    graph
}

struct Tuning {
    directory: TempDir,
    graph: Graph,
    input_shape: Vec<usize>,
}

impl Tuning {
    fn new(nodes: &str, input_shape: &[usize]) -> Self {
        let tuning =
            Self { directory: TempDir::new().unwrap(), graph: build_graph(nodes), input_shape: input_shape.into() };
        for index in 0..SAMPLE_COUNT {
            let path = tuning.directory.path().join(format!("samples/{index}/x.npy"));
            tensor_file::write(path, &tuning.generate_input(index as u64)).unwrap();
        }
        tuning
    }

    fn generate_input(&self, seed: u64) -> Tensor<'static, f32> {
        Tensor::new(self.input_shape.clone(), generate_floats(seed, self.input_shape.iter().product())).unwrap()
    }

    fn get_plan_path(&self) -> PathBuf {
        self.directory.path().join("model.plan")
    }

    fn tune(&self, max_error: f64) -> TuneResult {
        let (sample_directory, plan_path) = (self.directory.path().join("samples"), self.get_plan_path());
        let arguments = [
            "tune".to_owned(),
            "model.rs".to_owned(),
            "--threads=1".to_owned(),
            format!("--max-error={max_error}"),
            format!("--samples={}", sample_directory.display()),
            format!("--output={}", plan_path.display()),
        ];
        let matches = TuneFlags::augment_args(Command::new("tune")).try_get_matches_from(arguments).unwrap();
        let flags = TuneFlags::from_arg_matches(&matches).unwrap();
        let samples = Samples::read(&flags.samples, &self.graph).unwrap();
        let trials = Trials::new(self.graph.clone(), samples, flags.session.options()).unwrap();
        search_and_write_plan(&trials.with_cost_model(estimate_module_times), None, &flags).unwrap()
    }

    /// The error of the written plan on an input that is not among the samples.
    fn measure_error(&self) -> f64 {
        let mut tuned = self.graph.clone();
        Plan::open(self.get_plan_path()).unwrap().apply(&mut tuned).unwrap();
        let [expected, actual] = [self.graph.clone(), tuned].map(|graph| {
            let engine = Engine::of_graph(graph, &crate::Options::new().threads(1)).unwrap();
            let inputs = vec![("x".to_owned(), self.generate_input(SAMPLE_COUNT as u64).into())];
            engine.run(inputs, Placing::default()).unwrap().swap_remove(0).1
        });
        compute_output_error(&expected, &actual).unwrap()
    }
}

#[track_caller]
fn assert_contains(text: &str, parts: &[&str]) {
    for part in parts {
        assert!(text.contains(part), "`{part}` is not in:\n{text}");
    }
}

/// The sine amplifies the quantization error of the module `sensitive`.
const NETWORK: &str = "x: [n, 4, 6, 6]; stem/c = Conv(x, u[8, 4, 3, 3]); stem/r = Relu(stem/c); \
    block/c = Conv(stem/r, v[8, 8, 1, 1]); f = Flatten(block/c); head/y = MatMul(f, w[128, 32]); \
    g = Flatten(x); sensitive/p = MatMul(g, s[144, 32]); m = Mul(sensitive/p, 50.0); e = Sin(m); \
    k = Mul(e, 20.0); y = Add(head/y, k)";

#[test]
fn the_int8_search_quantizes_the_modules_that_fit_the_tolerance() {
    let tuning = Tuning::new(NETWORK, &[8, 4, 6, 6]);
    let result = tuning.tune(0.05);
    assert!(result.has_plan, "{}", result.text);
    assert_contains(
        &result.text,
        &["2.29 times as fast", "int8-conv bits=8 in 2", "int8-matmul bits=8 in 1", "without them: `sensitive`"],
    );
    assert!((1e-4..0.05).contains(&tuning.measure_error()));

    let mut edited = build_graph(&NETWORK.replace("stem/c = Conv(x,", "z = Mul(x, 4.0); stem/c = Conv(z,"));
    let error = Plan::open(tuning.get_plan_path()).unwrap().apply(&mut edited).unwrap_err();
    assert_contains(&error.to_string(), &["stale", "tune again"]);
}

#[test]
fn tune_replaces_only_its_own_unedited_plan() {
    let tuning = Tuning::new("x: [n, 32]; y = MatMul(x, w[32, 32])", &[8, 32]);
    assert!(tuning.tune(0.05).has_plan);
    let plan_path = tuning.get_plan_path();
    check_output(&plan_path, Vec::new(), false).unwrap();
    fs::write(&plan_path, fs::read_to_string(&plan_path).unwrap().replace("bits=8", "bits=7")).unwrap();
    assert_contains(&check_output(&plan_path, Vec::new(), false).unwrap_err().to_string(), &["not an unedited plan"]);
}

#[test]
fn a_tolerance_of_zero_allows_only_exact_rewrites() {
    let nodes = "x: [n, 1]; s = Mul(x, 4.0); i = Cast(s, to=7); e = Equal(i, [0, 1, 2, 3]); c = Cast(e, to=1); \
        y = MatMul(c, w[4, 5])";
    let tuning = Tuning::new(&format!("{nodes}; z = MatMul(y, v[5, 5])"), &[20, 1]);
    let parts = ["Error: 0 on 12 samples, and 0 on 4", "fold-one-hot in 1", "Integers were not tried"];
    assert_contains(&tuning.tune(0.0).text, &parts);
    assert_eq!(tuning.measure_error(), 0.0);
}

#[test]
fn an_all_zero_activation_excludes_only_its_convolution_and_is_reported() {
    let nodes = "x: [n, 4, 6, 6]; a = Sub(x, 2.0); zero = Relu(a); block/dead = Conv(zero, u[8, 4, 3, 3], b[8]); \
        block/live = Conv(x, v[8, 4, 3, 3]); y = Add(block/dead, block/live)";
    let tuning = Tuning::new(nodes, &[8, 4, 6, 6]);
    let reason = "1 convolution with an input or result that is zero on all tuning samples, in `block`";
    assert_contains(&tuning.tune(0.05).text, &[reason]);
    assert_contains(&fs::read_to_string(tuning.get_plan_path()).unwrap(), &["int8-conv block bits=8 ranges=off,-"]);
    assert!((1e-4..0.05).contains(&tuning.measure_error()));
}
