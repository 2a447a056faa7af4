//! Names the variables of a function. A name is used again once its value is dead, so no counter runs through it.

use rustc_hash::{FxHashMap, FxHashSet};

use crate::lift::{
    function::{Block, ByVariable, Expression, Function, Part, Statement, Variable, VariableId},
    hints::MAIN_VALUE,
};

/// The numbers below this one are tried in turn. Past it, the search skips ahead so that it stays linear.
const FIRST_SKIPPED_NUMBER: usize = 10;

type Names = FxHashSet<String>;

/// `inputs` are in the order of a call, and `reserved` has the names that the function needs for other things.
pub(super) fn choose(function: &Function, inputs: &[VariableId], reserved: &Names) -> ByVariable<String> {
    let names = index_vec::index_vec![String::new(); function.variables.len()];
    let mut namer = Namer { variables: &function.variables, names };
    namer.block(inputs, &function.block, reserved);
    namer.names
}

/// The last statement of a block that uses each variable. The result counts as a statement after all others.
struct Lifetimes(FxHashMap<VariableId, usize>);

impl Lifetimes {
    fn of(block: &Block) -> Self {
        let mut lifetimes = Self(FxHashMap::default());
        for (position, statement) in block.statements.iter().enumerate() {
            match statement {
                Statement::Let(_, value) => value.walk(&mut |part| lifetimes.note(part, position)),
                other => other.walk(&mut |part| lifetimes.note(part, position)),
            }
        }
        if let Some(result) = &block.result {
            result.walk(&mut |part| lifetimes.note(part, block.statements.len()));
        }
        lifetimes
    }

    fn note(&mut self, part: Part, position: usize) {
        if let Part::Variable(variable) = part {
            self.0.insert(variable, position);
        }
    }

    fn last_use(&self, variable: VariableId) -> usize {
        self.0.get(&variable).copied().unwrap_or(0)
    }
}

struct Namer<'a> {
    variables: &'a ByVariable<Variable>,
    names: ByVariable<String>,
}

impl Namer<'_> {
    /// `outer` has the names that are in use around the block.
    fn block(&mut self, params: &[VariableId], block: &Block, outer: &Names) {
        let lifetimes = Lifetimes::of(block);
        let mut live = Names::default();
        // For each statement, this lists the names that no later one needs.
        let mut ending = vec![Vec::new(); block.statements.len() + 1];
        for &param in params {
            ending[lifetimes.last_use(param)].push(self.choose(param, false, outer, &mut live));
        }
        for (position, statement) in block.statements.iter().enumerate() {
            match statement {
                Statement::For(repeat) => self.inner(&repeat.variables(), &repeat.block, outer, &live),
                Statement::Let(_, value) | Statement::Assign(_, value) | Statement::Push { item: value, .. } => {
                    self.closures(value, outer, &live)
                }
            }
            for name in &ending[position] {
                live.remove(name);
            }
            let Statement::Let(pattern, value) = statement else { continue };
            let bound = pattern.variables();
            let is_main = matches!(bound[..], [only] if self.variables[only].may_be_main) && self.reads_main(value);
            for variable in bound {
                ending[lifetimes.last_use(variable)].push(self.choose(variable, is_main, outer, &mut live));
            }
        }
        if let Some(result) = &block.result {
            self.closures(result, outer, &live);
        }
    }

    fn inner(&mut self, params: &[VariableId], block: &Block, outer: &Names, live: &Names) {
        self.block(params, block, &outer.iter().chain(live).cloned().collect());
    }

    /// Names the variables of the closures in an expression.
    fn closures(&mut self, expression: &Expression, outer: &Names, live: &Names) {
        match expression {
            Expression::Closure(closure) => self.inner(&closure.variables(), &closure.block, outer, live),
            Expression::Choice(choice) => {
                self.inner(&[], &choice.then, outer, live);
                self.inner(&[], &choice.otherwise, outer, live);
            }
            _ => expression.for_each_child(&mut |child| self.closures(child, outer, live)),
        }
    }

    fn reads_main(&self, expression: &Expression) -> bool {
        let mut is_read = false;
        expression.walk(&mut |part| is_read |= matches!(part, Part::Variable(read) if self.names[read] == MAIN_VALUE));
        is_read
    }

    /// `is_main` says that the variable is made from `x`, and so takes that name if nothing needs it any more.
    fn choose(&mut self, id: VariableId, is_main: bool, outer: &Names, live: &mut Names) -> String {
        let wishes = &self.variables[id].wishes;
        // Starting from the number of live names finds a free one at once, however many there are.
        let numbers = (2..FIRST_SKIPPED_NUMBER).chain(live.len().max(FIRST_SKIPPED_NUMBER)..);
        let numbered = numbers.map(|number| format!("{}_{number}", wishes[0].trim_end_matches('_')));
        let mut names =
            is_main.then(|| MAIN_VALUE.to_owned()).into_iter().chain(wishes.iter().cloned()).chain(numbered);
        let name = names.find(|name| !outer.contains(name) && !live.contains(name)).unwrap_or_default();
        live.insert(name.clone());
        self.names[id] = name.clone();
        name
    }
}
