//! Finds the error that each choice adds, and picks those that gain most for it.
//!
//! Independent errors add up as squares. That is only a guide here: every plan that is picked is then measured.

use std::{
    collections::BTreeMap,
    ops::Range,
    time::{Duration, Instant},
};

use super::choices::Choice;
use crate::Result;

/// Gives each choice its cost. A group is halved while it costs more than `negligible`, the dearest first, until time is up.
/// Nothing is halved if all together cost less than `harmless`.
pub(super) fn measure(
    choices: &mut [Choice],
    negligible: f64,
    harmless: f64,
    time: Duration,
    cost_of: &mut dyn FnMut(&[Choice]) -> Result<f64>,
) -> Result<()> {
    let (started, count) = (Instant::now(), choices.len());
    let mut groups: Vec<(Range<usize>, f64)> = Vec::new();
    if count > 0 {
        groups.push((0..count, cost_of(choices)?));
    }
    let is_harmless = groups.first().is_some_and(|(_, whole)| *whole < harmless);
    while !is_harmless && started.elapsed() < time {
        let open = groups.iter().enumerate().filter(|(_, (group, cost))| group.len() > 1 && *cost > negligible);
        let Some((place, _)) = open.max_by(|(_, (_, a)), (_, (_, b))| a.total_cmp(b)) else { break };
        let (group, _) = groups.swap_remove(place);
        let middle = group.start.midpoint(group.end);
        for half in [group.start..middle, middle..group.end] {
            groups.push((half.clone(), cost_of(&choices[half])?));
        }
    }
    for (group, cost) in groups {
        let each = cost / group.len() as f64;
        choices[group].iter_mut().for_each(|choice| choice.cost = each);
    }
    Ok(())
}

/// The choices with the most gain whose costs add up to `budget` at most, and of which no two exclude each other.
pub(super) fn pick(choices: &[Choice], budget: f64) -> Vec<&Choice> {
    let (mut best, mut spent) = (BTreeMap::<(&str, &str), usize>::new(), 0.0);
    // Each step takes the move, to a first choice or on to a faster one, that buys time most cheaply.
    loop {
        let mut cheapest: Option<(usize, f64, f64)> = None;
        for (place, choice) in choices.iter().enumerate() {
            let held = best.get(&(&*choice.module, choice.operator)).map(|&held| &choices[held]);
            let (gain, cost) =
                (choice.gain - held.map_or(0.0, |held| held.gain), choice.cost - held.map_or(0.0, |held| held.cost));
            if gain > 0.0 && spent + cost <= budget && cheapest.is_none_or(|(_, _, price)| cost / gain < price) {
                cheapest = Some((place, cost, cost / gain));
            }
        }
        let Some((place, cost, _)) = cheapest else { break };
        best.insert((&choices[place].module, choices[place].operator), place);
        spent += cost;
    }
    let mut places: Vec<usize> = best.into_values().collect();
    places.sort_unstable();
    places.into_iter().map(|place| &choices[place]).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::plan::rewrites::ALL;

    fn choice(module: &str, gain: f64, cost: f64) -> Choice {
        Choice {
            rewrite: ALL[0],
            setting: 0,
            module: module.into(),
            operator: "Conv",
            likeness: String::new(),
            gain,
            cost,
        }
    }

    #[test]
    fn one_dear_choice_among_many_is_found_in_few_trials() {
        let (mut choices, mut trials): (Vec<Choice>, _) =
            ((0..64).map(|place| choice(&place.to_string(), 1.0, 0.0)).collect(), 0);
        let mut cost_of = |group: &[Choice]| {
            trials += 1;
            Ok(if group.iter().any(|own| own.module == "37") { f64::INFINITY } else { 0.0 })
        };
        measure(&mut choices, 1e-9, 0.0, Duration::MAX, &mut cost_of).unwrap();
        assert_eq!(choices.iter().filter(|own| own.cost > 0.0).map(|own| &*own.module).collect::<Vec<_>>(), ["37"]);
        assert_eq!(trials, 13);
    }

    #[test]
    fn the_budget_goes_to_the_cheapest_gains() {
        let choices =
            [choice("a", 1.0, 0.0), choice("a", 3.0, 4.0), choice("b", 2.0, 1.0), choice("c", 9.0, f64::INFINITY)];
        let gain = |budget: f64| pick(&choices, budget).iter().map(|own| own.gain).sum::<f64>();
        assert_eq!([0.0, 1.0, 4.5, 5.0, 1e9].map(gain), [1.0, 3.0, 3.0, 5.0, 5.0]);
    }
}
