//! Makes the nodes and the weights that a rewrite puts in place of others.

use std::{hash::Hash, sync::Arc};

use rustc_hash::{FxHashMap, FxHashSet};

use super::{
    Range,
    apply::OPSET,
    rewrites::{Context, Site, fuse_attention::MaskCache},
};
use crate::{
    ElementType, Result,
    graph::{
        Attribute, Body, ByValue, Constant, Data, Graph, Node, NodeSource, Op, Operand, Role, Stored, ValueId,
        ValueInfo, derived::Derived,
    },
    numbers,
    schema::table,
    trace::upgrade,
};

/// Raise it when a rewrite computes other weights than before, so that the start cache serves none of the old ones.
const REVISION: u32 = 2;

/// The new nodes, each list under the first output of the node whose place it takes.
#[derive(Default)]
pub(super) struct Replacements {
    nodes: FxHashMap<ValueId, Vec<Node>>,
    /// The old values that new nodes make.
    remade: FxHashSet<ValueId>,
}

impl Replacements {
    pub fn is_empty(&self) -> bool {
        self.nodes.is_empty()
    }

    pub fn splice(&mut self, body: &mut Body) {
        for mut node in std::mem::take(&mut body.nodes) {
            node.bodies_mut().for_each(|inner| self.splice(inner));
            let output = node.first_output();
            body.nodes.extend(output.and_then(|output| self.nodes.remove(&output)).into_iter().flatten());
            if !output.is_some_and(|output| self.remade.contains(&output)) {
                body.nodes.push(node);
            }
        }
    }
}

/// A value in the coarser form that a rewrite computes with.
#[derive(Clone)]
pub(super) struct Twin {
    pub value: Operand,
    /// What turns it into the value again.
    pub scale: Option<Operand>,
    pub range: Option<Range>,
}

pub(super) struct Builder<'c, 'g> {
    pub context: &'c Context<'g>,
    /// It has the opsets and the values of the graph, and no nodes.
    types: Graph,
    replacements: Replacements,
    nodes: Vec<Node>,
    /// The line and the module that the new nodes get.
    pub source: NodeSource,
    /// The twins that the current body has made so far.
    pub twins: FxHashMap<ValueId, Twin>,
    /// The NaN terms that the current body has computed so far; see `rewrites::non_finite`.
    pub nan_terms: FxHashMap<ValueId, Operand>,
    /// For the inputs of the current body's calibrated sites, their ranges.
    pub input_ranges: FxHashMap<ValueId, Range>,
    /// The attention masks that the current body has converted so far.
    pub masks: MaskCache<'g>,
    weights: FxHashMap<u128, Operand>,
}

/// The name, the type and the shape of a new weight.
pub(super) struct WeightForm {
    pub name: String,
    pub element: ElementType,
    pub shape: Vec<usize>,
}

impl WeightForm {
    pub fn after(source: &Stored, ending: &str, element: ElementType, shape: impl Into<Vec<usize>>) -> Self {
        Self { name: format!("{}_{ending}", source.name), element, shape: shape.into() }
    }
}

impl<'c, 'g> Builder<'c, 'g> {
    pub fn new(context: &'c Context<'g>) -> Self {
        let Graph { opsets, values, .. } = context.graph;
        Self {
            context,
            types: Graph { opsets: opsets.clone(), values: values.clone(), ..Graph::default() },
            replacements: Replacements::default(),
            nodes: Vec::new(),
            source: NodeSource::at(crate::graph::Site::caller()),
            twins: FxHashMap::default(),
            nan_terms: FxHashMap::default(),
            input_ranges: FxHashMap::default(),
            masks: MaskCache::default(),
            weights: FxHashMap::default(),
        }
    }

    pub fn start_body<'s>(&mut self, sites: impl Iterator<Item = &'s Site<'s>>) {
        self.twins.clear();
        self.nan_terms.clear();
        self.masks.clear();
        self.input_ranges =
            sites.filter_map(|site| Some((site.found.operand("x")?.value()?, site.ranges?.input))).collect();
    }

    pub fn replace(&mut self, site: &Site<'g>, make: super::rewrites::Replace) -> Result<()> {
        self.source = site.root().source.clone();
        make(self, site)?;
        self.insert_before(site.root());
        Ok(())
    }

    /// Inserts the nodes that were added so far before `old`, instead of before the root of the match.
    pub fn insert_before(&mut self, old: &Node) {
        if let Some(output) = old.first_output().filter(|_| !self.nodes.is_empty()) {
            self.replacements.nodes.entry(output).or_default().append(&mut self.nodes);
        }
    }

    pub fn finish(self) -> (ByValue<ValueInfo>, Replacements) {
        (self.types.values, self.replacements)
    }

    /// Adds a node with one output. An operator of `com.microsoft` starts with `ms.`.
    pub fn call(&mut self, operator: &str, inputs: &[&Operand]) -> Result<Operand> {
        self.call_with(operator, inputs, [])
    }

    pub fn call_with<'n>(
        &mut self,
        operator: &str,
        inputs: &[&Operand],
        attributes: impl IntoIterator<Item = (&'n str, Operand)>,
    ) -> Result<Operand> {
        let inputs: Vec<Option<&Operand>> = inputs.iter().copied().map(Some).collect();
        self.call_with_optional(operator, &inputs, attributes)
    }

    /// Adds a node with one output, where `None` omits an optional input.
    pub fn call_with_optional<'n>(
        &mut self,
        operator: &str,
        inputs: &[Option<&Operand>],
        attributes: impl IntoIterator<Item = (&'n str, Operand)>,
    ) -> Result<Operand> {
        let node = self.create_node(operator, inputs, attributes)?;
        self.add(node)
    }

    fn create_node<'n>(
        &mut self,
        operator: &str,
        inputs: &[Option<&Operand>],
        attributes: impl IntoIterator<Item = (&'n str, Operand)>,
    ) -> Result<Node> {
        let (domain, name) = operator.strip_prefix("ms.").map_or(("", operator), |name| ("com.microsoft", name));
        let schema =
            table::find(domain, name, OPSET).ok_or_else(|| error!(Source, "there is no operator {operator}"))?;
        let mut node = self.node(Op::Known(schema), &[]);
        node.inputs = inputs.iter().map(|input| input.cloned()).collect();
        for (name, value) in attributes {
            if let (Some(declared), Operand::Constant(constant)) = (schema.attribute(name), value) {
                node.attributes.push((declared.name.into(), Attribute::Data(declared.form, constant)));
            }
        }
        Ok(node)
    }

    /// Adds a node with the operator and the attributes of another.
    pub fn call_like(&mut self, pattern: &Node, inputs: &[&Operand]) -> Result<Operand> {
        let node = self.node(pattern.op.clone(), inputs);
        self.add(Node { attributes: pattern.attributes.clone(), ..node })
    }

    /// Adds a node like another, with a new first input.
    pub fn call_on(&mut self, pattern: &Node, first: &Operand) -> Result<Operand> {
        let mut node = self.node(pattern.op.clone(), &[first]);
        node.inputs.extend(pattern.inputs.iter().skip(1).cloned());
        self.add(Node { attributes: pattern.attributes.clone(), ..node })
    }

    fn node(&mut self, op: Op, inputs: &[&Operand]) -> Node {
        let inputs = inputs.iter().map(|&input| Some(input.clone())).collect();
        let outputs = vec![Some(self.types.add_value(Default::default(), None))];
        Node { op, inputs, attributes: Vec::new(), outputs, source: self.source.clone() }
    }

    fn add(&mut self, node: Node) -> Result<Operand> {
        let output = node.outputs[0].map(Operand::Value).ok_or_else(|| error!(Source, "a new node has no output"))?;
        for mut node in upgrade(&mut self.types, node)? {
            for (kind, &value) in self.types.settle(&mut node)?.into_iter().zip(node.outputs.iter().flatten()) {
                self.types.values[value].kind = kind;
            }
            self.nodes.push(node);
        }
        Ok(output)
    }

    /// Has the node that was added last make the result of an old one.
    pub fn stands_for(&mut self, old: &Node) {
        self.replace_with_output(old, 0);
    }

    /// Makes the first output of `old` the output at `index` of the node that was added last.
    pub fn replace_with_output(&mut self, old: &Node, index: usize) {
        if let Some(last) = self.nodes.last_mut() {
            last.outputs.resize(last.outputs.len().max(index + 1), None);
            last.outputs[index] = old.first_output();
            self.replacements.remade.extend(old.first_output());
        }
    }

    /// Whether a new node of this pass produces the first output of `old`.
    pub fn is_replaced(&self, old: &Node) -> bool {
        old.first_output().is_some_and(|output| self.replacements.remade.contains(&output))
    }

    /// Replaces `old` by the same operator on `inputs`, which may have other types. An output whose type changes is cast
    /// back, and is returned with its value before the cast.
    pub fn replace_inputs(&mut self, old: &Node, inputs: Vec<Option<Operand>>) -> Result<Vec<(ValueId, Operand)>> {
        let mut node = Node { inputs, ..old.clone() };
        let mut casts = Vec::new();
        for (kind, output) in self.types.settle(&mut node)?.into_iter().zip(&mut node.outputs) {
            if let Some(original) = output.filter(|original| self.types.values[*original].kind != kind) {
                let converted = self.types.add_value(Default::default(), kind);
                casts.push((original, Operand::Value(converted)));
                *output = Some(converted);
            }
        }
        self.nodes.push(node);
        for (original, converted) in &casts {
            let element = self.types.values[*original].kind.as_ref().and_then(|kind| kind.tensor_element());
            let element = element.ok_or_else(|| error!(Source, "the type of an output is unknown"))?;
            self.call_with("Cast", &[converted], [("to", int(element.id().into()))])?;
            self.nodes.last_mut().into_iter().for_each(|cast| cast.outputs[0] = Some(*original));
        }
        self.replacements.remade.extend(old.first_output());
        Ok(casts)
    }

    /// Adds a `Split` into `part_count` equal parts, whose outputs [`Self::replace_with_output`] assigns.
    pub fn split_last_axis(&mut self, input: &Operand, part_count: usize) -> Result<()> {
        let mut node = self.create_node("Split", &[Some(input)], [("axis", int(-1))])?;
        node.outputs.resize_with(part_count, || Some(self.types.add_value(Default::default(), None)));
        self.add(node).map(drop)
    }

    /// A weight that `compute` makes of the sources' numbers when it is needed. `recipe` is all else that it depends on.
    pub fn weight(
        &mut self,
        form: WeightForm,
        recipe: impl Hash,
        sources: &[&Arc<Stored>],
        compute: impl Fn(&[Vec<f32>]) -> Vec<u8> + Send + Sync + 'static,
    ) -> Result<Operand> {
        let WeightForm { name, element, shape } = form;
        let from_stored = move |sources: &[Arc<Stored>]| {
            Ok(compute(&sources.iter().map(|own| numbers_in(own)).collect::<Result<Vec<_>>>()?))
        };
        let sources = sources.iter().map(|&source| source.clone()).collect();
        let derived = Derived::new((REVISION, &name, element, &shape, recipe), sources, from_stored)?;
        let weight = self.weights.entry(derived.id()).or_insert_with(|| {
            let stored = Arc::new(Stored { name, element, shape, data: Data::Derived(Arc::new(derived)) });
            Operand::Constant(Constant { stored, role: Role::Weight })
        });
        Ok(weight.clone())
    }
}

pub(super) fn numbers_in(stored: &Stored) -> Result<Vec<f32>> {
    let bytes = stored.bytes()?;
    Ok(match stored.element {
        ElementType::F32 => bytes.as_chunks().0.iter().copied().map(f32::from_le_bytes).collect(),
        element => numbers::reals(element, &bytes, stored.count()).map(|number| number as f32).collect(),
    })
}

pub(super) fn bytes_of(floats: impl IntoIterator<Item = f32>) -> Vec<u8> {
    floats.into_iter().map(f32::to_le_bytes).collect::<Vec<_>>().into_flattened()
}

pub(super) fn literal(stored: Stored) -> Operand {
    Operand::Constant(Constant::literal(stored))
}

pub(super) fn ints(values: &[i64]) -> Operand {
    literal(Stored::ints(vec![values.len()], values))
}

pub(super) fn int(value: i64) -> Operand {
    literal(Stored::ints(Vec::new(), &[value]))
}

pub(super) fn float(value: f32) -> Operand {
    literal(Stored::floats(Vec::new(), &[value]))
}

/// A scalar `u8` or `i8`.
pub(super) fn byte(element: ElementType, value: u8) -> Operand {
    literal(Stored::new(element, Vec::new(), vec![value]))
}

/// The attributes of a node, as [`Builder::call_with`] takes them.
pub(super) fn attributes_of(node: &Node) -> impl Iterator<Item = (&str, Operand)> {
    node.attributes
        .iter()
        .filter_map(|(name, _)| Some((&**name, Operand::Constant(node.constant_attribute(name)?.clone()))))
}
