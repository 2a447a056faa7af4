//! Turns a choice of rewrites for single modules into the lines of a plan.

use std::collections::{BTreeMap, BTreeSet};

use rustc_hash::FxHashMap;

use super::calibration::Calibration;
use crate::{
    Plan,
    graph::{
        Constant, Graph,
        modules::{ModuleId, ModuleTree, ROOT},
    },
    plan::{
        Line,
        apply::sites,
        rewrites::{ALL, Context, Rewrite},
    },
};

/// A rewrite with one setting, in one module.
#[derive(Clone)]
pub(super) struct Choice {
    pub rewrite: &'static Rewrite,
    pub setting: u32,
    pub module: String,
    /// The operator that it replaces. Two choices for the same operator of one module exclude each other.
    pub operator: &'static str,
    /// It is equal for choices whose operators have the same attributes, and weights of the same shapes.
    pub likeness: String,
    /// The seconds that it saves in a run, and the square of the error that it adds.
    pub gain: f64,
    pub cost: f64,
}

#[derive(Default)]
pub(super) struct Catalogue {
    /// For each rewrite, the modules in which it fits with some setting.
    modules: FxHashMap<&'static str, BTreeSet<String>>,
    pub calibration: Calibration,
    pub cuda_options: BTreeMap<String, String>,
}

impl Catalogue {
    /// Every place where a rewrite fits with one setting.
    pub fn choices(&mut self, graph: &Graph, rewrite: &'static Rewrite, setting: u32) -> Vec<Choice> {
        let (context, mut choices) = (Context::of(graph), Vec::new());
        let mut seen = BTreeSet::new();
        for site in sites(&context, rewrite, setting) {
            let module = site.root().source.module().to_owned();
            self.modules.entry(rewrite.name).or_default().insert(module.clone());
            if seen.insert(module.clone()) && (!rewrite.is_calibrated || self.calibration.ranges.contains_key(&module))
            {
                let operator = if site.root().op.name().starts_with("Conv") { "Conv" } else { "MatMul" };
                let describe = |own: &Constant| {
                    if own.is_literal() { own.stored.element_texts().join(",") } else { own.stored.describe() }
                };
                let likeness = site.root().constants().map(describe).collect::<Vec<_>>().join(" ");
                choices.push(Choice { rewrite, setting, module, operator, likeness, gain: 0.0, cost: 0.0 });
            }
        }
        choices
    }

    pub fn plan<'c>(&self, choices: impl IntoIterator<Item = &'c Choice>) -> Plan {
        let (choices, mut lines): (Vec<&Choice>, _) = (choices.into_iter().collect(), Vec::new());
        for rewrite in ALL {
            let own = choices.iter().filter(|choice| choice.rewrite.name == rewrite.name);
            if rewrite.is_calibrated {
                let line = |choice: &&Choice| Line {
                    ranges: self.calibration.ranges[&choice.module].clone(),
                    ..Line::new(rewrite, &choice.module, Some(choice.setting))
                };
                lines.extend(own.map(line));
                continue;
            }
            let mut settings: BTreeMap<&str, Option<u32>> =
                self.modules.get(rewrite.name).into_iter().flatten().map(|module| (&**module, None)).collect();
            settings.extend(own.map(|choice| (&*choice.module, Some(choice.setting))));
            lines.extend(
                shortest_lines(&settings).into_iter().map(|(module, setting)| Line::new(rewrite, &module, setting)),
            );
        }
        let mut plan = Plan::of(lines);
        plan.cuda_options = self.cuda_options.clone();
        plan
    }
}

/// Lines that give each module its setting, where a line reaches the modules inside its own and a later one wins.
fn shortest_lines(settings: &BTreeMap<&str, Option<u32>>) -> Vec<(String, Option<u32>)> {
    let (tree, mut lines) = (ModuleTree::of(settings.keys().copied()), Vec::new());
    let mut counts = index_vec::index_vec![BTreeMap::<Option<u32>, usize>::new(); tree.modules.len()];
    for (module, setting) in settings {
        tree.lineage(tree.id(module))
            .into_iter()
            .for_each(|outer: ModuleId| *counts[outer].entry(*setting).or_default() += 1);
    }
    let mut open = vec![(ROOT, None)];
    while let Some((module, inherited)) = open.pop() {
        let path = &tree.modules[module].path;
        let commonest = || {
            counts[module]
                .iter()
                .max_by_key(|(setting, count)| (**count, **setting == inherited))
                .map(|(setting, _)| *setting)
        };
        let setting = settings.get(&**path).copied().or_else(commonest).unwrap_or(inherited);
        if setting != inherited {
            lines.push((path.clone(), setting));
        }
        open.extend(tree.modules[module].children.iter().rev().map(|&child| (child, setting)));
    }
    lines
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_commonest_setting_takes_one_line_and_the_others_follow() {
        let settings = [
            ("a.up", Some(8)),
            ("a.down", Some(8)),
            ("b.up", Some(8)),
            ("b.down", None),
            ("c.up", None),
            ("c.down", Some(8)),
        ];
        let lines = super::shortest_lines(&settings.into());
        assert_eq!(lines, [(String::new(), Some(8)), ("b.down".into(), None), ("c.up".into(), None)]);
        assert_eq!(super::shortest_lines(&[("a", None)].into()), []);
    }
}
