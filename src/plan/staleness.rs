//! Detects calibrated ranges that were measured on another computation than the graph's.
//!
//! A line is valid if either of its hashes matches. Plans store both, so neither may change.
//!
//! - The upstream hash covers the operators and weights that produce the calibrated values. It survives other edits.
//! - The origin hash covers the original model. It survives a lift that canonicalizes the model differently, and is
//!   valid only for an unedited source with the same weights.

use std::sync::Arc;

use rustc_hash::FxHashMap;
use xxhash_rust::xxh3::xxh3_64;

use super::{
    Plan,
    apply::{hash_of_weights, hash_weight},
    rewrites::{Context, Site, int8_conv::calibrated_values},
};
use crate::{
    Result, Shape,
    graph::{Body, Graph, Op, Stored, ValueId, fingerprint::Fingerprint, modules, shapes::hash_values},
    schema::table,
    trace::raise_opset,
};

/// Graphs are hashed at this opset, because an edit anywhere may raise the opset of every node.
const HASH_OPSET: i64 = 21;

/// An operator that a line has ranges for.
pub(super) struct CalibratedSite {
    input: ValueId,
    /// The operator's result, including the folds and the activation that were merged into the operator.
    output: ValueId,
    kernel_name: String,
}

/// The sites of each line index, in the order of the line's ranges.
pub(super) type SitesByLine = FxHashMap<usize, Vec<CalibratedSite>>;

impl CalibratedSite {
    pub fn of(site: &Site, context: &Context) -> Option<Self> {
        let [input, output] = calibrated_values(site, context)?;
        Some(Self { input, output, kernel_name: site.found.operand("w")?.constant()?.stored.name.clone() })
    }
}

impl Plan {
    /// Records that the ranges were measured on `traced`. `original` is the model's fingerprint if its source is unedited.
    #[cfg(any(test, feature = "runner"))]
    pub(crate) fn record_hashes(&mut self, traced: &Graph, original: Option<Fingerprint>) -> Result<()> {
        if self.lines.iter().all(|line| line.ranges.is_empty()) {
            return Ok(());
        }
        self.weights = Some(hash_of_weights(traced)?);
        let value_hashes = compute_value_hashes(traced)?;
        for (index, sites) in self.rewrite(&mut traced.clone(), &[])?.calibrated_sites {
            self.lines[index].upstream_hash = Some(compute_upstream_hash(&value_hashes, &sites));
            self.lines[index].origin_hash = original.map(|original| self.compute_origin_hash(original, &sites));
        }
        Ok(())
    }

    /// Returns an error if a line's ranges are stale. `traced` is the graph before any rewrite.
    pub(super) fn check_ranges(&self, traced: &Graph, sites_by_line: &SitesByLine) -> Result<()> {
        let has_hashes = self.lines.iter().any(|line| line.upstream_hash.is_some());
        let value_hashes = if has_hashes { compute_value_hashes(traced)? } else { FxHashMap::default() };
        let mut unmatched_lines = Vec::new();
        for (index, line) in self.lines.iter().enumerate() {
            if let Some(sites) = sites_by_line.get(&index)
                && line.upstream_hash != Some(compute_upstream_hash(&value_hashes, sites))
            {
                unmatched_lines.push((line, sites));
            }
        }
        let Some((first_line, _)) = unmatched_lines.first() else { return Ok(()) };
        if self.weights != Some(hash_of_weights(traced)?) {
            bail!(
                Weights,
                "{}: its ranges were measured with other weights; tune again with these",
                self.place(first_line)
            );
        }
        let is_unedited =
            self.context.unedited.is_some_and(|unedited| unedited.matches(Fingerprint::of(traced, unedited.version)));
        let original = self.context.original.filter(|_| is_unedited);
        for (line, sites) in unmatched_lines {
            let has_same_origin =
                original.is_some_and(|original| line.origin_hash == Some(self.compute_origin_hash(original, sites)));
            // A line without an upstream hash has only the hash of the weights.
            if line.upstream_hash.is_some() && !has_same_origin {
                bail!(
                    Usage,
                    "{}: the ranges of `{}` are stale: the operators that compute the inputs or results of the \
                     convolutions in {} have changed since calibration; tune again",
                    self.place(line),
                    line.rewrite.name,
                    modules::in_sentence(&line.module)
                );
            }
        }
        Ok(())
    }

    /// Includes the plan's folds, which move constants into convolutions, and the order of the convolutions.
    fn compute_origin_hash(&self, original: Fingerprint, sites: &[CalibratedSite]) -> u64 {
        let mut parts = vec![original.to_string()];
        for line in self.lines.iter().filter(|line| line.rewrite.kind.replaces_formulas()) {
            parts.push(line.to_string());
        }
        parts.extend(sites.iter().map(|site| site.kernel_name.clone()));
        xxh3_64(parts.join("\n").as_bytes())
    }
}

/// Model inputs and values that a fold has created have no hash. The hash of the site's output covers them.
fn compute_upstream_hash(value_hashes: &FxHashMap<ValueId, u64>, sites: &[CalibratedSite]) -> u64 {
    let mut bytes = Vec::new();
    for value in sites.iter().flat_map(|site| [site.input, site.output]) {
        bytes.extend(value_hashes.get(&value).copied().unwrap_or(0).to_le_bytes());
    }
    xxh3_64(&bytes)
}

/// Hashes the values of `traced`, including the data of weights and excluding opsets, input shapes and random seeds.
fn compute_value_hashes(traced: &Graph) -> Result<FxHashMap<ValueId, u64>> {
    let mut graph = traced.clone();
    if raise_opset(&mut graph, HASH_OPSET).is_err() {
        graph = traced.clone();
    }
    normalize_nodes(&mut graph.body);
    graph.inputs.iter_mut().for_each(|input| input.shape = Shape::ANY);

    // `hash_values` identifies a large weight by its name, so the name is replaced by the weight's hash.
    let mut renamed_weights: FxHashMap<*const Stored, Arc<Stored>> = FxHashMap::default();
    for stored in traced.body.weights() {
        let renamed = Stored { name: format!("{:016x}", hash_weight(stored)?), ..stored.clone() };
        renamed_weights.insert(stored, Arc::new(renamed));
    }
    graph.body.for_each_constant_mut(&mut |constant| {
        if let Some(renamed) = renamed_weights.get(&Arc::as_ptr(&constant.stored)) {
            constant.stored = renamed.clone();
        }
    });

    let mut hashes = hash_values(&graph);
    // The upgrade's new values would collide with those that the rewrites create.
    hashes.retain(|value, _| value.index() < traced.values.len());
    Ok(hashes)
}

fn normalize_nodes(body: &mut Body) {
    for node in &mut body.nodes {
        node.bodies_mut().for_each(normalize_nodes);
        node.drop_implied_attributes();
        // `tune` and `compare` add seeds to random operators.
        node.attributes.retain(|(name, _)| name != "seed");
        if let Some(schema) = node.op.schema().and_then(|schema| table::find(schema.domain, schema.name, HASH_OPSET)) {
            node.op = Op::Known(schema);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::graph::{fingerprint::Version, recording::PlanContext, sample};

    const NODES: &str = "x: [n, 4, 9]; t = Transpose(x, perm=[0, 1, 2]); a = Mul(t, 2.0); e = Tanh(a); \
        c = Conv(e, kernel[4, 4, 3]); s = Mul(c, 3.0); r = Relu(s); y = Add(r, bias[4, 7])";
    const PLAN: &str = "onnx-lift plan 1\nweights 0\nfold-scales (model)\nint8-conv (model) ranges=-1..1>0..9\n";

    fn compute_fingerprint(graph: &Graph) -> Option<Fingerprint> {
        Some(Fingerprint::of(graph, Version::CURRENT))
    }

    /// The text of a plan that was tuned on the unedited source of [`NODES`].
    fn create_plan() -> String {
        let (graph, mut plan) = (sample::graph(NODES), PLAN.parse::<Plan>().unwrap());
        plan.record_hashes(&graph, compute_fingerprint(&graph)).unwrap();
        plan.to_string()
    }

    /// Applies `plan` to the source `traced`, which was lifted from the model [`NODES`] as the graph `lifted`.
    fn apply_plan(plan: &str, lifted: &str, mut traced: Graph) -> Result<()> {
        let [original, unedited] = [NODES, lifted].map(|nodes| compute_fingerprint(&sample::graph(nodes)));
        Plan::select(Some(&plan.parse()?), PlanContext { included_plan: None, original, unedited })?.apply(&mut traced)
    }

    fn change_weight(name: &str) -> Graph {
        let mut graph = sample::graph(NODES);
        graph.body.for_each_constant_mut(&mut |constant| {
            if constant.stored.name == name {
                let ones = Stored::floats(constant.stored.shape.clone(), &vec![1.0; constant.stored.count()]);
                constant.stored = Arc::new(Stored { name: name.into(), ..ones });
            }
        });
        graph
    }

    #[track_caller]
    fn assert_error(result: Result<()>, expected: &str) {
        let message = result.unwrap_err().to_string();
        assert!(message.contains(expected) && message.contains("tune again"), "{message}");
    }

    #[test]
    fn an_edit_that_changes_a_calibrated_value_is_an_error() {
        let edits = [("2.0", "8.0"), ("Tanh", "Exp"), ("[0, 1, 2]", "[1, 0, 2]"), ("3.0", "30.0"), ("Relu", "Neg")];
        for (old, new) in edits {
            let edited = sample::graph(&NODES.replace(old, new));
            assert_error(apply_plan(&create_plan(), NODES, edited), ":4: the ranges of `int8-conv` are stale");
        }
        assert_error(apply_plan(&create_plan(), NODES, change_weight("kernel")), "other weights");
        let without_fold = create_plan().replace("fold-scales (model)\n", "");
        assert_error(apply_plan(&without_fold, NODES, sample::graph(NODES)), "stale");
    }

    #[test]
    fn other_edits_keep_the_ranges_valid() {
        for (old, new) in [("Add(", "Sub("), ("bias", "other"), ("[n, 4, 9]", "[1, 4, 9]")] {
            apply_plan(&create_plan(), NODES, sample::graph(&NODES.replace(old, new))).unwrap();
        }
        apply_plan(&create_plan(), NODES, change_weight("bias")).unwrap();
        let mut upgraded = sample::graph(NODES);
        raise_opset(&mut upgraded, 25).unwrap();
        apply_plan(&create_plan(), NODES, upgraded).unwrap();
    }

    #[test]
    fn another_canonicalization_of_the_same_model_keeps_the_ranges_valid() {
        let lifted = NODES.replace("t = Transpose(x, perm=[0, 1, 2]); a = Mul(t,", "a = Mul(x,");
        apply_plan(&create_plan(), &lifted, sample::graph(&lifted)).unwrap();
        assert_error(apply_plan(&create_plan(), &lifted, sample::graph(&lifted.replace("2.0", "8.0"))), "stale");
    }
}
