//! Shows a source with the shapes that its lines make.

use std::{
    collections::BTreeMap,
    fs,
    path::{self, Path},
};

use serde_json::{Value as Json, json};

use super::{args::InspectFlags, console::print, costs::Costs, side::places_in_source};
use crate::{
    Result,
    error::Context,
    graph::{Graph, Node, NodeSource, Operand},
    infer::Inference,
};

/// A line that many modules share may make more shapes than fit beside it.
const MOST_SHOWN: usize = 3;

/// What the calls on one line make.
#[derive(Default)]
struct Line {
    /// The columns of the calls, in the order of their first turns. The last one is the outermost.
    columns: Vec<u32>,
    /// The outermost call names the line. A module's `forward` around it is no operator, and may give another shape.
    operator: String,
    results: Vec<Made>,
    conflict: Option<String>,
}

/// The types and shapes of the results of one call.
struct Made {
    column: u32,
    module: String,
    shape: String,
}

pub(super) fn show(graph: &Graph, flags: &InspectFlags) -> Result<()> {
    let text = fs::read_to_string(&flags.file).in_file(&flags.file)?;
    let (lines, costs) = (lines(graph, &flags.file), Costs::of(graph, &places_in_source(graph), &flags.dims)?);
    if flags.json {
        return print(format!("{:#}\n", json!({ "lines": to_json(&lines), "costs": costs.as_json() }))).map(drop);
    }
    print(format!("{}\n{}\n", annotated(&text, &lines), costs.lines().join("\n"))).map(drop)
}

fn lines(graph: &Graph, source: &Path) -> BTreeMap<u32, Line> {
    let (inference, whole_path) = (Inference::of(graph), path::absolute(source).ok());
    let own_site = |node: &NodeSource| node.site().filter(|site| path::absolute(site.file()).ok() == whole_path);
    let mut lines: BTreeMap<u32, Line> = BTreeMap::new();
    // In `a * b + c` both calls start at one column, and the first is only a part of the second.
    let (mut made_at, mut parts) = (graph.by_value(None), graph.by_value(false));
    graph.body.for_each_node(&mut |node| {
        for input in node.inputs.iter().flatten().filter_map(Operand::value) {
            parts[input] |= made_at[input] == node.source.site();
        }
        node.outputs.iter().flatten().for_each(|&output| made_at[output] = node.source.site());
        // So is a call in a closure on its owner's line.
        let line = |node: &Node| node.source.site().map(|site| site.line());
        for inner in node.bodies().flat_map(|body| &body.nodes).filter(|inner| line(inner) == line(node)) {
            inner.outputs.iter().flatten().for_each(|&output| parts[output] = true);
        }
    });
    graph.body.for_each_node(&mut |node| {
        let (Some(site), NodeSource::Call { module, .. }) = (own_site(&node.source), &node.source) else { return };
        if node.outputs.iter().flatten().any(|&output| parts[output]) {
            return;
        }
        let (line, column) = (lines.entry(site.line()).or_default(), site.column());
        if !line.columns.contains(&column) {
            line.columns.push(column);
            line.operator = node.op.name().escape_debug().to_string();
        }
        line.results.push(Made { column, module: module.to_string(), shape: results(graph, node, &inference) });
    });
    for line in lines.values_mut() {
        line.results.retain(|made| Some(&made.column) == line.columns.last());
    }
    for conflict in &inference.conflicts {
        if let Some(site) = own_site(&conflict.source) {
            let line = lines.entry(site.line()).or_default();
            line.conflict.get_or_insert_with(|| format!("{}: {}", conflict.operator, conflict.reason));
        }
    }
    lines
}

fn results(graph: &Graph, node: &Node, inference: &Inference) -> String {
    let describe = |&value| match graph.type_of(&Operand::Value(value)) {
        Some(kind) => format!("{kind}{}", inference.values[value]),
        None => inference.values[value].to_string(),
    };
    let all: Vec<String> = node.outputs.iter().flatten().map(describe).collect();
    match &all[..] {
        [only] => only.clone(),
        _ if all.len() > 2 * MOST_SHOWN => format!("({}, and {} more)", all[0], all.len() - 1),
        _ => format!("({})", all.join(", ")),
    }
}

fn annotated(text: &str, lines: &BTreeMap<u32, Line>) -> String {
    let mut report = String::new();
    for (number, code) in (1..).zip(text.lines()) {
        let comment = lines.get(&number).map(|line| format!("  // {}", comment(line))).unwrap_or_default();
        report += format!("{number:>4}  {code}{comment}").trim_end();
        report.push('\n');
    }
    report
}

fn comment(line: &Line) -> String {
    if let Some(conflict) = &line.conflict {
        return format!("cannot fit: {conflict}");
    }
    let mut shapes: Vec<&str> = Vec::new();
    for made in &line.results {
        if shapes.len() <= MOST_SHOWN && !shapes.contains(&made.shape.as_str()) {
            shapes.push(&made.shape);
        }
    }
    if let Some(surplus) = shapes.get_mut(MOST_SHOWN) {
        *surplus = "others";
    }
    format!("{}: {}", line.operator, shapes.join(" or "))
}

fn to_json(lines: &BTreeMap<u32, Line>) -> Json {
    let line = |(number, line): (&u32, &Line)| {
        let results: Json =
            line.results.iter().map(|made| json!({ "module": made.module, "shape": made.shape })).collect();
        json!({ "line": number, "operator": line.operator, "results": results, "conflict": line.conflict })
    };
    lines.iter().map(line).collect()
}
