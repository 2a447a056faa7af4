//! Runs both sides as they are, and picks the inputs on which to look closer.

use super::{in_side, recode};
use crate::{
    Datum, Options, Port, Result, ValueType,
    error::quoted,
    graph::{Graph, Operand},
    runner::{
        args::CompareFlags,
        both::{Both, Which},
        distance,
        inputs::Inputs,
        made_up::{DataSet, FIRST_TIME_LIMIT, Sets, has_loop, plan::Plan, records, run_within},
        pairing::Pairing,
        part::up_to,
        side::Side,
        verify::compare::says_something,
    },
    runtime::{Engine, Named},
};

/// One run of each side.
pub(super) struct Whole {
    /// What the inputs are, as in `on the given inputs`.
    pub name: String,
    /// How many sets of made-up inputs were run to pick these.
    pub tried: usize,
    pub inputs: Both<Named<'static>>,
    pub outputs: Vec<Output>,
}

pub(super) struct Output {
    /// Its position among the outputs of each side.
    pub places: Both<usize>,
    pub name: String,
    /// It is infinite if the types or the shapes do not fit, which `misfit` then has.
    pub error: f64,
    pub misfit: Option<Both<String>>,
    /// Whether it has a number, or anything else, to hold the other side to.
    pub says_something: bool,
}

impl Whole {
    pub fn largest_error(&self) -> f64 {
        self.outputs.iter().map(|output| output.error).fold(0.0, f64::max)
    }

    pub fn says_something(&self) -> bool {
        self.outputs.iter().any(|output| output.says_something)
    }

    fn shows_more_than(&self, other: &Self) -> bool {
        (self.largest_error(), self.says_something()) > (other.largest_error(), other.says_something())
    }
}

/// Of made-up inputs it takes the first set whose outputs differ by more than the bound, or else the one that differs most.
pub(super) fn run(
    sides: &Both<Side>,
    pairing: &Pairing,
    flags: &CompareFlags,
    options: &Both<Options>,
    has_noise: bool,
) -> Result<Whole> {
    let given = read_inputs(sides, pairing, flags)?;
    let start = |which: Which| {
        let mut graph = sides[which].original.as_ref().unwrap_or(&sides[which].graph).clone();
        crate::Plan::select(sides[which].plan.as_ref(), sides[which].plan_context)?.apply(&mut graph)?;
        in_side(sides, which, Engine::of_graph(graph, &options[which]))
    };
    let runner = Runner { sides, pairing, only_for_b: given.b, engine_of_b: start(Which::B)? };
    let run_anew = |name: String, inputs: Named<'static>| {
        let expected = in_side(sides, Which::A, run_within(None, &start(Which::A)?, &inputs))?;
        runner.against(DataSet { name, inputs, expected })?
    };
    if flags.inputs.is_some() {
        return run_anew("on the given inputs".into(), given.a);
    }

    let (engine, graphs) = (start(Which::A)?, sides.as_ref().map(|side| &side.graph));
    let plan = Plan::new(graphs.a, graphs.b, false, given.a, &flags.dims)?;
    let sets = Sets::new(&plan, graphs.a, &engine);
    let recorded = plan.like_records(&records::read(&sides.a.path, graphs.a)?);
    let sizes = match sets.first_sizes(&sides.a.path.display().to_string()) {
        Err(error) if recorded.is_empty() => return Err(error),
        sizes => sizes.ok(),
    };
    let mut trials = plan.trials(&recorded, sizes);
    // The first trial has only zeros and ones, which show least.
    trials.rotate_left(1);
    let (mut worst, mut refusal, mut tried): (Option<Whole>, _, _) = (None, None, 0);
    for trial in &trials {
        let Some(set) = sets.realize(trial)? else { continue };
        if has_noise {
            // A seed gives the same numbers only in a session's first run.
            drop(engine);
            return Ok(Whole { tried: 1, ..run_anew(set.name, set.inputs)? });
        }
        match runner.against(set)? {
            Ok(whole) if worst.as_ref().is_none_or(|worst| whole.shows_more_than(worst)) => {
                worst = Some(whole);
            }
            Ok(_) => {}
            Err(error) => {
                refusal.get_or_insert(error);
                continue;
            }
        }
        tried += 1;
        if worst.as_ref().is_some_and(|worst| worst.largest_error() > flags.max_error) {
            break;
        }
    }
    let cause = refusal.map(|error| format!(" ({error})")).unwrap_or_default();
    let worst =
        worst.ok_or_else(|| error!(Usage, "no made-up inputs fit both sides; give some with --inputs{cause}"))?;
    Ok(Whole { tried, ..worst })
}

/// The inputs of the first side that the user has given, and those that only the second has.
fn read_inputs(sides: &Both<Side>, pairing: &Pairing, flags: &CompareFlags) -> Result<Both<Named<'static>>> {
    let mut inputs = sides.as_ref().map(|side| Inputs::for_graph(&side.graph));
    let (for_a, for_b): (Vec<_>, Vec<_>) = flags.named_inputs.iter().partition(|text| inputs.a.named(text).is_some());
    inputs.a.read_named(&for_a)?;
    inputs.b.read_named(&for_b)?;
    let shared: Vec<Port> = pairing.inputs.iter().map(|pair| sides.b.graph.inputs[pair.b].clone()).collect();
    if let Some((name, _)) = inputs.b.given.iter().find(|(name, _)| shared.iter().any(|port| port.name == *name)) {
        bail!(
            Usage,
            "both sides get the same input {}; give it under its name in {}",
            quoted(name),
            sides.a.path.display()
        );
    }
    if let Some(path) = &flags.inputs {
        inputs.a.read_all(path)?;
        in_side(sides, Which::A, inputs.a.check_complete())?;
        if inputs.b.check_complete_beside(&shared).is_err() {
            inputs.b.read_all(path)?;
            inputs.b.given.retain(|(name, _)| shared.iter().all(|port| port.name != *name));
        }
    }
    in_side(sides, Which::B, inputs.b.check_complete_beside(&shared))?;
    Ok(inputs.map(|inputs| inputs.given))
}

struct Runner<'a> {
    sides: &'a Both<Side>,
    pairing: &'a Pairing<'a>,
    only_for_b: Named<'static>,
    engine_of_b: Engine,
}

impl Runner<'_> {
    /// Runs the second side on a set of the first. The inner error says that it declares other shapes for its inputs.
    fn against(&self, set: DataSet) -> Result<Result<Whole>> {
        let inputs = self.inputs_of_b(&set.inputs);
        for (name, datum) in &inputs {
            if let Some(Err(error)) = self.engine_of_b.input(name).map(|port| datum.check_against(port)) {
                return Ok(in_side(self.sides, Which::B, Err(error)));
            }
        }
        // An edit may have taken away what ends a loop.
        let time_limit = has_loop(&self.sides.b.graph).then_some(5 * FIRST_TIME_LIMIT);
        let found = run_within(time_limit, &self.engine_of_b, &inputs)
            .map_err(|error| error!(Runtime, "{}: {}: {error}", self.sides.b.path.display(), set.name))?;
        let output = |pair: &Both<usize>| {
            let ((name, a), (_, b)) = (&set.expected[pair.a], &found[pair.b]);
            let error = distance::compute_output_error(a, b);
            let misfit = error.is_none().then(|| Both { a, b }.map(Datum::describe));
            Output {
                places: *pair,
                name: name.clone(),
                error: error.unwrap_or(f64::INFINITY),
                misfit,
                says_something: says_something(a),
            }
        };
        let outputs = self.pairing.outputs.iter().map(output).collect();
        Ok(Ok(Whole { name: set.name, tried: 0, inputs: Both { a: set.inputs, b: inputs }, outputs }))
    }

    /// An input keeps its numbers where the second side takes it in another type.
    fn inputs_of_b(&self, of_a: &Named<'static>) -> Named<'static> {
        let (ports, mut inputs) = (self.sides.as_ref().map(|side| &side.graph.inputs), self.only_for_b.clone());
        for (name, datum) in of_a {
            let pair = self.pairing.inputs.iter().find(|pair| ports.a[pair.a].name == *name);
            let optional = || self.engine_of_b.optional_inputs().iter().find(|port| port.name == *name);
            let Some(port) = pair.map(|pair| &ports.b[pair.b]).or_else(optional) else { continue };
            let converted = match (datum, port.kind.as_ref().and_then(ValueType::tensor_element)) {
                (Datum::Tensor(tensor), Some(element)) => recode::to_type(tensor, element).map(Datum::Tensor),
                _ => None,
            };
            inputs.push((port.name.clone(), converted.unwrap_or_else(|| datum.clone())));
        }
        inputs
    }
}

/// Runs in one session all that some values need, so that it is fused as in the whole model.
pub(super) fn run_up_to(
    graph: &Graph,
    results: Vec<Operand>,
    inputs: &Named<'static>,
    options: &Options,
) -> Result<Vec<Datum<'static>>> {
    let outputs = run_within(None, &Engine::of_graph(up_to(graph, results), options)?, inputs)?;
    Ok(outputs.into_iter().map(|(_, datum)| datum).collect())
}
