//! Collects the fields and parameters of one module. Equal columns of one kind share one.

use rustc_hash::FxHashMap;

use super::{
    items::{self, Table},
    plan::{Plan, Use},
    purposes::{ConstantUse, Purpose},
};
use crate::{
    ElementType,
    graph::Constant,
    lift::{
        function::Arithmetic::{Add, Mul, Sub},
        module::{
            Argument, ByField, Cell, Field, FieldId, HeldModules, HeldWeight, Holds, Literal, Modules, Term, Terms,
            is_uniform,
        },
        sizes::Sizes,
        tree::{ClassId, LoopForm, Tree, UnitId},
        unify::choice::is_absent,
    },
};

/// A list with more distinct varying items than this is one parameter, since a row of numbers would say no more.
const MOST_VARYING_ITEMS: usize = 2;
/// The settings of a window have at most this many items.
const LONGEST_SETTING: usize = 6;

/// An arm of a choice looks for its constants among this many earlier ones, so that the search stays linear.
const MOST_REMEMBERED: usize = 64;

/// When a module needs a constant.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Phase {
    Load,
    Forward,
}

/// Two modules of a class are the same one if these hashes are equal.
#[derive(PartialEq, Eq, Hash)]
struct Identity {
    weights: u128,
    literals: u128,
}

/// The arm of a choice that is being read.
pub(super) struct Arm {
    pub condition: Term,
    /// Whether each instance takes it.
    pub is_taken: Vec<bool>,
}

pub(super) struct Members<'a, 'g> {
    pub tree: &'a Tree<'g>,
    pub callees: &'a Modules<'g>,
    pub fields: ByField<Field>,
    pub sizes: &'a Sizes,
    pub plan: Plan,
    /// The uses so far, and whether any of them varies without the plan knowing of it.
    pub uses: Vec<Use>,
    pub has_unplanned_uses: bool,
    pub calls: Vec<(ClassId, Vec<Term>)>,
    pub named_sizes: Vec<Cell>,
    pub arm: Option<Arm>,
    /// The first columns that vary.
    earlier: Vec<Use>,
    /// The round of each instance, if the module is called with that.
    rounds: Vec<i64>,
    site: usize,
    known_weights: FxHashMap<Vec<Constant>, FieldId>,
    known_modules: FxHashMap<(ClassId, Vec<Vec<Identity>>), FieldId>,
}

impl<'a, 'g> Members<'a, 'g> {
    pub fn new(tree: &'a Tree<'g>, sizes: &'a Sizes, callees: &'a Modules<'g>, class: ClassId, plan: Plan) -> Self {
        Self {
            tree,
            callees,
            fields: ByField::new(),
            sizes,
            plan,
            uses: Vec::new(),
            has_unplanned_uses: false,
            calls: Vec::new(),
            named_sizes: Vec::new(),
            arm: None,
            earlier: Vec::new(),
            rounds: tree.classes[class].iter().filter_map(|&unit| tree.units[unit].round).collect(),
            site: 0,
            known_weights: FxHashMap::default(),
            known_modules: FxHashMap::default(),
        }
    }

    /// Starts the constants of another operator or call.
    pub fn next_site(&mut self) {
        self.site += 1;
    }

    /// The one value of a column, or what the plan says of its differences. Without a plan, any value stands in.
    pub fn term(&mut self, column: Vec<Cell>, phase: Phase, purpose: Purpose) -> Term {
        let column = match &self.arm {
            Some(arm) if phase == Phase::Forward => self.completed(column, &arm.is_taken, &purpose),
            _ => column,
        };
        if let Some(term) = self.by_round(&column) {
            return term;
        }
        if !is_uniform(&column) && self.earlier.len() < MOST_REMEMBERED {
            self.earlier.push(Use { site: self.site, purpose: purpose.clone(), column: column.clone() });
        }
        let planned = if is_uniform(&column) { None } else { self.plan.term(&purpose, column.clone()) };
        let term = planned.clone().unwrap_or_else(|| Term::Fixed(column[0].clone()));
        if planned.is_none() {
            self.note(column, purpose);
        }
        for leaf in term.leaves() {
            match leaf {
                Term::Parameter(id) => self.plan.parameters[*id].is_used_in_forward |= phase == Phase::Forward,
                Term::Fixed(size @ Cell::Size(..)) => self.named_sizes.push(size.clone()),
                _ => {}
            }
        }
        term
    }

    /// Gives the instances that never use a constant the values that need no further parameter.
    fn completed(&self, column: Vec<Cell>, is_used: &[bool], purpose: &Purpose) -> Vec<Cell> {
        let Some(first) = is_used.iter().position(|is| *is).filter(|_| is_used.contains(&false)) else { return column };
        let agrees = |other: &&Use| {
            let mut rows = column.iter().zip(&other.column).zip(is_used);
            // A bias is as long as its layer's output.
            let is_bias_of = purpose.noun == "features" && other.purpose.noun.starts_with("out_");
            other.column.len() > 1
                && (other.purpose.noun == purpose.noun || is_bias_of)
                && rows.all(|((a, b), is_used)| a == b || !is_used)
        };
        match self.earlier.iter().find(agrees) {
            Some(other) => other.column.clone(),
            None => column
                .iter()
                .zip(is_used)
                .map(|(cell, is_used)| if *is_used { cell } else { &column[first] })
                .cloned()
                .collect(),
        }
    }

    /// The term for a column that rises evenly with the round.
    fn by_round(&self, column: &[Cell]) -> Option<Term> {
        let (first, next) = (*self.rounds.first()?, column.get(1)?.number()?);
        let rise = next.checked_sub(column[0].number()?).filter(|&rise| rise != 0)?;
        let offset = column[0].number()?.checked_sub(rise.checked_mul(first)?)?;
        let scaled = Term::from(rise.abs()).with(Mul, Term::Round);
        Some(match (rise > 0, offset >= 0) {
            (true, true) => scaled.with(Add, offset.into()),
            (true, false) => scaled.with(Sub, (-offset).into()),
            (false, _) if offset == 0 => Term::from(rise).with(Mul, Term::Round),
            (false, _) => Term::from(offset).with(Sub, scaled),
        })
    }

    /// The field of what some instances may lack.
    fn add_field(&mut self, path: Vec<String>, holds: Holds, is_present: &[bool]) -> FieldId {
        let condition = self.arm.as_ref().filter(|_| is_present.contains(&false)).map(|arm| arm.condition.clone());
        self.fields.push(Field { path, holds, condition })
    }

    /// Tells the plan of a column.
    fn note(&mut self, mut column: Vec<Cell>, purpose: Purpose) {
        let has_one_instance = column.len() == 1;
        if is_uniform(&column) {
            column.truncate(1);
        }
        self.has_unplanned_uses |= column.len() > 1;
        if !has_one_instance {
            self.uses.push(Use { site: self.site, purpose, column });
        }
    }

    pub fn constant(&mut self, column: &[&Constant], usage: ConstantUse) -> Argument {
        if column[0].is_literal() {
            let (element, shape) = (column[0].stored.element, column[0].stored.shape.clone());
            let named_shape = if shape.len() > 1 { self.named_shape(column, &usage) } else { None };
            Argument::Literal(Literal { element, shape, named_shape, terms: self.terms(column, &usage) })
        } else {
            Argument::Weight(self.weight(column, usage))
        }
    }

    /// All instances have the same shape, so it is named only if they also agree on its names.
    fn named_shape(&mut self, column: &[&Constant], usage: &ConstantUse) -> Option<Vec<Cell>> {
        let shape = |(literal, place): (&&Constant, &Option<_>)| self.sizes.around_literal(*place, literal);
        let mut shapes: Vec<Vec<Cell>> = column.iter().zip(&usage.places).map(shape).collect();
        let is_named = is_uniform(&shapes) && shapes.first()?.iter().any(|size| matches!(size, Cell::Size(..)));
        self.named_sizes.extend(shapes[0].iter().filter(|_| is_named).cloned());
        shapes.pop().filter(|_| is_named)
    }

    fn terms(&mut self, column: &[&Constant], usage: &ConstantUse) -> Terms {
        let stored = &column[0].stored;
        if stored.element == ElementType::I64 {
            let mut items = self.item_columns(column, usage);
            let has_names = items.iter().flatten().any(|cell| matches!(cell, Cell::Size(..)));
            // A short list is read item by item even if it is fixed, since a formula for a pad may need its kernel.
            let is_telling = has_names || items.len() <= LONGEST_SETTING || !is_uniform(column);
            if stored.shape.is_empty() {
                return Terms::Whole(self.term(items.remove(0), Phase::Forward, usage.of_scalar(self.sizes)));
            }
            if !items.is_empty() && is_telling && (has_names || has_few_varying(&items)) {
                let purposes = usage.of_items(self.sizes, &items);
                let terms =
                    items.into_iter().zip(purposes).map(|(item, purpose)| self.term(item, Phase::Forward, purpose));
                return Terms::Items(terms.collect());
            }
        }
        let cells = column.iter().map(|&constant| Cell::Elements(constant.clone())).collect();
        Terms::Whole(self.term(cells, Phase::Forward, usage.of_literal()))
    }

    /// Turns a column of lists of integers into a column for each item.
    fn item_columns(&self, column: &[&Constant], usage: &ConstantUse) -> Vec<Vec<Cell>> {
        let mut items = vec![Vec::with_capacity(column.len()); column[0].stored.count()];
        for (instance, literal) in column.iter().enumerate() {
            let cells = self.sizes.of_literal(usage.places.get(instance).copied().flatten(), literal);
            items.iter_mut().zip(cells).for_each(|(item, cell)| item.push(cell));
        }
        items
    }

    /// A grouped convolution has no axis for all its channels, so the plan hears of those from its input or output.
    fn note_grouped_channels(&mut self, column: &[Constant], usage: &ConstantUse) -> Option<()> {
        let is_transposed = usage.operator == "ConvTranspose";
        let mut channels = Vec::new();
        for (weight, place) in column.iter().zip(&usage.places) {
            let (node, _) = (*place)?;
            let count = node.int_attribute("group").unwrap_or(1).checked_mul(weight.stored.shape[1] as i64)?;
            let value = if is_transposed { node.outputs[0] } else { node.inputs[0].as_ref()?.value() };
            let named = value.and_then(|value| self.sizes.of_axis(value, 1)).filter(|own| own.number() == Some(count));
            channels.push(named.unwrap_or(Cell::Int(count)));
        }
        self.note(channels, usage.purpose(if is_transposed { "out_channels" } else { "in_channels" }));
        Some(())
    }

    fn weight(&mut self, column: &[&Constant], usage: ConstantUse) -> FieldId {
        let column: Vec<Constant> = column.iter().copied().cloned().collect();
        if let Some(field) = self.known_weights.get(&column) {
            return *field;
        }
        let (mut shape, is_present) = (Vec::new(), column.iter().map(|weight| !is_absent(weight)).collect::<Vec<_>>());
        for axis in 0..column[0].stored.shape.len() {
            let sizes: Vec<Cell> = column.iter().map(|weight| self.sizes.of_weight(weight, axis)).collect();
            let purpose = usage.of_axis(axis, column[0].stored.shape.len());
            let sizes = self.completed(sizes, &is_present, &purpose);
            if purpose.noun == "group_channels" && !is_uniform(&sizes) {
                self.note_grouped_channels(&column, &usage);
            }
            shape.push(self.term(sizes, Phase::Load, purpose));
        }
        let held = HeldWeight { column: column.clone(), shape, operator: usage.operator.into(), purpose: usage.noun };
        let field = self.add_field(usage.path.to_vec(), Holds::Weight(held), &is_present);
        self.known_weights.insert(column, field);
        field
    }

    /// The field that holds these modules, which are a list for each instance.
    pub fn modules(&mut self, column: Vec<Vec<UnitId>>, form: LoopForm) -> FieldId {
        let units = &self.tree.units;
        let first = &units[column[0][0]];
        let identity = |&item: &UnitId| {
            let contents = units[item].contents;
            Identity { weights: contents.weights_id, literals: contents.literals_id }
        };
        let key = (first.class, column.iter().map(|items| items.iter().map(identity).collect()).collect());
        if let Some(field) = self.known_modules.get(&key) {
            return *field;
        }
        let (mut arguments, mut end) = (Vec::new(), None);
        if let LoopForm::Numbered(start) = form {
            let ends = column.iter().map(|items| self.sizes.of_loop(items[0], start + items.len())).collect();
            let after_last = self.term(ends, Phase::Load, Purpose::plain("depth"));
            arguments.push(self.numbered_arguments(&column, start as i64, &after_last));
            end = Some(after_last);
        } else {
            for row in 0..if form == LoopForm::Listed { column[0].len() } else { 1 } {
                let callees: Vec<UnitId> = column.iter().map(|items| items[row]).collect();
                arguments.push(self.arguments(&callees, Phase::Load));
            }
        }
        let is_present: Vec<bool> = column.iter().map(|items| !units[items[0]].is_absent).collect();
        let held = HeldModules { class: first.class, form, column, arguments, end };
        let field = self.add_field(first.path.clone(), Holds::Modules(held), &is_present);
        self.known_modules.insert(key, field);
        field
    }

    /// The values for the parameters of a numbered list's items, which may depend on the number.
    fn numbered_arguments(&mut self, column: &[Vec<UnitId>], start: i64, end: &Term) -> Vec<Term> {
        let units = &self.tree.units;
        let first = &units[column[0][0]];
        let mut arguments = Vec::new();
        self.next_site();
        for wanted in &self.callees[first.class].parameters {
            let row =
                |items: &Vec<UnitId>| items.iter().map(|&item| wanted.column[units[item].instance].clone()).collect();
            let (rows, purpose) = (column.iter().map(row).collect(), Purpose::passed(wanted, first.path.last()));
            arguments.push(items::term(self, Table { rows, purpose, start, end }));
        }
        self.calls.push((first.class, arguments.clone()));
        arguments
    }

    /// The values for a callee's parameters, given the unit that each instance calls.
    pub fn arguments(&mut self, column: &[UnitId], phase: Phase) -> Vec<Term> {
        let units = &self.tree.units;
        let (class, path) = (units[column[0]].class, &units[column[0]].path);
        let is_present: Vec<bool> = column.iter().map(|&callee| !units[callee].is_absent).collect();
        let mut arguments = Vec::new();
        self.next_site();
        for wanted in &self.callees[class].parameters {
            let cells = column.iter().map(|&callee| wanted.column[units[callee].instance].clone()).collect();
            let purpose = Purpose::passed(wanted, path.last());
            let cells = self.completed(cells, &is_present, &purpose);
            arguments.push(self.term(cells, phase, purpose));
        }
        self.calls.push((class, arguments.clone()));
        arguments
    }
}

fn has_few_varying(columns: &[Vec<Cell>]) -> bool {
    let mut varying = Vec::new();
    for column in columns.iter().filter(|column| !is_uniform(column)) {
        if varying.len() <= MOST_VARYING_ITEMS && !varying.contains(&column) {
            varying.push(column);
        }
    }
    varying.len() <= MOST_VARYING_ITEMS
}
