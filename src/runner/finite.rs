//! `run --check-finite`: finds the first weight, input or value that is not finite and is not meant to be.

mod finding;
mod masks;
mod turns;
mod walk;

use std::sync::Arc;

use rustc_hash::FxHashSet;

pub(super) use self::finding::Finding;
use self::{finding::Culprit, masks::Checked, walk::Walk};
use crate::{
    AnyTensor, Datum, Options, Result,
    graph::{Constant, Graph, Node, Operand, Role},
    runtime::Named,
    tensor::summary::Summary,
};

/// Looks at the weights and the inputs, and then runs the nodes one by one.
pub(super) fn first_finding(graph: &Graph, inputs: &Named<'static>, options: &Options) -> Result<Option<Finding>> {
    if let Some(finding) = in_weights(graph, inputs)? {
        return Ok(Some(finding));
    }
    for (name, datum) in inputs {
        if let Some(tensor) = masks::first_not_finite(datum).filter(|tensor| !masks::is_mask(tensor)) {
            return Ok(Some(Finding::new(Culprit::Input(name.clone()), &tensor, None)));
        }
    }
    let given = |name: &String| inputs.iter().find(|(own, _)| own == name).map(|(_, datum)| datum.clone());
    let params = graph.inputs.iter().map(|port| Checked::of_input(given(&port.name).unwrap_or_default()));
    Ok(Walk::new(graph, inputs, options).body(&graph.body, params.collect())?.err())
}

/// The optimiser's kernels may overflow where the operators that they stand for do not.
pub(super) fn in_outputs(outputs: &Named<'static>) -> Option<Finding> {
    let has_nan = |(name, datum): &(String, Datum<'static>)| {
        let tensor =
            masks::first_not_finite(datum).filter(|tensor| Summary::of(tensor).is_some_and(|own| own.nans > 0))?;
        Some(Finding::new(Culprit::Output(name.clone()), &tensor, None))
    };
    outputs.iter().find_map(has_nan)
}

/// Every weight counts, also one in a branch that this run does not take.
fn in_weights(graph: &Graph, inputs: &Named) -> Result<Option<Finding>> {
    let mut uses: Vec<(&Constant, Option<&Node>)> = Vec::new();
    graph.body.for_each_node(&mut |node| {
        let returned = node.bodies().flat_map(|body| &body.results).filter_map(Operand::constant);
        uses.extend(node.constants().chain(returned).map(|constant| (constant, Some(node))));
    });
    uses.extend(graph.body.results.iter().filter_map(Operand::constant).map(|constant| (constant, None)));
    let mut seen = FxHashSet::default();
    for (constant, reader) in uses {
        let stored = &constant.stored;
        let is_replaced =
            || matches!(constant.role, Role::Input(_)) && inputs.iter().any(|(name, _)| *name == stored.name);
        if constant.is_literal() || !stored.element.is_float() || !seen.insert(Arc::as_ptr(stored)) || is_replaced() {
            continue;
        }
        let summary = Summary::of_data(stored.element, &stored.bytes()?, stored.count());
        let Some(summary) = summary.filter(|summary| summary.not_finite() > 0) else { continue };
        let tensor = AnyTensor::from_stored(stored)?;
        let is_in_tree = reader.is_some_and(|node| node.op.name().starts_with("TreeEnsemble"));
        let is_threshold = is_in_tree && stored.name.contains("nodes_") && summary.nans == 0;
        if !is_threshold && !masks::is_mask(&tensor) {
            return Ok(Some(Finding::new(Culprit::Weight(stored.name.clone()), &tensor, reader)));
        }
    }
    Ok(None)
}
