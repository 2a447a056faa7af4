//! What `run` prints, as text and as JSON.

use std::{fmt, time::Duration};

use serde_json::{Value as Json, json};

use crate::{
    CacheUse, Datum, Fallback, Profile, ProfileLine, ProfileModule, ReplayStats,
    runner::{distance::number_as_json, finite::Finding},
    runtime::Named,
    tensor::summary::{Summary, with_summary},
};

#[derive(Default)]
pub(super) struct Report {
    pub outputs: Named<'static>,
    /// What runs on the CPU, if another device was asked for.
    pub fallbacks: Option<Vec<Fallback>>,
    /// Present on CUDA.
    pub replay: Option<ReplayStats>,
    pub times: Option<Times>,
    pub profile: Option<Profile>,
    /// Whether `--check-finite` was given.
    pub is_checked: bool,
    pub not_finite: Option<Finding>,
}

pub(super) struct Times {
    pub load: Duration,
    pub cache_use: CacheUse,
    pub first: Duration,
    pub median: Duration,
    pub repeats: u32,
}

impl Times {
    fn cache(&self) -> &'static str {
        match self.cache_use {
            CacheUse::Hit => "read",
            CacheUse::Written => "written",
            CacheUse::Unused => "not used",
        }
    }
}

fn milliseconds(time: Duration) -> f64 {
    time.as_secs_f64() * 1e3
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (name, datum) in &self.outputs {
            writeln!(f, "{} = {}", name.escape_debug(), with_summary(datum))?;
        }
        match self.fallbacks.as_deref() {
            Some([]) => writeln!(f, "no operator fell back to the CPU")?,
            Some(fallbacks) => {
                writeln!(f, "these operators fell back to the CPU:")?;
                fallbacks.iter().try_for_each(|fallback| writeln!(f, "  {fallback}"))?;
            }
            None => {}
        }
        if let Some(ReplayStats { replayed_runs, ordinary_runs, skip_reason, .. }) = &self.replay {
            write!(f, "replayed a CUDA graph in {replayed_runs} of {} runs", replayed_runs + ordinary_runs)?;
            match skip_reason {
                Some(reason) => writeln!(f, "; the last run did not replay because {reason}")?,
                None => writeln!(f)?,
            }
        }
        if let Some(times) = &self.times {
            let [load, first, median] = [times.load, times.first, times.median].map(milliseconds);
            let (cache, repeats) = (times.cache(), times.repeats);
            writeln!(
                f,
                "load {load:.3} ms (start cache {cache}), first {first:.3} ms, median {median:.3} ms of {repeats}"
            )?;
        }
        if let Some(profile) = &self.profile {
            write!(f, "{profile}")?;
        }
        match &self.not_finite {
            Some(finding) => writeln!(f, "{finding}"),
            None if self.is_checked => writeln!(f, "no NaN, and no infinity but those of literals and masks"),
            None => Ok(()),
        }
    }
}

impl Report {
    pub fn as_json(&self) -> Json {
        let mut object = json!({ "outputs": self.outputs.iter().map(output_as_json).collect::<Json>() });
        if let Some(fallbacks) = &self.fallbacks {
            let fallback =
                |Fallback { module, operators }: &Fallback| json!({ "module": module, "operators": operators });
            object["fallbacks"] = fallbacks.iter().map(fallback).collect();
        }
        if let Some(ReplayStats { replayed_runs, ordinary_runs, skip_reason, .. }) = &self.replay {
            object["replay"] =
                json!({ "replayed_runs": replayed_runs, "ordinary_runs": ordinary_runs, "skip_reason": skip_reason });
        }
        if let Some(times) = &self.times {
            object["times"] = json!({
                "load_ms": milliseconds(times.load),
                "start_cache": times.cache(),
                "first_ms": milliseconds(times.first),
                "median_ms": milliseconds(times.median),
                "repeats": times.repeats,
            });
        }
        if let Some(profile) = &self.profile {
            let module = |ProfileModule { path, depth, instances, time }: &ProfileModule| json!({ "module": path, "depth": depth, "instances": instances, "ms": milliseconds(*time) });
            let line = |ProfileLine { place, operator, calls, time }: &ProfileLine| json!({ "place": place, "operator": operator, "calls": calls, "ms": milliseconds(*time) });
            object["profile"] = json!({
                "runs": profile.run_count,
                "truncated": profile.is_truncated,
                "modules": profile.modules.iter().map(module).collect::<Json>(),
                "lines": profile.lines.iter().map(line).collect::<Json>(),
            });
        }
        if self.is_checked {
            object["not_finite"] = json!(self.not_finite.as_ref().map(Finding::as_json));
        }
        object
    }
}

fn output_as_json((name, datum): &(String, Datum)) -> Json {
    let Datum::Tensor(tensor) = datum else { return json!({ "name": name, "text": datum.to_string() }) };
    let mut object = json!({ "name": name, "type": tensor.element_type().to_string(), "shape": tensor.shape(), "text": datum.to_string() });
    if let Some(summary) = Summary::of(tensor) {
        for (key, number) in [("min", summary.minimum), ("max", summary.maximum), ("mean", summary.mean)] {
            object[key] = if number.is_nan() { Json::Null } else { number_as_json(number) };
        }
        object["not_finite"] = json!(summary.not_finite());
    }
    object
}
