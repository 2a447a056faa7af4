//! A node as a step, with what it must share with another node for both to be the same line of source.

use std::{hash::Hash, rc::Rc};

use rustc_hash::FxHashMap;
use xxhash_rust::xxh3::Xxh3Default;

use super::tree::{Contents, Interface, Subgraph, Tree};
use crate::{
    ElementType, ValueType,
    graph::{Attribute, BodyDeclarations, Constant, Node, Operand, Role, ValueId, default_constant},
    schema::{self, Form},
};

pub(super) struct Operation<'g> {
    pub node: &'g Node,
    /// The scopes that lead from the unit to the node.
    pub path: Vec<String>,
    /// The attributes that are not subgraphs, defaults included, by name.
    pub attributes: Vec<AttributeValue<'g>>,
    /// The subgraphs are in the order of the node's attributes.
    pub subgraphs: Vec<Subgraph<'g>>,
    pub interface: Interface,
    /// This number is equal for nodes that differ only in their operands' identity and their constants' values.
    pub outline: usize,
    /// The contents leave out those of the subgraphs.
    pub contents: Contents,
}

/// An attribute that a node sets, or leaves at its default.
#[derive(Clone)]
pub(super) struct AttributeValue<'g> {
    pub name: &'g str,
    pub form: Form,
    pub constant: Constant,
    pub is_default: bool,
}

/// One thing that two nodes must share to have the same outline.
#[derive(PartialEq, Eq, Hash)]
enum Feature<'g> {
    Name(&'g str),
    Gap,
    Value(Option<ValueType>),
    Literal(ElementType, Vec<usize>),
    /// A literal that decides a type, and so cannot be a parameter.
    Fixed(Constant),
    Weight {
        element: ElementType,
        rank: usize,
        role: Role,
    },
    Attribute(Form),
    Subgraph {
        declared: &'g BodyDeclarations,
        params: usize,
        results: usize,
    },
}

/// Makes operations, and numbers their outlines.
#[derive(Default)]
pub(super) struct Operations<'g> {
    outlines: FxHashMap<Vec<Feature<'g>>, usize>,
    /// The default attributes of each operator, by its row of the operator table.
    defaults: FxHashMap<usize, Rc<[AttributeValue<'g>]>>,
}

impl<'g> Operations<'g> {
    pub fn make(&mut self, tree: &Tree<'g>, node: &'g Node, subgraphs: Vec<Subgraph<'g>>) -> Operation<'g> {
        let mut inputs: Vec<_> =
            node.inputs.iter().flatten().filter_map(Operand::value).map(|value| (value, 1)).collect();
        inputs.extend(subgraphs.iter().flat_map(|subgraph| tree.captures(subgraph)));
        let outputs = node.outputs.iter().flatten().map(|&value| (value, tree.edges.uses[value])).collect();
        let attributes = self.attributes(node, tree.graph.is_tidied);
        let operands = node.inputs.iter().flatten().chain(node.bodies().flat_map(|body| &body.results));
        let contents = contents(operands.filter_map(Operand::constant).chain(attributes.iter().map(|a| &a.constant)));
        let outline = self.outline(tree, node, &attributes);
        Operation {
            node,
            path: Vec::new(),
            attributes,
            subgraphs,
            interface: Interface { inputs, outputs },
            outline,
            contents,
        }
    }

    /// With defaults filled in, a node that sets an attribute can share its line with one that does not.
    fn attributes(&mut self, node: &'g Node, is_tidied: bool) -> Vec<AttributeValue<'g>> {
        let given = node.attributes.iter().filter_map(|(name, attribute)| match attribute {
            Attribute::Data(form, constant) => {
                Some(AttributeValue { name, form: *form, constant: constant.clone(), is_default: false })
            }
            Attribute::Graph(_) => None,
        });
        let mut attributes: Vec<AttributeValue> = given.collect();
        if let Some(schema) = node.op.schema() {
            let defaults = self.defaults.entry(schema.row).or_insert_with(|| {
                let default = |declared: &'static schema::table::AttributeSchema| {
                    let constant = default_constant(declared)?;
                    Some(AttributeValue { name: declared.name, form: declared.form, constant, is_default: true })
                };
                schema.attributes.iter().filter_map(default).collect()
            });
            attributes.extend(defaults.iter().filter(|default| node.attribute(default.name).is_none()).cloned());
            for (name, constant) in node.implied_attributes() {
                if is_tidied && node.attribute(name).is_none() {
                    attributes.push(AttributeValue { name, form: Form::Ints, constant, is_default: true });
                }
            }
            attributes.sort_by_key(|attribute| attribute.name);
        }
        attributes
    }

    fn outline(&mut self, tree: &Tree<'g>, node: &'g Node, attributes: &[AttributeValue<'g>]) -> usize {
        let value = |value: ValueId| Feature::Value(tree.graph.values[value].kind.clone());
        let constant = |Constant { stored, role }: &'g Constant| match role {
            Role::Literal => Feature::Literal(stored.element, stored.shape.clone()),
            _ => Feature::Weight { element: stored.element, rank: stored.shape.len(), role: role.clone() },
        };
        let operand = |operand: &'g Operand| match operand {
            Operand::Value(read) => value(*read),
            Operand::Constant(read) => constant(read),
        };
        let origin = if node.op.schema().is_some() { "known" } else { "raw" };
        let mut features: Vec<Feature> =
            node.inputs.iter().map(|input| input.as_ref().map_or(Feature::Gap, operand)).collect();
        features.extend([origin, node.op.domain(), node.op.name()].map(Feature::Name));
        features.extend(node.outputs.iter().map(|output| output.map_or(Feature::Gap, value)));
        for attribute in attributes {
            let declared = node.op.schema().and_then(|schema| schema.attribute(attribute.name));
            features.extend([Feature::Name(attribute.name), Feature::Attribute(attribute.form)]);
            features.push(match node.constant_attribute(attribute.name) {
                _ if attribute.form == Form::Type || declared.is_some_and(|declared| declared.names_element_type()) => {
                    Feature::Fixed(attribute.constant.clone())
                }
                Some(given) => constant(given),
                None if attribute.form.is_list() && declared.is_some_and(|declared| declared.omitted.is_some()) => {
                    Feature::Fixed(attribute.constant.clone())
                }
                None => Feature::Literal(attribute.constant.stored.element, attribute.constant.stored.shape.clone()),
            });
        }
        for (name, attribute) in &node.attributes {
            if let Attribute::Graph(body) = attribute {
                features.extend([
                    Feature::Name(name),
                    Feature::Subgraph {
                        declared: &body.shapes,
                        params: body.params.len(),
                        results: body.results.len(),
                    },
                ]);
                features.extend(body.params.iter().copied().map(value).chain(body.results.iter().map(operand)));
            }
        }
        let next = self.outlines.len();
        *self.outlines.entry(features).or_insert(next)
    }
}

fn contents<'a>(constants: impl Iterator<Item = &'a Constant>) -> Contents {
    let (mut weights, mut weights_id, mut literals_id) = (0, Xxh3Default::new(), Xxh3Default::new());
    for constant in constants {
        if constant.is_literal() {
            constant.hash(&mut literals_id);
        } else {
            weights += 1;
            constant.hash(&mut weights_id);
            constant.stored.shape.hash(&mut literals_id);
        }
    }
    Contents { nodes: 1, weights, weights_id: weights_id.digest128(), literals_id: literals_id.digest128() }
}
