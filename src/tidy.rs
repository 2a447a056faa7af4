//! Removes from a graph what its exporter wrote and no person did. Structured lifts spell the graph that is left.
//!
//! Every rule keeps each output bit for bit with ONNX Runtime's optimizer off, on all inputs that the original accepts and
//! that satisfy the result's [constraints](crate::graph::constraints). No rule reads the values of a weight or reorders
//! arithmetic on floats.

#![allow(clippy::mutable_key_type, reason = "a constant's hash does not depend on whether its file is mapped yet")]

mod branches;
mod chains;
mod computed_sizes;
mod defaults;
mod dense_skips;
mod editor;
mod equal_nodes;
mod fills;
mod hypothesis;
mod index_puts;
mod keys;
mod name_fusion;
mod no_ops;
mod nodes;
mod ordered_gathers;
mod output_sums;
#[cfg(all(test, feature = "runtime"))]
mod random;
mod reshapes;
mod scopes;
mod shape_findings;
mod shared_nodes;
mod simplify;
mod size_reads;
mod slices;
mod terms;
mod unbinds;
mod weaken;

use self::{editor::Editor, hypothesis::Hypothesis};
use crate::{
    Result,
    graph::{Graph, constraints::checks::find_reading_branches},
};

/// Before this opset, operators did not broadcast by themselves, and sources have no `dim`.
const FIRST_OPSET: i64 = 7;

struct Canonical {
    graph: Graph,
    /// The number of nodes that might have rejected the shapes of a run, and were removed or rewritten.
    lost_check_count: usize,
}

enum Outcome {
    Changed(Box<Canonical>),
    Unchanged,
    /// Every run fails at some node. Such a graph is left as it is, so that it keeps its error.
    Conflict,
}

/// The tidied graph with the constraints that it depends on, unless it would be the same.
pub(crate) fn tidy(original: &Graph) -> Result<Option<Graph>> {
    let Some(canonical) = canonicalize_fully(original)? else { return Ok(None) };
    Ok(Some(Graph { constraints: weaken::find_needed_constraints(original, &canonical)?, ..canonical.graph }))
}

/// Returns the same nodes as [`tidy`] in less time, for a caller that does not run them.
pub(crate) fn tidy_with_all_constraints(original: &Graph) -> Result<Option<Graph>> {
    Ok(canonicalize_fully(original)?.map(|canonical| canonical.graph))
}

fn canonicalize_fully(original: &Graph) -> Result<Option<Box<Canonical>>> {
    let mut outcome = canonicalize(original, &Hypothesis::strongest(&original.inputs))?;
    // A run skips the checks of an input that it does not read, so the original must not read that input either.
    if let Outcome::Changed(canonical) = &outcome
        && !canonical.graph.constraints.is_empty()
    {
        let mut pairs = find_reading_branches(&canonical.graph).into_iter().zip(find_reading_branches(original));
        if pairs.any(|(after, before)| after.is_some() && after != before) {
            outcome = canonicalize(original, &Hypothesis::weakest(&original.inputs))?;
        }
    }
    Ok(if let Outcome::Changed(canonical) = outcome { Some(canonical) } else { None })
}

fn canonicalize(original: &Graph, hypothesis: &Hypothesis) -> Result<Outcome> {
    if original.opsets.get("").is_none_or(|opset| *opset < FIRST_OPSET) {
        return Ok(Outcome::Unchanged);
    }
    let (mut editor, mut body) = Editor::open(original, hypothesis);
    simplify::nodes(&mut editor, &mut body);
    if editor.findings.has_uneven_concat {
        return Ok(Outcome::Unchanged);
    }
    if editor.has_conflict {
        return Ok(Outcome::Conflict);
    }
    editor.for_each_body(&mut body, keys::split_transposes);
    editor.for_each_body(&mut body, dense_skips::chain);
    editor.for_each_body(&mut body, shared_nodes::place);
    editor.for_each_body(&mut body, size_reads::rebuild);
    output_sums::spell_alike(&mut editor.graph.outputs);
    let (has_moved_nodes, findings) = (editor.has_moved_nodes, std::mem::take(&mut editor.findings));
    let mut graph = editor.close(body, hypothesis)?;
    name_fusion::count_axes_from_end(&mut graph);
    let has_changed = has_moved_nodes || graph.listing() != original.listing();

    // An input with a default exists only while a node reads it.
    if !has_changed || graph.overridable() != original.overridable() {
        return Ok(Outcome::Unchanged);
    }
    Ok(Outcome::Changed(Box::new(Canonical { lost_check_count: findings.count_lost_checks(&graph), graph })))
}

#[cfg(test)]
mod testing {
    use std::sync::Arc;

    use super::tidy;
    use crate::graph::{Graph, NodeLabel, NodeSource, sample};

    /// A [`sample`] graph in which each node is named as its output, so that `block/y` lies in the scope `block`.
    pub fn labelled(text: &str) -> Graph {
        let mut graph = sample::graph(text);
        for node in &mut graph.body.nodes {
            let name = graph.values[node.outputs[0].unwrap()].name.clone();
            node.source = NodeSource::File(Arc::new(NodeLabel { name, torch_scopes: None, caller: None }));
        }
        graph
    }

    /// The nodes, and then the scope of each.
    fn describe(graph: &Graph) -> String {
        let mut text = graph.listing_of(&graph.body);
        for index in graph.body.canonical_order() {
            let name = match &graph.body.nodes[index].source {
                NodeSource::File(label) => String::from_utf8_lossy(&label.name),
                NodeSource::Call { .. } => "".into(),
            };
            text += &format!("[{}]", name.rsplit_once('/').map_or("", |(scope, _)| scope.trim_start_matches('/')));
        }
        text
    }

    /// Each case holds the nodes before and after. The second is empty if nothing is to change.
    #[track_caller]
    pub fn assert_tidies(inputs: &str, cases: &[(&str, &str)]) {
        for (before, after) in cases {
            let original = labelled(&format!("{inputs}; {before}"));
            let expected = labelled(&format!("{inputs}; {}", if after.is_empty() { before } else { after }));
            let tidied = tidy(&original).unwrap();
            assert_eq!(describe(tidied.as_ref().unwrap_or(&original)), describe(&expected), "{before}");
        }
    }
}

#[cfg(test)]
mod tests {
    use super::{testing::assert_tidies, tidy};
    use crate::graph::sample;

    #[test]
    fn a_graph_that_is_tidy_or_cannot_run_is_left_alone() {
        assert!(tidy(&sample::graph("x: [n]; y = Neg(x)")).unwrap().is_none());
        assert!(tidy(&sample::graph("x: [3]; z: [4]; a = Identity(x); y = Add(a, z)")).unwrap().is_none());
    }

    #[test]
    fn subgraphs_are_tidied_and_never_return_a_parameter_that_they_computed_from() {
        let repeat = |nodes: &str| format!("y = Loop(3, _, x, body={{i: i64[]; go: bool[]; s: [n]; {nodes}; go, t}})");
        assert_tidies(
            "x: [n]",
            &[(&repeat("a = Mul(s, 1.0); t = Neg(a)"), &repeat("t = Neg(s)")), (&repeat("t = Identity(s)"), "")],
        );
    }
}
