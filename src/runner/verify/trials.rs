//! Runs the original and the source on many sets of made-up inputs.

use std::slice;

use super::{
    case::{Candidate, Finding, Original, run},
    compare::Tolerance,
    opened, resized,
};
use crate::{
    Result,
    runner::made_up::{DataSet, Sets, plan::Plan},
    runtime::Engine,
};

#[derive(Clone, Copy)]
pub(super) struct Trials<'a> {
    pub original: &'a Original,
    pub plan: &'a Plan,
    pub tolerance: Tolerance,
}

impl Trials<'_> {
    /// It is an error if nothing could be compared, here or before.
    pub fn judge(&self, candidate: &mut Candidate, records: &[DataSet], remarks: &mut Vec<String>) -> Result<Finding> {
        let engine = self
            .original
            .engine()
            .map_err(|error| error!(Runtime, "ONNX Runtime cannot load the original: {error}"))?;
        let recorded = self.plan.like_records(records);
        let sets = Sets::new(self.plan, &self.original.graph, engine);
        let sizes = sets.first_sizes("the original");
        let first = match (&sizes, recorded.first()) {
            (_, Some(layout)) => layout.clone(),
            (Ok(sizes), None) => self.plan.layout(*sizes),
            (Err(error), None) => return Err(error.clone()),
        };
        let (mut compared, mut noisy_sets, mut violation) = (0, 0, None);
        for trial in self.plan.trials(&recorded, sizes.ok()) {
            let Some(mut set) = sets.realize(&trial)?.filter(|set| candidate.admits(&set.inputs)) else { continue };
            if let Some(error) = candidate.find_violation(&set.inputs) {
                violation.get_or_insert(error);
                continue;
            }
            let tolerance = self.tolerance.scaled(trial.recipe.scale());
            let results = match candidate.run(&set.inputs) {
                Ok(results) => results,
                Err(error) => return Ok(Finding::Difference(format!("{}: {error}", set.name))),
            };
            if tolerance.difference(&results, &set.expected).is_some() {
                self.drop_random_outputs(&mut set, tolerance)?;
                if let Some(fault) = tolerance.difference(&results, &set.expected) {
                    return Ok(Finding::Difference(format!("{}: {fault}", set.name)));
                }
                noisy_sets += 1;
            }
            candidate.has_matched(&set.expected);
            compared += usize::from(!set.expected.is_empty());
            if compared == 0 && noisy_sets > 1 {
                break;
            }
        }
        match violation {
            Some(error) if compared == 0 => {
                return Ok(Finding::Difference(format!("the source rejects the inputs: {error}")));
            }
            Some(error) => remarks.push(format!("the source rejects some inputs that the original accepts: {error}")),
            None => {}
        }
        remarks.extend(self.plan.remark_on_unreached_thresholds());
        for opened in opened::find(&self.original.graph.inputs, &candidate.inputs) {
            match resized::judge(self, &sets, candidate, &opened, &first, remarks)? {
                Finding::Match => compared += usize::from(opened.parts().is_some()),
                other => return Ok(other),
            }
        }
        match (compared, noisy_sets > 0) {
            (0, true) => bail!(
                Usage,
                "the original gives other outputs on each run; give inputs that turn its noise off with -i"
            ),
            (0, false) => {
                bail!(Usage, "the source takes no inputs that the original runs on, so nothing can be compared")
            }
            (_, true) => {
                remarks.push("where the original gives other outputs on each run, those were not compared".into())
            }
            (_, false) => {}
        }
        Ok(Finding::Match)
    }

    /// Keeps the outputs that the original gives again, in the same session and in a new one.
    fn drop_random_outputs(&self, set: &mut DataSet, tolerance: Tolerance) -> Result<()> {
        /// An output with few values, such as a drawn class, repeats itself a few times by chance.
        const RUNS_AMID_NOISE: usize = 12;
        let count = set.expected.len();
        let mut keep_repeated = |engine: &Engine| {
            match run(engine, &set.inputs) {
                Ok(again) => {
                    set.expected.retain(|output| tolerance.difference(&again, slice::from_ref(output)).is_none())
                }
                Err(_) => set.expected.clear(),
            }
            set.expected.len()
        };
        let engine = self.original.engine()?;
        let mut left = keep_repeated(engine);
        if left > 0 {
            left = keep_repeated(&self.original.new_engine()?);
        }
        for _ in 0..RUNS_AMID_NOISE {
            if 0 < left && left < count {
                left = keep_repeated(engine);
            }
        }
        Ok(())
    }
}
