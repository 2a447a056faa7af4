//! Infers through subgraphs.

use super::{Facts, Size, query::resolve_axis, walk::Walk};
use crate::graph::{Attribute, Body, Node};

/// Each round walks the body again, so loops inside more loops than this start by knowing nothing of their states.
const DEEPEST_FOLLOWED: usize = 2;
/// A state that is still changing after this many rounds becomes unknown. Most settle in the second.
const MOST_ROUNDS: usize = 3;

/// The facts about the outputs of a node with subgraphs.
pub(super) fn infer(walk: &mut Walk, node: &Node) -> Vec<Facts> {
    let input = |input: &Option<_>| input.as_ref().map(|operand| walk.inference.of_operand(operand));
    let inputs: Vec<Option<Facts>> = node.inputs.iter().map(input).collect();
    let body = |name: &str| if let Some(Attribute::Graph(body)) = node.attribute(name) { Some(body) } else { None };
    let was_certain = walk.is_certain;
    let is_recent = node.op.schema().is_some_and(|schema| schema.since > 8);
    let outputs = match (body("then_branch").zip(body("else_branch")), body("body")) {
        (Some((then, otherwise)), _) if node.op.is("If") => choice(walk, only_element(&inputs[0]), [otherwise, then]),
        (_, Some(body)) if node.op.is("Loop") => repetition(walk, body, &inputs),
        (_, Some(body)) if node.op.is("Scan") && is_recent => scan(walk, node, body, &inputs).unwrap_or_default(),
        _ => {
            walk.is_certain = false;
            node.bodies().for_each(|body| drop(walk.body(body, Vec::new())));
            Vec::new()
        }
    };
    walk.is_certain = was_certain;
    outputs
}

fn only_element(facts: &Option<Facts>) -> Size {
    match facts.as_ref().and_then(|facts| facts.elements.as_deref()) {
        Some([only]) => only.clone(),
        _ => Size::Unknown,
    }
}

/// `branches` are those for a condition of 0 and of 1.
fn choice(walk: &mut Walk, condition: Size, branches: [&Body; 2]) -> Vec<Facts> {
    if let Some(taken) = condition.number() {
        // The other branch never runs, so it is walked only for its shapes.
        let conflicts = walk.inference.conflicts.len();
        walk.body(branches[usize::from(taken == 0)], Vec::new());
        walk.inference.conflicts.truncate(conflicts);
        return walk.body(branches[usize::from(taken != 0)], Vec::new());
    }
    walk.is_certain = false;
    let [one, other] = branches.map(|branch| walk.body(branch, Vec::new()));
    one.iter().zip(&other).map(|(one, other)| one.either(other)).collect()
}

/// Where the states stand among a body's parameters and results.
struct Frame {
    params_before: Vec<Facts>,
    params_after: Vec<Facts>,
    results_before: usize,
}

/// Widens the states until one turn keeps them. It returns what holds for them at every turn, and the body's results.
fn settle_states(walk: &mut Walk, body: &Body, mut states: Vec<Facts>, frame: &Frame) -> (Vec<Facts>, Vec<Facts>) {
    let conflicts = walk.inference.conflicts.len();
    let mut rounds_left = if walk.loop_depth < DEEPEST_FOLLOWED { MOST_ROUNDS } else { 0 };
    (walk.is_certain, walk.loop_depth) = (false, walk.loop_depth + 1);
    loop {
        if rounds_left == 0 {
            states.fill(Facts::default());
        }
        walk.inference.conflicts.truncate(conflicts);
        let results = walk.body(body, [&frame.params_before[..], &states, &frame.params_after].concat());
        let next = results.iter().skip(frame.results_before);
        let widened: Vec<Facts> = states.iter().zip(next).map(|(state, next)| state.either(next)).collect();
        if widened == states || rounds_left == 0 {
            walk.loop_depth -= 1;
            return (states, results);
        }
        (states, rounds_left) = (widened, rounds_left - 1);
    }
}

/// The values of all turns, along a new axis.
fn stacked(row: &Facts, turns: &Size, axis: i64) -> Facts {
    let Some(mut sizes) = row.sizes.clone() else { return Facts::default() };
    let Ok(axis) = resolve_axis(axis, sizes.len() + 1) else { return Facts::default() };
    sizes.insert(axis, turns.clone());
    Facts::tensor(sizes)
}

fn repetition(walk: &mut Walk, body: &Body, inputs: &[Option<Facts>]) -> Vec<Facts> {
    let states = inputs.iter().skip(2).map(|state| state.clone().unwrap_or_default()).collect();
    // The counter is made with the rank that it declares, and the condition may change its rank.
    let counter = if body.shapes.params.contains_key(&0) { Facts::default() } else { Facts::tensor([]) };
    let frame = Frame { params_before: vec![counter, Facts::default()], params_after: Vec::new(), results_before: 1 };
    let (mut outputs, results) = settle_states(walk, body, states, &frame);

    let starts = inputs.get(1).is_none_or(|condition| condition.is_none() || only_element(condition) == Size::ONE);
    let is_condition_kept = body.results[0].value() == Some(body.params[1]);
    let goes_on = is_condition_kept || only_element(&results.first().cloned()) == Size::ONE;
    let count = inputs.first().map_or(Size::Unknown, only_element);
    let turns = if starts && goes_on { count.larger(&Size::ZERO) } else { Size::Unknown };
    let rows = results.iter().skip(1 + outputs.len());
    outputs.extend(rows.map(|row| if turns == Size::ZERO { Facts::default() } else { stacked(row, &turns, 0) }));
    outputs
}

fn scan(walk: &mut Walk, node: &Node, body: &Body, inputs: &[Option<Facts>]) -> Option<Vec<Facts>> {
    let axis = |name: &str, position: usize| {
        node.constant_attribute(name).and_then(|axes| axes.stored.as_ints()?.get(position).copied()).unwrap_or(0)
    };
    let scanned = usize::try_from(node.int_attribute("num_scan_inputs")?).ok()?;
    let (states, scanned) = inputs.split_at(inputs.len().checked_sub(scanned)?);
    let (mut rows, mut turns) = (Vec::new(), Size::Unknown);
    for (position, input) in scanned.iter().enumerate() {
        let mut sizes = input.as_ref()?.sizes.clone();
        if let Some(sizes) = &mut sizes {
            turns = sizes.remove(resolve_axis(axis("scan_input_axes", position), sizes.len()).ok()?);
        }
        rows.push(Facts { sizes, ..Facts::default() });
    }
    let states = states.iter().map(|state| state.clone().unwrap_or_default()).collect();
    let frame = Frame { params_before: Vec::new(), params_after: rows, results_before: 0 };
    let (mut outputs, results) = settle_states(walk, body, states, &frame);
    let rows = results.iter().skip(outputs.len()).enumerate();
    outputs.extend(rows.map(|(position, row)| stacked(row, &turns, axis("scan_output_axes", position))));
    Some(outputs)
}

#[cfg(test)]
mod tests {
    use crate::infer::testing::assert_infers;

    #[test]
    fn a_branch_gives_what_both_sides_agree_on_unless_the_condition_is_known() {
        let branches = "then_branch={a = Concat(x, x, axis=0)}, else_branch={b = Neg(x)}";
        assert_infers(&[
            (&format!("x: [n, 4]; c: bool[]; y = If(c, {branches})"), "[?, 4]"),
            (&format!("x: [n, 4]; s = Size(x); c = Less(s, 0); y = If(c, {branches})"), "[n, 4]"),
        ]);
    }

    #[test]
    fn a_state_keeps_only_the_sizes_that_no_turn_changes() {
        let start = "x: [n, 4]; y = Loop(3, _, x, body={i: i64[]; go: bool[]; s: []";
        assert_infers(&[
            (&format!("{start}; t = Neg(s); go, t}})"), "[n, 4]"),
            (&format!("{start}; t = Concat(s, x, axis=0); go, t}})"), "[?, 4]"),
            (&format!("{start}; t = Unsqueeze(s, [0]); go, t}})"), "[..]"),
            ("x: [n]; y = Loop(3, body={i: i64[]; go: bool[]; t = Neg(x); go, t})", "[3, n]"),
        ]);
    }
}
