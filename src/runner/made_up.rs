//! Makes up sets of inputs that a model runs on.

mod domains;
pub(super) mod layouts;
pub(super) mod plan;
pub(super) mod records;
pub(super) mod values;

use std::{
    cell::Cell,
    time::{Duration, Instant},
};

use self::{
    layouts::{FIRST_SIZES, Sizes},
    plan::{Plan, Trial},
    values::{Integers, Recipe},
};
use crate::{
    Datum, ErrorKind, Result,
    error::quoted,
    graph::Graph,
    runtime::{Controls, Engine, Named, Placing},
};

/// How long a graph with a loop may take before any of its runs has ended.
pub(super) const FIRST_TIME_LIMIT: Duration = Duration::from_secs(60);

/// Inputs, and the outputs that they should give.
pub(super) struct DataSet {
    /// How messages refer to it.
    pub name: String,
    pub inputs: Named<'static>,
    pub expected: Named<'static>,
}

/// Runs an engine on those of the inputs that it has.
pub(super) fn run_within(
    time_limit: Option<Duration>,
    engine: &Engine,
    inputs: &Named<'static>,
) -> Result<Named<'static>> {
    let taken = inputs.iter().filter(|(name, _)| engine.input(name).is_some());
    let placing = Placing { controls: Controls::within(time_limit), ..Placing::default() };
    engine.run(taken.cloned().collect(), placing).map_err(|error| match time_limit {
        Some(limit) if error.kind() == ErrorKind::TimedOut => {
            error!(Runtime, "a loop was still running after {limit:.0?}")
        }
        _ => error,
    })
}

pub(super) fn has_loop(graph: &Graph) -> bool {
    let mut found = false;
    graph.body.for_each_node(&mut |node| found |= node.op.is("Loop"));
    found
}

/// The sets of a plan that a model accepts, each with what the model gives for it.
pub(super) struct Sets<'a> {
    plan: &'a Plan,
    engine: &'a Engine,
    has_loop: bool,
    slowest_run: Cell<Option<Duration>>,
}

impl<'a> Sets<'a> {
    /// `engine` runs `graph`.
    pub fn new(plan: &'a Plan, graph: &Graph, engine: &'a Engine) -> Self {
        Self { plan, engine, has_loop: has_loop(graph), slowest_run: Cell::new(None) }
    }

    /// Made-up inputs may never end a loop, so such a run gets only a multiple of the time that others took.
    pub fn run(&self, inputs: &Named<'static>) -> Result<Named<'static>> {
        let limit =
            self.slowest_run.get().map_or(FIRST_TIME_LIMIT, |slowest| Duration::from_millis(500) + 50 * slowest);
        let started = Instant::now();
        let outputs = run_within(self.has_loop.then_some(limit), self.engine, inputs);
        if outputs.is_ok() {
            self.slowest_run.set(self.slowest_run.get().max(Some(started.elapsed())));
        }
        outputs
    }

    /// The first of the usual sizes at which the model runs. `model` is what the error calls it.
    pub fn first_sizes(&self, model: &str) -> Result<Sizes> {
        let mut first_error = None;
        for sizes in FIRST_SIZES.map(Sizes::plain) {
            match self.plan.make(&self.plan.layout(sizes), &Recipe::tame()).and_then(|inputs| self.run(&inputs)) {
                Ok(_) => return Ok(sizes),
                Err(error) => first_error.get_or_insert(error),
            };
        }
        let error = first_error.map(|error| error.to_string()).unwrap_or_default();
        bail!(
            Usage,
            "{model} does not run on made-up inputs; give sizes with --dim NAME=N, or inputs with -i NAME=FILE ({error})"
        )
    }

    /// The trial's inputs with the model's outputs, unless the model refuses them even with tamer integers.
    pub fn realize(&self, trial: &Trial) -> Result<Option<DataSet>> {
        for layout in &trial.layouts {
            let choices = [trial.recipe.integers, Integers::Spread(0, 9), Integers::Bits];
            for integers in choices.into_iter().take(if self.plan.has_integers() { choices.len() } else { 1 }) {
                let inputs = self.plan.make(layout, &Recipe { integers, ..trial.recipe.clone() })?;
                if let Ok(expected) = self.run(&inputs) {
                    return Ok(Some(DataSet { name: self.describe(&trial.recipe, &inputs), inputs, expected }));
                }
            }
        }
        Ok(None)
    }

    fn describe(&self, recipe: &Recipe, inputs: &Named) -> String {
        const MOST_SHOWN: usize = 3;
        if inputs.len() == self.plan.given.len() {
            return "on the given inputs".into();
        }
        let describe = |(name, datum): &(String, Datum)| match datum {
            Datum::Tensor(tensor) if tensor.len() == 1 => format!("{} = {}", quoted(name), tensor.element_text(0)),
            _ => format!("{}: {}", quoted(name), datum.describe()),
        };
        let shown: Vec<String> = inputs.iter().take(MOST_SHOWN).map(describe).collect();
        format!("on {} ({}{})", recipe.name, shown.join(", "), if inputs.len() > MOST_SHOWN { ", …" } else { "" })
    }
}
