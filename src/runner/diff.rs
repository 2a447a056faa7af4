//! `onnx-lift diff`: what differs between two models or sources, by module. It runs nothing.

pub(super) mod changes;
mod weight;

use rustc_hash::FxHashMap;
use serde_json::{Value as Json, json};

use self::{
    changes::{Change, Changes, Kind},
    weight::WeightChange,
};
use super::{
    Source,
    args::DiffFlags,
    both::{Both, Which},
    console::print,
    distance::number_as_json,
    pairing::{Pairing, flow::Detail},
    side::{PlaceFinder, Side},
};
use crate::{
    Result,
    graph::{
        Site,
        modules::{self, around_first_number},
    },
};

/// Returns whether the two are the same.
pub(crate) fn run(flags: &DiffFlags, sources: &[Source], find_places: PlaceFinder) -> Result<bool> {
    let sides = Side::open_both(&flags.sides, sources, find_places)?;
    let pairing = Pairing::of(&sides, Detail::EveryNode);
    pairing.check_related()?;
    let mut changes = Changes::at_nodes(&pairing, sides.leading(), &|_, _| true)?;
    changes.add_signature()?;
    let (changes, weights) = (changes.found, pairing.weights.len());
    print(match flags.json {
        true => format!("{:#}\n", as_json(&sides, &changes, weights)),
        false => as_text(&sides, &changes, weights),
    })?;
    Ok(changes.is_empty())
}

/// The changes of each module, in the order of its first.
fn by_module(changes: &[Change]) -> Vec<(&str, Vec<&Change>)> {
    let (mut groups, mut places) = (Vec::new(), FxHashMap::default());
    for change in changes {
        let place = *places.entry(&change.module).or_insert(groups.len());
        if place == groups.len() {
            groups.push((change.module.as_str(), Vec::new()));
        }
        groups[place].1.push(change);
    }
    groups
}

/// The modules of several layers that have changed in the same way.
struct Section<'a> {
    first: &'a str,
    layers: Vec<u64>,
    lines: String,
}

fn as_text(sides: &Both<Side>, changes: &[Change], weights: usize) -> String {
    let (mut sections, mut places): (Vec<Section>, _) = (Vec::new(), FxHashMap::default());
    for (module, changes) in by_module(changes) {
        let lines = lines(&changes);
        let Some((before, layer, after)) = around_first_number(module) else {
            sections.push(Section { first: module, layers: Vec::new(), lines });
            continue;
        };
        let place = *places.entry((before, after, lines.clone())).or_insert(sections.len());
        if place == sections.len() {
            sections.push(Section { first: module, layers: Vec::new(), lines });
        }
        sections[place].layers.push(layer);
    }
    let mut text = format!("--- {}\n+++ {}\n", sides.a.describe(), sides.b.describe());
    for Section { first, layers, lines } in sections {
        let heading = match around_first_number(first).filter(|_| layers.len() > 1) {
            Some((before, _, after)) => format!("{before}{{{}}}{after}", ranges(layers)),
            None => first.into(),
        };
        text += &format!("{}\n{lines}", modules::shown(&heading));
    }
    text + &totals(changes, weights) + "\n"
}

/// One line for each change, and one for all that read the same.
fn lines(changes: &[&Change]) -> String {
    let (mut lines, mut counts) = (Vec::new(), FxHashMap::default());
    for change in changes {
        let site = change.site.map(|site| format!(" ({})", site.file_and_line())).unwrap_or_default();
        let line = format!("  {}{site}", change.kind);
        let count = counts.entry(line.clone()).or_insert(0);
        *count += 1;
        if *count == 1 {
            lines.push(line);
        }
    }
    let finish = |line: &String| match counts[line] {
        1 => format!("{line}\n"),
        count => format!("{line}, {count} times\n"),
    };
    lines.iter().map(finish).collect()
}

/// Numbers as in `0-3,7`.
fn ranges(mut numbers: Vec<u64>) -> String {
    numbers.sort_unstable();
    let range = |run: &[u64]| match run {
        [first, .., last] => format!("{first}-{last}"),
        _ => run[0].to_string(),
    };
    numbers.chunk_by(|before, after| after - before == 1).map(range).collect::<Vec<_>>().join(",")
}

fn totals(changes: &[Change], weights: usize) -> String {
    if changes.is_empty() {
        return format!("no difference in the operators, the literals or the {weights} weights");
    }
    let (mut changed, mut rearranged, mut settings, mut signature, mut lone) = (0, 0, 0, 0, Both { a: 0, b: 0 });
    for change in changes {
        match &change.kind {
            Kind::Weight { change: WeightChange::Order { .. }, .. } => rearranged += 1,
            Kind::Weight { .. } => changed += 1,
            Kind::Setting { .. } => settings += 1,
            Kind::Signature { .. } => signature += 1,
            Kind::Lone { which, .. } => lone[*which] += 1,
        }
    }
    let others = [
        ("weights transposed or reshaped", rearranged),
        ("operands or attributes changed", settings),
        ("operators added", lone.b),
        ("operators removed", lone.a),
        ("changes to inputs, outputs, opsets or the plan", signature),
    ];
    let others = others.iter().filter(|(_, count)| *count > 0).map(|(what, count)| format!("; {what}: {count}"));
    format!("weights changed: {changed} of the {weights} that both have{}", others.collect::<String>())
}

fn as_json(sides: &Both<Side>, changes: &[Change], weights: usize) -> Json {
    let module = |(module, changes): (&str, Vec<&Change>)| json!({ "module": module, "changes": changes.into_iter().map(change_as_json).collect::<Json>() });
    json!({
        "a": sides.a.path.to_string_lossy(),
        "b": sides.b.path.to_string_lossy(),
        "same": changes.is_empty(),
        "paired_weights": weights,
        "modules": by_module(changes).into_iter().map(module).collect::<Json>(),
    })
}

pub(super) fn change_as_json(change: &Change) -> Json {
    let mut object = match &change.kind {
        Kind::Weight { name, change: WeightChange::Values(values) } => json!({
            "kind": "weight",
            "name": name,
            "changed": values.changed,
            "elements": values.count,
            "error": values.error.map(number_as_json),
            "index": values.largest.index,
            "a": values.largest.a,
            "b": values.largest.b,
        }),
        Kind::Weight { name, change: WeightChange::Form { a, b } } => {
            json!({ "kind": "weight_type", "name": name, "a": a, "b": b })
        }
        Kind::Weight { name, change: WeightChange::Order { a, b, .. } } => {
            json!({ "kind": "weight_layout", "name": name, "a": a, "b": b })
        }
        Kind::Setting { operator, part, a, b } => {
            json!({ "kind": "setting", "operator": operator, "part": part, "a": a, "b": b })
        }
        Kind::Lone { which, operator, .. } => {
            json!({ "kind": if *which == Which::A { "removed" } else { "added" }, "operator": operator })
        }
        Kind::Signature { part, a, b } => json!({ "kind": "signature", "part": part, "a": a, "b": b }),
    };
    object["module"] = json!(change.module);
    object["file"] = json!(change.site.map(Site::file));
    object["line"] = json!(change.site.map(Site::line));
    object["text"] = json!(change.kind.to_string());
    object
}

#[cfg(test)]
mod tests {
    #[test]
    fn numbers_in_a_row_are_a_range() {
        assert_eq!(super::ranges(vec![7, 0, 1, 2, 9, 10]), "0-2,7,9-10");
    }
}
