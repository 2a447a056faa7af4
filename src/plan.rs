//! Plans: which modules of a source are rewritten for speed, and how.

pub(crate) mod apply;
mod builder;
pub(crate) mod rewrites;
mod staleness;
mod text;

use std::{collections::BTreeMap, fs, path::Path, str::FromStr};

use self::rewrites::{Kind, Rewrite};
use crate::{Error, Result, error::Context, graph::recording::PlanContext};

/// Rewrites that make a model faster, by module. `onnx-lift tune` writes one, and [`Options::plan`] applies it.
///
/// ```
/// use onnx_lift::{Options, Plan};
///
/// let plan: Plan = "onnx-lift plan 1\nint8-matmul encoder bits=8\n".parse()?;
/// let options = Options::new().plan(plan);
/// # Ok::<(), onnx_lift::Error>(())
/// ```
///
/// [`Options::plan`]: crate::Options::plan
#[derive(Clone, Debug, Default)]
pub struct Plan {
    /// What errors call it.
    name: String,
    /// The hash of the weights that the ranges were measured with.
    pub(crate) weights: Option<u64>,
    pub(crate) lines: Vec<Line>,
    /// Options of the CUDA provider. A session on another device ignores them.
    pub(crate) cuda_options: BTreeMap<String, String>,
    /// The source that [`Plan::select`] has selected the plan for.
    context: PlanContext,
}

/// One rewrite for a module and for those inside it. A later line wins over an earlier one.
#[derive(Clone, Debug)]
pub(crate) struct Line {
    pub rewrite: &'static Rewrite,
    /// A `*` in it stands for any number.
    pub module: String,
    /// The rewrite's one setting, or `None` where the line turns the rewrite off.
    pub setting: Option<u32>,
    /// A calibrated rewrite has one for each operator of the module itself, and does not reach the modules inside.
    /// `None` leaves that operator unchanged.
    pub ranges: Vec<Option<Ranges>>,
    /// The hash of the computation that produces the calibrated values. Plans of release 0.1.0 have none.
    pub upstream_hash: Option<u64>,
    /// The hash of the original model, if the ranges were measured on its unedited source.
    pub origin_hash: Option<u64>,
    /// Its place in the file, from 1.
    pub number: usize,
}

/// What an operator's input and result were found to lie in.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Ranges {
    pub input: Range,
    pub output: Range,
}

/// It holds 0, and is not empty.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Range {
    pub low: f32,
    pub high: f32,
}

impl Plan {
    /// Reads a plan's file.
    pub fn open(path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref();
        text::parse(&fs::read_to_string(path).in_file(path)?, path.display().to_string())
    }

    pub(crate) fn of(lines: Vec<Line>) -> Self {
        Self { name: "the plan".into(), lines, ..Self::default() }
    }

    /// Whether any line quantizes or converts to float16.
    pub(crate) fn reduces_precision(&self) -> bool {
        self.lines
            .iter()
            .any(|line| line.setting.is_some() && matches!(line.rewrite.kind, Kind::Quantized | Kind::Halved))
    }

    /// The plan that a caller has given, or else the one that the source includes.
    pub(crate) fn select(given: Option<&Self>, context: PlanContext) -> Result<Self> {
        let plan = match (given, context.included_plan) {
            (Some(plan), _) => plan.clone(),
            (None, Some(text)) => text.parse()?,
            (None, None) => Self::default(),
        };
        Ok(Self { context, ..plan })
    }
}

impl FromStr for Plan {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        text::parse(text, "the plan".into())
    }
}

impl Line {
    pub fn new(rewrite: &'static Rewrite, module: &str, setting: Option<u32>) -> Self {
        Self {
            rewrite,
            module: module.into(),
            setting,
            ranges: Vec::new(),
            upstream_hash: None,
            origin_hash: None,
            number: 0,
        }
    }

    /// Whether a module is the line's own, or lies inside it.
    fn holds(&self, module: &str) -> bool {
        let mut names = module.split('.');
        let fits =
            |own: &str| names.next().is_some_and(|name| name == own || own == "*" && name.parse::<u64>().is_ok());
        self.module.is_empty() || self.module.split('.').all(fits)
    }

    fn applies_to(&self, module: &str) -> bool {
        if self.ranges.is_empty() { self.holds(module) } else { self.module == module }
    }
}
