//! Rewrites a call for a newer opset and keeps its meaning. A graph has one opset, and an edited source may mix several.

mod resize;

use bytes::Bytes;

use self::resize::replace_by_resize;
use crate::{
    ElementType, Result, ValueType,
    error::Context,
    f16,
    graph::{Attribute, Body, Constant, Graph, Node, Op, Operand, Stored, ValueId, default_constant},
    infer::Inference,
    pattern::{
        Match,
        rewrite::{self, Rule},
    },
    schema::{Form, Schema, table},
};

/// A version of an operator that does not mean what the one before it did. Each row has a case in `test_upgrade.py`.
///
/// The rows follow ONNX's changelog up to opset 29 and `ai.onnx.ml` 5. They leave out what `move_attributes` does for
/// any operator, and changes of wording after which ONNX Runtime runs the same kernel (`ConvTranspose` and `OneHot` 11).
const CHANGES: &[(&str, i64, Change)] = &[
    ("BatchNormalization", 7, Change::Adapt(drop_test_mode)),
    ("BatchNormalization", 14, Change::BreaksIf(has_several_outputs)),
    ("Cast", 6, Change::Breaks),
    ("Cast", 24, Change::BreaksIf(saturates_without_infinity)),
    ("CastLike", 24, Change::BreaksIf(saturates_without_infinity)),
    ("Concat", 4, Change::Adapt(state_old_axis)),
    ("Dropout", 7, Change::Adapt(drop_test_mode)),
    ("Dropout", 10, Change::BreaksIf(has_several_outputs)),
    ("GlobalLpPool", 2, Change::Breaks),
    ("GridSample", 20, Change::Breaks),
    ("GroupNormalization", 21, Change::Breaks),
    ("GRU", 3, Change::Adapt(drop_misspelled_direction)),
    ("HammingWindow", 29, Change::Adapt(state_old_coefficients)),
    ("Hardmax", 13, Change::Flatten),
    ("LabelEncoder", 2, Change::Breaks),
    ("LogSoftmax", 13, Change::Flatten),
    ("LpPool", 2, Change::Breaks),
    ("Pad", 2, Change::Breaks),
    ("PRelu", 7, Change::BreaksIf(has_slope_by_channel)),
    ("Resize", 11, Change::Replace(replace_by_resize)),
    ("RoiAlign", 16, Change::Adapt(state_old_pixel_mode)),
    ("Scan", 9, Change::Breaks),
    ("Scatter", 11, Change::Replace(replace_by_scatter_elements)),
    ("Softmax", 13, Change::Flatten),
    ("Split", 2, Change::BreaksIf(has_several_inputs)),
    ("Split", 18, Change::Adapt(state_output_count)),
    ("Tile", 6, Change::Breaks),
    ("TreeEnsembleClassifier", 5, Change::Breaks),
    ("TreeEnsembleRegressor", 5, Change::Breaks),
    ("Upsample", 7, Change::Breaks),
    ("Upsample", 10, Change::Replace(replace_by_resize)),
];

#[derive(Clone, Copy)]
enum Change {
    /// The operator is gone, or no call of the new one says the same.
    Breaks,
    BreaksIf(fn(&Graph, &Node) -> bool),
    /// The function restates the call, and says whether it could.
    Adapt(fn(&mut Node) -> bool),
    /// The old operator treats all axes from `axis` on as one.
    Flatten,
    /// The function returns other nodes with the same result, at the opset that it is given.
    Replace(fn(&mut Graph, Node, i64) -> Vec<Node>),
}

/// Attributes that became an input of another name.
const RENAMED: &[(&str, &str)] = &[("value", "constant_value"), ("k", "K")];

/// The first opset whose `Reshape` can give a size of 0, which the rewrite for [`Change::Flatten`] needs.
const FIRST_WITH_ALLOWZERO: i64 = 14;

/// The opset that a graph needs for a call of this schema, if its other calls need `version`.
pub(super) fn opset_for(schema: &Schema, version: i64) -> i64 {
    let flattens = changes(schema, version).any(|change| matches!(change, Change::Flatten));
    if flattens { version.max(FIRST_WITH_ALLOWZERO) } else { version }
}

/// Has a whole graph do at a later opset what it does at its own. After an error it is in no usable state.
pub(crate) fn raise_opset(graph: &mut Graph, version: i64) -> Result<()> {
    if graph.opsets.get("").is_some_and(|own| *own >= version) {
        return Ok(());
    }
    let mut needed = version;
    graph.body.for_each_node(&mut |node| needed = node.op.schema().map_or(needed, |schema| opset_for(schema, needed)));
    graph.opsets.insert(String::new(), needed);
    let mut body = std::mem::take(&mut graph.body);
    raise_body(graph, &mut body)?;
    graph.body = body;
    rewrite::apply(graph, &NEEDLESS_FLATTENING)
}

fn raise_body(graph: &mut Graph, body: &mut Body) -> Result<()> {
    for mut node in std::mem::take(&mut body.nodes) {
        node.bodies_mut().try_for_each(|inner| raise_body(graph, inner))?;
        let place = node.source.describe(node.op.name());
        for mut node in upgrade(graph, node).context(|| &place)? {
            let kinds = graph.settle(&mut node).context(|| &place)?;
            for (output, kind) in node.outputs.iter().zip(kinds).filter_map(|(output, kind)| output.zip(kind)) {
                graph.values[output].kind = Some(kind);
            }
            body.nodes.push(node);
        }
    }
    Ok(())
}

/// The nodes that do at the graph's opset what `node` does at its own.
pub(crate) fn upgrade(graph: &mut Graph, mut node: Node) -> Result<Vec<Node>> {
    let Some(old) = node.op.schema() else { return Ok(vec![node]) };
    let version = graph.opsets[old.domain];
    let new = table::find(old.domain, old.name, version).unwrap_or(old);
    if new.row == old.row {
        return Ok(vec![node]);
    }
    state_changed_defaults(&mut node, old, new);
    let (mut keeps_meaning, mut flattens) = (true, false);
    for change in changes(old, version) {
        match change {
            Change::Breaks => keeps_meaning = false,
            Change::BreaksIf(applies) => keeps_meaning &= !applies(graph, &node),
            Change::Adapt(adapt) => keeps_meaning &= adapt(&mut node),
            Change::Flatten => flattens = true,
            Change::Replace(replace) if keeps_meaning => return Ok(replace(graph, node, version)),
            Change::Replace(_) => {}
        }
    }
    node.op = Op::Known(new);
    if !keeps_meaning || !move_attributes(graph, &mut node, old, new) {
        bail!(Source, "another call needs opset {version}, where it means something else; rewrite it for that opset");
    }
    match node.int_attribute("axis") {
        Some(axis) if flattens && axis != -1 => Ok(over_flattened(graph, node, axis, version)),
        _ => Ok(vec![node]),
    }
}

/// Takes back the flattening where the inferred rank shows that `axis` was the last one, as it is in attention.
///
/// ONNX Runtime fuses attention only around a bare `Softmax`.
pub(super) const NEEDLESS_FLATTENING: [Rule; 2] = [
    Rule { from: "Reshape(Softmax(Flatten(x)), Shape(x))", to: "Softmax(x)", guard: flattens_needlessly },
    Rule { from: "Reshape(LogSoftmax(Flatten(x)), Shape(x))", to: "LogSoftmax(x)", guard: flattens_needlessly },
];

fn flattens_needlessly(found: &Match, shapes: &Inference) -> bool {
    // What the source itself spells out has a site for each call, and stays.
    let is_one_call = found.nodes.iter().all(|node| node.source.site() == found.nodes[0].source.site());
    let axis = found.node("Flatten").map(|flatten| flatten.int_attribute("axis").unwrap_or(1));
    let rank = found.operand("x").and_then(|x| shapes.of_operand(x).sizes).map(|sizes| sizes.len() as i64);
    is_one_call && axis.zip(rank).is_some_and(|(axis, rank)| axis == rank - 1)
}

/// What has happened to an operator between its schema and an opset.
fn changes(old: &Schema, version: i64) -> impl Iterator<Item = Change> {
    let is_crossed = move |(name, since, _): &&(&str, i64, Change)| {
        *name == old.name && old.domain != "com.microsoft" && old.since < *since && *since <= version
    };
    CHANGES.iter().filter(is_crossed).map(|(_, _, change)| *change)
}

/// Sets the attributes whose old default the new schema does not have.
fn state_changed_defaults(node: &mut Node, old: &Schema, new: &Schema) {
    for declared in &old.attributes {
        let has_changed = match new.attribute(declared.name) {
            Some(kept) => kept.omitted != declared.omitted,
            None => input_for(new, declared.name).is_some(),
        };
        if let Some(default) = default_constant(declared).filter(|_| has_changed) {
            set_unless_given(node, declared.name, Attribute::Data(declared.form, default));
        }
    }
}

/// Makes inputs of the attributes that became inputs, and drops the others that are gone if they change nothing.
fn move_attributes(graph: &Graph, node: &mut Node, old: &Schema, new: &Schema) -> bool {
    for declared in old.attributes.iter().filter(|declared| new.attribute(declared.name).is_none()) {
        match (take_attribute(node, declared.name), input_for(new, declared.name)) {
            (None, _) => {}
            (Some(Attribute::Data(_, constant)), Some(slot)) => {
                let Some(input) = as_input(graph, node, slot, constant) else { return false };
                node.inputs.resize(node.inputs.len().max(slot + 1), None);
                node.inputs[slot] = Some(Operand::Constant(input));
            }
            (Some(Attribute::Data(_, constant)), None) if Some(&constant) == default_constant(declared).as_ref() => {}
            _ => return false,
        }
    }
    true
}

fn take_attribute(node: &mut Node, name: &str) -> Option<Attribute> {
    let position = node.attributes.iter().position(|(own, _)| own == name)?;
    Some(node.attributes.remove(position).1)
}

fn set_unless_given(node: &mut Node, name: &'static str, value: Attribute) {
    if node.attribute(name).is_none() {
        node.attributes.push((name.into(), value));
    }
}

fn has_several_inputs(_: &Graph, node: &Node) -> bool {
    node.given_inputs().len() > 1
}

/// A mask changed its type, and the statistics of a batch their meaning.
fn has_several_outputs(_: &Graph, node: &Node) -> bool {
    node.outputs.iter().skip(1).any(Option::is_some)
}

/// An infinity became NaN in these types, and now becomes their largest value.
fn saturates_without_infinity(graph: &Graph, node: &Node) -> bool {
    let like = || graph.type_of(node.inputs.get(1)?.as_ref()?)?.tensor_element();
    let target = node.int_attribute("to").and_then(ElementType::from_id).or_else(like);
    node.int_attribute("saturate") != Some(0)
        && matches!(target, Some(ElementType::F8E4M3Fnuz | ElementType::F8E5M2Fnuz))
}

/// A list of slopes went along the channels, and now goes along the last axis.
fn has_slope_by_channel(_: &Graph, node: &Node) -> bool {
    let slope = node.inputs.get(1).and_then(|slope| slope.as_ref()?.constant());
    slope.is_none_or(|slope| slope.stored.count() != 1)
}

/// Training was the default, and is no longer the call's to choose.
fn drop_test_mode(node: &mut Node) -> bool {
    let is_test = node.int_attribute("is_test").is_some_and(|is_test| is_test != 0);
    take_attribute(node, "is_test");
    is_test
}

fn drop_misspelled_direction(node: &mut Node) -> bool {
    if node.constant_attribute("direction").is_some_and(|direction| direction.stored.text() == Some("foward")) {
        take_attribute(node, "direction");
    }
    true
}

fn state_old_axis(node: &mut Node) -> bool {
    set_unless_given(node, "axis", int(1));
    true
}

fn state_old_coefficients(node: &mut Node) -> bool {
    for (name, value) in [("alpha", 25.0 / 46.0), ("beta", 21.0 / 46.0)] {
        set_unless_given(
            node,
            name,
            Attribute::Data(Form::Float, Constant::literal(Stored::floats(Vec::new(), &[value]))),
        );
    }
    true
}

fn state_old_pixel_mode(node: &mut Node) -> bool {
    let mode = Constant::literal(Stored::strings(Vec::new(), vec!["output_half_pixel".into()]));
    set_unless_given(node, "coordinate_transformation_mode", Attribute::Data(Form::String, mode));
    true
}

fn state_output_count(node: &mut Node) -> bool {
    if node.given_inputs().len() < 2 && node.attribute("split").is_none() {
        set_unless_given(node, "num_outputs", int(node.outputs.len() as i64));
    }
    true
}

fn replace_by_scatter_elements(_: &mut Graph, node: Node, version: i64) -> Vec<Node> {
    vec![Node { op: find_operator("ScatterElements", version), ..node }]
}

fn find_operator(name: &str, version: i64) -> Op {
    Op::Known(table::find("", name, version).expect("an upgrade calls only operators of its target opset"))
}

fn input_for(schema: &Schema, attribute: &str) -> Option<usize> {
    schema.inputs.iter().position(|input| input.name == attribute || RENAMED.contains(&(attribute, input.name)))
}

/// An attribute's value with the type and rank that the input needs.
fn as_input(graph: &Graph, node: &Node, slot: usize, constant: Constant) -> Option<Constant> {
    let (schema, stored) = (node.op.schema()?, &constant.stored);
    if schema.inputs[slot].name == "K" {
        return Some(Constant::literal(Stored { shape: vec![1], ..Stored::clone(stored) }));
    }
    if schema.inputs[slot].kind != schema.inputs[0].kind {
        return Some(constant);
    }
    let value = f32::from_le_bytes(*stored.bytes().ok()?.first_chunk()?);
    let ValueType::Tensor(element) = graph.type_of(node.inputs[0].as_ref()?)? else { return None };
    let bytes = match element {
        ElementType::F32 => value.to_le_bytes().to_vec(),
        ElementType::F64 => f64::from(value).to_le_bytes().to_vec(),
        ElementType::F16 => f16::from_f32(value).to_le_bytes().to_vec(),
        _ => return None,
    };
    Some(Constant::literal(Stored::new(element, Vec::new(), bytes)))
}

/// The same call along the last axis of a matrix, in which all axes from `axis` on are one.
fn over_flattened(graph: &mut Graph, mut node: Node, axis: i64, version: i64) -> Vec<Node> {
    let [shape, flat, result] = [(); 3].map(|()| graph.add_value(Bytes::new(), None));
    let (inputs, outputs) = (node.inputs.clone(), node.outputs.clone());
    let helper = |name: &str, inputs, attributes, outputs| Node {
        op: find_operator(name, version),
        inputs,
        attributes,
        outputs,
        source: node.source.clone(),
    };
    let read = |values: &[ValueId]| values.iter().map(|&value| Some(Operand::Value(value))).collect();
    let mut nodes = vec![
        helper("Shape", inputs.clone(), Vec::new(), vec![Some(shape)]),
        helper("Flatten", inputs, vec![("axis".into(), int(axis))], vec![Some(flat)]),
        helper("Reshape", read(&[result, shape]), vec![("allowzero".into(), int(1))], outputs),
    ];
    (node.inputs, node.attributes, node.outputs) = (read(&[flat]), Vec::new(), vec![Some(result)]);
    nodes.insert(2, node);
    nodes
}

fn int(value: i64) -> Attribute {
    Attribute::Data(Form::Int, Constant::literal(Stored::ints(Vec::new(), &[value])))
}
