//! What is settled for all modules before their functions are arranged, named and emitted.

use std::rc::Rc;

use rustc_hash::FxHashMap;

use super::{
    Style,
    conventions::{
        Convention,
        configs::{Configs, plain_count},
        slots::CacheType,
    },
    function::{ByVariable, Expression, Function, Operator, Type, Variable},
    hints::Hints,
    module::{Argument, ByField, Holds, Modules},
    name::{LocalNames, types::TypeNames},
    ports::PortFields,
    sizes::{NamedSize, Sizes},
    tree::{ByClass, ClassId, Tree},
};
use crate::{
    ValueType,
    graph::{Graph, ValueId},
    schema::{Schema, spelling::Spelling},
};

pub(super) struct Blueprint<'a, 'g> {
    pub tree: &'a Tree<'g>,
    pub ports: &'a PortFields,
    pub style: Style,
    pub hints: Hints<'a>,
    pub sizes: Sizes,
    /// The sizes that the source declares.
    pub constants: Vec<Rc<NamedSize>>,
    pub modules: Modules<'g>,
    pub type_names: TypeNames,
    pub field_names: ByClass<ByField<String>>,
    pub conventions: ByClass<Convention>,
    pub configs: Configs,
    pub cache: Option<CacheType>,
    pub spellings: Spellings,
}

/// A module's function with the names inside it.
pub(super) struct Definition {
    pub function: Function,
    pub names: LocalNames,
}

/// The spelling of each operator in a graph, by its row of the operator table.
pub(super) struct Spellings(FxHashMap<usize, Spelling>);

impl Spellings {
    pub fn of(graph: &Graph) -> Self {
        let mut spellings = FxHashMap::default();
        graph.body.for_each_node(&mut |node| {
            if let Some(schema) = node.op.schema() {
                spellings.entry(schema.row).or_insert_with(|| Spelling::of(schema));
            }
        });
        Self(spellings)
    }
}

impl Blueprint<'_, '_> {
    pub fn spelling(&self, schema: &Schema) -> &Spelling {
        &self.spellings.0[&schema.row]
    }

    pub fn kind(&self, value: ValueId) -> Option<&ValueType> {
        self.tree.graph.values[value].kind.as_ref()
    }

    pub fn kind_of_argument(&self, class: ClassId, argument: &Argument) -> Option<ValueType> {
        match argument {
            Argument::Value(value) => self.kind(*value).cloned(),
            Argument::Literal(literal) => Some(ValueType::Tensor(literal.element)),
            Argument::Weight(field) => match &self.modules[class].fields[*field].holds {
                Holds::Weight(weight) => Some(ValueType::Tensor(weight.column[0].stored.element)),
                Holds::Modules(_) => None,
            },
        }
    }

    pub fn type_of(&self, value: ValueId) -> Type {
        if self.tree.flag == Some(value) { Type::Flag } else { Type::Value(self.kind(value).cloned()) }
    }

    /// Whether a struct keeps its config as one field, as it does if `forward` reads several parameters from it.
    pub fn keeps_config(&self, class: ClassId) -> bool {
        let module = &self.modules[class];
        let read = module.parameters.iter().skip(plain_count(module)).filter(|field| field.is_used_in_forward);
        module.is_struct() && self.configs.of(class).is_some() && read.count() > 1
    }

    pub fn is_read(&self, value: ValueId) -> bool {
        self.tree.edges.uses[value] > 0
    }

    /// Whether an expression is an operator's call that could still take setters, and is not yet a plain value.
    pub fn is_open_call(&self, expression: &Expression, variables: &ByVariable<Variable>) -> bool {
        match expression {
            Expression::Variable(variable) => variables[*variable].holds_call,
            Expression::Operator(call) => match &call.operator {
                Operator::Typed { schema, .. } => self.spelling(schema.0).has_setters,
                Operator::Raw { .. } => true,
            },
            _ => false,
        }
    }
}
