//! Chooses names: first those of types and fields, and then those inside each function.

pub(super) mod fields;
mod parameters;
pub(super) mod types;
mod variables;

use rustc_hash::{FxHashMap, FxHashSet};

use super::{
    blueprint::Blueprint,
    dump,
    function::{ByVariable, Callee, Expression, Function, Operator, Part},
    module::{ByField, ByParameter, FieldId, Holds, ModuleKind, Target},
    tree::ClassId,
};
use crate::schema::spelling::module_name;

/// The name of the argument for the number of the round.
pub(super) const ROUND: &str = "index";

/// The names that one module's code uses for its own things.
pub(super) struct LocalNames {
    pub fields: ByField<String>,
    /// What `forward` binds each field to that may be missing.
    pub unwrapped: FxHashMap<FieldId, String>,
    pub parameters: ByParameter<String>,
    /// The name of the argument or field that holds the parameters, if they come in a config.
    pub config: String,
    pub variables: ByVariable<String>,
}

/// The names that a function is arranged with. They need not differ, since only their lengths count.
pub(super) fn drafts(blueprint: &Blueprint, class: ClassId) -> LocalNames {
    let module = &blueprint.modules[class];
    let mut fields = ByField::new();
    for field in &module.fields {
        let noun = match &field.holds {
            Holds::Weight(weight) => &weight.purpose,
            Holds::Modules(held) => &blueprint.type_names.snake[held.class],
        };
        fields.push(field.path.last().unwrap_or(noun).clone());
    }
    LocalNames {
        fields,
        unwrapped: FxHashMap::default(),
        parameters: parameters::drafts(module),
        config: parameters::CONFIG.into(),
        variables: ByVariable::new(),
    }
}

/// The final names inside a function.
pub(super) fn locals(blueprint: &Blueprint, class: ClassId, function: &Function) -> LocalNames {
    let (module, fields) = (&blueprint.modules[class], blueprint.field_names[class].clone());
    let mut reserved = called_functions(blueprint, function);
    reserved.extend(module.takes_round.then(|| ROUND.into()));
    if module.kind == ModuleKind::Model && blueprint.tree.flag.is_some() {
        reserved.insert("branch".into());
    }

    // A struct's parameters are its fields, and arguments of `load`. A function's would hide the functions it calls.
    let mut taken: Vec<&str> = fields.iter().map(String::as_str).collect();
    taken.push("weights");
    let has_local_parameters = !module.is_struct() || blueprint.keeps_config(class);
    if has_local_parameters {
        taken.extend(reserved.iter().map(String::as_str));
    }
    let (parameters, config) = parameters::choose(module, taken);

    if module.is_struct() {
        reserved.insert("inputs".into());
    }
    if has_local_parameters {
        reserved.extend(parameters.iter().chain([&config]).cloned());
    }
    function.block.walk(&mut |part| {
        if let Part::Expression(Expression::Function(passed)) = part {
            reserved.insert(blueprint.type_names.item[*passed].clone());
        }
    });
    let mut unwrapped = FxHashMap::default();
    for (id, _) in module.fields.iter_enumerated().filter(|(_, field)| field.condition.is_some()) {
        let mut bound = fields[id].clone();
        while !reserved.insert(bound.clone()) {
            bound.push('_');
        }
        unwrapped.insert(id, bound);
    }
    let variables = variables::choose(function, &function.inputs, &reserved);
    LocalNames { fields, unwrapped, parameters, config, variables }
}

/// The names of the functions and operator modules that a function calls, which a local name would hide.
fn called_functions(blueprint: &Blueprint, function: &Function) -> FxHashSet<String> {
    let mut called = FxHashSet::default();
    function.block.walk(&mut |part| {
        if let Part::Expression(expression) = part {
            called.extend(called_function(blueprint, expression));
        }
    });
    called
}

fn called_function(blueprint: &Blueprint, expression: &Expression) -> Option<String> {
    match expression {
        Expression::Operator(call) => Some(match call.operator {
            Operator::Typed { schema, .. } => match schema.0.domain {
                "" => blueprint.spelling(schema.0).function.clone(),
                domain => module_name(domain, blueprint.tree.graph.opsets[domain]),
            },
            Operator::Raw { .. } => "raw".into(),
        }),
        Expression::Dim { .. } => Some("dim".into()),
        Expression::Dims(_) => Some("dims".into()),
        Expression::Literal(literal) if literal.shape.len() > 1 => Some("constant".into()),
        Expression::Call(call) if matches!(call.callee, Callee::Target(Target::Function(_))) => {
            Some(blueprint.type_names.item[call.class].clone())
        }
        _ => None,
    }
}

pub(super) fn text(class: ClassId, names: &LocalNames) -> String {
    let parameters = dump::list(names.parameters.iter_enumerated(), |(id, name)| format!("p{} {name}", id.index()));
    let variables = dump::list(names.variables.iter_enumerated(), |(id, name)| format!("%{} {name}", id.index()));
    format!("{}: parameters [{parameters}], variables [{variables}]\n", dump::class(class))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::lift::sample::{self, assert_lines};

    fn first_class(graph: &crate::graph::Graph) -> String {
        let class = ClassId::new(0);
        sample::made(graph, |made| text(class, &made.definitions[class].names))
    }

    #[test]
    fn a_parameter_is_named_for_its_purpose() {
        assert_lines(&first_class(&sample::scaled_modules()), &["c0: parameters [p0 factor], variables [%0 x]"]);
    }

    #[test]
    fn a_name_is_used_again_once_its_value_is_dead() {
        let graph = sample::graph("input", "a = MatMul input w; b = Mul a a; c = Max b b; y = Mul c c", "y");
        assert_lines(&first_class(&graph), &["c0: parameters [], variables [%0 x, %1 x, %2 x]"]);
    }
}
