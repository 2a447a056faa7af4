//! Applies a plan to a traced graph.
//!
//! A rewrite keeps the id of each value whose meaning it keeps, and so its declared shape. Other values are new.

use rustc_hash::{FxHashMap, FxHashSet};
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

use super::{
    Line, Plan,
    builder::{Builder, Replacements},
    rewrites::{self, Context, Rewrite, Rule, Site},
    staleness::{CalibratedSite, SitesByLine},
};
use crate::{
    Result,
    error::{Context as _, quoted},
    graph::{Body, ByValue, Graph, Node, Stored, ValueId, ValueInfo},
    pattern::Pattern,
    trace::raise_opset,
};

/// The rewrites are written for this opset, and are upgraded to a graph's newer one.
pub(super) const OPSET: i64 = 12;
/// One fold lays the next bare, as in a convolution with a scale, a bias and a norm behind it.
const MOST_FOLDS: usize = 6;

/// What the lines of a plan have matched, by line index.
#[derive(Default)]
pub(crate) struct Usage {
    /// The lines that have matched an operator.
    used: FxHashSet<usize>,
    pub(super) calibrated_sites: SitesByLine,
}

impl Plan {
    /// It is an error if a line names no module of the graph, or if its ranges are stale.
    pub(crate) fn apply(&self, graph: &mut Graph) -> Result<()> {
        if self.lines.is_empty() {
            return Ok(());
        }
        let mut modules = FxHashSet::default();
        graph.body.for_each_node(&mut |node| modules.extend([node.source.module()]));
        if let Some(line) = self.lines.iter().find(|line| !modules.iter().any(|module| line.holds(module))) {
            bail!(
                Usage,
                "{}: the source has no module {}; `onnx-lift inspect` lists its modules",
                self.place(line),
                quoted(&line.module)
            );
        }
        let calibrated_graph = self.lines.iter().any(|line| !line.ranges.is_empty()).then(|| graph.clone());
        let Usage { used, calibrated_sites } = self.rewrite(graph, &[])?;
        if let Some(traced) = &calibrated_graph {
            self.check_ranges(traced, &calibrated_sites)?;
        }
        let is_idle = |(place, line): &(usize, &Line)| {
            line.setting.is_some() && !line.rewrite.kind.replaces_formulas() && !used.contains(place)
        };
        match self.lines.iter().enumerate().find(is_idle) {
            Some((_, line)) => {
                bail!(
                    Usage,
                    "{}: `{}` fits no operator there, or an earlier rewrite has taken them; remove the line",
                    self.place(line),
                    line.rewrite.name
                )
            }
            None => Ok(()),
        }
    }

    /// Rewrites what it finds, without the checks of [`Self::apply`]. `kept` are values that
    /// stay although no output needs them.
    pub(crate) fn rewrite(&self, graph: &mut Graph, kept: &[ValueId]) -> Result<Usage> {
        let mut usage = Usage::default();
        for rewrite in
            rewrites::ALL.iter().filter(|rewrite| self.lines.iter().any(|line| line.rewrite.name == rewrite.name))
        {
            prepare(graph).context(|| &self.name)?;
            for _ in 0..if rewrite.kind.replaces_formulas() { MOST_FOLDS } else { 1 } {
                let (values, mut replacements) = self.replacements(graph, rewrite, &mut usage)?;
                if replacements.is_empty() {
                    break;
                }
                graph.values = values;
                replacements.splice(&mut graph.body);
                let mut needed = graph.by_value(false);
                kept.iter().for_each(|&value| needed[value] = true);
                graph.body.prune(&mut needed);
            }
        }
        Ok(usage)
    }

    pub(super) fn place(&self, line: &Line) -> String {
        format!("{}:{}", self.name, line.number)
    }

    fn replacements(
        &self,
        graph: &Graph,
        rewrite: &'static Rewrite,
        Usage { used, calibrated_sites }: &mut Usage,
    ) -> Result<(ByValue<ValueInfo>, Replacements)> {
        let context = Context::of(graph);
        let (finder, mut builder) = (Finder::new(&context, rewrite), Builder::new(&context));
        let lines: Vec<(usize, &Line)> =
            self.lines.iter().enumerate().filter(|(_, line)| line.rewrite.name == rewrite.name).collect();
        let mut ranges_taken: FxHashMap<usize, usize> = FxHashMap::default();
        for body in bodies(&graph.body) {
            let (mut sites, mut taken) = (Vec::new(), FxHashSet::default());
            for node in &body.nodes {
                let reaching = || lines.iter().filter(|(_, line)| line.applies_to(node.source.module()));
                let Some((rule, mut site)) = finder.site(node, &|| reaching().next_back()?.1.setting) else {
                    // A line that a later one turns off has still been understood.
                    for (place, line) in reaching().filter(|(place, _)| !used.contains(place)).collect::<Vec<_>>() {
                        used.extend(
                            finder.site(node, &|| line.setting).filter(|(rule, _)| !rule.follows).map(|_| *place),
                        );
                    }
                    continue;
                };
                if site.found.nodes.iter().any(|node| taken.contains(&node.first_output())) {
                    continue;
                }
                taken.extend(site.found.nodes.iter().map(|node| node.first_output()));
                if let Some(&(place, line)) = reaching().next_back().filter(|_| !rule.follows) {
                    used.extend(reaching().map(|(place, _)| *place));
                    let count = ranges_taken.entry(place).or_default();
                    site.ranges = line.ranges.get(*count).copied().flatten();
                    *count += 1;
                    if site.ranges.is_some() {
                        calibrated_sites.entry(place).or_default().extend(CalibratedSite::of(&site, &context));
                    }
                }
                sites.push((rule, site));
            }
            builder.start_body(sites.iter().map(|(_, site)| site));
            for (rule, site) in
                sites.iter().filter(|(rule, site)| rule.follows || site.ranges.is_some() == rewrite.is_calibrated)
            {
                builder.replace(site, rule.replace).context(|| site.root().source.describe(rewrite.name))?;
            }
        }
        for (place, line) in lines.into_iter().filter(|(_, line)| !line.ranges.is_empty()) {
            if let Some(&count) = ranges_taken.get(&place).filter(|count| **count != line.ranges.len()) {
                bail!(
                    Usage,
                    "{}: it has ranges for {} operators, and the module has {count}; tune again",
                    self.place(line),
                    line.ranges.len()
                );
            }
        }
        Ok(builder.finish())
    }
}

/// Gives a graph the opsets that the rewrites need.
pub(crate) fn prepare(graph: &mut Graph) -> Result<()> {
    graph.opsets.entry("com.microsoft".into()).or_insert(1);
    raise_opset(graph, OPSET).context(|| format!("a plan's rewrites call operators of opset {OPSET}"))
}

/// The sites of a rewrite with one setting, in the order in which a plan's ranges stand for them.
pub(crate) fn sites<'g>(context: &Context<'g>, rewrite: &'static Rewrite, setting: u32) -> Vec<Site<'g>> {
    let finder = Finder::new(context, rewrite);
    let nodes = bodies(&context.graph.body).into_iter().flat_map(|body| &body.nodes);
    nodes
        .filter_map(|node| finder.site(node, &|| Some(setting)))
        .filter(|(rule, _)| !rule.follows)
        .map(|(_, site)| site)
        .collect()
}

pub(super) fn bodies(body: &Body) -> Vec<&Body> {
    let mut all = vec![body];
    body.for_each_node(&mut |node| all.extend(node.bodies()));
    all
}

struct Finder<'c, 'g> {
    context: &'c Context<'g>,
    rules: Vec<(&'static Rule, Pattern)>,
}

impl<'c, 'g> Finder<'c, 'g> {
    fn new(context: &'c Context<'g>, rewrite: &'static Rewrite) -> Self {
        Self { context, rules: rewrite.rules.iter().map(|rule| (rule, Pattern::parse(rule.pattern))).collect() }
    }

    /// The first rule that fits at a node. `setting` is asked only where a pattern matches.
    fn site(&self, node: &'g Node, setting: &dyn Fn() -> Option<u32>) -> Option<(&'static Rule, Site<'g>)> {
        for (rule, pattern) in &self.rules {
            for found in pattern.find_all(&self.context.edges, node) {
                let Some(setting) = (if rule.follows { Some(0) } else { setting() }) else { break };
                let site = Site { found, setting, ranges: None };
                if (rule.fits)(&site, self.context) {
                    return Some((rule, site));
                }
            }
        }
        None
    }
}

/// It depends on the weights' names and data alone, and so is the same from any file. Plans store it.
///
/// The operators are no part of it, since a later release may lift the same model to other ones.
pub(crate) fn hash_of_weights(graph: &Graph) -> Result<u64> {
    // A weight may have been loaded twice, and a called model may have another of the same name.
    let mut hashes = FxHashSet::default();
    for stored in graph.body.weights() {
        hashes.insert(hash_weight(stored)?);
    }
    Ok(hashes.into_iter().fold(0, u64::wrapping_add))
}

pub(super) fn hash_weight(stored: &Stored) -> Result<u64> {
    Ok(xxh3_64_with_seed(&stored.bytes()?, xxh3_64(stored.name.as_bytes())))
}
