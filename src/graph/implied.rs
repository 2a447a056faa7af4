//! The defaults of sliding windows, which no schema can state because their length depends on the node.

use super::{Attribute, Constant, Node, Operand, Stored};

/// Operators with a window, each with the input that holds its kernel, if one does.
const WINDOWS: [(&str, Option<usize>); 7] = [
    ("Conv", Some(1)),
    ("ConvTranspose", Some(1)),
    ("ConvInteger", Some(1)),
    ("QLinearConv", Some(3)),
    ("MaxPool", None),
    ("AveragePool", None),
    ("LpPool", None),
];

/// Each attribute, with the number that it repeats and how often it does for each axis.
const DEFAULTS: [(&str, (i64, usize)); 4] =
    [("dilations", (1, 1)), ("output_padding", (0, 1)), ("pads", (0, 2)), ("strides", (1, 1))];

impl Node {
    /// The sizes of a convolution's window, as its weight has them.
    pub fn kernel_of_weight(&self) -> Option<&[usize]> {
        let (_, slot) = WINDOWS.iter().find(|(name, _)| self.op.is(name))?;
        let weight = self.inputs.get((*slot)?)?.as_ref().and_then(Operand::constant)?;
        // The shape of an input's default says nothing about what a caller may give.
        weight.stored.shape.get(2..).filter(|_| !matches!(weight.role, super::Role::Input(_)))
    }

    /// What the lists of a window hold where they are left out. Tidied sources depend on these, so none may be added.
    pub fn implied_attributes(&self) -> Vec<(&'static str, Constant)> {
        let Some(schema) = self.op.schema().filter(|schema| WINDOWS.iter().any(|(name, _)| schema.is(name))) else {
            return Vec::new();
        };
        let stated = self.constant_attribute("kernel_shape").map(|kernel| kernel.stored.count());
        let Some(axes @ 1..=8) = stated.or(self.kernel_of_weight().map(<[usize]>::len)) else { return Vec::new() };
        let mut implied = Vec::new();
        for (name, (number, per_axis)) in DEFAULTS.into_iter().filter(|(name, _)| schema.attribute(name).is_some()) {
            let list = vec![number; axes * per_axis];
            implied.push((name, Constant::literal(Stored::ints(vec![list.len()], &list))));
        }
        implied
    }

    pub fn drop_implied_attributes(&mut self) {
        for (implied, default) in self.implied_attributes() {
            self.attributes.retain(|(name, attribute)| {
                name != implied || !matches!(attribute, Attribute::Data(_, given) if *given == default)
            });
        }
    }
}

#[cfg(test)]
mod tests {
    use crate::graph::sample;

    #[test]
    fn only_lists_of_defaults_are_dropped() {
        for (call, kept) in [
            ("Conv(x, w[4, 3, 3], dilations=[1], pads=[0, 0], strides=[2])", vec!["strides"]),
            ("MaxPool(x, kernel_shape=[2], pads=[0, 1], strides=[1])", vec!["kernel_shape", "pads"]),
            ("Conv(x, x, strides=[1])", vec!["strides"]),
        ] {
            let mut node = sample::graph(&format!("x: [n, 3, 8]; y = {call}")).body.nodes.remove(0);
            node.drop_implied_attributes();
            assert_eq!(node.attributes.iter().map(|(name, _)| name).collect::<Vec<_>>(), kept, "{call}");
        }
    }
}
