//! Finds the nodes that repeat an earlier one.

use std::{borrow::Cow, collections::hash_map::Entry};

use rustc_hash::FxHashMap;

use super::{
    editor::Editor,
    nodes::output,
    scopes::ScopeId,
    terms::{self, Recipe},
};
use crate::{
    graph::{Attribute, Constant, Node, Operand, ValueId},
    infer::Size,
};

/// Operators that may give another result at each call.
const RANDOM: [&str; 7] =
    ["Bernoulli", "Dropout", "Multinomial", "RandomNormal", "RandomNormalLike", "RandomUniform", "RandomUniformLike"];

/// All that a node's result depends on.
#[derive(PartialEq, Eq, Hash)]
pub(super) struct Computation {
    /// The operator's row in the table.
    operator: usize,
    inputs: Vec<Option<Input>>,
    attributes: Vec<(Cow<'static, str>, Constant)>,
}

#[derive(PartialEq, Eq, Hash)]
enum Input {
    Operand(Operand),
    Scalar(Element),
    List(Vec<Element>),
}

/// Sizes are equal by their values, wherever they were read.
#[derive(PartialEq, Eq, Hash)]
enum Element {
    Size(Size),
    Given(ValueId),
}

impl Computation {
    /// It is `None` unless the node is a standard one with one result, which its inputs and attributes decide.
    pub fn of(editor: &Editor, node: &Node) -> Option<Self> {
        let schema = node.op.schema().filter(|schema| schema.standard && !RANDOM.contains(&schema.name))?;
        // `dim` needs a `Shape` of its own.
        if !matches!(node.outputs[..], [Some(_)]) || node.op.is("Shape") || editor.has_narrow_result(node) {
            return None;
        }
        let mut attributes = Vec::new();
        for (name, attribute) in &node.attributes {
            let Attribute::Data(_, constant) = attribute else { return None };
            attributes.push((name.clone(), constant.clone()));
        }
        let inputs = node.inputs.iter().map(|input| input.as_ref().map(|input| Input::of(editor, input))).collect();
        Some(Self { operator: schema.row, inputs, attributes })
    }
}

impl Input {
    fn of(editor: &Editor, operand: &Operand) -> Self {
        let Some(terms) = terms::to_rebuild(editor, operand) else { return Self::Operand(operand.clone()) };
        let element = |term: &terms::Term| match term.recipe {
            Recipe::Given(value) => Element::Given(value),
            _ => Element::Size(term.size.clone()),
        };
        match &terms[..] {
            [only] if editor.rank(operand) == Some(0) => Self::Scalar(element(only)),
            _ => Self::List(terms.iter().map(element).collect()),
        }
    }
}

/// The result of each computation that a module has made so far.
#[derive(Default)]
pub(super) struct EqualNodes(FxHashMap<(ScopeId, Computation), Operand>);

impl EqualNodes {
    /// The result of an equal node in the same module. If there is none, this one is noted.
    pub fn find(&mut self, editor: &Editor, node: &Node) -> Option<Operand> {
        match self.0.entry((editor.scope_of(node), Computation::of(editor, node)?)) {
            Entry::Occupied(earlier) => Some(earlier.get().clone()),
            Entry::Vacant(place) => {
                place.insert(output(node)?);
                None
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use crate::tidy::testing::assert_tidies;

    #[test]
    fn equal_nodes_merge_inside_one_module_unless_they_are_random() {
        assert_tidies(
            "x: [n]",
            &[
                ("a = Neg(x); b = Neg(x); y = Add(a, b)", "a = Neg(x); y = Add(a, a)"),
                ("p/a = Neg(x); q/b = Neg(x); y = Add(p/a, q/b)", ""),
                ("a = Elu(x, alpha=2.0); b = Elu(x); y = Add(a, b)", ""),
                ("a = Mul(x, 0.0); b = Mul(x, -0.0); y = Add(a, b)", ""),
                ("a = RandomNormalLike(x); b = RandomNormalLike(x); y = Add(a, b)", ""),
            ],
        );
    }
}
