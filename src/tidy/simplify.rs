//! Goes through the nodes once, and applies the rules that need to see only a node and what comes before it.

use std::mem;

use rustc_hash::{FxHashMap, FxHashSet};

use super::{
    branches, chains, computed_sizes, defaults,
    editor::Editor,
    equal_nodes::EqualNodes,
    fills, index_puts, no_ops,
    nodes::{input, output},
    ordered_gathers, reshapes, shape_findings, slices, terms, unbinds,
};
use crate::{
    Shape,
    graph::{Body, Node, Operand, ValueId},
    infer::Size,
};

/// What a rule has found.
pub(super) enum Rewrite {
    /// The node's result is this operand.
    Same(Operand),
    /// The rule has changed the node, which gives the same results as before.
    Changed,
}

/// A rule that gives `None` has not touched the node.
pub(super) type Rule = fn(&mut Sweep, &mut Node) -> Option<Rewrite>;

/// The names of operators, with spaces between them, and a rule for them.
pub(super) type Table = &'static [(&'static str, Rule)];

/// The rules are tried in this order.
const TABLES: [Table; 9] = [
    branches::RULES,
    no_ops::RULES,
    chains::RULES,
    unbinds::RULES,
    slices::RULES,
    reshapes::RULES,
    fills::RULES,
    ordered_gathers::RULES,
    index_puts::RULES,
];

/// Each change makes a node simpler, and a few are all that any node takes.
const MOST_CHANGES: usize = 12;

/// The nodes of one body that are tidy so far.
pub(super) struct Sweep<'a> {
    pub editor: &'a mut Editor,
    /// The declared sizes that no run of the model gets this far with if they are 0.
    pub never_zero: FxHashSet<Size>,
    /// The index of each step of an `unbind`.
    pub unbound: FxHashMap<ValueId, usize>,
    shared: &'a Shared,
    nodes: Vec<Node>,
    /// The position of the node that gives each value.
    producers: FxHashMap<ValueId, usize>,
    equal_nodes: EqualNodes,
    /// The parameters of a subgraph. The main graph has none here.
    params: FxHashSet<ValueId>,
    results: FxHashSet<ValueId>,
    is_main: bool,
}

/// What all bodies have in common.
struct Shared {
    rules: FxHashMap<&'static str, Vec<Rule>>,
    /// The values that the model reads or returns.
    read: FxHashSet<ValueId>,
}

pub(super) fn nodes(editor: &mut Editor, body: &mut Body) {
    let mut shared = Shared { rules: FxHashMap::default(), read: FxHashSet::default() };
    for (names, rule) in TABLES.into_iter().flatten() {
        names.split_whitespace().for_each(|name| shared.rules.entry(name).or_default().push(*rule));
    }
    shared.read.extend(body.results.iter().filter_map(Operand::value));
    body.for_each_node(&mut |node| {
        let results = node.bodies().flat_map(|inner| &inner.results);
        shared.read.extend(node.inputs.iter().flatten().chain(results).filter_map(Operand::value));
    });
    sweep(editor, &shared, body, true);
}

fn sweep(editor: &mut Editor, shared: &Shared, body: &mut Body, is_main: bool) {
    let mut sweep = Sweep {
        editor,
        never_zero: FxHashSet::default(),
        unbound: unbinds::steps(body),
        shared,
        nodes: Vec::new(),
        producers: FxHashMap::default(),
        equal_nodes: EqualNodes::default(),
        params: body.params.iter().copied().filter(|_| !is_main).collect(),
        results: body.results.iter().filter_map(Operand::value).collect(),
        is_main,
    };
    for node in mem::take(&mut body.nodes) {
        sweep.add(node);
    }
    body.nodes = sweep.nodes;
}

impl Sweep<'_> {
    /// The node of this body that gives an operand.
    pub fn producer(&self, operand: &Operand) -> Option<&Node> {
        Some(&self.nodes[*self.producers.get(&operand.value()?)?]).filter(|_| !self.editor.is_narrow(operand))
    }

    /// The node that gives an operand, if it is a call of this operator.
    pub fn made_by(&self, operand: &Operand, operator: &str) -> Option<&Node> {
        self.producer(operand).filter(|node| node.op.is(operator))
    }

    /// The node before this one in a chain. It must lie in the same module, so that modules keep what they take and give.
    pub fn previous(&self, node: &Node, operator: &str) -> Option<&Node> {
        let previous = self.made_by(&input(node, 0)?, operator)?;
        (self.editor.scope_of(previous) == self.editor.scope_of(node)).then_some(previous)
    }

    pub fn is_read(&self, value: ValueId) -> bool {
        self.shared.read.contains(&value)
    }

    /// Adds a node that a rule has made, and returns its result. It returns `None` if the opset has no such node.
    pub fn add_new(&mut self, node: Node) -> Option<Operand> {
        self.editor.check_node(&node).ok()?;
        let mut result = output(&node)?;
        self.add(node);
        self.editor.update(&mut result);
        Some(result)
    }

    pub fn add(&mut self, mut node: Node) {
        computed_sizes::keep_read_of_factor(self.editor, &mut node);
        node.inputs.iter_mut().flatten().for_each(|input| self.editor.update(input));
        let Some(mut node) = branches::inline_if_decided(self, node) else { return };
        self.editor.infer(&node, self.is_main);
        shape_findings::record(self.editor, &node);
        for inner in node.bodies_mut() {
            sweep(self.editor, self.shared, inner, false);
        }
        computed_sizes::declare_quotient(self.editor, &node, self.is_main);
        if !terms::follow(self.editor, &node) {
            defaults::leave_out(self.editor, &mut node);
            let same = self.apply_rules(&mut node).filter(|same| self.can_replace(&node, same));
            let same = same.or_else(|| self.equal_nodes.find(self.editor, &node));
            if let Some((same, Some(Some(value)))) = same.map(|same| (same, node.outputs.first()))
                && self.can_replace(&node, &same)
            {
                return self.replace(*value, same);
            }
        }
        self.producers.extend(node.outputs.iter().flatten().map(|&value| (value, self.nodes.len())));
        self.nodes.push(node);
    }

    /// Changes the node for as long as a rule applies, and returns the operand that it repeats, if it does nothing.
    fn apply_rules(&mut self, node: &mut Node) -> Option<Operand> {
        if node.op.is("Reshape") && reshapes::must_stay(self.editor, node) {
            return None;
        }
        for _ in 0..MOST_CHANGES {
            let schema = node.op.schema().filter(|schema| schema.domain.is_empty())?;
            let rules = self.shared.rules.get(schema.name)?;
            let before = node.bodies().next().is_none().then(|| node.clone());
            if let Rewrite::Same(operand) = rules.iter().find_map(|rule| rule(self, node))? {
                return Some(operand);
            }
            if let Some(before) = before.filter(|_| self.editor.check_node(node).is_err()) {
                *node = before;
                return None;
            }
            self.editor.findings.rewritten.extend(node.first_output());
            defaults::leave_out(self.editor, node);
        }
        None
    }

    fn can_replace(&self, node: &Node, successor: &Operand) -> bool {
        let Some(Operand::Value(value)) = output(node) else { return false };
        self.editor.graph.values[value].kind == self.editor.graph.type_of(successor)
            && !self.editor.has_narrow_result(node)
            && self.can_return(value, successor)
    }

    /// ONNX Runtime does not pass a subgraph's parameter straight to its results in every operator.
    fn can_return(&self, value: ValueId, successor: &Operand) -> bool {
        !self.results.contains(&value) || successor.value().is_none_or(|successor| !self.params.contains(&successor))
    }

    fn replace(&mut self, value: ValueId, successor: Operand) {
        // A shape that is declared in a branch may hold only there, so no outer value inherits it.
        if let Some(heir) = successor.value().filter(|heir| self.producers.contains_key(heir))
            && self.editor.graph.values[heir].shape == Shape::ANY
        {
            self.editor.graph.values[heir].shape = self.editor.graph.values[value].shape.clone();
        }
        self.editor.notes[value].successor = Some(successor);
    }
}
