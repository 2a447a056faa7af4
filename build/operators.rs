//! Writes the typed operator API: a function for each version of an operator, and a module for each opset.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt::{Error, Write},
};

use crate::{
    bounds, operator_docs,
    spelling::{Binding, Spelling, module_name},
    table::{self, AttributeSchema, Form, Formal, Presence, Schema},
    types::ValueType,
};

#[derive(Default)]
struct Generator {
    /// The definitions of traits and setters.
    shared: String,
    /// The traits for sets of element types that are defined so far.
    type_sets: BTreeSet<String>,
    /// Setter sets by their text, since most versions of an operator have the same ones.
    setter_sets: BTreeMap<String, String>,
    /// The functions of each opset module.
    functions: BTreeMap<String, String>,
}

pub fn generate() -> Result<String, Error> {
    let mut generator = Generator::default();
    // A constant is a literal or a weight, never a call.
    for schema in table::all().filter(|schema| schema.name != "Constant") {
        generator.operator(schema)?;
    }
    let mut text = format!(
        "/// The element types, setters and outputs that operator signatures name.\npub mod signatures {{\n\
         use super::support::*;\n{}}}\n",
        generator.shared
    );
    let mut modules = Vec::new();
    for domain in table::DOMAINS {
        let mut previous: Option<String> = None;
        for version in 1..=table::newest_version(domain).unwrap_or(0) {
            let module = module_name(domain, version);
            let title = if domain.is_empty() { "ai.onnx" } else { domain };
            writeln!(text, "/// The operators of `{title}` at opset {version}.\npub mod {module} {{")?;
            // An opset inherits the one before it; its own functions shadow the glob.
            if let Some(previous) = &previous {
                writeln!(text, "#[doc(no_inline)] pub use super::{previous}::*;")?;
            }
            if let Some(functions) = generator.functions.get(&module) {
                writeln!(text, "use super::{{signatures::*, support::*}};\n{functions}")?;
            }
            text.push_str("}\n");
            modules.push(module.clone());
            previous = Some(module);
        }
    }
    writeln!(text, "pub(crate) mod opsets {{ pub use super::{{{}}}; }}", modules.join(", "))?;
    Ok(text)
}

impl Generator {
    fn operator(&mut self, schema: &'static Schema) -> Result<(), Error> {
        let spelling = Spelling::of(schema);
        let mut generics = Vec::new();
        for param in &spelling.generics {
            generics.push(format!("{}: {}", generic_name(param), self.bound(schema, param)?));
        }
        let (mut params, mut steps) = (Vec::new(), String::new());
        for (slot, input) in schema.inputs.iter().enumerate() {
            let name = &spelling.inputs[slot];
            match input.presence {
                Presence::Optional => continue,
                Presence::Required => write!(steps, ".input({slot}, {name}.handle())")?,
                Presence::Variadic | Presence::Mixed => write!(steps, ".inputs({slot}, {name}.handles())")?,
            }
            params.push(format!("{name}: {}", self.operand(&spelling, input)?));
        }
        let result = kind(&spelling, &schema.outputs[0]);
        if let Some(index) = spelling.positional_attribute {
            let (generic, param, step) = attribute(&schema.attributes[index], &spelling.attributes[index]);
            // A generic here would have to be spelled in every turbofish.
            assert!(generic.is_empty());
            params.push(param);
            steps += &step;
        }
        if let Some(index) = spelling.generic_attribute {
            write!(
                steps,
                ".int({:?}, {result}::TYPE.map_or(0, ElementType::id).into())",
                schema.attributes[index].name
            )?;
        }
        let draft = format!("Draft::new({}){steps}.record()", schema.row);
        let (returned, body) = if spelling.has_setters {
            (format!("Call<{result}, {}>", self.setters(&spelling)?), format!("Call::new({draft})"))
        } else {
            (format!("Value<{result}>"), draft)
        };
        let functions = self.functions.entry(module_name(schema.domain, schema.since)).or_default();
        writeln!(
            functions,
            "#[doc = {:?}]\n#[inline(never)]\n#[track_caller]\npub fn {}<{}>({}) -> {returned} {{ {body} }}",
            operator_docs::of_function(&spelling),
            spelling.function,
            generics.join(", "),
            params.join(", "),
        )
    }

    /// The marker type whose `Call` has this operator's optional inputs, attributes and outputs.
    fn setters(&mut self, spelling: &Spelling) -> Result<String, Error> {
        let schema = spelling.schema;
        let mut methods = String::new();
        for (slot, input) in schema.inputs.iter().enumerate().filter(|(_, input)| input.presence == Presence::Optional)
        {
            writeln!(
                methods,
                "/// Sets the optional input `{}`.\n#[inline(never)]\n#[track_caller]\npub fn {}(self, operand: {}) -> Self \
                 {{ self.with(self.draft().input({slot}, operand.handle())) }}",
                input.name,
                spelling.inputs[slot],
                self.operand(spelling, input)?,
            )?;
        }
        for index in spelling.attribute_setters() {
            let declared = &schema.attributes[index];
            let (generic, param, step) = attribute(declared, "value");
            let note = match (&declared.default, declared.required) {
                (Some(default), _) => format!("; the default is `{default:?}`").replace('"', ""),
                (None, true) => ", which is required".into(),
                (None, false) => String::new(),
            };
            writeln!(
                methods,
                "/// Sets the attribute `{}`{note}.\n#[inline(never)]\n#[track_caller]\npub fn {}{generic}(self, {param}) -> Self \
                 {{ self.with(self.draft(){step}) }}",
                declared.name, spelling.attributes[index],
            )?;
        }
        let generics: Vec<String> = spelling.generics.iter().map(|param| generic_name(param)).collect();
        let names = generics.join(", ");
        let bounds = generics.iter().map(|name| format!("{name}: Kind, ")).collect::<String>();
        let outputs = outputs(spelling, &mut methods)?;
        let text = format!(
            "/// Marks a `Call` of `{}`.\n#[allow(missing_debug_implementations)] // No value has this type.\npub struct MARKER<{names}>(PhantomData<({names})>);\n\
             impl<Out: Kind, {bounds}> Call<Out, MARKER<{names}>> {{\n{methods}}}\n{outputs}",
            schema.name,
        );
        if !self.setter_sets.contains_key(&text) {
            let domain = module_name(schema.domain, schema.since).replace("opset", "v");
            let marker = heck::AsUpperCamelCase(format!("{}_{domain}", spelling.function)).to_string();
            self.shared += &text.replace("MARKER", &marker);
            self.setter_sets.insert(text.clone(), marker);
        }
        Ok(format!("{}<{names}>", self.setter_sets[&text]))
    }

    fn operand(&mut self, spelling: &Spelling, input: &Formal) -> Result<String, Error> {
        Ok(match (input.presence, spelling.binding(input)) {
            (Presence::Mixed, _) | (Presence::Variadic, Binding::Anonymous) => "impl AnyOperands".into(),
            (Presence::Variadic, _) => format!("impl Operands<{}>", kind(spelling, input)),
            (_, Binding::Anonymous) => format!("impl AnyOperand<Kind: {}>", self.bound(spelling.schema, input.kind)?),
            _ => format!("impl Operand<{}>", kind(spelling, input)),
        })
    }

    /// The trait of the types that a type parameter admits.
    fn bound(&mut self, schema: &Schema, param: &str) -> Result<String, Error> {
        let elements: Option<Vec<_>> = schema.allowed(param).iter().map(ValueType::tensor_element).collect();
        let Some(mut elements) = elements else { return Ok("Kind".into()) };
        elements.sort();
        let name = bounds::name(&elements);
        if !self.type_sets.insert(name.clone()) {
            return Ok(name);
        }
        let list = elements.iter().map(|element| element.rust_name()).collect::<Vec<_>>().join(", ");
        writeln!(
            self.shared,
            "/// One of `{list}`.\n#[diagnostic::on_unimplemented(\
             message = \"this operand cannot have elements of type `{{Self}}`\", note = \"it accepts {list}\")]\n\
             pub trait {name}: Element {{}}\nimpl {name} for Untyped {{}}"
        )?;
        for element in &elements {
            writeln!(self.shared, "impl {name} for {} {{}}", element.rust_name())?;
        }
        Ok(name)
    }
}

/// Adds the methods that give several outputs, and returns the struct that holds them.
fn outputs(spelling: &Spelling, methods: &mut String) -> Result<String, Error> {
    let declared = &spelling.schema.outputs;
    let head = "/// Every output.\n#[track_caller]\npub fn outputs";
    match declared[0].presence {
        Presence::Variadic => writeln!(methods, "{head}<const N: usize>(self) -> [Value<Out>; N] {{ self.many() }}")?,
        Presence::Mixed => writeln!(methods, "{head}<V: Values>(self) -> V {{ self.many() }}")?,
        _ if declared.len() > 1 => {
            let kinds: Vec<String> = declared.iter().map(|output| kind(spelling, output)).collect();
            let generics = (0..kinds.len()).map(|slot| format!("K{slot}")).collect::<Vec<_>>().join(", ");
            let (mut fields, mut values) = (String::new(), String::new());
            for (slot, (output, name)) in declared.iter().zip(&spelling.outputs).enumerate() {
                writeln!(fields, "/// The output `{}`.\npub {name}: Value<K{slot}>,", output.name)?;
                write!(values, "{name}: slots.get({slot}), ")?;
            }
            let (count, returned) = (kinds.len(), format!("MARKEROutputs<{}>", kinds.join(", ")));
            writeln!(
                methods,
                "{head}(self) -> {returned} {{ self.outputs_at({:?}) }}\n\
                 /// The outputs at these positions. The operator is not asked for the others.\n#[track_caller]\n\
                 pub fn outputs_at<const N: usize>(self, positions: [usize; N]) -> {returned} \
                 {{ let slots = self.slots(&positions); MARKEROutputs {{ {values} }} }}",
                (0..count).collect::<Vec<_>>(),
            )?;
            let name = spelling.schema.name;
            return Ok(format!(
                "/// The outputs of `{name}`.\n#[derive(Debug)]\npub struct MARKEROutputs<{generics}> {{\n{fields}}}\n"
            ));
        }
        _ => {}
    }
    Ok(String::new())
}

/// An attribute's generics, its parameter, and the call that records it.
fn attribute(declared: &AttributeSchema, param: &str) -> (&'static str, String, String) {
    let (generic, kind, method) = match declared.form {
        Form::Int if declared.names_element_type() => {
            return ("", format!("{param}: ElementType"), format!(".int({:?}, {param}.id().into())", declared.name));
        }
        Form::Int => ("", "i64", "int"),
        Form::Float => ("", "f32", "float"),
        Form::Graph => ("<Params>", "impl Subgraph<Params>", "graph"),
        form => {
            let kind = match form.element() {
                Some(element) => format!("impl Setting + Operand<{}>", element.rust_name()),
                None => "impl Setting".into(),
            };
            let step = format!(".attribute({:?}, Form::{form:?}, {param}.constant())", declared.name);
            return ("", format!("{param}: {kind}"), step);
        }
    };
    (generic, format!("{param}: {kind}"), format!(".{method}({:?}, {param})", declared.name))
}

fn kind(spelling: &Spelling, formal: &Formal) -> String {
    match spelling.binding(formal) {
        Binding::Fixed(kind) => kind.rust_name(),
        Binding::Generic(param) => generic_name(param),
        Binding::Anonymous => "Untyped".into(),
    }
}

fn generic_name(param: &str) -> String {
    param.replace('_', "")
}
