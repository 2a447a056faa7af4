//! Finds a difference that the modules do not show one by one, since the optimiser also fuses across them.

use rustc_hash::{FxHashMap, FxHashSet};

use super::{in_side, points::Point, recode, verdict::Evidence, whole::run_up_to};
use crate::{
    Options, Result,
    graph::{Node, Operand, ValueId},
    runner::{both::Both, distance},
};

/// A point that is past the bound while those that it reads are not, with its error.
pub(super) fn find<'a>(
    evidence: &Evidence<'a>,
    bound: f64,
    options: &Both<Options>,
) -> Result<Option<(&'a Point, f64)>> {
    let compared =
        evidence.points.iter().zip(evidence.measured).filter(|(_, measured)| measured.accumulated().is_some());
    let (points, leading) = (compared.map(|(point, _)| point).collect::<Vec<_>>(), evidence.sides.leading());
    let mut search =
        Search { evidence, options, bound, errors: vec![None; points.len()], points, makers: FxHashMap::default() };
    for node in &evidence.sides[leading].graph.body.nodes {
        search.makers.extend(node.outputs.iter().flatten().map(|&output| (output, node)));
    }
    let returned = evidence.sides[leading].graph.body.results.iter().filter_map(Operand::value);
    let (mut found, mut reads) = (None, returned.collect::<Vec<_>>());
    // Errors need not grow along a graph with several strands, so each find is held against what it reads.
    while let Some(late) = search.first_past(&search.points_behind(&reads, false))? {
        let earlier = search.points_behind(&[search.points[late].values[leading]], true);
        let point = search.halve(&earlier)?;
        found = search.errors[point].map(|error| (search.points[point], error));
        reads = search.makers[&search.points[point].values[leading]].outer_reads();
    }
    Ok(found)
}

struct Search<'e, 'a> {
    evidence: &'e Evidence<'a>,
    options: &'e Both<Options>,
    bound: f64,
    points: Vec<&'a Point>,
    errors: Vec<Option<f64>>,
    makers: FxHashMap<ValueId, &'a Node>,
}

impl Search<'_, '_> {
    /// The positions of the points at or behind some values, in running order: all of them, or the nearest.
    fn points_behind(&self, values: &[ValueId], are_all_wanted: bool) -> Vec<usize> {
        let leading = self.evidence.sides.leading();
        let places: FxHashMap<_, _> =
            self.points.iter().enumerate().map(|(place, point)| (point.values[leading], place)).collect();
        let (mut found, mut open, mut seen) = (Vec::new(), values.to_vec(), FxHashSet::default());
        while let Some(value) = open.pop() {
            if seen.insert(value) {
                found.extend(places.get(&value));
                let maker = self.makers.get(&value).filter(|_| are_all_wanted || !places.contains_key(&value));
                open.extend(maker.into_iter().flat_map(|maker| maker.outer_reads()));
            }
        }
        found.sort_unstable();
        found
    }

    fn first_past(&mut self, points: &[usize]) -> Result<Option<usize>> {
        for &point in points {
            if self.is_past(point)? {
                return Ok(Some(point));
            }
        }
        Ok(None)
    }

    /// The last of these points is past the bound. This finds one that is, and that follows one which is not.
    fn halve(&mut self, points: &[usize]) -> Result<usize> {
        let (mut low, mut high) = (0, points.len() - 1);
        while low < high {
            let middle = low.midpoint(high);
            (low, high) = if self.is_past(points[middle])? { (low, middle) } else { (middle + 1, high) };
        }
        Ok(points[high])
    }

    /// Runs all up to a point in one session.
    fn is_past(&mut self, place: usize) -> Result<bool> {
        if self.errors[place].is_none() {
            let (point, sides) = (self.points[place], self.evidence.sides);
            let values = Both::try_from_fn(|which| {
                let (result, inputs) = (vec![Operand::Value(point.values[which])], &self.evidence.whole.inputs[which]);
                let run = run_up_to(&sides[which].graph, result, inputs, &self.options[which]);
                in_side(sides, which, run).map(|results| recode::dequantized(&results[0], point.scales[which]))
            })?;
            self.errors[place] = Some(distance::error(&values.a, &values.b).unwrap_or(f64::INFINITY));
        }
        Ok(self.errors[place] > Some(self.bound))
    }
}
