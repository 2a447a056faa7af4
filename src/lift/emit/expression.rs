//! Spells the statements and expressions of one function.

use super::{config, items, literal, operator, types};
use crate::{
    ValueType,
    lift::{
        blueprint::{Blueprint, Definition},
        conventions::configs::plain_count,
        function::{
            Arithmetic, Block, ByVariable, CallAttribute, Callee, Choice, Closure, Expression, ForLoop, Half,
            Iteration, ModuleCall, Pattern, Position, Selection, Statement, Variable, VariableId,
        },
        module::{FieldId, Module, ParameterId, Target, Term},
        name::LocalNames,
        ports::PortFieldId,
        program::{Braces, Expr, Stmt, code, name},
        tree::{ByClass, ClassId},
    },
    schema::Schema,
};

/// All that it takes to spell the code of one module.
pub(in crate::lift) struct Speller<'a, 'g> {
    pub blueprint: &'a Blueprint<'a, 'g>,
    /// This has at least the classes that the module calls.
    pub callees: &'a ByClass<Definition>,
    pub class: ClassId,
    pub variables: &'a ByVariable<Variable>,
    pub names: &'a LocalNames,
}

impl<'a, 'g> Speller<'a, 'g> {
    /// About how many characters an expression takes on one line.
    pub fn width(&self, expression: &Expression) -> usize {
        self.expression(expression).width()
    }

    /// The characters that a module's call takes beside its inputs.
    pub fn width_around_inputs(&self, call: &ModuleCall) -> usize {
        let arguments = self.parameter_arguments(call);
        self.callee(call).width() + arguments.iter().map(|argument| argument.width() + ", ".len()).sum::<usize>()
    }

    /// The characters that an operator's typed call takes beside its operands and subgraphs.
    pub fn width_around_operands(
        &self,
        schema: &Schema,
        first_generic: Option<&ValueType>,
        attributes: &[CallAttribute],
        given_slots: impl Iterator<Item = usize>,
    ) -> usize {
        operator::width_around_operands(self, self.blueprint.spelling(schema), first_generic, attributes, given_slots)
    }

    pub(super) fn module(&self) -> &'a Module<'g> {
        &self.blueprint.modules[self.class]
    }

    pub(super) fn block(&self, block: &Block) -> Braces {
        Braces {
            statements: block.statements.iter().map(|statement| self.statement(statement)).collect(),
            result: block.result.as_ref().map(|result| Box::new(self.expression(result))),
        }
    }

    fn statement(&self, statement: &Statement) -> Stmt {
        match statement {
            // What a loop assigns later is a `Value`, so its variable must start as one.
            Statement::Let(pattern @ Pattern::Mutable(_), start) => {
                Stmt::Let(self.pattern(pattern), self.value_of(start))
            }
            Statement::Let(pattern, value) => Stmt::Let(self.pattern(pattern), self.expression(value)),
            Statement::Assign(pattern, value) => Stmt::Assign(self.pattern(pattern), self.expression(value)),
            Statement::Push { list, item } => Stmt::Do(self.variable(*list).method("push", vec![self.value_of(item)])),
            Statement::For(repeat) => self.for_loop(repeat),
        }
    }

    fn for_loop(&self, repeat: &ForLoop) -> Stmt {
        let index = repeat.index.map(|index| self.variable(index));
        let (pattern, items) = match (&repeat.over, index) {
            (Iteration::Rounds { first, end }, index) => {
                (index.unwrap_or(code("_")), self.term(end).after(&format!("{first}..")))
            }
            (Iteration::Modules { list, item }, None) => (self.variable(*item), self.field(*list).after("&")),
            (Iteration::Modules { list, item }, Some(index)) => (
                Expr::Tuple(vec![index, self.variable(*item)]),
                self.field(*list).method("iter", Vec::new()).method("enumerate", Vec::new()),
            ),
        };
        Stmt::For(pattern, items, self.block(&repeat.block))
    }

    fn pattern(&self, pattern: &Pattern) -> Expr {
        let all = |items: &[Pattern]| items.iter().map(|item| self.pattern(item)).collect();
        match pattern {
            Pattern::Ignored => code("_"),
            Pattern::Variable(variable) => self.variable(*variable),
            Pattern::Mutable(variable) => self.variable(*variable).after("mut "),
            Pattern::Tuple(items) => Expr::Tuple(all(items)),
            Pattern::Array(items) => Expr::Array(all(items)),
            Pattern::Bundle(class, items) => items::results(&self.blueprint.conventions[*class], all(items)),
        }
    }

    pub(super) fn expression(&self, expression: &Expression) -> Expr {
        match expression {
            Expression::Variable(variable) => self.variable(*variable),
            Expression::Input(field, position) => self.input(*field, *position),
            Expression::Item(list, index) => self.variable(*list).index(code(index)),
            Expression::Cached(cache, Half::Key) => self.variable(*cache).member(name("key")),
            Expression::Cached(cache, Half::Value) => self.variable(*cache).member(name("value")),
            Expression::Cache(halves) => items::cache(self.blueprint, self.values(&**halves)),
            Expression::IsTurn(index, turn) => {
                Expr::Row(vec![self.variable(*index), code(format!(" % {} == {}", turn.period, turn.place))])
            }
            Expression::Present(fields) => self.present(fields),
            Expression::Weight(field) if self.is_optional(*field) => self.field(*field),
            Expression::Weight(field) => self.field(*field).after("&"),
            Expression::Literal(constant) => literal::spell(constant, false, &|id| self.parameter(id)),
            Expression::Stated(constant) => self.stated(constant),
            Expression::ElementType(element) => code(format!("ElementType::{element:?}")),
            Expression::Operator(call) => operator::call(self, call),
            Expression::Arithmetic(left, kind, right) => self.arithmetic(left, *kind, right),
            Expression::Negated(operand) => Expr::Negated(Box::new(self.expression(operand))),
            Expression::Dim { tensor, axis } => code("dim").call(vec![self.expression(tensor), self.expression(axis)]),
            Expression::Dims(sizes) => {
                code("dims").call(vec![Expr::Tuple(sizes.iter().map(|size| self.expression(size)).collect())])
            }
            Expression::Assume(value, kind) => {
                self.expression(value).method(format!("assume::<{}>", kind.rust_name()), Vec::new())
            }
            Expression::Outputs(call, selection) => outputs(self.expression(call), selection),
            Expression::Output { outputs, schema, slot } => {
                self.expression(outputs).member(code(&self.blueprint.spelling(schema.0).outputs[*slot]))
            }
            Expression::Call(call) => self.call(call),
            Expression::Function(class) => name(&self.blueprint.type_names.item[*class]),
            Expression::Closure(closure) => self.closure(closure),
            Expression::Choice(choice) => self.choice(choice),
            Expression::Chosen(items) => Expr::one_or_tuple(items.iter().map(|item| self.value_of(item)).collect()),
            Expression::List(items) => Expr::vec_of(items.iter().map(|item| self.value_of(item)).collect()),
            Expression::Results(results) => {
                items::results(&self.blueprint.conventions[self.class], self.values(results))
            }
            Expression::SubgraphResults { items, is_uniform } => operator::subgraph_results(self, items, *is_uniform),
            Expression::ModelResults(fields) => self.model_results(fields),
        }
    }

    /// An operand with its type stated, if it is a literal.
    pub(super) fn stated(&self, operand: &Expression) -> Expr {
        match operand {
            Expression::Literal(constant) => literal::spell(constant, true, &|id| self.parameter(id)),
            other => self.expression(other),
        }
    }

    /// An operand as exactly a `Value`, where the context does not say of which type.
    pub(super) fn value_of(&self, operand: &Expression) -> Expr {
        if operand.is_constant() || self.blueprint.is_open_call(operand, self.variables) {
            code("Value::of").call(vec![self.stated(operand)])
        } else {
            self.expression(operand)
        }
    }

    /// An operand as exactly a `Value`, where the context says of which type.
    fn value(&self, operand: &Expression) -> Expr {
        if self.blueprint.is_open_call(operand, self.variables) {
            self.expression(operand).method("into", Vec::new())
        } else {
            self.value_of(operand)
        }
    }

    fn values(&self, operands: &[Expression]) -> Vec<Expr> {
        operands.iter().map(|operand| self.value(operand)).collect()
    }

    pub(super) fn variable(&self, variable: VariableId) -> Expr {
        name(&self.names.variables[variable])
    }

    fn is_optional(&self, field: FieldId) -> bool {
        self.module().fields[field].condition.is_some()
    }

    /// A field that may be missing is read only where an `if let` has bound it.
    fn field(&self, field: FieldId) -> Expr {
        let own = name(&self.names.fields[field]);
        if self.is_optional(field) {
            self.names.unwrapped.get(&field).map_or(own, |bound| name(bound))
        } else {
            code("self").member(own)
        }
    }

    fn present(&self, fields: &[FieldId]) -> Expr {
        let patterns = fields.iter().map(|&field| code("Some").call(vec![self.field(field)]));
        let options = fields.iter().map(|&field| code("&self").member(name(&self.names.fields[field])));
        Expr::Row(vec![
            code("let "),
            Expr::one_or_tuple(patterns.collect()),
            code(" = "),
            Expr::one_or_tuple(options.collect()),
        ])
    }

    fn parameter(&self, parameter: ParameterId) -> Expr {
        let is_field = self.module().is_struct() && !self.is_in_kept_config(parameter);
        let parameter = name(&self.names.parameters[parameter]);
        if is_field { code("self").member(parameter) } else { parameter }
    }

    /// Whether `forward` takes a parameter out of the struct's config.
    pub(super) fn is_in_kept_config(&self, parameter: ParameterId) -> bool {
        self.blueprint.keeps_config(self.class) && parameter.index() >= plain_count(self.module())
    }

    fn term(&self, term: &Term) -> Expr {
        literal::term(term, &|id| self.parameter(id))
    }

    fn input(&self, field: PortFieldId, position: Option<Position>) -> Expr {
        let input = code("inputs").member(name(&self.blueprint.ports.inputs.fields[field].name));
        match position {
            None => input,
            Some(Position { index: None, offset }) => input.index(code(offset)),
            Some(Position { index: Some(index), offset: 0 }) => input.index(self.variable(index)),
            Some(Position { index: Some(index), offset }) => {
                input.index(Expr::Binary(Box::new(self.variable(index)), '+', Box::new(code(offset))))
            }
        }
    }

    fn arithmetic(&self, left: &Expression, kind: Arithmetic, right: &Expression) -> Expr {
        Expr::Binary(Box::new(self.expression(left)), kind.sign(), Box::new(self.expression(right)))
    }

    fn call(&self, call: &ModuleCall) -> Expr {
        let convention = &self.blueprint.conventions[call.class];
        let mut arguments = self.values(&call.inputs);
        arguments.extend(call.round.map(|round| self.variable(round)));
        arguments.extend(self.parameter_arguments(call));
        if let Some(bundle) = &convention.input_bundle {
            let params = items::forward_params(self.blueprint, call.class, &self.callees[call.class]);
            arguments = vec![items::bundle(bundle, &params, arguments)];
        }
        self.callee(call).call(arguments)
    }

    fn callee(&self, call: &ModuleCall) -> Expr {
        match &call.callee {
            Callee::Target(Target::Function(_)) => name(&self.blueprint.type_names.item[call.class]),
            Callee::Target(Target::Field(field)) => self.field(*field).member(name("forward")),
            Callee::Item(item) => self.variable(*item).member(name("forward")),
        }
    }

    fn parameter_arguments(&self, call: &ModuleCall) -> Vec<Expr> {
        let Callee::Target(Target::Function(terms)) = &call.callee else { return Vec::new() };
        config::arguments(self, call.class, terms, &|id| self.parameter(id))
    }

    fn closure(&self, closure: &Closure) -> Expr {
        let params =
            closure.params.iter().map(|param| self.pattern(&param.pattern).typed(code(types::spell(&param.kind))));
        Expr::Closure(params.collect(), self.block(&closure.block))
    }

    fn choice(&self, choice: &Choice) -> Expr {
        Expr::If(Box::new(self.expression(&choice.condition)), self.block(&choice.then), self.block(&choice.otherwise))
    }

    fn model_results(&self, results: &[Expression]) -> Expr {
        let mut fields = Vec::new();
        for (field, result) in self.blueprint.ports.outputs.fields.iter().zip(results) {
            let value = match result {
                Expression::List(members) => Expr::vec_of(self.values(members)),
                other => self.value(other),
            };
            fields.push((field.name.clone(), value));
        }
        Expr::Struct("Outputs".into(), fields)
    }
}

fn outputs(call: Expr, selection: &Selection) -> Expr {
    let array = |slots: &[usize]| Expr::Array(slots.iter().map(code).collect());
    match selection {
        Selection::All => call.method("outputs", Vec::new()),
        Selection::Slots(slots) => call.method("outputs_at", vec![array(slots)]),
        Selection::Mixed { kind, gaps } if gaps.is_empty() => {
            call.method(format!("outputs::<{}>", types::spell(kind)), Vec::new())
        }
        Selection::Mixed { kind, gaps } => {
            call.method(format!("outputs_without::<{}>", types::spell(kind)), vec![array(gaps).after("&")])
        }
    }
}
