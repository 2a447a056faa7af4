//! Writes the documentation of an operator's function from its row in the table.

use crate::{
    spelling::Spelling,
    table::{AttributeSchema, Formal, Presence, Schema},
};

const ONNX: &str = "https://onnx.ai/onnx/operators";
const ONNX_RUNTIME: &str = "https://github.com/microsoft/onnxruntime/blob/main/docs";

pub fn of_function(spelling: &Spelling) -> String {
    let schema = spelling.schema;
    let mut text = format!("Records [`{}`]({}) as defined since opset {}.\n", schema.name, link(schema), schema.since);
    if !schema.inputs.is_empty() {
        text += "\n| Input | Given as | Types |\n| --- | --- | --- |\n";
    }
    for (input, name) in schema.inputs.iter().zip(&spelling.inputs) {
        let given = match input.presence {
            Presence::Required => format!("`{name}`"),
            Presence::Optional => format!("`.{name}(…)`, optional"),
            Presence::Variadic | Presence::Mixed => format!("`{name}`, a list"),
        };
        text += &format!("| `{}` | {given} | {} |\n", input.name, types(schema, input));
    }
    if !schema.attributes.is_empty() {
        text += "\n| Attribute | Given as | Default |\n| --- | --- | --- |\n";
    }
    for (index, (attribute, name)) in schema.attributes.iter().zip(&spelling.attributes).enumerate() {
        let given = match Some(index) {
            index if index == spelling.positional_attribute => format!("`{name}`"),
            index if index == spelling.generic_attribute => "the result's type".into(),
            _ => format!("`.{name}(…)`"),
        };
        text += &format!("| `{}` | {given} | {} |\n", attribute.name, default(attribute));
    }
    let outputs: Vec<String> = schema.outputs.iter().map(|output| format!("`{}`", output.name)).collect();
    text + &format!("\nIt gives {}.", outputs.join(", "))
}

fn link(Schema { domain, name, standard, .. }: &Schema) -> String {
    match (*domain, standard) {
        ("", true) => format!("{ONNX}/onnx__{name}.html"),
        (_, true) => format!("{ONNX}/onnx_{}_{name}.html", domain.replace('.', "")),
        ("com.microsoft", false) => format!("{ONNX_RUNTIME}/ContribOperators.md#com.microsoft.{name}"),
        // ONNX Runtime's additions to ONNX's domains have no specification, only a row in its list of kernels.
        (_, false) => format!("{ONNX_RUNTIME}/OperatorKernels.md"),
    }
}

/// Lists of sequences and optionals are long, and the specification has them.
fn types(schema: &Schema, input: &Formal) -> String {
    let allowed = schema.allowed(input.kind);
    let elements: Vec<&str> = allowed.iter().filter_map(|kind| Some(kind.tensor_element()?.rust_name())).collect();
    match (elements.is_empty(), elements.len() < allowed.len()) {
        (true, _) => "containers".into(),
        (false, true) => format!("`{}`, and containers", elements.join(", ")),
        (false, false) => format!("`{}`", elements.join(", ")),
    }
}

fn default(attribute: &AttributeSchema) -> String {
    match (attribute.default, attribute.required) {
        (Some(""), _) => "empty".into(),
        (Some(default), _) => format!("`{default}`"),
        (None, true) => "required".into(),
        (None, false) => "see the specification".into(),
    }
}
