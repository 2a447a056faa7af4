//! What one pass of canonicalization may assume about the symbolic dimensions of the inputs.

use std::collections::BTreeMap;

use rustc_hash::FxHashMap;

use crate::{
    Dim, Port, Shape, ValueType,
    graph::constraints::{Constraint, ConstraintKind, checks::InputAxis, to_family_pattern},
    infer::{
        Facts, Size,
        preconditions::{MAX_MINIMUM, Minimums, Symbol},
    },
};

/// Numbered inputs are constrained together from this count, as the layers of a KV cache are.
const MIN_FAMILY_SIZE: usize = 4;
/// Nothing is assumed about an input of a higher rank.
const MAX_RANK: usize = 64;

/// How an axis relates to the other axes of its name.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Relation {
    Equal,
    EqualOrOne,
    Independent,
}

/// The axes of one name in one input, or in one family of inputs.
#[derive(Clone)]
pub(super) struct AxisGroup {
    /// The name of the input, or the pattern of the family.
    inputs: String,
    axes: Vec<InputAxis>,
    pub relation: Relation,
}

/// All axes of one name.
#[derive(Clone)]
pub(super) struct Dimension {
    pub name: String,
    pub groups: Vec<AxisGroup>,
    /// The largest minimum that may be assumed.
    pub max_minimum: i64,
    /// The lowest rank of an input that has the dimension.
    input_rank: usize,
}

#[derive(Clone)]
pub(super) struct Hypothesis {
    pub dimensions: Vec<Dimension>,
}

impl Hypothesis {
    /// Axes of one name are equal, and any minimum may be assumed.
    pub fn strongest(inputs: &[Port]) -> Self {
        let mut family_sizes: FxHashMap<String, usize> = FxHashMap::default();
        inputs.iter().for_each(|port| *family_sizes.entry(to_family_pattern(&port.name)).or_default() += 1);
        let mut dimensions: Vec<Dimension> = Vec::new();
        let (mut dimension_indices, mut group_indices) = (FxHashMap::default(), FxHashMap::default());
        for (input, port) in inputs.iter().enumerate() {
            let pattern = to_family_pattern(&port.name);
            let pattern = if family_sizes[&pattern] >= MIN_FAMILY_SIZE { pattern } else { port.name.clone() };
            let rank = port.shape.dims().map_or(0, <[Dim]>::len);
            for (axis, name) in list_named_axes(port) {
                let index = *dimension_indices.entry(name).or_insert_with(|| {
                    dimensions.push(Dimension {
                        name: name.into(),
                        groups: Vec::new(),
                        max_minimum: MAX_MINIMUM,
                        input_rank: rank,
                    });
                    dimensions.len() - 1
                });
                let Dimension { groups, input_rank, .. } = &mut dimensions[index];
                *input_rank = rank.min(*input_rank);
                let group_index = *group_indices.entry((name, pattern.clone())).or_insert_with(|| {
                    groups.push(AxisGroup { inputs: pattern.clone(), axes: Vec::new(), relation: Relation::Equal });
                    groups.len() - 1
                });
                groups[group_index].axes.push(InputAxis { input, axis });
            }
        }
        Self { dimensions }
    }

    /// Assumes only the fixed dimensions, which ONNX Runtime checks.
    pub fn weakest(inputs: &[Port]) -> Self {
        let mut hypothesis = Self::strongest(inputs);
        for dimension in &mut hypothesis.dimensions {
            dimension.max_minimum = 0;
            dimension.groups.iter_mut().for_each(|group| group.relation = Relation::Independent);
        }
        hypothesis
    }

    /// The shapes of the inputs, in which two axes have the same symbol only if they are assumed to be equal.
    pub fn describe_inputs(&self, inputs: &[Port]) -> Vec<Facts> {
        let mut facts = describe_ranks(inputs);
        for (facts, port) in facts.iter_mut().zip(inputs) {
            for (size, dim) in facts.sizes.iter_mut().flatten().zip(port.shape.dims().unwrap_or_default()) {
                if let Dim::Fixed(fixed) = dim {
                    *size = Size::from(*fixed);
                }
            }
        }
        for dimension in &self.dimensions {
            for group in &dimension.groups {
                for &axis in &group.axes {
                    let symbol = dimension.get_symbol(group, axis);
                    facts[axis.input].sizes.get_or_insert_default()[axis.axis] = match group.relation {
                        Relation::EqualOrOne => Size::one_or(&symbol, Size::named(&dimension.get_shared_symbol())),
                        Relation::Equal | Relation::Independent => Size::named(&symbol),
                    };
                }
            }
        }
        facts
    }

    /// No minimums yet, with the limit for each symbol.
    pub fn create_minimums(&self) -> Minimums {
        let mut minimums = Minimums::default();
        for dimension in &self.dimensions {
            let symbol = Symbol { max_minimum: dimension.max_minimum, input_rank: dimension.input_rank };
            for group in &dimension.groups {
                let symbols = group.axes.iter().map(|&axis| dimension.get_symbol(group, axis));
                minimums.symbols.extend(symbols.map(|name| (name, symbol)));
            }
        }
        minimums
    }

    /// Lowers each limit to the minimum that a pass has assumed, so that later passes assume no more. They may still
    /// assume that a dimension is not 0, which rejects fewer inputs than an equality that it replaces.
    pub fn limit_minimums(&mut self, constraints: &[Constraint]) {
        let mut assumed = FxHashMap::default();
        for constraint in constraints {
            if let ConstraintKind::AtLeast(minimum) = constraint.kind {
                assumed.insert(&constraint.dimension, minimum as i64);
            }
        }
        for dimension in &mut self.dimensions {
            dimension.max_minimum = assumed.get(&dimension.name).copied().unwrap_or(1);
        }
    }

    /// What a run must check, given the `minimums` that a pass has assumed of each symbol.
    pub fn list_constraints(&self, minimums: &BTreeMap<String, i64>) -> Vec<Constraint> {
        let mut constraints = Vec::new();
        for dimension in &self.dimensions {
            let mut add_constraint =
                |inputs, kind| constraints.push(Constraint { dimension: dimension.name.clone(), inputs, kind });
            let list_inputs = |relation| -> Vec<String> {
                dimension
                    .groups
                    .iter()
                    .filter(|group| group.relation == relation)
                    .map(|group| group.inputs.clone())
                    .collect()
            };
            if dimension.relates_axes() {
                add_constraint(
                    list_inputs(Relation::Equal),
                    ConstraintKind::Equal { or_one: list_inputs(Relation::EqualOrOne) },
                );
            }
            let (mut inputs, mut largest) = (Vec::new(), 0);
            for group in &dimension.groups {
                let assumed = group.axes.iter().filter_map(|&axis| minimums.get(&dimension.get_symbol(group, axis)));
                if let Some(&minimum) = assumed.max() {
                    inputs.push(group.inputs.clone());
                    largest = largest.max(minimum);
                }
            }
            if !inputs.is_empty() {
                add_constraint(inputs, ConstraintKind::AtLeast(largest as usize));
            }
        }
        constraints
    }
}

impl Dimension {
    /// Whether at least two axes depend on each other.
    pub fn relates_axes(&self) -> bool {
        let related = self.groups.iter().filter(|group| group.relation != Relation::Independent);
        related.map(|group| group.axes.len()).sum::<usize>() > 1
    }

    /// Whether [`Relation::EqualOrOne`] has an axis to refer to, if it is used.
    pub fn has_reference(&self) -> bool {
        let has = |relation| self.groups.iter().any(|group| group.relation == relation);
        has(Relation::Equal) || !has(Relation::EqualOrOne)
    }

    fn get_shared_symbol(&self) -> String {
        format!("name {}", self.name)
    }

    fn get_symbol(&self, group: &AxisGroup, axis: InputAxis) -> String {
        if group.relation == Relation::Equal {
            self.get_shared_symbol()
        } else {
            format!("axis {} {}", axis.input, axis.axis)
        }
    }
}

/// The shapes of the inputs, in which every axis is a symbol of its own.
pub(super) fn describe_ranks(inputs: &[Port]) -> Vec<Facts> {
    let describe = |(index, port): (usize, &Port)| match (&port.kind, port.shape.dims()) {
        (Some(ValueType::Tensor(_)), Some(dims)) => {
            Facts::declared(&format!("\0{index}"), &Shape(Some(vec![Dim::Unknown; dims.len()])))
        }
        _ => Facts::default(),
    };
    inputs.iter().enumerate().map(describe).collect()
}

/// Leaves out a name that the input uses twice, such as `dynamic`, which seldom means that the dimensions are equal.
fn list_named_axes(port: &Port) -> Vec<(usize, &str)> {
    let is_tensor = matches!(port.kind, Some(ValueType::Tensor(_)));
    let dims = port.shape.dims().filter(|dims| is_tensor && dims.len() <= MAX_RANK).unwrap_or_default();
    let mut axes = Vec::new();
    for (axis, dim) in dims.iter().enumerate() {
        if let Dim::Named(name) = dim
            && dims.iter().filter(|other| *other == dim).count() == 1
        {
            axes.push((axis, name.as_str()));
        }
    }
    axes
}
