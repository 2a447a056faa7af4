//! The state of one function while it is arranged: its variables, its statements, and where each value is held.

use rustc_hash::{FxHashMap, FxHashSet};

use super::choices;
use crate::{
    ValueType,
    graph::ValueId,
    lift::{
        Style,
        blueprint::{Blueprint, Definition},
        emit::Speller,
        function::{ByVariable, Expression, Mutability, Pattern, Statement, Variable, VariableId},
        module::{Argument, Instruction, Sequence},
        name::LocalNames,
        ports::PortFieldId,
        tree::{ByClass, ClassId, Feed},
        unify::choice::is_choice,
    },
};

/// The most characters of an expression with others inside it. With `let` and its indent, it then fits one line.
const WIDEST: usize = 80;
/// An operand this short never gets a line of its own, since a variable's name would be about as long.
const NARROW: usize = 12;
/// How many statements back a loop looks for the `let` of a value that it carries. The bound keeps the pass linear.
const NEAR: usize = 4;

/// An operand that is ready for use.
#[derive(Clone)]
pub(super) struct Held {
    pub expression: Expression,
    /// Where the operand's `let` would go, if it has none yet.
    unbound: Option<Box<Unbound>>,
    /// What a shorthand could take in place of this operand.
    pub absorbable: Option<(Absorbable, Box<Held>)>,
}

#[derive(Clone)]
struct Unbound {
    position: usize,
    variable: Variable,
}

/// A call that `dim` or `dims` makes by itself, given the call's operand.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Absorbable {
    ShapeOf,
    ListOf,
}

impl Held {
    pub fn of(expression: Expression) -> Self {
        Self { expression, unbound: None, absorbable: None }
    }

    /// The same operand with its type stated, if there is one to state.
    pub fn assuming(self, kind: Option<&ValueType>) -> Self {
        let Some(kind) = kind else { return self };
        let expression = Expression::Assume(Box::new(self.expression), kind.clone());
        Self { expression, unbound: self.unbound, absorbable: None }
    }
}

/// The statements of a block that is not finished.
#[derive(Default)]
pub(super) struct OpenBlock {
    /// Each statement comes with the position of the instruction that it belongs to.
    statements: Vec<(usize, Statement)>,
    position: usize,
}

/// The list that holds the first members of a family of the model's outputs.
#[derive(Clone, Copy)]
pub(super) struct StartedFamily {
    pub list: VariableId,
    pub length: usize,
}

pub(super) struct Frame<'a, 'g> {
    pub blueprint: &'a Blueprint<'a, 'g>,
    pub callees: &'a ByClass<Definition>,
    pub class: ClassId,
    pub variables: ByVariable<Variable>,
    pub drafts: LocalNames,
    pub started_families: FxHashMap<PortFieldId, StartedFamily>,
    /// The variables that hold a second value, and so must keep theirs.
    pub aliased: Vec<VariableId>,
    held: FxHashMap<ValueId, Held>,
    /// How often the source names each value. A value that it names more than once needs a variable.
    reads: FxHashMap<ValueId, usize>,
    /// The values that the function or one of its closures returns.
    returned: FxHashSet<ValueId>,
    innermost: OpenBlock,
}

impl<'a, 'g> Frame<'a, 'g> {
    pub fn new(
        blueprint: &'a Blueprint<'a, 'g>,
        callees: &'a ByClass<Definition>,
        class: ClassId,
        drafts: LocalNames,
    ) -> Self {
        Self {
            blueprint,
            callees,
            class,
            drafts,
            variables: ByVariable::new(),
            started_families: FxHashMap::default(),
            aliased: Vec::new(),
            held: FxHashMap::default(),
            reads: FxHashMap::default(),
            returned: FxHashSet::default(),
            innermost: OpenBlock::default(),
        }
    }

    /// The emitter as it would spell this function now, which tells how wide an expression is.
    pub fn speller(&self) -> Speller<'_, 'g> {
        let Self { blueprint, callees, class, .. } = *self;
        Speller { blueprint, callees, class, variables: &self.variables, names: &self.drafts }
    }

    /// Starts the block for a sequence, and returns the block around it.
    pub fn open_block(&mut self, sequence: &Sequence) -> OpenBlock {
        self.count_reads(sequence);
        self.returned.extend(sequence.results.iter().filter_map(Argument::value));
        std::mem::take(&mut self.innermost)
    }

    /// Moves on to the next instruction.
    pub fn advance(&mut self) {
        self.innermost.position += 1;
    }

    /// Ends the innermost block, and returns its statements in the order of their instructions.
    pub fn close_block(&mut self, outer: OpenBlock) -> Vec<Statement> {
        let mut statements = std::mem::replace(&mut self.innermost, outer).statements;
        statements.sort_by_key(|(position, _)| *position);
        statements.into_iter().map(|(_, statement)| statement).collect()
    }

    fn count_reads(&mut self, sequence: &Sequence) {
        // What a closure or a loop reads from outside must be recorded outside, and once, so it needs a variable.
        const REPEATEDLY: usize = 2;
        let mut count = |value: ValueId, times: usize| *self.reads.entry(value).or_default() += times;
        for value in sequence.results.iter().filter_map(Argument::value) {
            count(value, 1);
        }
        for instruction in &sequence.instructions {
            match instruction {
                Instruction::Operator(applied) => {
                    for value in applied.inputs.iter().flatten().filter_map(Argument::value) {
                        count(value, 1);
                    }
                    let times = if is_choice(applied.node) && choices::is_plain(applied) { 1 } else { REPEATEDLY };
                    for &value in &applied.captures {
                        count(value, times);
                    }
                }
                Instruction::Call(call) => {
                    for &value in &call.inputs {
                        count(value, 1);
                    }
                }
                Instruction::Loop(repeat) => {
                    for input in &repeat.inputs {
                        count(
                            input.first,
                            if input.feed == Feed::Same || input.other.is_some() { REPEATEDLY } else { 1 },
                        );
                        input.other.into_iter().for_each(|other| count(other, REPEATEDLY));
                    }
                }
            }
        }
    }

    pub fn push(&mut self, statement: Statement) {
        self.innermost.statements.push((self.innermost.position, statement));
    }

    pub fn declare(&mut self, variable: Variable) -> VariableId {
        self.drafts.variables.push(variable.wishes[0].clone());
        self.variables.push(variable)
    }

    /// Gives a value a variable that a pattern or a parameter binds.
    pub fn declare_for(&mut self, value: ValueId, variable: Variable) -> VariableId {
        let variable = self.declare(variable);
        self.hold(value, Expression::Variable(variable));
        variable
    }

    /// What a value's variable could be called.
    pub fn variable_for(&self, value: ValueId) -> Variable {
        let meaning = self.blueprint.hints.meaning(self.class, value);
        Variable { may_be_main: meaning.may_be_main(), ..Variable::named(meaning.wishes()) }
    }

    /// Notes an expression that each reader of a value may repeat, since it records no node.
    pub fn hold(&mut self, value: ValueId, expression: Expression) {
        self.held.insert(value, Held::of(expression));
    }

    pub fn is_read(&self, value: ValueId) -> bool {
        self.reads.contains_key(&value)
    }

    pub fn is_held(&self, value: ValueId) -> bool {
        self.held.contains_key(&value)
    }

    /// Notes the expression that computes a value. It stays unbound if the value has just one reader, and is
    /// not one that a person would look for.
    pub fn define(&mut self, value: ValueId, mut held: Held) {
        let variable = self.variable_for(value);
        held.unbound = Some(Box::new(Unbound { position: self.innermost.position, variable }));
        let is_landmark =
            self.blueprint.hints.meaning(self.class, value).is_landmark && !self.returned.contains(&value);
        if self.reads.get(&value) != Some(&1) || is_landmark {
            self.bind(&mut held);
        }
        self.held.insert(value, held);
    }

    /// Gives a value a variable, however often it is read.
    pub fn define_bound(&mut self, value: ValueId, held: Held) {
        self.reads.remove(&value);
        self.define(value, held);
    }

    fn bind(&mut self, held: &mut Held) {
        let Some(unbound) = held.unbound.take() else { return };
        let holds_call = self.blueprint.is_open_call(&held.expression, &self.variables);
        let variable = self.declare(Variable { holds_call, ..unbound.variable });
        let value = std::mem::replace(&mut held.expression, Expression::Variable(variable));
        self.innermost.statements.push((unbound.position, Statement::Let(Pattern::Variable(variable), value)));
        held.absorbable = None;
    }

    /// The operand for one read of a value.
    pub fn take(&mut self, value: ValueId) -> Held {
        match &self.held[&value] {
            held if held.unbound.is_none() => held.clone(),
            _ => self.held.remove(&value).expect("it was just found"),
        }
    }

    /// Makes a value's variable mutable, if it is an argument or a tuple pattern has bound it, and nothing else reads it.
    pub fn take_as_mutable(&mut self, value: ValueId) -> Option<VariableId> {
        let Expression::Variable(variable) = self.held[&value].expression else { return None };
        if self.reads.get(&value) != Some(&1) || self.aliased.contains(&variable) {
            return None;
        }
        if self.variables[variable].mutability != Mutability::ByItsPattern {
            self.variables[variable].mutability = Mutability::Mutable;
            return Some(variable);
        }
        for (_, statement) in self.innermost.statements.iter_mut().rev().take(NEAR) {
            if let Statement::Let(Pattern::Tuple(patterns), _) = statement
                && let Some(pattern) = patterns.iter_mut().find(|pattern| **pattern == Pattern::Variable(variable))
            {
                *pattern = Pattern::Mutable(variable);
                return Some(variable);
            }
        }
        None
    }

    /// The values as operands that fit on a line beside `others` more characters.
    pub fn take_fitting(&mut self, values: &[ValueId], others: usize) -> Vec<Expression> {
        let mut operands: Vec<Held> = values.iter().map(|&value| self.take(value)).collect();
        self.fit(&mut operands, others);
        operands.into_iter().map(|held| held.expression).collect()
    }

    /// Binds the widest operands until they all fit on a line beside `others` more characters.
    pub fn fit<'h>(&mut self, operands: impl IntoIterator<Item = &'h mut Held>, others: usize) {
        let mut operands: Vec<&mut Held> = operands.into_iter().collect();
        if self.blueprint.style == Style::Flat {
            for operand in operands {
                self.bind(operand);
            }
            return;
        }
        if operands.iter().all(|operand| operand.unbound.is_none()) {
            return;
        }
        let (mut widths, mut total) = (Vec::new(), others);
        for (index, operand) in operands.iter().enumerate() {
            let width = self.speller().width(&operand.expression);
            widths.push((width, index));
            total += width + ", ".len();
        }
        widths.sort_unstable();
        for (width, index) in widths.into_iter().rev() {
            if total <= WIDEST || width <= NARROW {
                break;
            }
            self.bind(operands[index]);
            total = total + self.speller().width(&operands[index].expression) - width;
        }
    }
}
