//! Checks a node's inputs, outputs and attributes against its schema.

use bytes::Bytes;

use super::{Attribute, Constant, Node, Stored};
use crate::{
    Result,
    error::quoted,
    schema::{
        Form, Presence, Schema,
        table::{AttributeSchema, Formal},
    },
};

/// Fails if the node does not fit the schema. Otherwise drops the attributes that hold their default.
pub(crate) fn check_node(node: &mut Node, schema: &Schema) -> Result<()> {
    check_slots("input", &schema.inputs, node.inputs.iter().map(Option::is_some).collect())?;
    // ONNX Runtime lets a required output go unnamed, so only the count matters.
    check_slots("output", &schema.outputs, vec![true; node.outputs.len()])?;
    for (name, attribute) in &node.attributes {
        let Some(declared) = schema.attribute(name) else {
            bail!(Model, "{} has no attribute {} at this opset", schema.name, quoted(&**name));
        };
        if attribute.form() != declared.form {
            bail!(Model, "attribute `{name}` must be {:?}, not {:?}", declared.form, attribute.form());
        }
    }
    if let Some(missing) = schema.attributes.iter().find(|a| a.required && node.attribute(a.name).is_none()) {
        bail!(Model, "the required attribute `{}` is missing", missing.name);
    }
    node.attributes.retain(|(name, attribute)| {
        let Attribute::Data(_, constant) = attribute else { return true };
        let default = schema.attribute(name).and_then(default_constant);
        default.as_ref() != Some(constant)
    });
    Ok(())
}

fn check_slots(what: &str, formals: &[Formal], present: Vec<bool>) -> Result<()> {
    let variadic = formals.last().filter(|last| last.presence.repeats());
    if present.len() > formals.len() && variadic.is_none() {
        bail!(Model, "it has {} {what}s, and the operator takes at most {}", present.len(), formals.len());
    }
    for slot in 0..formals.len().max(present.len()) {
        let formal = &formals[slot.min(formals.len() - 1)];
        let needed = match formal.presence {
            Presence::Required | Presence::Variadic => true,
            Presence::Optional | Presence::Mixed => false,
        };
        if needed && present.get(slot) != Some(&true) {
            bail!(Model, "{what} {slot} (`{}`) is required and missing", formal.name);
        }
    }
    Ok(())
}

/// The value that an attribute has when it is left out.
pub(crate) fn default_constant(declared: &AttributeSchema) -> Option<Constant> {
    let text = declared.omitted?;
    let items = || text.split(',');
    let shape = if declared.form.is_list() { vec![items().count()] } else { Vec::new() };
    let stored = match declared.form {
        Form::Int | Form::Ints => Stored::ints(shape, &items().map(|i| i.parse().ok()).collect::<Option<Vec<_>>>()?),
        Form::Float => Stored::floats(shape, &[text.parse().ok()?]),
        Form::String => Stored::strings(shape, vec![Bytes::from(text)]),
        // No list of strings is compared: kernels repeat such a default for each direction only when it is absent.
        _ => return None,
    };
    Some(Constant::literal(stored))
}
