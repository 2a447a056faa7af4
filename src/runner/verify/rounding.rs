//! Tells a difference in the source from one that ONNX Runtime's optimiser has made.
//!
//! It fuses by the shapes that it knows, and a fused kernel rounds otherwise. So a source that is tidied, or whose batch
//! has been opened, can miss the tolerance by a little although it computes the same.

use super::{
    case::{Candidate, Finding},
    trials::Trials,
};
use crate::{Result, graph::recording::Recording, runner::made_up::DataSet};

/// How many times the absolute tolerance other fusions may account for.
const MOST_ROUNDING: f64 = 10.0;

/// Judges as the trials do, and forgives a small difference that is gone with the optimiser off.
pub(super) fn judge_beyond_fusions(
    trials: &Trials,
    candidate: &mut Candidate,
    record: &dyn Fn() -> Result<Recording>,
    records: &[DataSet],
    remarks: &mut Vec<String>,
) -> Result<Finding> {
    let mut wider_remarks = remarks.clone();
    let finding = trials.judge(candidate, records, remarks)?;
    let wider = Trials { tolerance: trials.tolerance.scaled(MOST_ROUNDING), ..*trials };
    if !matches!(finding, Finding::Difference(_))
        || !matches!(wider.judge(candidate, records, &mut wider_remarks), Ok(Finding::Match))
    {
        return Ok(finding);
    }
    let (original, mut plain) = trials.original.unoptimised(candidate, record()?);
    let unoptimised = Trials { original: &original, ..*trials }.judge(&mut plain, records, &mut Vec::new());
    if !matches!(unoptimised, Ok(Finding::Match)) {
        return Ok(finding);
    }
    *remarks = wider_remarks;
    remarks.push(format!(
        "it is within the tolerance with the optimiser off; with it on, other fusions need up to {MOST_ROUNDING} times --atol"
    ));
    Ok(Finding::Match)
}
