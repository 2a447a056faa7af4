//! Runs an edited source at the sizes that it allows and its original does not.

use super::{
    case::{Candidate, Finding},
    opened::Opened,
    trials::Trials,
};
use crate::{
    Datum, Dim, Port, Result,
    error::quoted,
    runner::made_up::{
        Sets,
        plan::{Layout, Trial},
        values::Recipe,
    },
};

/// `layout` is one that the original runs in.
pub(super) fn judge(
    trials: &Trials,
    sets: &Sets,
    candidate: &mut Candidate,
    opened: &Opened,
    layout: &Layout,
    remarks: &mut Vec<String>,
) -> Result<Finding> {
    match opened.parts() {
        Some(parts) => in_larger_batch(trials, sets, candidate, opened, parts, layout, remarks),
        None => at_other_size(trials, candidate, opened, layout, remarks),
    }
}

/// The source must give for a batch what the original gives for each of its parts.
fn in_larger_batch(
    trials: &Trials,
    sets: &Sets,
    candidate: &mut Candidate,
    opened: &Opened,
    parts: usize,
    layout: &Layout,
    remarks: &mut Vec<String>,
) -> Result<Finding> {
    let place = format!("with {} at {}, which only the source allows", opened.name(), parts * opened.size);
    let (mut layout, mut inputs, mut outputs) = (layout.clone(), Vec::new(), Vec::new());
    for part in 0..parts {
        let recipe = Recipe { name: format!("part {part}"), ..Recipe::all().swap_remove(part % 2) };
        let Some(set) = sets.realize(&Trial { recipe, layouts: vec![layout.clone()] })? else {
            bail!(Usage, "nothing can be compared {place}, as the original refuses made-up inputs");
        };
        let is_common = |(name, _): &&(String, Datum)| {
            opened.axis_in(name).is_none() || trials.plan.given.iter().any(|(given, _)| given == name)
        };
        layout.kept = set.inputs.iter().filter(is_common).cloned().collect();
        inputs.push(set.inputs);
        outputs.push(set.expected);
    }
    let found = match candidate.run(&opened.join_inputs(&inputs)?) {
        Ok(found) => found,
        Err(error) => return Ok(Finding::Difference(format!("{place}: {error}"))),
    };
    let expected = match opened.join_outputs(&outputs, &found, &candidate.outputs) {
        Ok(expected) => expected,
        Err(error) => return Ok(Finding::Difference(format!("{place}: {error}"))),
    };
    if expected.is_empty() {
        bail!(Usage, "no output has that dimension {place}, so nothing can be compared; declare it in an output");
    }
    if let Some(fault) = trials.tolerance.scaled(2.0).difference(&found, &expected) {
        return Ok(Finding::Difference(format!("{place}, against the original on each part: {fault}")));
    }
    candidate.has_matched(&expected);
    remarks.push(format!("also compared {place}"));
    Ok(Finding::Match)
}

/// The original says nothing of such a size, but the source must run at it and give the shapes that it declares.
fn at_other_size(
    trials: &Trials,
    candidate: &mut Candidate,
    opened: &Opened,
    layout: &Layout,
    remarks: &mut Vec<String>,
) -> Result<Finding> {
    let mut first_fault = None;
    for size in opened.other_sizes() {
        let place = format!("with {} at {size}, which only the source allows", opened.name());
        let mut resized = layout.clone();
        resized.kept.retain(|(name, _)| opened.axis_in(name).is_none());
        for (port, shape) in trials.plan.ports.iter().zip(&mut resized.shapes) {
            if let Some(axis) = opened.axis_in(&port.name).filter(|axis| *axis < shape.len()) {
                shape[axis] = size;
            }
        }
        let fault = match candidate.run(&trials.plan.make(&resized, &Recipe::tame())?) {
            Ok(found) => found
                .iter()
                .zip(&candidate.outputs)
                .find_map(|((_, datum), port)| misses_declaration(datum, port, opened, size)),
            Err(error) => Some(error.to_string()),
        };
        let Some(fault) = fault else {
            remarks.push(format!("also run, and not compared, {place}"));
            return Ok(Finding::Match);
        };
        first_fault.get_or_insert(format!("{place}: {fault}"));
    }
    Ok(first_fault.map_or(Finding::Match, Finding::Difference))
}

/// Says so if an output declares the opened dimension and does not have its size.
fn misses_declaration(datum: &Datum, port: &Port, opened: &Opened, size: usize) -> Option<String> {
    let (Datum::Tensor(tensor), Dim::Named(_)) = (datum, &opened.dim) else { return None };
    let is_missed =
        port.shape.dims()?.iter().zip(tensor.shape()).any(|(dim, found)| *dim == opened.dim && *found != size);
    is_missed.then(|| format!("output {} is declared as {port}, and is {}", quoted(&port.name), tensor.describe()))
}
