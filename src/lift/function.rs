//! The typed form of a module's computation, once it is arranged into statements and nested expressions.
//!
//! It holds no Rust: variables, fields and parameters are ids, operators are schemas, and types are types.

pub(super) mod text;

use index_vec::IndexVec;

use super::{
    module::{FieldId, Literal, Target, Term},
    ports::PortFieldId,
    tree::{ClassId, Turn},
};
use crate::{
    ElementType, ValueType,
    graph::BodyDeclarations,
    schema::{Form, Schema},
};

index_vec::define_index_type! {
    /// An index into [`Function::variables`].
    pub(super) struct VariableId = u32;
}

pub(super) type ByVariable<T> = IndexVec<VariableId, T>;

/// Tuples serve as operands, outputs and shapes up to this length, for which the library implements its traits.
pub(super) const LONGEST_TUPLE: usize = 12;

pub(super) struct Function {
    /// The variable for each of the module's arguments.
    pub inputs: Vec<VariableId>,
    pub variables: ByVariable<Variable>,
    pub block: Block,
}

/// What is known of a variable before it has a name.
#[derive(Clone)]
pub(super) struct Variable {
    /// The words that could name the variable, best first.
    pub wishes: Vec<String>,
    /// Whether the variable goes by `x` where it replaces that, whatever its wishes.
    pub may_be_main: bool,
    /// Whether the variable holds an operator's call that could still take setters, and is not yet a plain value.
    pub holds_call: bool,
    pub mutability: Mutability,
    /// The number of values, if the variable is a list that a loop has filled.
    pub length: Option<usize>,
}

/// Whether a loop may carry its value on in a variable that is there already.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Mutability {
    /// That depends on the pattern that binds it.
    ByItsPattern,
    /// It is an argument, which the function can declare with `mut`.
    Possible,
    Mutable,
}

#[derive(Clone, PartialEq)]
pub(super) enum Type {
    /// A value of the graph, whose type may be unknown.
    Value(Option<ValueType>),
    /// A `bool` that the source knows while it is traced.
    Flag,
    Array(Box<Type>, usize),
    Tuple(Vec<Type>),
}

#[derive(Clone, PartialEq)]
pub(super) struct Block {
    pub statements: Vec<Statement>,
    /// A loop's block has no result.
    pub result: Option<Expression>,
}

#[derive(Clone, PartialEq)]
pub(super) enum Statement {
    Let(Pattern, Expression),
    Assign(Pattern, Expression),
    Push { list: VariableId, item: Expression },
    For(Box<ForLoop>),
}

#[derive(Clone, PartialEq)]
pub(super) struct ForLoop {
    /// The variable that counts the rounds, if anything reads it.
    pub index: Option<VariableId>,
    pub over: Iteration,
    pub block: Block,
}

#[derive(Clone, PartialEq)]
pub(super) enum Iteration {
    Rounds { first: i64, end: Term },
    Modules { list: FieldId, item: VariableId },
}

#[derive(Clone, PartialEq)]
pub(super) enum Pattern {
    Ignored,
    Variable(VariableId),
    Mutable(VariableId),
    Tuple(Vec<Pattern>),
    Array(Vec<Pattern>),
    /// The struct in which this class returns its results.
    Bundle(ClassId, Vec<Pattern>),
}

#[derive(Clone, PartialEq)]
pub(super) struct TypedPattern {
    pub pattern: Pattern,
    pub kind: Type,
}

#[derive(Clone, PartialEq)]
pub(super) enum Expression {
    Variable(VariableId),
    /// An input of the model, or a member of a family of inputs.
    Input(PortFieldId, Option<Position>),
    /// One of the values that a loop has collected.
    Item(VariableId, usize),
    /// The key or the value in a variable that holds a cache.
    Cached(VariableId, Half),
    /// A cache of a key and a value.
    Cache(Box<[Expression; 2]>),
    Weight(FieldId),
    Literal(Literal),
    /// A constant in a place that does not settle its element type, so that it must state it.
    Stated(Box<Expression>),
    ElementType(ElementType),
    Operator(Box<OperatorCall>),
    Arithmetic(Box<Expression>, Arithmetic, Box<Expression>),
    Negated(Box<Expression>),
    /// The size of a tensor along an axis.
    Dim {
        tensor: Box<Expression>,
        axis: Box<Expression>,
    },
    /// A list of sizes.
    Dims(Vec<Expression>),
    /// A value whose type the graph knows, but its operator's schema leaves open.
    Assume(Box<Expression>, ValueType),
    /// Several outputs of an operator's call.
    Outputs(Box<Expression>, Selection),
    /// The output in one slot of such outputs.
    Output {
        outputs: Box<Expression>,
        schema: SchemaRef,
        slot: usize,
    },
    Call(Box<ModuleCall>),
    /// A function that stands as a subgraph.
    Function(ClassId),
    Closure(Box<Closure>),
    Choice(Box<Choice>),
    /// The condition of a choice that these fields are there. It binds them for the first arm.
    Present(Vec<FieldId>),
    /// The condition of a choice that a loop's index is of this turn.
    IsTurn(VariableId, Turn),
    /// What an arm of a choice gives.
    Chosen(Vec<Expression>),
    List(Vec<Expression>),
    /// What the module returns.
    Results(Vec<Expression>),
    /// What a subgraph returns, unless that is one value. `is_uniform` says that the items have one type.
    SubgraphResults {
        items: Vec<Expression>,
        is_uniform: bool,
    },
    /// What the model returns, with an expression for each field of its outputs.
    ModelResults(Vec<Expression>),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Half {
    Key,
    Value,
}

/// A place in a family of inputs: a loop's index, if there is one, plus an offset.
#[derive(Clone, Copy, PartialEq)]
pub(super) struct Position {
    pub index: Option<VariableId>,
    pub offset: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Arithmetic {
    Add,
    Sub,
    Mul,
    Div,
}

#[derive(Clone, PartialEq)]
pub(super) enum Selection {
    All,
    Slots(Vec<usize>),
    /// The outputs have types of their own, and those in the slots `gaps` are left out.
    Mixed {
        kind: Type,
        gaps: Vec<usize>,
    },
}

/// A schema, which equals only itself.
#[derive(Clone, Copy)]
pub(super) struct SchemaRef(pub &'static Schema);

impl PartialEq for SchemaRef {
    fn eq(&self, other: &Self) -> bool {
        self.0.row == other.0.row
    }
}

#[derive(Clone, PartialEq)]
pub(super) struct OperatorCall {
    pub operator: Operator,
    /// `None` is a gap.
    pub operands: Vec<Option<Expression>>,
    pub attributes: Vec<CallAttribute>,
    pub subgraphs: Vec<CallSubgraph>,
}

#[derive(Clone, PartialEq)]
pub(super) enum Operator {
    /// The operator has a generated function. `first_generic` is the type that a call of it may have to state.
    Typed {
        schema: SchemaRef,
        first_generic: Option<ValueType>,
    },
    Raw {
        domain: String,
        name: String,
    },
}

#[derive(Clone, PartialEq)]
pub(super) struct CallAttribute {
    /// The name in ONNX.
    pub name: String,
    pub form: Form,
    pub value: Expression,
}

#[derive(Clone, PartialEq)]
pub(super) struct CallSubgraph {
    /// The name in ONNX.
    pub name: String,
    pub closure: Expression,
    pub declared: BodyDeclarations,
}

#[derive(Clone, PartialEq)]
pub(super) struct ModuleCall {
    pub class: ClassId,
    pub callee: Callee,
    /// Each of the module's arguments has an input.
    pub inputs: Vec<Expression>,
    /// The loop's index, if the module takes the number of its round.
    pub round: Option<VariableId>,
}

#[derive(Clone, PartialEq)]
pub(super) enum Callee {
    Target(Target),
    /// The module that a loop has come to.
    Item(VariableId),
}

#[derive(Clone, PartialEq)]
pub(super) struct Closure {
    pub params: Vec<TypedPattern>,
    pub block: Block,
}

/// An `if` that is decided while the source is traced.
#[derive(Clone, PartialEq)]
pub(super) struct Choice {
    pub condition: Expression,
    pub then: Block,
    pub otherwise: Block,
}

/// What a walk comes across.
#[derive(Clone, Copy)]
pub(super) enum Part<'a> {
    /// A variable is bound, assigned or read.
    Variable(VariableId),
    Expression(&'a Expression),
}

impl Arithmetic {
    pub fn sign(self) -> char {
        match self {
            Self::Add => '+',
            Self::Sub => '-',
            Self::Mul => '*',
            Self::Div => '/',
        }
    }

    /// What Rust computes for two integers, unless it would panic.
    pub fn apply(self, left: i64, right: i64) -> Option<i64> {
        match self {
            Self::Add => left.checked_add(right),
            Self::Sub => left.checked_sub(right),
            Self::Mul => left.checked_mul(right),
            Self::Div => left.checked_div(right),
        }
    }
}

impl Variable {
    /// A variable whose first wish says what it is.
    pub fn named(wishes: Vec<String>) -> Self {
        Self { wishes, may_be_main: false, holds_call: false, mutability: Mutability::ByItsPattern, length: None }
    }
}

impl Block {
    pub fn walk<'a>(&'a self, visit: &mut dyn FnMut(Part<'a>)) {
        for statement in &self.statements {
            statement.walk(visit);
        }
        if let Some(result) = &self.result {
            result.walk(visit);
        }
    }
}

impl Statement {
    pub fn walk<'a>(&'a self, visit: &mut dyn FnMut(Part<'a>)) {
        match self {
            Self::Let(pattern, value) | Self::Assign(pattern, value) => {
                for variable in pattern.variables() {
                    visit(Part::Variable(variable));
                }
                value.walk(visit);
            }
            Self::Push { list, item } => {
                visit(Part::Variable(*list));
                item.walk(visit);
            }
            Self::For(repeat) => {
                for variable in repeat.variables() {
                    visit(Part::Variable(variable));
                }
                repeat.block.walk(visit);
            }
        }
    }
}

impl ForLoop {
    /// The variables that the head of the loop binds.
    pub fn variables(&self) -> Vec<VariableId> {
        let mut variables = Vec::from_iter(self.index);
        if let Iteration::Modules { item, .. } = self.over {
            variables.push(item);
        }
        variables
    }
}

impl Pattern {
    /// One pattern as itself, and any other number as a tuple.
    pub fn one_or_tuple(mut items: Vec<Self>) -> Self {
        if items.len() == 1 { items.remove(0) } else { Self::Tuple(items) }
    }

    /// The variables that the pattern binds, in order.
    pub fn variables(&self) -> Vec<VariableId> {
        match self {
            Self::Ignored => Vec::new(),
            Self::Variable(variable) | Self::Mutable(variable) => vec![*variable],
            Self::Tuple(items) | Self::Array(items) | Self::Bundle(_, items) => {
                items.iter().flat_map(Self::variables).collect()
            }
        }
    }
}

impl Closure {
    /// The variables that the parameters bind.
    pub fn variables(&self) -> Vec<VariableId> {
        self.params.iter().flat_map(|param| param.pattern.variables()).collect()
    }
}

impl Expression {
    pub fn is_constant(&self) -> bool {
        matches!(self, Self::Weight(_) | Self::Literal(_) | Self::Stated(_))
    }

    /// The same expression, with its element type stated if it is a literal.
    pub fn stated(self) -> Self {
        if matches!(self, Self::Literal(_)) { Self::Stated(Box::new(self)) } else { self }
    }

    /// Visits this expression and everything inside it, the blocks of closures included.
    pub fn walk<'a>(&'a self, visit: &mut dyn FnMut(Part<'a>)) {
        visit(Part::Expression(self));
        match self {
            Self::Variable(variable)
            | Self::Item(variable, _)
            | Self::Cached(variable, _)
            | Self::IsTurn(variable, _)
            | Self::Input(_, Some(Position { index: Some(variable), .. })) => visit(Part::Variable(*variable)),
            Self::Call(call) if let Callee::Item(item) = call.callee => visit(Part::Variable(item)),
            Self::Call(call) if let Some(round) = call.round => visit(Part::Variable(round)),
            Self::Closure(closure) => {
                for variable in closure.variables() {
                    visit(Part::Variable(variable));
                }
                closure.block.walk(visit);
            }
            Self::Choice(choice) => {
                choice.then.walk(visit);
                choice.otherwise.walk(visit);
            }
            _ => {}
        }
        self.for_each_child(&mut |child| child.walk(visit));
    }

    /// Visits the expressions directly inside this one. It does not enter the blocks of a closure or a choice.
    pub fn for_each_child<'a>(&'a self, visit: &mut dyn FnMut(&'a Self)) {
        match self {
            Self::Variable(_)
            | Self::Input(..)
            | Self::Item(..)
            | Self::Cached(..)
            | Self::IsTurn(..)
            | Self::Weight(_)
            | Self::Present(_)
            | Self::Literal(_)
            | Self::ElementType(_)
            | Self::Function(_)
            | Self::Closure(_) => {}
            Self::Stated(inner)
            | Self::Negated(inner)
            | Self::Assume(inner, _)
            | Self::Outputs(inner, _)
            | Self::Output { outputs: inner, .. } => visit(inner),
            Self::Arithmetic(left, _, right) | Self::Dim { tensor: left, axis: right } => {
                visit(left);
                visit(right);
            }
            Self::Dims(items)
            | Self::List(items)
            | Self::Chosen(items)
            | Self::Results(items)
            | Self::SubgraphResults { items, .. }
            | Self::ModelResults(items) => items.iter().for_each(visit),
            Self::Cache(halves) => halves.iter().for_each(visit),
            Self::Choice(choice) => visit(&choice.condition),
            Self::Call(call) => call.inputs.iter().for_each(visit),
            Self::Operator(call) => {
                for operand in call.operands.iter().flatten() {
                    visit(operand);
                }
                for attribute in &call.attributes {
                    visit(&attribute.value);
                }
                for subgraph in &call.subgraphs {
                    visit(&subgraph.closure);
                }
            }
        }
    }
}
