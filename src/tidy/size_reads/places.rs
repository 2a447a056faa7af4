//! Chooses the module that reads a size, and the tensor that it reads it from.

use rustc_hash::FxHashSet;

use super::holdings::{Axis, Holdings};
use crate::{
    graph::{Body, Operand, ValueId},
    infer::Size,
    tidy::{
        editor::Editor,
        scopes::{ROOT, RoleId, ScopeId},
        terms::{self, Recipe, Term},
    },
};

/// What the choices in one body depend on.
pub(super) struct Survey {
    holdings: Holdings,
    live: FxHashSet<ValueId>,
    /// Without modules, layers are told apart later and by their nodes, so each must keep its own reads.
    pub has_modules: bool,
    /// The sizes that some module of a role cannot read. The others then do not either, and stay like it.
    from_outside: FxHashSet<(Option<RoleId>, Size)>,
    /// The sizes that some module of a role gets from another in the model. All of the role then choose a tensor alike.
    borrowed: FxHashSet<(Option<RoleId>, Size)>,
}

impl Survey {
    pub fn of(editor: &Editor, body: &Body) -> Self {
        let live = editor.live_values(body);
        let has_modules =
            2 * body.nodes.iter().filter(|node| editor.scope_of(node) != ROOT).count() >= body.nodes.len();
        let holdings = Holdings::of(editor, body, &live);
        let mut survey =
            Self { holdings, live, has_modules, from_outside: FxHashSet::default(), borrowed: FxHashSet::default() };
        for (position, node) in body.nodes.iter().enumerate() {
            if node.outputs.iter().flatten().any(|output| survey.live.contains(output)) {
                let lists = node.inputs.iter().flatten().filter_map(|input| terms::to_rebuild(editor, input));
                for term in lists.flat_map(|terms| terms.iter()) {
                    survey.note_use(editor, term, editor.scope_of(node), position);
                }
            }
        }
        survey
    }

    fn note_use(&mut self, editor: &Editor, term: &Term, reader: ScopeId, position: usize) {
        term.for_each_read(&mut |read| {
            if read.scope != reader && reader != ROOT {
                self.borrowed.insert((editor.scopes.role(reader), read.size.clone()));
            }
        });
        let place = Place { editor, survey: self, position, first_input: None };
        let unable: Vec<ScopeId> =
            editor.scopes.outwards(reader).take_while(|&scope| !place.can_build(term, scope)).collect();
        self.from_outside.extend(unable.into_iter().map(|scope| (editor.scopes.role(scope), term.size.clone())));
    }
}

/// The place of a node that needs a size.
pub(super) struct Place<'a> {
    pub editor: &'a Editor,
    pub survey: &'a Survey,
    pub position: usize,
    pub first_input: Option<&'a Operand>,
}

impl Place<'_> {
    pub fn held(&self, size: &Size, scope: ScopeId) -> Option<Axis> {
        self.survey.holdings.axes(scope, size, self.position).next()
    }

    /// Whether a module needs nothing from outside for a term.
    fn can_build(&self, term: &Term, scope: ScopeId) -> bool {
        self.can_compute(term, scope) || self.held(&term.size, scope).is_some()
    }

    pub fn can_compute(&self, term: &Term, scope: ScopeId) -> bool {
        match &term.recipe {
            Recipe::Number | Recipe::Given(_) => true,
            Recipe::Read { .. } => term.size.number().is_some() || self.as_sum(term, scope).is_some(),
            Recipe::Arithmetic(_, operands) => operands.iter().all(|operand| self.can_build(operand, scope)),
        }
    }

    /// A size from another module, as the sum of two that this one is given: a cache's length and its new steps.
    pub fn as_sum(&self, term: &Term, scope: ScopeId) -> Option<[Term; 2]> {
        let given = |size: &Size| self.survey.holdings.of_arguments(scope, size, self.position).next();
        if term.scope == scope || given(&term.size).is_some() {
            return None;
        }
        let [one, other] = term.size.addends()?.map(|size| {
            let Axis { tensor, axis } = given(&size)?;
            let recipe = Recipe::Read { tensor: Operand::Value(tensor), axis };
            Some(Term { declared: Size::Unknown, size, scope, recipe })
        });
        Some([other?, one?])
    }

    /// Where a term is built for a reader in this scope: as near to it as can be, or else where the model has it.
    pub fn home(&self, term: &Term, reader: ScopeId) -> ScopeId {
        for scope in self.editor.scopes.outwards(reader) {
            let is_allowed = !self.survey.from_outside.contains(&(self.editor.scopes.role(scope), term.size.clone()));
            if is_allowed && self.can_build(term, scope) {
                return scope;
            }
            if scope == term.scope && !self.editor.scopes.contains(reader, scope) {
                break;
            }
        }
        term.scope
    }

    /// A tensor at hand whose shape is this list.
    pub fn tensor_of_shape(&self, terms: &[Term], scope: ScopeId) -> Option<Operand> {
        // A list that is some tensor's shape only by chance would make its module unlike the others.
        let is_shape = terms.len() > 1 && terms::is_whole_shape(self.editor, terms);
        let open = terms.iter().find(|term| is_shape && term.size.number().is_none())?;
        let has_shape = |tensor: &Operand| {
            self.editor.sizes(tensor).is_some_and(|sizes| sizes.iter().eq(terms.iter().map(|term| &term.size)))
        };
        let as_in_model = self.tensor_read(open).filter(|_| open.scope == scope);
        let is_live = |tensor: &Operand| tensor.value().is_some_and(|value| self.survey.live.contains(&value));
        let is_allowed = self.survey.has_modules && terms.iter().all(|term| self.home(term, scope) == scope);
        let held = self.survey.holdings.axes(scope, &open.size, self.position).filter(|_| is_allowed);
        let mut tensors =
            as_in_model.clone().filter(is_live).into_iter().chain(held.map(|axis| Operand::Value(axis.tensor)));
        // Some of the sizes can be had from no other tensor, or it is an input.
        let is_needed_anyway = |tensor: &Operand| {
            !terms.iter().all(|term| self.can_build(term, scope))
                || tensor.value().is_some_and(|value| !self.survey.holdings.is_made(value))
        };
        tensors.find(has_shape).or_else(|| as_in_model.clone().filter(has_shape).filter(is_needed_anyway))
    }

    /// The tensor that the model reads a size from.
    pub fn tensor_read(&self, term: &Term) -> Option<Operand> {
        let Recipe::Read { tensor, .. } = &term.recipe else { return None };
        let mut tensor = tensor.clone();
        self.editor.update(&mut tensor);
        Some(tensor)
    }

    /// It is `None` if the tensor that the model reads is the best.
    pub fn best_axis(&self, term: &Term, scope: ScopeId) -> Option<(Operand, usize)> {
        let is_live = self.tensor_read(term)?.value().is_none_or(|tensor| self.survey.live.contains(&tensor));
        if !self.survey.has_modules {
            let own = self
                .first_input
                .filter(|own| terms::to_rebuild(self.editor, own).is_none() && !self.editor.is_narrow(own));
            let axis = own.and_then(|own| self.editor.sizes(own)?.iter().position(|size| *size == term.size));
            if axis.is_some() || is_live {
                return own.cloned().zip(axis);
            }
            if let Some(latest) = self.survey.holdings.latest(&term.size, self.position) {
                return Some((Operand::Value(latest.tensor), latest.axis));
            }
        }
        let is_borrowed = self.survey.borrowed.contains(&(self.editor.scopes.role(scope), term.size.clone()));
        let held = self.held(&term.size, scope).filter(|_| !is_live || term.scope != scope || is_borrowed);
        held.map(|held| (Operand::Value(held.tensor), held.axis))
    }
}
