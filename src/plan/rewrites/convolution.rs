//! A `Conv` whose kernel and bias are fixed floats.

use std::sync::Arc;

use super::{Context, fixed_floats};
use crate::{
    Result,
    graph::{Node, Operand, Stored},
};

pub(super) struct Convolution<'g> {
    pub node: &'g Node,
    pub x: &'g Operand,
    pub kernel: &'g Arc<Stored>,
    pub bias: Option<&'g Arc<Stored>>,
}

impl<'g> Convolution<'g> {
    /// It takes a `ConvTranspose` too.
    pub fn of(node: &'g Node) -> Option<Self> {
        let input = |slot: usize| node.inputs.get(slot).and_then(Option::as_ref);
        let kernel = fixed_floats(input(1)?).filter(|kernel| kernel.shape.len() > 2)?;
        let bias = if let Some(bias) = input(2) { Some(fixed_floats(bias)?) } else { None };
        let convolution = Self { node, x: input(0)?, kernel, bias };
        let is_sound = convolution.groups() > 0
            && kernel.shape[0] % convolution.groups() == 0
            && bias.is_none_or(|bias| bias.shape == [convolution.out_channels()]);
        (is_sound && node.attribute("auto_pad").is_none_or(|_| convolution.auto_pad().is_some())).then_some(convolution)
    }

    pub fn at(node: &'g Node) -> Result<Self> {
        Self::of(node).ok_or_else(|| error!(Source, "this is no convolution with fixed weights"))
    }

    pub fn groups(&self) -> usize {
        usize::try_from(self.node.int_attribute("group").unwrap_or(1)).unwrap_or(0)
    }

    pub fn out_channels(&self) -> usize {
        if self.node.op.is("Conv") { self.kernel.shape[0] } else { self.kernel.shape[1] * self.groups() }
    }

    pub fn auto_pad(&self) -> Option<&'g str> {
        self.node.constant_attribute("auto_pad")?.stored.text()
    }

    /// An attribute with `per_axis` numbers for each axis of the window.
    pub fn list(&self, name: &str, per_axis: usize, default: i64) -> Option<Vec<i64>> {
        let count = per_axis * (self.kernel.shape.len() - 2);
        let given = self.node.constant_attribute(name).map_or(Some(vec![default; count]), |list| list.stored.as_ints());
        given.filter(|list| list.len() == count)
    }

    pub fn is_padded(&self) -> bool {
        self.auto_pad().is_some_and(|mode| mode != "VALID")
            || self.list("pads", 2, 0).is_none_or(|pads| pads.iter().any(|pad| *pad != 0))
    }

    /// The axis of its input along which it slides, if that is the only one with more than one element.
    pub fn only_axis(&self, context: &Context) -> Option<usize> {
        let (window, pads) = (&self.kernel.shape[2..], self.list("pads", 2, 0)?);
        let is_flat = |axis: usize| {
            let size = context.sizes(self.x).and_then(|sizes| *sizes.get(2 + axis)?);
            size == Some(1) && window[axis] == 1 && pads[axis] == 0 && pads[axis + window.len()] == 0
        };
        match window.len() {
            1 => Some(2),
            2 => [2, 3].into_iter().find(|&axis| is_flat(3 - axis)),
            _ => None,
        }
    }
}
