//! What a shape rule may ask about its node, and how it gives up.

use std::cell::RefCell;

use rustc_hash::FxHashSet;

use super::{Facts, Size, preconditions::Precondition};
use crate::{
    ElementType,
    graph::{Constant, Graph, Node, Operand, default_constant},
    numbers,
};

/// Why a rule gives no shapes.
pub(super) enum Stop {
    /// Something that it needs is not known.
    Unknown,
    /// No run can get past the node, for this reason.
    Conflict(String),
}

pub(super) type Answer<T> = Result<T, Stop>;

/// Ends a rule with a conflict.
macro_rules! conflict {
    ($($reason:tt)*) => {
        return Err($crate::infer::query::Stop::Conflict(format!($($reason)*)))
    };
}

/// Lets `?` end a rule where an `Option` is empty.
pub(super) trait Needed<T> {
    fn needed(self) -> Answer<T>;
}

impl<T> Needed<T> for Option<T> {
    fn needed(self) -> Answer<T> {
        self.ok_or(Stop::Unknown)
    }
}

/// A node, with the facts about its inputs.
pub(super) struct Query<'a> {
    pub graph: &'a Graph,
    pub node: &'a Node,
    /// An input that is left out has none.
    pub inputs: Vec<Option<&'a Facts>>,
    pub axis_sizes: &'a FxHashSet<Size>,
    /// `None` unless the inference is strict.
    pub preconditions: Option<&'a RefCell<Vec<Precondition>>>,
}

impl<'a> Query<'a> {
    /// States preconditions of the rule's result. They are computed only for strict inference.
    pub fn require<List: IntoIterator<Item = Precondition>>(&self, list_preconditions: impl FnOnce() -> List) {
        if let Some(preconditions) = self.preconditions {
            preconditions.borrow_mut().extend(list_preconditions());
        }
    }

    /// Whether a number cannot be negative, by its formula or because some axis has it as its size.
    pub fn is_size(&self, size: &Size) -> bool {
        self.axis_sizes.contains(size) || Size::ZERO.is_at_most(size)
    }

    pub fn at_least_zero(&self, size: Size) -> Size {
        if self.axis_sizes.contains(&size) { size } else { size.larger(&Size::ZERO) }
    }

    pub fn has(&self, slot: usize) -> bool {
        self.input(slot).is_ok()
    }

    pub fn input(&self, slot: usize) -> Answer<&'a Facts> {
        self.inputs.get(slot).copied().flatten().needed()
    }

    pub fn element_type(&self, slot: usize) -> Answer<ElementType> {
        let operand = self.node.inputs.get(slot).and_then(Option::as_ref).needed()?;
        self.graph.type_of(operand).and_then(|kind| kind.tensor_element()).needed()
    }

    pub fn sizes(&self, slot: usize) -> Answer<&'a [Size]> {
        self.input(slot)?.sizes.as_deref().needed()
    }

    /// The sizes of an input that must have this rank.
    pub fn sizes_of_rank<const RANK: usize>(&self, slot: usize) -> Answer<&'a [Size; RANK]> {
        match self.sizes(slot)?.try_into() {
            Ok(sizes) => Ok(sizes),
            Err(_) => conflict!("input {slot} must have {RANK} axes"),
        }
    }

    /// The size of one axis of an input, counted from the end if negative.
    pub fn size(&self, slot: usize, axis: i64) -> Size {
        let size = || {
            let sizes = self.sizes(slot)?;
            Ok::<_, Stop>(sizes[resolve_axis(axis, sizes.len())?].clone())
        };
        size().unwrap_or(Size::Unknown)
    }

    /// The elements of a small input, of which some or all may be unknown.
    pub fn elements(&self, slot: usize) -> Answer<Vec<Size>> {
        let input = self.input(slot)?;
        let unknown = || Some(vec![Size::Unknown; input.small_shape()?.iter().product()]);
        input.elements.clone().or_else(unknown).needed()
    }

    /// The only element of an input.
    pub fn element(&self, slot: usize) -> Size {
        self.elements(slot).ok().filter(|elements| elements.len() == 1).map_or(Size::Unknown, |mut only| only.remove(0))
    }

    /// A list that is an attribute at older opsets and an input at newer ones. It is `None` if it is left out.
    pub fn list(&self, attribute: &str, slot: usize) -> Answer<Option<Vec<Size>>> {
        match self.node.constant_attribute(attribute) {
            Some(list) => Ok(Some(list.stored.as_ints().needed()?.into_iter().map(Size::from).collect())),
            None if self.has(slot) => self.elements(slot).map(Some),
            None => Ok(None),
        }
    }

    /// Reads such a list where it must hold only numbers.
    pub fn numbers(&self, attribute: &str, slot: usize) -> Answer<Option<Vec<i64>>> {
        let numbers = |list: Vec<Size>| list.iter().map(Size::number).collect::<Option<_>>().needed();
        self.list(attribute, slot)?.map(numbers).transpose()
    }

    /// The elements of a literal of any numeric type, as an attribute or else as an input.
    pub fn floats(&self, attribute: &str, slot: usize) -> Answer<Vec<f64>> {
        let input = || self.node.inputs.get(slot)?.as_ref().and_then(Operand::constant);
        let stored =
            &self.node.constant_attribute(attribute).or_else(input).filter(|list| list.is_literal()).needed()?.stored;
        let bytes = stored.bytes().ok().filter(|_| stored.element.bits() > 0).needed()?;
        Ok((0..stored.count()).map(|index| numbers::read(stored.element, &bytes, index).as_f64()).collect())
    }

    /// An attribute, or its default.
    pub fn attribute(&self, name: &str) -> Option<Constant> {
        let default = || default_constant(self.node.op.schema()?.attribute(name)?);
        self.node.constant_attribute(name).cloned().or_else(default)
    }

    pub fn ints(&self, name: &str) -> Option<Vec<i64>> {
        self.attribute(name)?.stored.as_ints()
    }

    pub fn int(&self, name: &str) -> Answer<i64> {
        self.ints(name).and_then(|ints| ints.first().copied()).needed()
    }

    /// Whether an attribute is there and not 0.
    pub fn flag(&self, name: &str) -> bool {
        self.int(name).is_ok_and(|value| value != 0)
    }

    /// Whether an attribute is this text.
    pub fn says(&self, name: &str, text: &str) -> bool {
        self.attribute(name).is_some_and(|attribute| attribute.stored.text() == Some(text))
    }

    /// The attribute `axis`, for a tensor of this rank.
    pub fn axis(&self, rank: usize) -> Answer<usize> {
        resolve_axis(self.int("axis")?, rank)
    }
}

/// An axis that may count from the end, as a position.
pub(super) fn resolve_axis(axis: i64, rank: usize) -> Answer<usize> {
    match usize::try_from(if axis < 0 { axis + rank as i64 } else { axis }) {
        Ok(position) if position < rank => Ok(position),
        _ => conflict!("there is no axis {axis} among {rank}"),
    }
}

/// Two sizes that must be equal, as the one that says more. `what` names them in a conflict.
pub(super) fn agree(a: &Size, b: &Size, what: &str) -> Answer<Size> {
    match (a, b) {
        (Size::Number(a), Size::Number(b)) if a != b => conflict!("{what} are {a} and {b}, and must be equal"),
        (_, Size::Number(_)) => Ok(b.clone()),
        _ => Ok(if a.is_known() || !b.is_known() { a } else { b }.clone()),
    }
}

/// The shape that two shapes broadcast to.
pub(super) fn broadcast(a: &[Size], b: &[Size]) -> Answer<Vec<Size>> {
    let (longer, shorter) = if a.len() >= b.len() { (a, b) } else { (b, a) };
    let mut sizes = longer.to_vec();
    for (size, other) in sizes.iter_mut().rev().zip(shorter.iter().rev()) {
        match size.broadcast(other) {
            Some(joint) => *size = joint,
            None => conflict!("the sizes {size} and {other} do not broadcast"),
        }
    }
    Ok(sizes)
}

/// Fills in the elements of a small result from the index of each.
pub(super) fn generate(result: Facts, element_at: impl Fn(&[usize]) -> Option<Size>) -> Facts {
    let Some(shape) = result.small_shape() else { return result };
    let (mut elements, mut index) = (Vec::new(), vec![0; shape.len()]);
    for _ in 0..shape.iter().product() {
        let Some(element) = element_at(&index) else { return result };
        elements.push(element);
        for axis in (0..shape.len()).rev() {
            index[axis] = (index[axis] + 1) % shape[axis];
            if index[axis] != 0 {
                break;
            }
        }
    }
    result.with_elements(Some(elements))
}

/// The element of a small tensor at an index into a shape that the tensor broadcasts to.
pub(super) fn element_at(tensor: &Facts, index: &[usize]) -> Option<Size> {
    let (elements, sizes) = (tensor.elements.as_ref()?, tensor.sizes.as_ref()?);
    let mut position = 0;
    for (size, &at) in sizes.iter().zip(&index[index.len().checked_sub(sizes.len())?..]) {
        let size = size.number()? as usize;
        position = position * size + if size == 1 { 0 } else { at };
    }
    elements.get(position).cloned()
}
