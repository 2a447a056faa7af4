//! A graph as pairing reads it: a list of steps, from all its subgraphs, with the weights that they read.

use std::{hash::Hash, sync::Arc};

use index_vec::IndexVec;
use rustc_hash::{FxHashMap, FxHashSet};
use xxhash_rust::xxh3::Xxh3Default;

use crate::{
    ElementType, ValueType,
    graph::{Attribute, Body, ByValue, Constant, Node, Operand, Stored, ValueId},
    runner::side::Side,
};

/// Operators that give their first input again, more coarsely or in another type.
const RECODINGS: [&str; 4] = ["QuantizeLinear", "DequantizeLinear", "DynamicQuantizeLinear", "Identity"];
/// Operators that only lay a weight out for its reader.
const LAYOUTS: [&str; 5] = ["Transpose", "Reshape", "Squeeze", "Unsqueeze", "Cast"];

/// Operators that stand for another, beside those whose names start with `QLinear`.
const STAND_INS: [(&str, &str); 9] = [
    ("Gemm", "MatMul"),
    ("QGemm", "MatMul"),
    ("MatMulInteger", "MatMul"),
    ("MatMulIntegerToFloat", "MatMul"),
    ("DynamicQuantizeMatMul", "MatMul"),
    ("MatMulNBits", "MatMul"),
    ("ConvInteger", "Conv"),
    ("DynamicQuantizeLSTM", "LSTM"),
    ("GatherBlockQuantized", "Gather"),
];

#[derive(Clone, Copy, PartialEq)]
pub(in crate::runner) enum Detail {
    EveryNode,
    /// Nodes that only quantise or cast floats are no steps, and scales and zero points are no inputs.
    BeyondQuantization,
}

index_vec::define_index_type! {
    /// A step comes after those that it reads, and after those of its subgraphs.
    pub(in crate::runner) struct StepId = u32;
}

index_vec::define_index_type! {
    /// The weights are in the order of their first uses.
    pub(in crate::runner) struct WeightId = u32;
}

pub(in crate::runner) struct Flow<'g> {
    pub side: &'g Side,
    pub steps: IndexVec<StepId, Step<'g>>,
    pub weights: IndexVec<WeightId, Weight<'g>>,
    pub results: Vec<Input>,
    pub makers: ByValue<Option<StepId>>,
    pub readers: ByValue<Vec<StepId>>,
    /// For a value whose node is no step, what it stands for.
    origins: ByValue<Option<Input>>,
    /// For a step's result that is quantised, or that is next, the first value that has it as floats again.
    pub floats: ByValue<Option<ValueId>>,
    /// The scales that dynamic quantisation computes, alone or times those of a weight.
    dynamic_scales: FxHashSet<ValueId>,
    weight_ids: FxHashMap<*const Stored, WeightId>,
    detail: Detail,
}

pub(in crate::runner) struct Step<'g> {
    pub node: &'g Node,
    /// The node's operator, or the one that it stands for.
    pub operator: &'g str,
    /// The node's inputs, then the weights among its attributes, and then the results of its subgraphs.
    pub inputs: Vec<Input>,
    /// A hash of the node's own operator, its literals and its attributes.
    pub settings: u64,
}

#[derive(Clone, Copy, PartialEq)]
pub(in crate::runner) enum Input {
    Value(ValueId),
    Weight(WeightId),
    /// A literal, a gap, a scale or a zero point.
    Setting,
}

pub(in crate::runner) struct Weight<'g> {
    pub stored: &'g Stored,
    pub readers: Vec<StepId>,
}

impl Input {
    pub fn value(self) -> Option<ValueId> {
        if let Self::Value(value) = self { Some(value) } else { None }
    }
}

impl Step<'_> {
    pub fn values(&self) -> impl DoubleEndedIterator<Item = ValueId> {
        self.inputs.iter().filter_map(|input| input.value())
    }

    pub fn reads_weights(&self) -> bool {
        self.inputs.iter().any(|input| matches!(input, Input::Weight(_)))
    }
}

impl<'g> Flow<'g> {
    pub fn of(side: &'g Side, detail: Detail) -> Self {
        let graph = &side.graph;
        let mut flow = Self {
            side,
            steps: IndexVec::new(),
            weights: IndexVec::new(),
            results: Vec::new(),
            makers: graph.by_value(None),
            readers: graph.by_value(Vec::new()),
            origins: graph.by_value(None),
            floats: graph.by_value(None),
            dynamic_scales: FxHashSet::default(),
            weight_ids: FxHashMap::default(),
            detail,
        };
        flow.add_body(&graph.body);
        flow.results = graph.body.results.iter().map(|result| flow.input(result)).collect();
        flow
    }

    pub fn is_step(&self, node: &Node) -> bool {
        node.first_output().is_some_and(|output| self.makers[output].is_some())
    }

    pub fn weight_id(&self, constant: &Constant) -> Option<WeightId> {
        self.weight_ids.get(&Arc::as_ptr(&constant.stored)).copied().filter(|_| !constant.is_literal())
    }

    /// The module of the first step that reads a weight.
    pub fn module_of(&self, weight: WeightId) -> &'g str {
        self.weights[weight].readers.first().map_or("", |&reader| self.side.module_of(self.steps[reader].node))
    }

    pub fn is_float(&self, value: ValueId) -> bool {
        let kind = self.side.graph.values[value].kind.as_ref();
        kind.and_then(ValueType::tensor_element).is_some_and(ElementType::is_float)
    }

    fn add_body(&mut self, body: &'g Body) {
        for node in &body.nodes {
            node.bodies().for_each(|inner| self.add_body(inner));
            if self.detail == Detail::EveryNode || !self.see_through(node) {
                self.add_step(node);
            }
        }
    }

    /// Notes what a node's results stand for, if it is to be no step.
    fn see_through(&mut self, node: &'g Node) -> bool {
        let (Some(Some(first)), Some(output)) = (node.inputs.first(), node.first_output()) else { return false };
        let (name, values) = (node.op.name(), || node.inputs.iter().flatten().filter_map(Operand::value));
        let is_scale = |value: ValueId| self.dynamic_scales.contains(&value);
        let is_integer_product = |value: ValueId| {
            let maker = self.origin(value).value().and_then(|origin| self.makers[origin]);
            maker.is_some_and(|maker| self.steps[maker].node.op.name().ends_with("Integer"))
        };
        let is_weight = match first {
            Operand::Value(value) => matches!(self.origins[*value], Some(Input::Weight(_))),
            Operand::Constant(constant) => !constant.is_literal(),
        };
        let mut is_scaled = name == "DequantizeLinear";
        let origin = match name {
            _ if RECODINGS.contains(&name) => self.input(first),
            _ if LAYOUTS.contains(&name) && is_weight && node.inputs.iter().skip(1).flatten().all(is_literal) => {
                self.input(first)
            }
            "Cast"
                if self.is_float(output) && values().any(|value| self.is_float(value) || is_integer_product(value)) =>
            {
                self.input(first)
            }
            // Dynamic quantisation multiplies its scale by the weight's, and the product of integers by both.
            "Mul" if values().any(is_scale) => {
                is_scaled = true;
                values().find(|&value| !is_scale(value)).map_or(Input::Setting, |value| self.origin(value))
            }
            _ => return false,
        };
        for &other in node.outputs.iter().flatten() {
            self.origins[other] = Some(if other == output { origin } else { Input::Setting });
        }
        match name {
            "DynamicQuantizeLinear" => self.dynamic_scales.extend(node.outputs.get(1).copied().flatten()),
            "Mul" if origin == Input::Setting => self.dynamic_scales.extend([output]),
            _ => {}
        }
        if let Some(origin) = origin.value().filter(|_| is_scaled) {
            self.floats[origin].get_or_insert(output);
        }
        true
    }

    fn add_step(&mut self, node: &'g Node) {
        let name = node.op.name();
        let stand_in = STAND_INS.iter().find(|(own, _)| *own == name).map(|(_, plain)| *plain);
        let operator = stand_in.or(name.strip_prefix("QLinear")).filter(|_| self.detail != Detail::EveryNode);
        let mut inputs = Vec::new();
        for (slot, input) in node.inputs.iter().enumerate() {
            let formal = node.op.schema().and_then(|schema| schema.input(slot)).map_or("", |formal| formal.name);
            let is_for_quantization = operator.is_some() && (formal.contains("scale") || formal.contains("zero_point"));
            inputs.push(
                input.as_ref().filter(|_| !is_for_quantization).map_or(Input::Setting, |input| self.input(input)),
            );
        }
        for (_, attribute) in &node.attributes {
            match attribute {
                Attribute::Data(_, constant) if constant.is_literal() => {}
                Attribute::Data(_, constant) => inputs.push(self.weight(constant)),
                Attribute::Graph(body) => inputs.extend(body.results.iter().map(|result| self.input(result))),
            }
        }
        let step = self.steps.next_idx();
        for input in &inputs {
            let readers = match *input {
                Input::Value(value) => &mut self.readers[value],
                Input::Weight(weight) => &mut self.weights[weight].readers,
                Input::Setting => continue,
            };
            if readers.last() != Some(&step) {
                readers.push(step);
            }
        }
        node.outputs.iter().flatten().for_each(|&output| self.makers[output] = Some(step));
        self.steps.push(Step { node, operator: operator.unwrap_or(name), inputs, settings: settings(node) });
    }

    /// What a value stands for, which is itself if a step makes it.
    pub fn origin(&self, value: ValueId) -> Input {
        self.origins[value].unwrap_or(Input::Value(value))
    }

    fn input(&mut self, operand: &'g Operand) -> Input {
        match operand {
            Operand::Value(value) => self.origin(*value),
            Operand::Constant(constant) if constant.is_literal() => Input::Setting,
            Operand::Constant(constant) => self.weight(constant),
        }
    }

    fn weight(&mut self, constant: &'g Constant) -> Input {
        let add = || self.weights.push(Weight { stored: &constant.stored, readers: Vec::new() });
        Input::Weight(*self.weight_ids.entry(Arc::as_ptr(&constant.stored)).or_insert_with(add))
    }
}

fn is_literal(operand: &Operand) -> bool {
    operand.constant().is_some_and(Constant::is_literal)
}

fn settings(node: &Node) -> u64 {
    fn literal(constant: Option<&Constant>) -> impl Hash {
        constant.filter(|constant| constant.is_literal()).map(|own| (own.stored.element, &own.stored.shape, own))
    }
    let mut hasher = Xxh3Default::new();
    (node.op.domain(), node.op.name()).hash(&mut hasher);
    // The parts of a `Split` may be given by nothing but their number.
    node.op.is("Split").then_some(node.outputs.len()).hash(&mut hasher);
    for input in node.given_inputs() {
        input.as_ref().map(|input| literal(input.constant())).hash(&mut hasher);
    }
    for (name, attribute) in &node.attributes {
        name.hash(&mut hasher);
        match attribute {
            Attribute::Data(_, constant) => literal(Some(constant)).hash(&mut hasher),
            Attribute::Graph(body) => {
                body.results.iter().for_each(|result| literal(result.constant()).hash(&mut hasher))
            }
        }
    }
    hasher.digest()
}
