//! Follows each element of a list of sizes back to the tensor that it was read from and the arithmetic that made it.
//!
//! The nodes that slice, join and reorder such lists are then needless, since [`size_reads`](super::size_reads) can
//! spell each list anew where it is used.

use std::rc::Rc;

use super::{
    editor::Editor,
    nodes::{input, number, numbers},
    scopes::{ROOT, ScopeId},
};
use crate::{
    ElementType, ValueType,
    graph::{Constant, Node, Op, Operand, Stored, ValueId},
    infer::{Facts, Size, apply_rule},
};

/// The most elements that a literal or a call of `dims` holds.
const LONGEST_LIST: usize = 16;
/// Longer arithmetic keeps its nodes, so that no term takes long to walk.
const MOST_OPERATIONS: usize = 12;

/// Operators that move elements, each with the first and the last input that they take them from.
const MOVING: [(&str, [usize; 2]); 12] = [
    ("Cast", [0, 0]),
    ("Concat", [0, usize::MAX]),
    ("Expand", [0, 0]),
    ("Flatten", [0, 0]),
    ("Gather", [0, 0]),
    ("Identity", [0, 0]),
    ("Reshape", [0, 0]),
    ("Slice", [0, 0]),
    ("Squeeze", [0, 0]),
    ("Transpose", [0, 0]),
    ("Unsqueeze", [0, 0]),
    ("Where", [1, 2]),
];

const ARITHMETIC: [&str; 8] = ["Add", "Div", "Max", "Min", "Mod", "Mul", "Neg", "Sub"];

/// One element of a small tensor of integers.
#[derive(Clone)]
pub(super) struct Term {
    /// Its proven value.
    pub size: Size,
    /// Its value if the inputs' declarations hold.
    pub declared: Size,
    /// The scope that computed it in the model.
    pub scope: ScopeId,
    pub recipe: Recipe,
}

#[derive(Clone)]
pub(super) enum Recipe {
    Number,
    Read {
        tensor: Operand,
        axis: usize,
    },
    Arithmetic(Op, Rc<[Term]>),
    /// A scalar that is not followed further.
    Given(ValueId),
}

impl Term {
    pub fn number(number: i64) -> Self {
        Self { size: number.into(), declared: number.into(), scope: ROOT, recipe: Recipe::Number }
    }

    pub fn given(&self) -> Option<Operand> {
        if let Recipe::Given(value) = self.recipe { Some(Operand::Value(value)) } else { None }
    }

    pub fn for_each_read(&self, visit: &mut impl FnMut(&Self)) {
        match &self.recipe {
            Recipe::Read { .. } if self.size.number().is_none() => visit(self),
            Recipe::Arithmetic(_, operands) => operands.iter().for_each(|operand| operand.for_each_read(visit)),
            _ => {}
        }
    }

    fn fits_32_bits(&self) -> bool {
        match &self.recipe {
            Recipe::Number => self.size.number().is_some_and(|number| i32::try_from(number).is_ok()),
            Recipe::Read { .. } => true,
            Recipe::Arithmetic(..) | Recipe::Given(_) => false,
        }
    }

    fn operations(&self) -> usize {
        let Recipe::Arithmetic(_, operands) = &self.recipe else { return 0 };
        1 + operands.iter().map(Self::operations).sum::<usize>()
    }
}

/// The terms of a literal, of a value that is followed, or of any scalar of `i64`.
pub(super) fn of(editor: &Editor, operand: &Operand) -> Option<Vec<Term>> {
    let value = match operand {
        Operand::Constant(constant) => return constants(&Facts::of_constant(constant)),
        Operand::Value(value) => *value,
    };
    if let Some(terms) = &editor.notes[value].terms {
        return Some(terms.to_vec());
    }
    let is_scalar = editor.element(operand) == Some(ElementType::I64) && editor.rank(operand) == Some(0);
    let (size, declared) = (element(&editor.proven.values[value], 0), element(&editor.declared.values[value], 0));
    is_scalar.then(|| vec![Term { size, declared, scope: editor.notes[value].scope, recipe: Recipe::Given(value) }])
}

/// The sizes of a tensor, as a node in this scope would read them.
pub(super) fn of_shape(editor: &Editor, tensor: &Operand, scope: ScopeId) -> Option<Vec<Term>> {
    if tensor.value().is_some() && editor.is_narrow(tensor) {
        return None;
    }
    let (sizes, declared) = (editor.sizes(tensor)?, editor.declared_sizes(tensor)?);
    let term = |(axis, size): (usize, Size)| {
        let declared = declared.get(axis).cloned().unwrap_or(Size::Unknown);
        Term { size, declared, scope, recipe: Recipe::Read { tensor: tensor.clone(), axis } }
    };
    Some(sizes.into_iter().enumerate().map(term).collect())
}

/// An operand that stands for a list of terms until it is rebuilt. It is `None` if the list is too long for that.
pub(super) fn list(editor: &mut Editor, terms: Vec<Term>, scope: ScopeId) -> Option<Operand> {
    if terms.len() > LONGEST_LIST {
        return None;
    }
    if let Some(literal) = terms.iter().map(|term| term.size.number()).collect::<Option<Vec<_>>>() {
        return Some(numbers(&literal));
    }
    let value = editor.new_value(Some(ValueType::Tensor(ElementType::I64)), scope);
    editor.proven.values[value] = Facts::list(terms.iter().map(|term| term.size.clone()).collect());
    editor.declared.values[value] = Facts::list(terms.iter().map(|term| term.declared.clone()).collect());
    editor.notes[value].terms = Some(terms.into());
    Some(Operand::Value(value))
}

/// The same for one term as a scalar.
pub(super) fn scalar(editor: &mut Editor, term: Term, scope: ScopeId) -> Option<Operand> {
    if let Some(known) = term.size.number() {
        return Some(number(known));
    }
    let value = list(editor, vec![term], scope)?.value()?;
    for inference in [&mut editor.proven, &mut editor.declared] {
        inference.values[value].sizes = Some(Vec::new());
    }
    Some(Operand::Value(value))
}

/// The terms of a list or a scalar that is spelled anew at each use. Other values keep their nodes.
pub(super) fn to_rebuild<'e>(editor: &'e Editor, operand: &Operand) -> Option<&'e Rc<[Term]>> {
    let value = operand.value()?;
    let terms = editor.notes[value].terms.as_ref()?;
    let rank = editor.proven.values[value].sizes.as_ref()?.len();
    (rank <= 1 && editor.element(operand) == Some(ElementType::I64)).then_some(terms)
}

/// Whether a list is all the sizes of one tensor, as they were read from it.
pub(super) fn is_whole_shape(editor: &Editor, terms: &[Term]) -> bool {
    let Some(Recipe::Read { tensor: first, .. }) = terms.first().map(|term| &term.recipe) else { return false };
    let is_next = |(position, term): (usize, &Term)| matches!(&term.recipe, Recipe::Read { tensor, axis } if tensor == first && *axis == position);
    editor.rank(first) == Some(terms.len()) && terms.iter().enumerate().all(is_next)
}

/// The literal that a list or a scalar has turned out to be.
pub(super) fn as_literal(editor: &Editor, value: ValueId) -> Option<Constant> {
    let terms = editor.notes[value].terms.as_ref()?;
    let numbers: Vec<i64> = terms.iter().map(|term| term.size.number()).collect::<Option<_>>()?;
    let shape = editor.proven.values[value].small_shape().filter(|shape| shape.len() <= 1)?;
    let element = editor.element(&Operand::Value(value))?;
    let bytes = numbers.iter().flat_map(|number| number.to_le_bytes().into_iter().take(element.bits() / 8));
    Some(Constant::literal(Stored::new(element, shape, bytes.collect::<Vec<u8>>())))
}

/// Notes the terms of a node's outputs, and tells whether all have some.
pub(super) fn follow(editor: &mut Editor, node: &Node) -> bool {
    let mut is_followed = true;
    for &value in node.outputs.iter().flatten() {
        let facts = &editor.proven.values[value];
        let terms = computed(editor, node, value).or_else(|| constants(facts));
        let count = facts.small_shape().map(|shape| shape.iter().product());
        let terms = terms.filter(|terms| terms.len() <= LONGEST_LIST && Some(terms.len()) == count);
        is_followed &= terms.is_some();
        editor.notes[value].terms = terms.map(Rc::from);
    }
    is_followed
}

fn constants(facts: &Facts) -> Option<Vec<Term>> {
    facts.elements.as_ref()?.iter().map(|element| element.number().map(Term::number)).collect()
}

pub(super) fn element(facts: &Facts, position: usize) -> Size {
    facts.elements.as_ref().and_then(|elements| elements.get(position)).cloned().unwrap_or(Size::Unknown)
}

fn computed(editor: &Editor, node: &Node, value: ValueId) -> Option<Vec<Term>> {
    let kind =
        editor.element(&Operand::Value(value)).filter(|kind| matches!(kind, ElementType::I64 | ElementType::I32))?;
    editor.proven.values[value].small_shape()?;
    if node.op.is("Shape") {
        let all = of_shape(editor, &input(node, 0)?, editor.scope_of(node))?;
        let rank = all.len() as i64;
        let position = |axis: i64| (if axis < 0 { axis + rank } else { axis }).clamp(0, rank) as usize;
        let [start, end] = [("start", 0), ("end", rank)].map(|(name, usual)| node.int_attribute(name).unwrap_or(usual));
        return Some(all.get(position(start)..position(end))?.to_vec());
    }
    if let Some((_, slots)) = MOVING.iter().find(|(name, _)| node.op.is(name)) {
        // A size fits 32 bits, and what is computed from it may not.
        let fits = |terms: &Vec<Term>| kind == ElementType::I64 || terms.iter().all(Term::fits_32_bits);
        return moved(editor, node, *slots).filter(fits);
    }
    if kind == ElementType::I64 && ARITHMETIC.iter().any(|name| node.op.is(name)) {
        return arithmetic(editor, node, value);
    }
    None
}

/// Asks the shape rule where each element goes, by handing it their positions in place of the elements.
fn moved(editor: &Editor, node: &Node, [first, last]: [usize; 2]) -> Option<Vec<Term>> {
    let (mut terms, mut inputs) = (Vec::new(), Vec::new());
    for (slot, operand) in node.inputs.iter().enumerate() {
        let mut facts = operand.as_ref().map(|operand| editor.proven.of_operand(operand));
        if let Some((operand, facts)) = operand.as_ref().zip(facts.as_mut()).filter(|_| (first..=last).contains(&slot))
        {
            let own = of(editor, operand)?;
            facts.elements = Some((terms.len()..terms.len() + own.len()).map(Size::from).collect());
            terms.extend(own);
        }
        inputs.push(facts);
    }
    let positions = apply_rule(&editor.graph, node, &inputs).into_iter().next()?.elements?;
    positions.iter().map(|position| terms.get(usize::try_from(position.number()?).ok()?).cloned()).collect()
}

fn arithmetic(editor: &Editor, node: &Node, value: ValueId) -> Option<Vec<Term>> {
    let facts = &editor.proven.values[value];
    let sizes = facts.elements.as_ref().filter(|_| facts.sizes.as_ref().is_some_and(|sizes| sizes.len() <= 1))?;
    let inputs: Vec<Vec<Term>> = node.inputs.iter().map(|input| of(editor, input.as_ref()?)).collect::<Option<_>>()?;
    let term = |(position, size): (usize, &Size)| {
        let operands: Rc<[Term]> =
            inputs.iter().map(|terms| terms.get(position).or(terms.first()).cloned()).collect::<Option<_>>()?;
        if let Some(number) = size.number() {
            return Some(Term::number(number));
        }
        if let Some(unchanged) = operands.iter().find(|operand| operand.size.is_same(size)) {
            return Some(unchanged.clone());
        }
        let is_followed = *size != Size::Unknown && operands.iter().all(|operand| operand.given().is_none());
        let (declared, scope) = (element(&editor.declared.values[value], position), editor.scope_of(node));
        let term = Term { size: size.clone(), declared, scope, recipe: Recipe::Arithmetic(node.op.clone(), operands) };
        Some(term).filter(|term| is_followed && term.operations() <= MOST_OPERATIONS)
    };
    sizes.iter().enumerate().map(term).collect()
}

#[cfg(test)]
mod tests {
    use crate::tidy::testing::assert_tidies;

    #[test]
    fn what_is_constant_becomes_a_literal() {
        assert_tidies(
            "x: [b, n]",
            &[
                (
                    "p = Reshape([1, 2, 3, 4], [-1, 2]); q = Slice(p, [-1], [-99], [0], [-1]); r = Transpose(q); \
                     s = Reshape(r, [-1]); y = Pad(x, s)",
                    "y = Pad(x, [3, 1, 4, 2])",
                ),
                ("s = Shape(w[4, 5]); t = Mul(s, 2); y = Tile(x, t)", "y = Tile(x, [8, 10])"),
                ("r = Range(0, 3, 1); y = Gather(x, r)", ""),
            ],
        );
    }

    #[test]
    fn half_floats_keep_their_readers() {
        let nodes =
            "h = Transpose(x); s = Shape(h); g = Gather(s, 0); n = Unsqueeze(g, [0]); t = Concat(n, [2], [-1], axis=0)";
        assert_tidies("x: f16[4, b]", &[(&format!("{nodes}; y = Reshape(h, t)"), "")]);
    }

    #[test]
    fn a_choice_that_no_size_can_change_is_made() {
        assert_tidies(
            "x: [b, n]; z: [1]",
            &[(
                "s = Shape(x); c = Equal(s, -1); t = Where(c, 1, s); y = Expand(z, t)",
                "s = Shape(x); y = Expand(z, s)",
            )],
        );
    }
}
