//! How an operator is spelled in Rust. The build script generates the API from this, and the lifter writes calls by it.

use heck::ToSnakeCase;

use super::table::{Form, Formal, Presence, Schema};
use crate::types::ValueType;

/// Words that cannot name a variable, field or function in any edition.
const KEYWORDS: &str = "abstract as async await become box break const continue crate do dyn else enum extern false \
    final fn for gen if impl in let loop macro match mod move mut override priv pub ref return self static struct \
    super trait true try type typeof unsafe unsized use virtual where while yield";

/// Methods that every `Call` has.
const CALL_METHODS: &str =
    "outputs outputs_at param_shape result_shape param_names result_names input_count assume print tap eval into clone";

/// The Rust function of a schema.
///
/// Required inputs are its arguments. So is a required attribute if there is only one, as in `concat(parts, 1)`.
/// Everything else is a named setter.
pub struct Spelling {
    pub schema: &'static Schema,
    pub function: String,
    /// The names of parameters, setters and fields, in the schema's order.
    pub inputs: Vec<String>,
    pub attributes: Vec<String>,
    pub outputs: Vec<String>,
    /// The type parameters that are generics of the function.
    pub generics: Vec<&'static str>,
    /// Whether no argument settles the first generic, so that a call must name it.
    pub needs_turbofish: bool,
    pub positional_attribute: Option<usize>,
    /// The attribute that the first generic stands for, as in `cast::<f32>(x)`.
    pub generic_attribute: Option<usize>,
    /// Whether the function returns a `Call` and not a `Value`.
    pub has_setters: bool,
}

/// How the Rust signature states the type of an input or output.
pub enum Binding<'a> {
    Fixed(&'a ValueType),
    Generic(&'static str),
    /// An input has any admitted type, and an output is untyped.
    Anonymous,
}

impl Spelling {
    pub fn of(schema: &'static Schema) -> Self {
        let tied = |formal: &&Formal| formal.presence != Presence::Mixed && schema.allowed(formal.kind).len() > 1;
        let uses = |param| schema.inputs.iter().chain(&schema.outputs).filter(tied).filter(|f| f.kind == param).count();
        let mut generics = Vec::new();
        for input in schema.inputs.iter().filter(tied).filter(|input| input.presence != Presence::Optional) {
            if (uses(input.kind) > 1 || input.presence == Presence::Variadic) && !generics.contains(&input.kind) {
                generics.push(input.kind);
            }
        }
        let first = &schema.outputs[0];
        let needs_turbofish = tied(&first) && !generics.contains(&first.kind);
        if needs_turbofish {
            generics.insert(0, first.kind);
        }

        let required: Vec<usize> = (0..schema.attributes.len()).filter(|&i| schema.attributes[i].required).collect();
        let only_required = Some(&required).filter(|all| all.len() == 1).map(|all| all[0]);
        let generic_attribute = only_required.filter(|&i| needs_turbofish && schema.attributes[i].names_element_type());
        let positional_attribute =
            only_required.filter(|&i| generic_attribute.is_none() && schema.attributes[i].form != Form::Graph);

        let mut taken: Vec<String> = CALL_METHODS.split(' ').map(String::from).collect();
        let mut unique = |name: &str, suffix: &str| {
            let name = snake_name(name);
            taken.push(if taken.contains(&name) { format!("{name}_{suffix}") } else { name });
            taken[taken.len() - 1].clone()
        };
        let mut spelling = Self {
            schema,
            function: snake_name(schema.name),
            inputs: schema.inputs.iter().map(|input| unique(input.name, "input")).collect(),
            attributes: schema.attributes.iter().map(|attribute| unique(attribute.name, "attribute")).collect(),
            outputs: schema.outputs.iter().map(|output| snake_name(output.name)).collect(),
            generics,
            needs_turbofish,
            positional_attribute,
            generic_attribute,
            has_setters: false,
        };
        spelling.has_setters = spelling.attribute_setters().count() > 0
            || schema.inputs.iter().any(|input| input.presence == Presence::Optional)
            || schema.output(1).is_some();
        spelling
    }

    /// The indices of the attributes that have a setter.
    pub fn attribute_setters(&self) -> impl Iterator<Item = usize> {
        let arguments = [self.positional_attribute, self.generic_attribute];
        (0..self.attributes.len()).filter(move |index| !arguments.contains(&Some(*index)))
    }

    pub fn binding(&self, formal: &Formal) -> Binding<'_> {
        match self.schema.allowed(formal.kind) {
            _ if formal.presence == Presence::Mixed => Binding::Anonymous,
            [only] => Binding::Fixed(only),
            _ if self.generics.contains(&formal.kind) => Binding::Generic(formal.kind),
            _ => Binding::Anonymous,
        }
    }
}

/// An ONNX name in snake case, with `_` after a keyword.
pub fn snake_name(name: &str) -> String {
    let name = name.replace("MatMul", "Matmul").replace("NaN", "Nan").to_snake_case();
    if KEYWORDS.split(' ').any(|keyword| keyword == name) { name + "_" } else { name }
}

/// The module that holds a domain's operators at an opset.
pub fn module_name(domain: &str, version: i64) -> String {
    match domain {
        "" => format!("opset{version}"),
        "ai.onnx.ml" => format!("ml{version}"),
        _ => "microsoft".into(),
    }
}
