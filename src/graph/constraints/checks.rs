//! Resolves a graph's constraints into one check for each axis of an input, and evaluates those.

use rustc_hash::{FxHashMap, FxHashSet};

use super::{ConstraintKind, to_family_pattern};
use crate::{
    Dim, Port, Result, ValueType,
    error::quoted,
    graph::{Graph, Operand, ValueId},
};

/// One axis of the graph input at the index `input`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct InputAxis {
    pub input: usize,
    pub axis: usize,
}

/// The branch of an `If` that runs when the `bool` input at the index `flag` equals `value`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Branch {
    pub flag: usize,
    pub value: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Requirement {
    Equal(InputAxis),
    EqualOrOne(InputAxis),
    AtLeast(usize),
}

pub(crate) struct ShapeCheck {
    pub dimension: String,
    pub subject: InputAxis,
    pub requirement: Requirement,
    /// The check applies only if all of these run. Otherwise the graph does not read one of the inputs.
    pub branches: Vec<Branch>,
}

/// The inputs of one run, by their index in the graph. A method returns `None` for an input that is missing or malformed.
pub(crate) trait RunInputs {
    fn get_dimension(&self, axis: InputAxis) -> Option<usize>;
    fn get_flag(&self, input: usize) -> Option<bool>;
}

pub(crate) fn list_checks(graph: &Graph) -> Vec<ShapeCheck> {
    if graph.constraints.is_empty() {
        return Vec::new();
    }
    let reading_branches = find_reading_branches(graph);
    let mut checks = Vec::new();
    for constraint in &graph.constraints {
        let dimension = &constraint.dimension;
        let axes = find_axes(&graph.inputs, dimension, &constraint.inputs);
        let mut add_check = |subject, requirement, branches| {
            checks.push(ShapeCheck { dimension: dimension.clone(), subject, requirement, branches });
        };
        let or_one = match &constraint.kind {
            ConstraintKind::Equal { or_one } => find_axes(&graph.inputs, dimension, or_one),
            ConstraintKind::AtLeast(minimum) => {
                for subject in axes {
                    add_check(subject, Requirement::AtLeast(*minimum), Vec::from_iter(reading_branches[subject.input]));
                }
                continue;
            }
        };
        // Every axis is compared with the reference, so the graph must read that whenever it reads another.
        let Some(&reference) = axes.iter().min_by_key(|axis| reading_branches[axis.input].is_some()) else { continue };
        let reference_branch = reading_branches[reference.input];
        let can_skip =
            reference_branch.is_none() || axes.iter().all(|axis| reading_branches[axis.input] == reference_branch);
        let list_branches = |subject: InputAxis| {
            reference_branch.into_iter().chain(reading_branches[subject.input]).filter(|_| can_skip).collect()
        };
        for subject in axes.iter().copied().filter(|axis| *axis != reference) {
            add_check(subject, Requirement::Equal(reference), list_branches(subject));
        }
        for subject in or_one {
            add_check(subject, Requirement::EqualOrOne(reference), list_branches(subject));
        }
    }
    checks
}

/// The axes that are declared as `dimension` in the inputs that match `patterns`.
fn find_axes(inputs: &[Port], dimension: &str, patterns: &[String]) -> Vec<InputAxis> {
    let patterns: FxHashSet<&String> = patterns.iter().collect();
    let mut axes = Vec::new();
    for (input, port) in inputs.iter().enumerate() {
        let is_listed = patterns.contains(&port.name) || patterns.contains(&to_family_pattern(&port.name));
        if is_listed && matches!(port.kind, Some(ValueType::Tensor(_))) {
            let dims = port.shape.dims().unwrap_or_default();
            let axis = dims.iter().position(|dim| matches!(dim, Dim::Named(name) if name == dimension));
            axes.extend(axis.map(|axis| InputAxis { input, axis }));
        }
    }
    axes
}

/// For each input, the branch that contains all its consumers, if there is one. A merged decoder reads its KV cache so.
pub(crate) fn find_reading_branches(graph: &Graph) -> Vec<Option<Branch>> {
    let indices: FxHashMap<ValueId, usize> = graph.body.params.iter().copied().zip(0..).collect();
    let mut branches: FxHashMap<ValueId, Option<Branch>> = FxHashMap::default();
    let mut note_read = |operand: &Operand, branch: Option<Branch>| {
        if let Some(value) = operand.value().filter(|value| indices.contains_key(value)) {
            branches.entry(value).and_modify(|known| *known = known.filter(|_| *known == branch)).or_insert(branch);
        }
    };
    graph.body.results.iter().for_each(|result| note_read(result, None));
    for node in &graph.body.nodes {
        let flag = node.inputs.first().and_then(|condition| indices.get(&condition.as_ref()?.value()?));
        match (flag, node.branch(true).zip(node.branch(false))) {
            (Some(&flag), Some((then_body, else_body))) => {
                node.inputs.iter().flatten().for_each(|condition| note_read(condition, None));
                for (body, value) in [(then_body, true), (else_body, false)] {
                    let inner_reads = body.nodes.iter().flat_map(|inner| inner.outer_reads()).map(Operand::Value);
                    for operand in inner_reads.chain(body.results.iter().cloned()) {
                        note_read(&operand, Some(Branch { flag, value }));
                    }
                }
            }
            _ => node.outer_reads().into_iter().for_each(|value| note_read(&Operand::Value(value), None)),
        }
    }
    graph.body.params.iter().map(|param| branches.get(param).copied().flatten()).collect()
}

impl ShapeCheck {
    /// Returns an error that names the inputs and their dimensions if `run` violates the check. `ports` are the graph's inputs.
    pub fn evaluate(&self, ports: &[Port], run: &impl RunInputs) -> Result<()> {
        let Some(actual) = run.get_dimension(self.subject) else { return Ok(()) };
        let (expected, is_satisfied) = match self.requirement {
            Requirement::AtLeast(minimum) => (minimum, actual >= minimum),
            Requirement::Equal(reference) | Requirement::EqualOrOne(reference) => {
                let expected = run.get_dimension(reference).unwrap_or(actual);
                (expected, actual == expected || actual == 1 && self.requirement == Requirement::EqualOrOne(reference))
            }
        };
        if is_satisfied || self.branches.iter().any(|branch| run.get_flag(branch.flag) == Some(!branch.value)) {
            return Ok(());
        }
        let get_name = |axis: InputAxis| quoted(&ports[axis.input].name);
        let (dimension, subject) = (quoted(&self.dimension), get_name(self.subject));
        let violation = match self.requirement {
            Requirement::AtLeast(_) => format!(", and must be at least {expected}"),
            Requirement::Equal(reference) => {
                format!(" and {expected} in input {}, and must be equal", get_name(reference))
            }
            Requirement::EqualOrOne(reference) => {
                format!(" and {expected} in input {}, and must be equal, or 1 in {subject}", get_name(reference))
            }
        };
        bail!(
            Tensor,
            "dimension {dimension} is {actual} in input {subject}{violation}; a source lists such conditions in \
             `ASSUMPTIONS`, and one lifted with --flat has none"
        )
    }
}

#[cfg(test)]
pub(crate) mod tests {
    use super::*;
    use crate::{Assumption, graph::sample};

    /// The first dimension of each input, and the value of every flag.
    struct TestRun<'a>(&'a [usize], bool);

    impl RunInputs for TestRun<'_> {
        fn get_dimension(&self, axis: InputAxis) -> Option<usize> {
            self.0.get(axis.input).copied()
        }

        fn get_flag(&self, _: usize) -> Option<bool> {
            Some(self.1)
        }
    }

    /// `past0` and `past1` are read only if `flag` is true.
    pub fn create_decoder() -> Graph {
        let mut graph = sample::graph(
            "past0: [b]; past1: [b]; ids: [b]; positions: [b]; flag: bool[]; h = Concat(ids, positions, axis=0); \
             y = If(flag, then_branch={t = Concat(past0, past1, h, axis=0)}, else_branch={e = Neg(h)})",
        );
        let assumptions = [
            Assumption::equal("b", &["past{}", "ids", "removed"]).or_one(&["positions"]),
            Assumption::at_least("b", &["ids"], 2),
        ];
        graph.constraints = assumptions.map(Assumption::to_constraint).into();
        graph
    }

    /// The lengths of the inputs, the flag, and the start of the error message if there is one.
    pub const DECODER_RUNS: [([usize; 4], bool, Option<&str>); 6] = [
        ([3, 3, 3, 3], true, None),
        ([3, 3, 3, 1], true, None),
        ([0, 1, 3, 3], false, None),
        ([3, 0, 3, 3], true, Some("dimension `b` is 0 in input `past1` and 3 in input `ids`, and must be equal;")),
        (
            [3, 3, 3, 2],
            false,
            Some("dimension `b` is 2 in input `positions` and 3 in input `ids`, and must be equal, or 1"),
        ),
        ([1, 1, 1, 1], true, Some("dimension `b` is 1 in input `ids`, and must be at least 2;")),
    ];

    #[test]
    fn a_violation_names_both_inputs_unless_the_run_does_not_read_one() {
        let graph = create_decoder();
        for (lengths, flag, expected) in DECODER_RUNS {
            let run = TestRun(&lengths, flag);
            let result = list_checks(&graph).iter().try_for_each(|check| check.evaluate(&graph.inputs, &run));
            match (result, expected) {
                (Ok(()), None) => {}
                (Err(error), Some(start)) => assert!(error.to_string().starts_with(start), "{error}"),
                (actual, _) => panic!("{lengths:?}: {actual:?}"),
            }
        }
    }
}
