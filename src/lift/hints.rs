//! Gives each value of the graph a meaning, from which variables, parameters and results get their names.
//!
//! Every word of a meaning is true of its value, and comes from the model's own names, from a formula or from a shape.
//! A definition that several instances share uses only the words that hold in all of them.

mod attention;
mod flow;
mod given;
mod instances;
mod masks;
mod meaning;
mod operators;
mod sizes;
mod uses;
mod weights;

use rustc_hash::FxHashMap;

pub(super) use self::{
    attention::{Part, Parts},
    flow::{Flow, ints, number},
    meaning::{MAIN_VALUE, Meaning, Sort},
    operators::{enlarges, outputs_nouns},
    uses::descriptive,
    weights::WeightId,
};
use self::{given::Given, masks::Masks, sizes::Sizes};
use super::{
    operation::Operation,
    ports::PortFields,
    tree::{ByClass, ClassId, Reason, Step, Tree},
};
use crate::{
    ElementType,
    graph::{ByValue, Constant, Node, ValueId},
};

pub(super) struct Hints<'a> {
    tree: &'a Tree<'a>,
    meanings: ByValue<Meaning>,
    /// For each class of several instances, what they agree on, by the values of the first.
    agreed: ByClass<FxHashMap<ValueId, Meaning>>,
    weights: FxHashMap<WeightId, &'static str>,
}

impl<'a> Hints<'a> {
    pub fn of(tree: &'a Tree<'a>, ports: &PortFields) -> Self {
        let flow = Flow::of(tree);
        let mut meanings = Evidence::of(tree, ports, &flow).meanings();
        instances::tell_apart(tree, &mut meanings);
        let agreed = instances::agreed(tree, &meanings);
        Self { tree, weights: weights::by_use(&flow, &meanings), meanings, agreed }
    }

    /// What a value of a class's first instance means in every instance.
    pub fn meaning(&self, class: ClassId, value: ValueId) -> &Meaning {
        self.agreed[class].get(&value).unwrap_or(&self.meanings[value])
    }

    /// What a weight is, where its use says more than the operator that reads it.
    pub fn weight(&self, weight: &Constant) -> Option<&'static str> {
        self.weights.get(&WeightId::of(weight)).copied()
    }

    /// Whether a class takes a value only to add it to what the layers before have made of it.
    pub fn is_residual(&self, class: ClassId, value: ValueId) -> bool {
        let (unit, meaning) = (self.tree.first(class), self.meaning(class, value));
        let adds_it = |operation: &Operation| {
            uses::adds(operation.node) && flow::inputs(operation.node).any(|read| read == value)
        };
        meaning.is_residual
            && meaning.roles.is_empty()
            && unit.interface.inputs.contains(&(value, 1))
            && unit.steps.iter().filter_map(Step::operation).any(adds_it)
    }

    /// The place of the input that a function works on, as against those that steer it.
    pub fn main_value(&self, class: ClassId, inputs: &[ValueId]) -> Option<usize> {
        // A formula works on whatever it is given, even if that is always the query.
        let is_formula = self.tree.first(class).reason == Reason::Idiom;
        let is_candidate = |meaning: &Meaning| meaning.may_be_main() || is_formula && meaning.sort == Sort::Activation;
        let candidates = inputs.iter().enumerate().filter(|(_, value)| is_candidate(self.meaning(class, **value)));
        // The main one has come the longest way.
        candidates.max_by_key(|(_, value)| self.meaning(class, **value).depth).map(|(place, _)| place)
    }
}

/// All that speaks of the values, before it is put together.
struct Evidence<'a> {
    flow: &'a Flow<'a>,
    given: Given,
    attention: Parts,
    masks: Masks,
    sizes: Sizes<'a>,
}

impl<'a> Evidence<'a> {
    fn of(tree: &Tree, ports: &PortFields, flow: &'a Flow<'a>) -> Self {
        let attention = Parts::of(flow);
        let sizes = Sizes::of(flow, &attention);
        Self {
            given: Given::of(tree, ports, flow),
            masks: Masks::of(flow, &sizes, attention.is_found()),
            flow,
            attention,
            sizes,
        }
    }

    fn meanings(&self) -> ByValue<Meaning> {
        let graph = self.flow.graph;
        let mut meanings = graph.by_value(Meaning::default());
        for value in graph.values.indices().filter(|&value| self.flow.producer(value).is_none()) {
            meanings[value] = self.meaning(value, &Meaning::default());
        }
        for &node in &self.flow.nodes {
            for &value in node.outputs.iter().flatten() {
                meanings[value] = self.meaning(value, &self.inherited(node, value, &meanings));
            }
        }
        meanings
    }

    /// The words come in the order of their strength.
    fn meaning(&self, value: ValueId, inherited: &Meaning) -> Meaning {
        let mut meaning = Meaning { sort: self.flow.sort(value), depth: self.flow.depth[value], ..Meaning::default() };
        self.given.add_name(value, &mut meaning);
        self.attention.add_role(value, &mut meaning);
        self.sizes.add_words(value, &mut meaning);
        self.masks.add_qualified(value, &mut meaning);
        meaning.inherit_roles(inherited);
        self.masks.add_words(value, &mut meaning);
        self.attention.add_bias(value, &mut meaning);
        operators::add_roles(self.flow, value, &mut meaning);
        uses::add_roles(self.flow, value, &mut meaning);
        self.given.add_modules(value, &mut meaning);
        operators::add_descriptions(self.flow, value, &mut meaning);
        self.given.add_scopes(value, &mut meaning);
        meaning.inherit_descriptions(inherited);
        self.given.add_fallbacks(self.flow, value, &mut meaning);
        meaning
    }

    /// What an output means because it is an earlier value in another form, or one of two that mean the same.
    fn inherited(&self, node: &Node, value: ValueId, meanings: &ByValue<Meaning>) -> Meaning {
        if node.op.is("If") {
            let mut results = flow::alternatives(node, value);
            let first = results.next().map(|result| meanings[result].clone()).unwrap_or_default();
            return results.fold(first, |agreed, result| agreed.shared_with(&meanings[result]));
        }
        let is_bool = |value: ValueId| self.flow.element(value) == Some(ElementType::Bool);
        match self.flow.same_data(node) {
            Some(source) if !is_bool(source) && is_bool(value) => meanings[source].as_truth_value(),
            // A list of sizes that is laid out anew is no longer a shape or the pads of anything.
            Some(source) if meanings[source].sort != Sort::Sizes || node.op.is("Cast") => meanings[source].lasting(),
            _ => Meaning::default(),
        }
    }
}

#[cfg(test)]
mod testing {
    use super::*;
    use crate::{
        graph::sample,
        lift::{Style, structure::group, weight_names::WeightNames},
    };

    /// `expected` lists values of a [`sample`] graph with their first wish, as in `v1=query v2=x`.
    #[track_caller]
    pub fn assert_named(nodes: &str, expected: &str) {
        let graph = sample::graph(nodes);
        let tree = group::by_scope(&graph, &WeightNames::of(&graph), Style::Structured);
        let hints = Hints::of(&tree, &PortFields::of(&graph, Style::Structured));
        let found = expected.split_whitespace().map(|pair| {
            let name = pair.split('=').next().unwrap();
            let value = graph.values.position(|info| info.name == name).unwrap();
            format!("{name}={}", hints.meanings[value].wishes()[0])
        });
        assert_eq!(found.collect::<Vec<_>>(), expected.split_whitespace().collect::<Vec<_>>());
    }
}

#[cfg(test)]
mod tests {
    use super::testing::assert_named;

    #[test]
    fn a_name_passes_to_the_same_data_and_no_further() {
        assert_named(
            "style: [n, 8]; v1 = Unsqueeze(style, [0]); v2 = Slice(v1, [0], [3], [2]); v3 = Exp(v1); v4 = Mul(v2, v2); v3, v4",
            "v1=style v2=x v3=x",
        );
    }

    #[test]
    fn the_result_of_a_branch_means_what_both_sides_do() {
        let branches = |other: &str| {
            format!(
                "c: bool[]; v0: [n]; v3 = If(c, then_branch={{v1 = Softmax(v0)}}, else_branch={{v2 = {other}(v0)}}); v4 = Abs(v3)"
            )
        };
        assert_named(&branches("Softmax"), "v3=probabilities");
        assert_named(&branches("Exp"), "v3=x");
    }
}
