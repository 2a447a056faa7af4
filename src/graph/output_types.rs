//! Gives the types of a node's outputs: from its schema's constraints or, where those leave them open, from a rule.

use super::{Attribute, Graph, Node};
use crate::{
    ElementType::{self, F32, I64, U8},
    Result, ValueType,
    schema::{Presence, Schema},
};

/// A place where the type of an output may be found.
#[derive(Clone, Copy)]
enum Source {
    /// The attribute that holds an element type's id.
    TypeAttribute,
    /// The elements of this attribute, if it is set.
    ElementsOf(&'static str),
    /// The element type that this attribute names.
    NamedBy(&'static str),
    /// The type of an input.
    Input(usize),
    /// What the sequence or optional in an input holds.
    Inside(usize),
    Always(ElementType),
    /// The results of this subgraph, from a position on.
    Results(&'static str, usize),
}

/// What the output makes of the type that was found.
#[derive(Clone, Copy)]
enum Wrap {
    Plain,
    Sequence,
    Optional,
    /// A sequence of maps from it to floats.
    Scores,
}

use Source::{Always, ElementsOf, Input, Inside, NamedBy, Results, TypeAttribute};
use Wrap::Plain;

/// The type that a type parameter of a schema has got, and the input that gave it.
struct Binding {
    param: &'static str,
    kind: ValueType,
    input: &'static str,
}

const CLASS_LABELS: &[Source] = &[ElementsOf("classlabels_strings"), Always(I64)];

/// For each group of operators, the sources to try in order.
const RULES: &[(&[&str], Wrap, &[Source])] = &[
    (&["Cast", "BitCast"], Plain, &[TypeAttribute]),
    (&["RandomNormal", "RandomUniform", "MelWeightMatrix", "DequantizePacked"], Plain, &[TypeAttribute, Always(F32)]),
    (&["BlackmanWindow", "HammingWindow", "HannWindow"], Plain, &[TypeAttribute, Always(F32)]),
    (&["RandomNormalLike", "RandomUniformLike", "EyeLike", "Bernoulli"], Plain, &[TypeAttribute, Input(0)]),
    (&["Multinomial"], Plain, &[TypeAttribute, Always(ElementType::I32)]),
    (&["QuantizeLinear", "Pack"], Plain, &[TypeAttribute, Always(U8)]),
    (&["DequantizeLinear"], Plain, &[TypeAttribute, Input(1)]),
    (&["ConstantOfShape"], Plain, &[ElementsOf("value"), Always(F32)]),
    (&["LayerNormalization", "SimplifiedLayerNormalization"], Plain, &[NamedBy("stash_type"), Always(F32)]),
    (&["SequenceAt", "ConcatFromSequence", "OptionalGetElement"], Plain, &[Inside(0)]),
    (&["SequenceConstruct", "SplitToSequence"], Wrap::Sequence, &[Input(0)]),
    (&["SequenceEmpty"], Wrap::Sequence, &[TypeAttribute, Always(F32)]),
    (&["SequenceMap"], Wrap::Sequence, &[Results("body", 0)]),
    (&["Optional"], Wrap::Optional, &[Input(0), NamedBy("type")]),
    (&["If"], Plain, &[Results("then_branch", 0), Results("else_branch", 0)]),
    (&["Loop"], Plain, &[Results("body", 1)]),
    (&["Scan"], Plain, &[Results("body", 0)]),
    (&["LinearClassifier", "SVMClassifier", "TreeEnsembleClassifier"], Plain, CLASS_LABELS),
    (&["ZipMap"], Wrap::Scores, CLASS_LABELS),
    (
        &["LabelEncoder"],
        Plain,
        &[
            ElementsOf("values_tensor"),
            ElementsOf("values_strings"),
            ElementsOf("values_int64s"),
            ElementsOf("values_floats"),
        ],
    ),
    // With a zero point for its result, it quantises that too.
    (&["QGemm"], Plain, &[Input(8), Always(F32)]),
    (&["GroupQueryAttention"], Plain, &[Input(0)]),
];

/// The type of each output slot where it can be told. Fails if the inputs have types that the operator refuses.
pub(crate) fn output_types(graph: &Graph, node: &Node, schema: &Schema) -> Result<Vec<Option<ValueType>>> {
    let mut bound: Vec<Binding> = Vec::new();
    for (slot, operand) in node.inputs.iter().enumerate() {
        let (Some(formal), Some(found)) = (schema.input(slot), operand.as_ref().and_then(|o| graph.type_of(o))) else {
            continue;
        };
        check_allowed(schema, formal.kind, formal.name, &found)?;
        match bound.iter().find(|binding| binding.param == formal.kind) {
            _ if formal.presence == Presence::Mixed => {}
            Some(Binding { kind: other, input: name, .. }) if *other != found => {
                bail!(Model, "input {slot} (`{}`) is {found}, and must be {other} like `{name}`", formal.name)
            }
            Some(_) => {}
            None => bound.push(Binding { param: formal.kind, kind: found, input: formal.name }),
        }
    }
    let output = |slot: usize| {
        let Some(formal) = schema.output(slot) else { return Ok(None) };
        let tied = bound.iter().find(|binding| binding.param == formal.kind && formal.presence != Presence::Mixed);
        let has_untyped_input = || {
            let same_param = |(slot, _): &(usize, _)| schema.input(*slot).is_some_and(|i| i.kind == formal.kind);
            formal.presence != Presence::Mixed
                && node.inputs.iter().enumerate().filter(same_param).any(|i| i.1.is_some())
        };
        let found = match (schema.allowed(formal.kind), tied) {
            ([only], _) | (_, Some(Binding { kind: only, .. })) => Some(only.clone()),
            _ if has_untyped_input() => None,
            _ => by_rule(graph, node, schema, slot),
        };
        found.iter().try_for_each(|found| check_allowed(schema, formal.kind, formal.name, found))?;
        Ok(found)
    };
    (0..node.outputs.len()).map(output).collect()
}

fn check_allowed(schema: &Schema, param: &str, name: &str, found: &ValueType) -> Result<()> {
    let allowed = schema.allowed(param);
    if !allowed.contains(found) {
        let list: Vec<String> = allowed.iter().take(16).map(ValueType::to_string).collect();
        bail!(Model, "`{name}` is {found}, and {} takes {} there at this opset", schema.name, list.join(", "));
    }
    Ok(())
}

fn by_rule(graph: &Graph, node: &Node, schema: &Schema, output: usize) -> Option<ValueType> {
    let (_, wrap, sources) = RULES.iter().find(|(names, ..)| names.contains(&schema.name))?;
    let input = |slot: usize| graph.type_of(node.inputs.get(slot)?.as_ref()?);
    let named_by = |name: &str| {
        let stored = &node.constant_attribute(name)?.stored;
        match stored.text() {
            Some(text) => ValueType::parse(text),
            None => ElementType::from_id(node.int_attribute(name)?).map(ValueType::Tensor),
        }
    };
    let found = sources.iter().find_map(|source| match *source {
        TypeAttribute => named_by(schema.attributes.iter().find(|a| a.names_element_type())?.name),
        NamedBy(name) => named_by(name),
        ElementsOf(name) => {
            let stored = &node.constant_attribute(name)?.stored;
            (stored.count() > 0).then_some(ValueType::Tensor(stored.element))
        }
        Input(slot) => input(slot),
        Inside(slot) => match input(slot)? {
            ValueType::Optional(item) => Some(*item),
            ValueType::Sequence(item) if !schema.is("OptionalGetElement") => Some(*item),
            plain => Some(plain),
        },
        Always(element) => Some(ValueType::Tensor(element)),
        Results(name, skipped) => match node.attribute(name)? {
            Attribute::Graph(body) => graph.type_of(body.results.get(output + skipped)?),
            Attribute::Data(..) => None,
        },
    })?;
    Some(match wrap {
        Plain => found,
        Wrap::Sequence => ValueType::Sequence(Box::new(found)),
        Wrap::Optional => ValueType::Optional(Box::new(found)),
        Wrap::Scores => {
            ValueType::Sequence(Box::new(ValueType::Map(found.tensor_element()?, Box::new(ValueType::Tensor(F32)))))
        }
    })
}
