//! The typed form of a class: one definition that stands for all its instances.
//!
//! A module has no names and no layout yet. Each instruction reads and makes values of the first instance, and each
//! constant is symbolic: it is fixed, or a parameter with a column of values, or a field with a column of weights.

mod term;
pub(super) mod text;

use std::rc::Rc;

use index_vec::IndexVec;

use super::{
    function::Arithmetic,
    sizes::Phrase,
    tree::{ByClass, ClassId, Feed, LoopForm, UnitId, Uses},
};
use crate::{
    ElementType,
    graph::{self, Constant, Node, ValueId},
    numbers::{self, Number},
    schema::Form,
};

index_vec::define_index_type! {
    /// An index into [`Module::fields`].
    pub(super) struct FieldId = u32;
}

index_vec::define_index_type! {
    /// An index into [`Module::parameters`].
    pub(super) struct ParameterId = u32;
}

pub(super) type Modules<'g> = ByClass<Module<'g>>;
pub(super) type ByField<T> = IndexVec<FieldId, T>;
pub(super) type ByParameter<T> = IndexVec<ParameterId, T>;

pub(super) struct Module<'g> {
    pub kind: ModuleKind,
    /// The values that the module takes. The model takes none here, since it reads its ports.
    pub inputs: Vec<ValueId>,
    pub outputs: Vec<ValueId>,
    pub fields: ByField<Field>,
    pub parameters: ByParameter<Parameter>,
    pub sequence: Sequence<'g>,
    /// Whether a call passes the number of its round.
    pub takes_round: bool,
    /// Each class that the module gives parameters to, with their values, for each place where it does.
    pub calls: Vec<(ClassId, Vec<Term>)>,
    /// The sizes with a formula, for each place where the module has one.
    pub named_sizes: Vec<Cell>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum ModuleKind {
    /// The main graph.
    Model,
    /// A module with weights, which is loaded before it is called.
    Struct,
    /// A module without weights.
    Function,
}

/// A weight or some other modules that a module holds.
pub(super) struct Field {
    /// The scopes that lead from the module to the field.
    pub path: Vec<String>,
    pub holds: Holds,
    /// Whether an instance has the field, unless all do.
    pub condition: Option<Term>,
}

pub(super) enum Holds {
    Weight(HeldWeight),
    Modules(HeldModules),
}

pub(super) struct HeldWeight {
    /// The weight of each instance.
    pub column: Vec<Constant>,
    pub shape: Vec<Term>,
    /// The operator that reads the weight first, and what it uses the weight for.
    pub operator: String,
    pub purpose: String,
}

pub(super) struct HeldModules {
    pub class: ClassId,
    /// A single module has the form `Shared`.
    pub form: LoopForm,
    /// The modules of each instance.
    pub column: Vec<Vec<UnitId>>,
    /// The values of the class's parameters: one row, or a row for each item that is listed.
    pub arguments: Vec<Vec<Term>>,
    /// The number after the last one of a numbered list.
    pub end: Option<Term>,
}

/// A constant that differs among the instances of a module.
#[derive(Clone)]
pub(super) struct Parameter {
    /// No other parameter of the module has this name.
    pub name: String,
    /// What the parameter is, as the `kernel` of a `Conv`. The variant tells one of several apart, as its `width`.
    pub noun: String,
    pub variant: Option<&'static str>,
    pub operator: String,
    /// Whether it may be the size of some value's axis.
    pub is_size: bool,
    /// The value in each instance.
    pub column: Vec<Cell>,
    /// Whether an instruction reads the parameter. Otherwise only loading does.
    pub is_used_in_forward: bool,
}

/// The value of a constant in one instance.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) enum Cell {
    Int(i64),
    /// A number that the source says by its constants.
    Size(i64, Rc<Phrase>),
    /// The elements of a literal, as a scalar or a flat list.
    Elements(Constant),
}

/// A constant as a definition sees it.
#[derive(Clone, PartialEq)]
pub(super) enum Term {
    /// All instances have this value.
    Fixed(Cell),
    Parameter(ParameterId),
    /// An integer that follows from parameters. [`Term::with`] makes one.
    Computed(Box<Term>, Arithmetic, Box<Term>),
    /// The number of the item that a list is loading.
    Number,
    /// The number of the round that the module is called in.
    Round,
    Except(Box<Exception>),
}

/// What the items of a list get, where that with one number differs.
#[derive(Clone, PartialEq)]
pub(super) struct Exception {
    pub number: Term,
    pub special: Term,
    pub usual: Term,
}

/// A tensor whose elements stand in the source.
#[derive(Clone, PartialEq)]
pub(super) struct Literal {
    pub element: ElementType,
    pub shape: Vec<usize>,
    /// The shape as the source says it, if a size in it has a formula.
    pub named_shape: Option<Vec<Cell>>,
    pub terms: Terms,
}

#[derive(Clone, PartialEq)]
pub(super) enum Terms {
    /// One term gives all the elements.
    Whole(Term),
    /// Each integer has a term of its own.
    Items(Vec<Term>),
}

/// The instructions of a module or a subgraph, with what they return.
pub(super) struct Sequence<'g> {
    pub instructions: Vec<Instruction<'g>>,
    pub results: Vec<Argument>,
}

pub(super) enum Instruction<'g> {
    Operator(Application<'g>),
    Call(Invocation),
    Loop(Repetition),
}

/// What an operator reads, or a sequence returns.
pub(super) enum Argument {
    Value(ValueId),
    Weight(FieldId),
    Literal(Literal),
}

/// The use of an operator.
pub(super) struct Application<'g> {
    /// The first instance's node gives the operator and the outputs. Its constants are not to be read.
    pub node: &'g Node,
    pub inputs: Vec<Option<Argument>>,
    /// The attributes that some instance sets to other than their default.
    pub attributes: Vec<AttributeArgument<'g>>,
    /// The subgraphs, in the order in which a reader expects them.
    pub subgraphs: Vec<SubgraphArgument<'g>>,
    /// The values that the subgraphs read from outside.
    pub captures: Vec<ValueId>,
}

pub(super) struct AttributeArgument<'g> {
    pub name: &'g str,
    pub form: Form,
    pub value: Argument,
}

pub(super) struct SubgraphArgument<'g> {
    pub name: &'g str,
    pub params: &'g [ValueId],
    pub declared: &'g graph::BodyDeclarations,
    pub sequence: Sequence<'g>,
}

/// One call of another module.
pub(super) struct Invocation {
    pub class: ClassId,
    pub target: Target,
    pub inputs: Vec<ValueId>,
    pub outputs: Vec<ValueId>,
}

/// How a module reaches the one that it calls.
#[derive(Clone, PartialEq)]
pub(super) enum Target {
    /// A function gets these values for its parameters with each call.
    Function(Vec<Term>),
    /// A struct is a field, and has got its parameters when it was loaded.
    Field(FieldId),
}

/// Calls of one class in a row.
pub(super) struct Repetition {
    pub class: ClassId,
    pub rounds: Rounds,
    pub inputs: Vec<LoopInput>,
    pub outputs: Vec<LoopOutput>,
}

pub(super) enum Rounds {
    /// One module is called several times. The rounds go up to `end`, from a number if they pass that to it.
    Counted { target: Target, first: Option<i64>, end: Term },
    /// Each module of a list is called once.
    Listed { field: FieldId },
}

pub(super) struct LoopInput {
    /// The value that the first round reads.
    pub first: ValueId,
    /// The other value, if the rounds read two by turns.
    pub other: Option<ValueId>,
    pub feed: Feed,
}

pub(super) struct LoopOutput {
    /// The value that the last round makes.
    pub last: ValueId,
    /// The value of each round, if all are kept.
    pub collected: Option<Vec<Uses>>,
}

impl Module<'_> {
    /// Whether the module is loaded, and so keeps its parameters as fields.
    pub fn is_struct(&self) -> bool {
        self.kind != ModuleKind::Function
    }
}

impl Literal {
    /// Whether the literal is the scalar 0 of some integer type in every instance.
    pub fn is_integer_zero(&self) -> bool {
        if !self.shape.is_empty() || self.element == ElementType::String {
            return false;
        }
        match &self.terms {
            Terms::Whole(Term::Fixed(Cell::Int(value))) => *value == 0,
            Terms::Whole(Term::Fixed(Cell::Elements(constant))) => {
                constant.stored.bytes().is_ok_and(|bytes| numbers::read(self.element, &bytes, 0) == Number::Int(0))
            }
            _ => false,
        }
    }

    /// The item of a list of one `i64`, as a scalar.
    pub fn only_item(&self) -> Option<Self> {
        if self.element != ElementType::I64 || self.shape != [1] {
            return None;
        }
        let term = match &self.terms {
            Terms::Items(terms) => terms[0].clone(),
            Terms::Whole(Term::Fixed(Cell::Elements(list))) => Term::Fixed(Cell::Int(list.stored.as_ints()?[0])),
            Terms::Whole(_) => return None,
        };
        Some(Self { element: self.element, shape: Vec::new(), named_shape: None, terms: Terms::Whole(term) })
    }
}

impl Argument {
    pub fn value(&self) -> Option<ValueId> {
        if let Self::Value(value) = self { Some(*value) } else { None }
    }

    pub fn literal(&self) -> Option<&Literal> {
        if let Self::Literal(literal) = self { Some(literal) } else { None }
    }
}

impl Application<'_> {
    /// The input in a slot, if it is a literal.
    pub fn literal(&self, slot: usize) -> Option<&Literal> {
        self.inputs.get(slot)?.as_ref()?.literal()
    }
}

/// Whether all instances agree.
pub(super) fn is_uniform<T: PartialEq>(column: &[T]) -> bool {
    column.windows(2).all(|pair| pair[0] == pair[1])
}
