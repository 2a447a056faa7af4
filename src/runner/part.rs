//! Runs some nodes of a graph in a session of their own.

use rustc_hash::FxHashMap;

use super::made_up::run_within;
use crate::{
    Arena, Datum, Options, Port, Result, Shape, ValueType,
    graph::{Body, Graph, Node, Operand, ValueId},
    runtime::{Engine, Named},
};

/// A value that some nodes read from outside, with what is known of it.
pub(super) struct Inlet {
    pub value: ValueId,
    /// The type that the value has in a run, for where the graph does not tell it.
    pub kind: Option<ValueType>,
    pub shape: Shape,
}

impl Inlet {
    /// It takes any data of the type of this one.
    pub fn like(value: ValueId, datum: &Datum) -> Self {
        Self { value, kind: kind_of(datum), shape: Shape::ANY }
    }
}

fn kind_of(datum: &Datum) -> Option<ValueType> {
    match datum {
        Datum::Tensor(tensor) => Some(ValueType::Tensor(tensor.element_type())),
        Datum::Sequence(items) => Some(ValueType::Sequence(Box::new(kind_of(items.first()?)?))),
        Datum::Map(_) | Datum::Absent => None,
    }
}

pub(super) struct Part {
    engine: Engine,
}

impl Part {
    /// The nodes are in order, and `inlets` hold every value that they read and do not make.
    pub fn start(
        graph: &Graph,
        nodes: &[&Node],
        inlets: &[Inlet],
        outputs: &[ValueId],
        options: &Options,
    ) -> Result<Self> {
        let mut body = Body {
            params: inlets.iter().map(|inlet| inlet.value).collect(),
            nodes: nodes.iter().map(|&node| node.clone()).collect(),
            results: outputs.iter().copied().map(Operand::Value).collect(),
            ..Body::default()
        };
        // The values get new numbers, so that the cost of a part does not grow with the graph around it.
        let (mut part, mut numbers) =
            (Graph { opsets: graph.opsets.clone(), ..Graph::default() }, FxHashMap::default());
        body.for_each_value_mut(&mut |value| {
            let kind = &graph.values[*value].kind;
            *value = *numbers.entry(*value).or_insert_with(|| part.add_value(Default::default(), kind.clone()));
        });
        for (position, inlet) in inlets.iter().enumerate() {
            let kind = graph.values[inlet.value].kind.clone().or_else(|| inlet.kind.clone());
            part.inputs.push(Port { name: format!("inlet@{position}"), kind, shape: inlet.shape.clone() });
        }
        for (position, &output) in outputs.iter().enumerate() {
            let kind = graph.values[output].kind.clone();
            part.outputs.push(Port { name: format!("outlet@{position}"), kind, shape: Shape::ANY });
        }
        // An output would keep the session's whole arena alive.
        Ok(Self { engine: Engine::of_graph(Graph { body, ..part }, &options.clone().arena(Arena::Off))? })
    }

    /// `inputs` has one for each inlet. Of the model's own inputs in `given`, those count that replace a weight.
    pub fn run(&self, inputs: &[Datum<'static>], given: &Named<'static>) -> Result<Vec<Datum<'static>>> {
        let names = self.engine.inputs().iter().map(|port| port.name.clone());
        let mut named: Named = names.zip(inputs.iter().cloned()).collect();
        for port in self.engine.optional_inputs() {
            named.extend(given.iter().find(|(name, _)| *name == port.name).cloned());
        }
        Ok(run_within(None, &self.engine, &named)?.into_iter().map(|(_, datum)| datum).collect())
    }
}

/// All of a graph that some values need, with those as its outputs.
pub(super) fn up_to(graph: &Graph, results: Vec<Operand>) -> Graph {
    let port =
        |(place, result)| Port { name: format!("outlet@{place}"), kind: graph.type_of(result), shape: Shape::ANY };
    let mut start = Graph { outputs: results.iter().enumerate().map(port).collect(), ..graph.clone() };
    start.body.results = results;
    start.body.prune(&mut graph.by_value(false));
    start
}
