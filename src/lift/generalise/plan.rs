//! Decides which of a module's varying constants are its parameters, and which are computed from those.

use rustc_hash::{FxHashMap, FxHashSet};

use super::{
    nouns::{self, Side},
    purposes::{Kind, Purpose},
};
use crate::lift::{
    function::Arithmetic::{Add, Div, Mul, Sub},
    module::{ByParameter, Cell, Parameter, ParameterId, Term, is_uniform},
};

/// With so many different values in one ratio, two sizes are in that ratio by design.
const CONVINCING_VALUES: usize = 3;
/// Where an operator cuts a size into parts or gates, it makes no more than this many.
const MOST_PARTS: i64 = 8;
/// Multiples are sought among no more constants than this, so that the search stays linear.
const MOST_COMPARED: usize = 32;

/// Gives the term for a noun of the same operator or call.
type Beside<'a> = &'a dyn Fn(&str) -> Option<Term>;
type Formula = fn(Beside) -> Option<Term>;

/// What an operator's settings often are, in terms of its others. A formula counts only if it holds in every instance.
const FORMULAS: &[(&str, Formula)] = &[
    ("stride", |own| own("kernel")),
    ("group", |own| own("in_channels")),
    ("group", |own| own("out_channels")),
    ("group", |own| own("channels")),
    ("group_channels", |own| Some(own("in_channels")?.with(Div, own("group")?))),
    ("group_channels", |own| Some(own("out_channels")?.with(Div, own("group")?))),
    ("pad", |own| Some(own("kernel")?.with(Div, 2.into()))),
    ("pad", |own| own("dilation")),
    ("pad", |own| Some(own("dilation")?.with(Mul, own("kernel")?.with(Div, 2.into())))),
    ("pad", |own| Some(own("kernel")?.with(Sub, own("stride")?).with(Div, 2.into()))),
    ("pad", |own| Some(own("kernel")?.with(Sub, 1.into()).with(Div, 2.into()))),
    ("pad", |own| Some(own("kernel")?.with(Sub, 1.into()))),
    ("pad", |own| Some(own("dilation")?.with(Mul, own("kernel")?.with(Sub, 1.into())))),
    ("blocks", |own| own("out_features")),
    ("blocks", blocks),
    ("blocks", |own| Some(own("out_features")?.with(Mul, blocks(own)?))),
    // Two zero points share a byte.
    ("blocks", |own| Some(blocks(own)?.with(Div, 2.into()))),
    ("blocks", |own| Some(blocks(own)?.with(Add, 1.into()).with(Div, 2.into()))),
    ("blocks", |own| Some(own("out_features")?.with(Mul, blocks(own)?.with(Add, 1.into()).with(Div, 2.into())))),
];

fn blocks(own: Beside) -> Option<Term> {
    Some(own("in_features")?.with(Div, own("block_size")?))
}

/// One use of a constant by all instances.
pub(super) struct Use {
    /// The uses of one operator or call have the same number.
    pub site: usize,
    pub purpose: Purpose,
    pub column: Vec<Cell>,
}

/// Uses that vary alike and are of one kind. Equal numbers alone do not make a stride a depth.
pub(super) struct Candidate<'a> {
    pub column: &'a [Cell],
    pub uses: Vec<&'a Use>,
    pub side: Side,
    /// How it is computed from other candidates, which stand as parameters with their places as ids.
    formula: Option<Term>,
    /// Whether the formula of another needs it.
    is_needed: bool,
    /// Whether a width is a multiple or a part of it, which makes it one too.
    pub measures_a_width: bool,
}

#[derive(Default)]
pub(super) struct Plan {
    pub parameters: ByParameter<Parameter>,
    terms: FxHashMap<(Kind, Vec<Cell>), Term>,
}

struct Planner<'a> {
    candidates: ByParameter<Candidate<'a>>,
    ids: FxHashMap<(Kind, &'a [Cell]), ParameterId>,
    sites: FxHashMap<usize, Vec<&'a Use>>,
}

impl Plan {
    /// `side` tells whether a column is a size of the module's inputs or outputs.
    pub fn of(uses: &[Use], side: impl Fn(&[Cell]) -> Side) -> Self {
        let mut planner = Planner::new(uses, side);
        planner.find_multiples();
        for id in planner.candidates.indices() {
            planner.find_formula(id);
        }
        let Planner { candidates, ids, .. } = planner;
        let own: Vec<ParameterId> = candidates.indices().filter(|&id| candidates[id].formula.is_none()).collect();
        let (mut plan, mut places) = (Self::default(), FxHashMap::default());
        for (index, parameter) in nouns::parameters(&own.iter().map(|&id| &candidates[id]).collect::<Vec<_>>()) {
            places.insert(own[index], plan.parameters.push(parameter));
        }
        for ((kind, column), id) in ids {
            let term = candidates[id].formula.clone().unwrap_or(Term::Parameter(id));
            plan.terms.insert((kind, column.to_vec()), term.renumbered(&|id| places[&id]));
        }
        plan
    }

    pub fn term(&self, purpose: &Purpose, column: Vec<Cell>) -> Option<Term> {
        self.terms.get(&(purpose.kind(), column)).cloned()
    }
}

impl<'a> Planner<'a> {
    fn new(uses: &'a [Use], side: impl Fn(&[Cell]) -> Side) -> Self {
        let mut planner = Self { candidates: ByParameter::new(), ids: Default::default(), sites: Default::default() };
        uses.iter().for_each(|own| planner.sites.entry(own.site).or_default().push(own));
        // A use that says nothing of its kind joins one that does, and a width before any other.
        let mut varying: Vec<&Use> = uses.iter().filter(|own| !is_uniform(&own.column)).collect();
        varying.sort_by_key(|own| (own.purpose.kind() != Kind::Width, own.purpose.kind() == Kind::Vague));
        for own in varying {
            let (kind, column) = (own.purpose.kind(), &own.column[..]);
            let fresh = || Candidate {
                column,
                uses: Vec::new(),
                side: side(column),
                formula: None,
                is_needed: false,
                measures_a_width: false,
            };
            let id = *planner.ids.entry((kind, column)).or_insert_with(|| planner.candidates.push(fresh()));
            planner.ids.entry((Kind::Vague, column)).or_insert(id);
            planner.candidates[id].uses.push(own);
        }
        planner
    }

    /// Takes a formula if it gives the candidate's number in every instance.
    fn try_formula(&mut self, id: ParameterId, formula: Term) -> bool {
        let candidate = &self.candidates[id];
        let holds = |(instance, cell): (usize, &Cell)| {
            let value = formula.evaluate(&|other| self.candidates[other].column[instance].number());
            value.is_some() && value == cell.number()
        };
        let needed = formula.parameters();
        let is_free = candidate.formula.is_none() && !candidate.is_needed && !needed.contains(&id);
        if !is_free || needed.is_empty() || !candidate.column.iter().enumerate().all(holds) {
            return false;
        }
        needed.into_iter().for_each(|other| self.candidates[other].is_needed = true);
        self.candidates[id].formula = Some(formula);
        true
    }

    fn find_formula(&mut self, id: ParameterId) {
        let Use { site, purpose, .. } = self.candidates[id].uses[0];
        for (_, formula) in FORMULAS.iter().filter(|(noun, _)| *noun == purpose.noun) {
            // The width of a window may have a formula of its own beside its height.
            let beside = |noun: &str| {
                let mut uses = self.sites[site].iter().filter(|own| own.purpose.noun == noun);
                let found = uses.clone().find(|own| own.purpose.variant == purpose.variant).or_else(|| uses.next())?;
                Some(match self.ids.get(&(found.purpose.kind(), &found.column[..])) {
                    Some(&other) => self.candidates[other].formula.clone().unwrap_or(Term::Parameter(other)),
                    None => Term::Fixed(found.column[0].clone()),
                })
            };
            if formula(&beside).is_some_and(|formula| self.try_formula(id, formula)) {
                return;
            }
        }
    }

    /// Computes inner sizes from those at the module's borders, and larger ones from smaller ones.
    fn find_multiples(&mut self) {
        let is_size =
            |id: &ParameterId| matches!(self.candidates[*id].uses[0].purpose.kind(), Kind::Width | Kind::Vague);
        let mut sizes: Vec<ParameterId> = self.candidates.indices().filter(is_size).take(MOST_COMPARED).collect();
        sizes.sort_by_key(|&id| (self.candidates[id].side == Side::Inside, self.candidates[id].column[0].number()));
        // A size without a formula is no parameter of its own beside one that has the same numbers and some formulas.
        for (&id, &other) in sizes.iter().flat_map(|id| sizes.iter().map(move |other| (id, other))) {
            let [own, named] = [id, other].map(|id| &self.candidates[id]);
            let is_plainer = own.column.iter().zip(named.column).all(|(a, b)| a == b || matches!(a, Cell::Int(_)));
            if is_plainer && named.formula.is_none() {
                self.try_formula(id, Term::Parameter(other));
            }
        }
        for (place, &id) in sizes.iter().enumerate() {
            for &base in &sizes[..place] {
                if self.multiple(id, base).is_some_and(|formula| self.try_formula(id, formula)) {
                    self.candidates[base].measures_a_width |= self.candidates[id].uses[0].purpose.kind() == Kind::Width;
                    break;
                }
            }
        }
    }

    fn multiple(&self, id: ParameterId, base: ParameterId) -> Option<Term> {
        let (own, other) = (&self.candidates[id], &self.candidates[base]);
        let (a, b) = (own.column[0].number()?, other.column[0].number()?);
        let ratio = a.max(b).checked_div(a.min(b)).filter(|ratio| *ratio > 1 && b > 0)?;
        let is_exact = |(a, b): (&Cell, &Cell)| {
            a.number().min(b.number()).and_then(|less| less.checked_mul(ratio)) == a.number().max(b.number())
        };
        let is_cut = ratio <= MOST_PARTS && own.uses.iter().chain(&other.uses).any(|each| each.purpose.is_cut());
        let values: FxHashSet<_> = own.column.iter().map(Cell::number).collect();
        let is_by_design =
            values.len() >= CONVINCING_VALUES && own.column.iter().all(|cell| matches!(cell, Cell::Int(_)));
        let is_inner = own.side == Side::Inside && other.formula.is_none();
        let formula = if a > b {
            Term::from(ratio).with(Mul, Term::Parameter(base))
        } else {
            Term::Parameter(base).with(Div, ratio.into())
        };
        (is_inner && (is_cut || is_by_design) && own.column.iter().zip(other.column).all(is_exact)).then_some(formula)
    }
}
