//! Finds the constraints that a canonicalized graph really depends on.
//!
//! It weakens the hypothesis step by step, and keeps each step under which canonicalization gives the same graph. So the
//! rules need not report what they rely on. A constraint also stays if it takes over the shape check of a removed node.

use super::{
    Canonical, Outcome, canonicalize,
    hypothesis::{Hypothesis, Relation},
};
use crate::{
    Result,
    graph::{
        Graph,
        constraints::{Constraint, ConstraintKind},
    },
};

/// Each trial canonicalizes the whole graph. The constraints that are left after this many trials stay.
const MAX_TRIALS: usize = 48;

/// `canonical` is the result of canonicalizing `original` under the strongest hypothesis.
pub(super) fn find_needed_constraints(original: &Graph, canonical: &Canonical) -> Result<Vec<Constraint>> {
    let Canonical { graph, lost_check_count } = canonical;
    if graph.constraints.is_empty() {
        return Ok(Vec::new());
    }
    let mut hypothesis = Hypothesis::strongest(&original.inputs);
    hypothesis.limit_minimums(&graph.constraints);
    let (listing, constraints) = (graph.listing(), graph.constraints.clone());
    let mut search =
        Search { original, listing, max_lost_checks: *lost_check_count, hypothesis, constraints, trial_count: 0 };
    if search.try_hypothesis(Hypothesis::weakest(&original.inputs))? {
        return Ok(search.constraints);
    }
    for index in 0..search.hypothesis.dimensions.len() {
        if search.trial_count < MAX_TRIALS {
            search.weaken_dimension(index)?;
        }
    }
    Ok(search.constraints)
}

struct Search<'a> {
    original: &'a Graph,
    /// The listing that every trial must reproduce.
    listing: String,
    max_lost_checks: usize,
    /// The weakest hypothesis so far, and its constraints.
    hypothesis: Hypothesis,
    constraints: Vec<Constraint>,
    trial_count: usize,
}

impl Search<'_> {
    fn weaken_dimension(&mut self, index: usize) -> Result<()> {
        // In reverse, so that the first input remains as the one that others are compared with.
        for group_index in (0..self.hypothesis.dimensions[index].groups.len()).rev() {
            for relation in [Relation::Independent, Relation::EqualOrOne] {
                if self.trial_count >= MAX_TRIALS || !self.hypothesis.dimensions[index].relates_axes() {
                    break;
                }
                let mut weaker = self.hypothesis.clone();
                weaker.dimensions[index].groups[group_index].relation = relation;
                if weaker.dimensions[index].has_reference() && self.try_hypothesis(weaker)? {
                    break;
                }
            }
        }
        let name = &self.hypothesis.dimensions[index].name;
        let is_minimum = |constraint: &Constraint| matches!(constraint.kind, ConstraintKind::AtLeast(_));
        if self.constraints.iter().any(|constraint| constraint.dimension == *name && is_minimum(constraint)) {
            let mut weaker = self.hypothesis.clone();
            weaker.dimensions[index].max_minimum = 0;
            self.try_hypothesis(weaker)?;
        }
        Ok(())
    }

    /// Adopts `weaker` if it gives the same graph.
    fn try_hypothesis(&mut self, weaker: Hypothesis) -> Result<bool> {
        self.trial_count += 1;
        match canonicalize(self.original, &weaker)? {
            Outcome::Changed(trial)
                if trial.lost_check_count <= self.max_lost_checks && trial.graph.listing() == self.listing =>
            {
                (self.hypothesis, self.constraints) = (weaker, trial.graph.constraints);
                Ok(true)
            }
            _ => Ok(false),
        }
    }
}

#[cfg(test)]
mod tests {
    use crate::{
        Assumption,
        tidy::{testing::labelled, tidy},
    };

    #[test]
    fn only_the_constraints_that_the_graph_depends_on_remain() {
        let split_heads = "s = Shape(z, end=1); t = Concat(s, [2, -1], axis=0); y = Reshape(h, t)";
        let pool = "p = MaxPool(x, kernel_shape=[5], strides=[2]); s = Shape(x); n = Gather(s, 2); d = Sub(n, 5); q = Div(d, 2); \
                    l = Add(q, 1); u = Unsqueeze(l, [0]); t = Concat([0, 0], u, [1], axis=0); y = Reshape(p, t)";
        let cases: [(String, &[Assumption]); 8] = [
            (
                "q: [2, n, 4]; k: [2, 4, n]; a = MatMul(q, k); h = Unsqueeze(a, [0]); s = Shape(a, start=1); \
                 t = Concat([2], s, axis=0); y = Reshape(h, t)"
                    .into(),
                &[Assumption::at_least("n", &["q", "k"], 1)],
            ),
            (
                "x: [b]; z: [b]; s = Shape(z); r = Reshape(x, s, allowzero=1); y = Reshape(r, [-1, 1])".into(),
                &[Assumption::equal("b", &["x", "z"])],
            ),
            ("x: [b]; z: [b]; a = Add(x, z); y = Identity(a)".into(), &[]),
            (
                format!("z: [b]; x: [b, 6]; other: [b]; h = Neg(x); {split_heads}"),
                &[Assumption::equal("b", &["z", "x"])],
            ),
            (
                format!("z: [b, 6]; x: [b, 6]; h = Add(z, x); {split_heads}"),
                &[Assumption::equal("b", &["z"]).or_one(&["x"])],
            ),
            (
                format!("z: [b]; k0: [b, 6]; k1: [b]; k2: [b]; k3: [b]; h = Neg(k0); {split_heads}"),
                &[Assumption::equal("b", &["z", "k{}"])],
            ),
            (format!("x: [b, 2, n]; {pool}"), &[Assumption::at_least("n", &["x"], 5)]),
            ("x: [b, 2, n]; i = Identity(x); y = MaxPool(i, kernel_shape=[5], strides=[2])".into(), &[]),
        ];
        for (text, expected) in cases {
            let expected: Vec<_> = expected.iter().map(|assumption| assumption.to_constraint()).collect();
            assert_eq!(tidy(&labelled(&text)).unwrap().unwrap().constraints, expected, "{text}");
        }
    }
}
