//! A model or a source as `compare` and `diff` see it: a graph whose nodes know their modules.

use std::{
    io,
    path::{Path, PathBuf},
    sync::Arc,
};

use serde_json::{Value as Json, json};

use super::{
    Source,
    args::{SideFlags, WeightFlags, is_source},
    both::{Both, Which},
    verify::model_of,
};
use crate::{
    Plan, Result,
    files::folder_of,
    graph::{
        ByValue, Graph, Node, NodeSource, Operand,
        decode::decode_file_for,
        fingerprint::Version,
        recording::{PlanContext, Probes},
    },
    tidy::tidy,
    trace::raise_opset,
};

/// The path of the module that makes each value.
pub(crate) type Places = ByValue<Arc<str>>;

/// Gives the places in a model's graph. Only the command can tell them, since it has the lifter.
pub(crate) type PlaceFinder<'a> = &'a dyn Fn(Which, &Graph) -> Result<Places>;

#[derive(Clone)]
pub(super) struct Side {
    /// The model or the source, as the user named it.
    pub path: PathBuf,
    pub is_source: bool,
    pub graph: Graph,
    /// The graph as its file or its source has it, if `graph` has been tidied or raised.
    pub original: Option<Graph>,
    pub places: Places,
    /// Those that it came with. The graph may have been raised to the other side's.
    pub opsets: Vec<(String, i64)>,
    /// What is done to the graph before it runs.
    pub plan: Option<Plan>,
    pub plan_context: PlanContext,
    /// The files that hold the weights.
    pub weight_files: Vec<PathBuf>,
}

impl Side {
    /// `sources` are those among the two sides, in their order. A source that stands on both sides is there once.
    pub fn open_both(flags: &SideFlags, sources: &[Source], find_places: PlaceFinder) -> Result<Both<Self>> {
        let paths = flags.paths();
        let compiled = Both { a: sources.first(), b: sources.last() };
        let mut sides = Both::try_from_fn(|which| match compiled[which].filter(|_| is_source(paths[which])) {
            Some(source) => Self::of_source(source, paths[which], &flags.weights_of(which)?, paths[which.other()]),
            None => Self::of_model(paths[which], sources.first(), &|graph| find_places(which, graph)),
        })?;
        let newest = sides.a.graph.opsets.get("").max(sides.b.graph.opsets.get("")).copied().unwrap_or(1);
        sides.a.raise_opset(newest);
        sides.b.raise_opset(newest);
        Ok(sides)
    }

    fn new(path: &Path, graph: Graph, places: Places) -> Self {
        let opsets = graph.used_opsets().into_iter().map(|(domain, version)| (domain.into(), version)).collect();
        Self {
            path: path.into(),
            is_source: false,
            graph,
            original: None,
            places,
            opsets,
            plan: None,
            plan_context: PlanContext::default(),
            weight_files: Vec::new(),
        }
    }

    /// In one opset, an attribute that has become an input shows as no difference. A graph that cannot be raised stays.
    fn raise_opset(&mut self, version: i64) {
        if self.graph.opsets.get("") >= Some(&version) {
            return;
        }
        let mut raised = self.graph.clone();
        if raise_opset(&mut raised, version).is_err() {
            return;
        }
        // A new node lies where its input is made.
        let known = self.places.len();
        self.places.resize(raised.values.len(), Arc::default());
        raised.body.for_each_node(&mut |node| {
            let input = node.inputs.iter().flatten().find_map(Operand::value);
            for &output in node.outputs.iter().flatten().filter(|output| output.index() >= known) {
                self.places[output] = input.map(|input| self.places[input].clone()).unwrap_or_default();
            }
        });
        let before = std::mem::replace(&mut self.graph, raised);
        self.original.get_or_insert(before);
    }

    /// A source whose own weights are not beside it takes those of the model on the other side.
    fn of_source(source: &Source, path: &Path, flags: &WeightFlags, other: &Path) -> Result<Self> {
        let has_own = source.origin.embedded.is_some() || folder_of(path).join(source.origin.file()).exists();
        let model = flags.model.clone().or_else(|| (!has_own && !is_source(other)).then(|| model_of(other)));
        let weights = source.weights(&[folder_of(path)], &WeightFlags { model, overrides: flags.overrides.clone() })?;
        let graph = (source.record)(&weights, Probes::None)?.graph;
        let places = places_in_source(&graph);
        let plan = source.origin.plan.map(str::parse).transpose()?;
        Ok(Self {
            is_source: true,
            plan,
            plan_context: source.origin.get_plan_context(),
            weight_files: weights.files().to_vec(),
            ..Self::new(path, graph, places)
        })
    }

    /// Beside a source, a model is read as that source's lift has read it, so that tidying shows as no difference.
    fn of_model(path: &Path, source: Option<&Source>, find_places: &dyn Fn(&Graph) -> Result<Places>) -> Result<Self> {
        let model =
            decode_file_for(&model_of(path), source.map_or(Version::CURRENT, |source| source.origin.version()))?;
        let tidied =
            source.is_none_or(|source| source.origin.is_tidied()).then(|| tidy(&model.graph)).transpose()?.flatten();
        let (graph, original) = match tidied {
            Some(tidied) => (tidied, Some(model.graph)),
            None => (model.graph, None),
        };
        let places = find_places(&graph)?;
        Ok(Self { original, weight_files: model.files, ..Self::new(path, graph, places) })
    }

    pub fn module_of(&self, node: &Node) -> &str {
        node.first_output().map_or("", |value| &self.places[value])
    }

    /// The path, and for a source the files of its weights.
    pub fn describe(&self) -> String {
        let files: Vec<String> = self.weight_files.iter().map(|file| file.display().to_string()).collect();
        let has_weights = self.is_source && !files.is_empty();
        let weights = if has_weights { format!(", with the weights in {}", files.join(", ")) } else { String::new() };
        format!("{}{}{weights}", self.path.display(), if self.plan.is_some() { ", under a plan" } else { "" })
    }

    /// A [`sample`](crate::graph::sample) graph, in which the value `up/y` lies in the module `up`.
    #[cfg(test)]
    pub fn sample(text: &str) -> Self {
        let graph = crate::graph::sample::graph(text);
        let place = |name: &[u8]| String::from_utf8_lossy(name).rsplit_once('/').map_or("", |(path, _)| path).into();
        let places = graph.values.iter().map(|value| place(&value.name)).collect();
        Self::new(Path::new(""), graph, places)
    }
}

impl Both<Side> {
    /// The side whose modules and lines a report speaks of: a source if there is one, and of two the later.
    pub(super) fn leading(&self) -> Which {
        if self.b.is_source { Which::B } else { Which::A }
    }
}

pub(super) fn places_in_source(graph: &Graph) -> Places {
    let mut places = graph.by_value(Arc::default());
    graph.body.for_each_node(&mut |node| {
        if let NodeSource::Call { module, .. } = &node.source {
            node.outputs.iter().flatten().for_each(|&output| places[output] = module.clone());
        }
    });
    places
}

/// What the command writes to a compiled program about the model on the other side.
pub(crate) fn places_as_json(untidied: &Places, tidied: Option<&Places>) -> Json {
    let list = |places: &Places| places.iter().map(|path| &**path).collect::<Json>();
    json!({ "untidied": list(untidied), "tidied": tidied.map(list) })
}

/// Reads that from standard input.
pub(super) fn places_from_command(_: Which, graph: &Graph) -> Result<Places> {
    let sent: Json = serde_json::from_reader(io::stdin().lock()).unwrap_or_default();
    let paths = sent[if graph.is_tidied { "tidied" } else { "untidied" }].as_array().into_iter().flatten();
    let places: Places = paths.filter_map(Json::as_str).map(Arc::from).collect();
    if places.len() != graph.values.len() {
        bail!(Io, "the model changed while it was in use; run the command again");
    }
    Ok(places)
}
