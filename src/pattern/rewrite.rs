//! Replaces formulas in a graph by others.

use bytes::Bytes;
use rustc_hash::{FxHashMap, FxHashSet};

use super::{Edges, Match, Pattern};
use crate::{
    Result,
    graph::{Attribute, Body, Graph, Node, Op, Operand, ValueId},
    infer::Inference,
    schema::table,
};

pub(crate) struct Rule {
    pub from: &'static str,
    /// Operators and the names in `from`. An operator that `from` has too keeps its attributes.
    pub to: &'static str,
    /// What the rule needs besides, of shapes, literals or attributes.
    pub guard: fn(&Match, &Inference) -> bool,
}

/// What takes the place of one node.
struct Replacement {
    nodes: Vec<Node>,
    result: Operand,
}

/// Applies the first rule that fits at each node, in subgraphs too. No node takes part in two replacements.
pub(crate) fn apply(graph: &mut Graph, rules: &[Rule]) -> Result<()> {
    let mut maker = Maker { graph, next_value: graph.values.next_idx() };
    let mut replacements = maker.replacements(rules)?;
    for _ in graph.values.len()..maker.next_value.index() {
        graph.add_value(Bytes::new(), None);
    }
    let mut body = std::mem::take(&mut graph.body);
    replace(graph, &mut body, &mut replacements, &mut FxHashMap::default())?;
    body.prune(&mut graph.by_value(false));
    graph.body = body;
    Ok(())
}

/// Makes nodes while the graph is only read.
struct Maker<'g> {
    graph: &'g Graph,
    next_value: ValueId,
}

impl Maker<'_> {
    /// Files each replacement under the value that it replaces.
    fn replacements(&mut self, rules: &[Rule]) -> Result<FxHashMap<ValueId, Replacement>> {
        let (edges, inference) = (Edges::of(self.graph), Inference::of(self.graph));
        let patterns: Vec<[Pattern; 2]> = rules.iter().map(|rule| [rule.from, rule.to].map(Pattern::parse)).collect();
        let mut roots = Vec::new();
        self.graph.body.for_each_node(&mut |node| roots.push(node));
        let (mut taken, mut replacements) = (FxHashSet::<*const Node>::default(), FxHashMap::default());
        for root in roots {
            let [Some(output)] = root.outputs[..] else { continue };
            for (rule, [from, to]) in rules.iter().zip(&patterns) {
                let Some(found) = from.find(&edges, root).filter(|found| (rule.guard)(found, &inference)) else {
                    continue;
                };
                if found.nodes.iter().all(|&node| !taken.contains(&std::ptr::from_ref(node))) {
                    taken.extend(found.nodes.iter().map(|&node| std::ptr::from_ref(node)));
                    let mut nodes = Vec::new();
                    let result = self.make(to, &found, &mut nodes)?;
                    replacements.insert(output, Replacement { nodes, result });
                }
            }
        }
        Ok(replacements)
    }

    fn make(&mut self, pattern: &Pattern, found: &Match, nodes: &mut Vec<Node>) -> Result<Operand> {
        let (operator, inputs) = match pattern {
            Pattern::Name(name) if let Some(operand) = found.operand(name) => return Ok(operand.clone()),
            Pattern::Call { operator, inputs, output: 0 } => (*operator, inputs),
            _ => panic!("a replacement holds only operators and the names of its pattern, and not {pattern:?}"),
        };
        let Some(schema) = table::find("", operator, self.graph.opsets[""]) else {
            bail!(Source, "the opset {} has no {operator}", self.graph.opsets[""]);
        };
        let (source, output) = (found.nodes[0].source.clone(), self.next_value);
        self.next_value += 1;
        let mut node = Node {
            op: Op::Known(schema),
            inputs: Vec::new(),
            attributes: Vec::new(),
            outputs: vec![Some(output)],
            source,
        };
        for input in inputs {
            node.inputs.push(Some(self.make(input, found, nodes)?));
        }
        for (name, attribute) in found.node(operator).map_or(&[][..], |old| &old.attributes) {
            if let Attribute::Data(form, constant) = attribute {
                node.attributes.push((name.clone(), Attribute::Data(*form, constant.clone())));
            }
        }
        nodes.push(node);
        Ok(Operand::Value(output))
    }
}

/// `successors` holds what is read in place of each value that has been replaced so far.
fn replace(
    graph: &mut Graph,
    body: &mut Body,
    replacements: &mut FxHashMap<ValueId, Replacement>,
    successors: &mut FxHashMap<ValueId, Operand>,
) -> Result<()> {
    for mut node in std::mem::take(&mut body.nodes) {
        let output = node.outputs.first().copied().flatten();
        if let Some((output, Replacement { nodes, mut result })) =
            output.and_then(|output| replacements.remove_entry(&output))
        {
            for mut new in nodes {
                new.inputs.iter_mut().flatten().for_each(|input| follow(input, successors));
                for (kind, value) in graph.settle(&mut new)?.into_iter().zip(new.outputs.iter().flatten()) {
                    graph.values[*value].kind = kind;
                }
                body.nodes.push(new);
            }
            follow(&mut result, successors);
            successors.insert(output, result);
            continue;
        }
        node.inputs.iter_mut().flatten().for_each(|input| follow(input, successors));
        for (_, attribute) in &mut node.attributes {
            if let Attribute::Graph(inner) = attribute {
                replace(graph, inner, replacements, successors)?;
            }
        }
        body.nodes.push(node);
    }
    body.results.iter_mut().for_each(|result| follow(result, successors));
    Ok(())
}

fn follow(operand: &mut Operand, successors: &FxHashMap<ValueId, Operand>) {
    if let Some(successor) = operand.value().and_then(|value| successors.get(&value)) {
        *operand = successor.clone();
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::graph::sample;

    const RULES: &[Rule] = &[
        Rule { from: "Neg(Neg(x))", to: "x", guard: |_, _| true },
        Rule {
            from: "Softmax(Relu(x))",
            to: "Softmax(Abs(x))",
            guard: |found, shapes| shapes.of_operand(found.operand("x").unwrap()).to_string() == "[n, 2]",
        },
    ];

    #[track_caller]
    fn assert_becomes(before: &str, after: &str) {
        let [mut before, after] =
            [before, after].map(|nodes| sample::graph(&format!("a: [n, 2]; b: [n]; c: bool[]; {nodes}")));
        apply(&mut before, RULES).unwrap();
        assert_eq!(before.listing_of(&before.body), after.listing_of(&after.body));
    }

    #[test]
    fn replacements_chain_and_keep_attributes() {
        assert_becomes(
            "p = Neg(a); q = Neg(p); r = Relu(q); y = Softmax(r, axis=0)",
            "r = Abs(a); y = Softmax(r, axis=0)",
        );
        assert_becomes("p = Neg(a); q = Neg(p); y = Neg(q)", "y = Neg(a)");
    }

    #[test]
    fn subgraphs_read_the_new_values() {
        assert_becomes(
            "p = Neg(a); q = Neg(p); y = If(c, then_branch={r = Exp(q)}, else_branch={r = Relu(a); s = Softmax(r)})",
            "y = If(c, then_branch={r = Exp(a)}, else_branch={r = Abs(a); s = Softmax(r)})",
        );
    }

    #[test]
    fn a_guard_or_another_reader_keeps_the_nodes() {
        for nodes in ["r = Relu(b); y = Softmax(r)", "p = Neg(a); q = Neg(p); y = Add(p, q)"] {
            assert_becomes(nodes, nodes);
        }
    }
}
