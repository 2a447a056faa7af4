//! Names each class: by the model's word for its type, by its formula, by its instances' scopes, or by what it does.

mod bases;
mod doings;

use std::cmp::Reverse;

use rustc_hash::{FxHashMap, FxHashSet};

pub(super) use self::{bases::belies, doings::operator_word};
use crate::{
    lift::{
        dump,
        hints::Hints,
        tree::{ByClass, ClassId, Reason, Tree, UnitId, callees},
        words::{Namespace, identifier, singular, split_number, type_name, words},
    },
    schema::spelling::snake_name,
};

/// What lifted source names or may name, in its own types and in the preludes.
const RESERVED_TYPES: &str = "Model Inputs Outputs Value Values Weight Weights Result Ok Err Some None Vec Option \
    String Box Default Self Shape Dim Stage Ports Signature Lifted Origin Traced Tensors Tensor ElementType Element \
    Kind Native Untyped Seq Opt Map Sparse Absent Device Call Raw Operand Operands Setting Size Sizes Subgraph From \
    Into Assumption Complex64 Complex128";
const RESERVED_FUNCTIONS: &str = "branch dim dims constant raw eager main inputs weights drop";
/// A clash is resolved by one of the first few traits that differ, since later ones say less of the whole.
const MOST_DIFFERENCES: usize = 2;
/// Past this length, a letter tells two names apart better than more words do.
const LONGEST_QUALIFIED: usize = 40;

pub(in crate::lift) struct TypeNames {
    /// The name of each class's struct or function.
    pub item: ByClass<String>,
    /// The same names in snake case.
    pub snake: ByClass<String>,
    /// The words for each class, without those that only tell it from another.
    pub bases: ByClass<String>,
    /// The names that no further type may have.
    pub taken: Namespace,
}

pub(in crate::lift) fn choose(tree: &Tree, hints: &Hints) -> TypeNames {
    let (main, evidence) = (tree.units[tree.main].class, Evidence::of(tree, hints));
    let mut functions = function_namespace(tree);
    let mut names = TypeNames {
        item: tree.by_class("Model".into()),
        snake: tree.by_class(String::new()),
        bases: evidence.bases.clone(),
        taken: Namespace::new("", RESERVED_TYPES.split_whitespace()),
    };

    // The most used class of a name gets it plain. A numbered part is called after its parent, and so comes later.
    let is_part = |class: ClassId| tree.first(class).reason == Reason::Part && !tree.first(class).path.is_empty();
    let mut order: Vec<ClassId> = tree.classes.indices().rev().filter(|&class| class != main).collect();
    order.sort_by_key(|&class| Reverse(if is_part(class) { 0 } else { tree.classes[class].len() }));
    let mut holders: FxHashMap<&str, ClassId> = FxHashMap::default();
    for class in order {
        let base = &evidence.bases[class];
        let mut wishes = evidence.wishes(class, holders.get(base.as_str()).copied());
        if let (true, &[parent]) = (is_part(class), &evidence.callers[class][..]) {
            wishes.insert(0, format!("{} {base}", names.snake[parent]));
        }
        holders.entry(base).or_insert(class);
        names.item[class] = if tree.first(class).contents.weights > 0 {
            names.taken.take(&wishes.iter().map(|wish| type_name(wish)).collect::<Vec<_>>())
        } else {
            functions.take(&wishes.iter().map(|wish| identifier(wish, "block")).collect::<Vec<_>>())
        };
        names.snake[class] = words(&names.item[class]);
    }
    names
}

/// A function of the file must not hide an operator that the model uses.
fn function_namespace(tree: &Tree) -> Namespace {
    let mut operators = FxHashSet::default();
    tree.graph.body.for_each_node(&mut |node| operators.extend(node.op.schema().map(|schema| schema.name)));
    let operators: Vec<String> = operators.into_iter().map(snake_name).collect();
    Namespace::new("_", RESERVED_FUNCTIONS.split(' ').chain(operators.iter().map(String::as_str)))
}

struct Evidence<'a, 'g> {
    tree: &'a Tree<'g>,
    /// The words for each class, which other classes may share.
    bases: ByClass<String>,
    traits: ByClass<Vec<String>>,
    /// The traits that are layers with weights, or parts of one.
    layers: FxHashSet<String>,
    /// The words for the module that holds every instance of each class.
    places: ByClass<Option<String>>,
    /// The classes that call each one.
    callers: ByClass<Vec<ClassId>>,
}

impl<'a, 'g> Evidence<'a, 'g> {
    fn of(tree: &'a Tree<'g>, hints: &Hints) -> Self {
        let (mut bases, mut traits, mut callers) = (ByClass::new(), ByClass::new(), tree.by_class(Vec::new()));
        for class in tree.classes.indices() {
            bases.push(bases::of(tree, hints, class, &bases));
            traits.push(doings::traits(tree, hints, class, &bases, &traits));
            for callee in callees(&tree.first(class).steps) {
                let callers = &mut callers[tree.units[callee].class];
                if callers.last() != Some(&class) {
                    callers.push(class);
                }
            }
        }
        let weighted = tree.classes.indices().filter(|&class| tree.first(class).contents.weights > 0);
        let layers =
            weighted.map(|class| bases[class].clone()).chain(["bias", "mask", "past", "residual"].map(String::from));
        let mut evidence = Self { tree, layers: layers.collect(), bases, traits, places: ByClass::new(), callers };
        evidence.places = tree.classes.indices().map(|class| evidence.place(class)).collect();
        evidence
    }

    /// The names for a class, best first. `holder` is the class that has its base name already.
    fn wishes(&self, class: ClassId, holder: Option<ClassId>) -> Vec<String> {
        let base = &self.bases[class];
        let is_new = |word: &str| !word.split('_').any(|word| base.split('_').any(|own| own == word));
        let place = self.places[class].clone().filter(|place| is_new(place));
        let mut qualified = Vec::new();
        if let Some(holder) = holder {
            if self.is_first(class, holder) {
                qualified.push(format!("first {base}"));
            }
            let by_place =
                place.iter().filter(|place| Some(*place) != self.places[holder].as_ref() && *place != "model");
            qualified.extend(by_place.map(|place| format!("{place} {base}")));
            let differences = |link: &str, with: &[String], without: &[String], is_sure: &dyn Fn(&str) -> bool| {
                let words = with.iter().filter(|word| !without.contains(word) && is_new(word) && is_sure(word));
                words.take(MOST_DIFFERENCES).map(|word| format!("{base} {link} {word}")).collect::<Vec<_>>()
            };
            let (own, others) = (&self.traits[class], &self.traits[holder]);
            qualified.extend(differences("with", own, others, &|_| true));
            // A class may do by itself what another has a helper for, so it surely lacks only some things.
            let is_lacking = |word: &str| own.len() < doings::MOST_TRAITS && self.layers.contains(word);
            qualified.extend(differences("without", others, own, &is_lacking));
            let [own, others] = [class, holder].map(|each| doings::operators(self.tree, each));
            qualified.extend(differences("with", &own, &others, &|_| true));
        } else {
            // Only a word that the source needs for itself keeps a class from a base name that no other holds.
            let has_conv = self.traits[class].iter().any(|word| word.split('_').any(|part| part == "conv"));
            let place = place.map(|place| if place == "model" && has_conv { "conv".into() } else { place });
            qualified.extend(place.map(|place| format!("{place} {base}")));
            qualified.push(format!("{base} block"));
        }
        qualified.retain(|wish| wish.len() <= LONGEST_QUALIFIED);
        qualified.insert(0, base.clone());
        qualified.extend(('b'..='z').map(|letter| format!("{base} {letter}")));
        qualified
    }

    /// Whether a class has one instance, which opens the list that those of the other go on with.
    fn is_first(&self, class: ClassId, other: ClassId) -> bool {
        let [only] = self.tree.classes[class][..] else { return false };
        let scope = self.tree.units[only].path.last();
        scope.is_some_and(|scope| split_number(scope).1 == Some(0))
            && self.callers[class] == self.callers[other]
            && self.tree.classes[other].iter().all(|&instance| only < instance)
    }

    fn place(&self, class: ClassId) -> Option<String> {
        let outer_scope = |&instance: &UnitId| {
            let outer = self.tree.units[instance].path.iter().rev().nth(1)?;
            Some(words(singular(split_number(outer).0))).filter(|word| word.len() > 1)
        };
        let caller = |&caller: &ClassId| match (self.tree.first(caller).reason, &self.callers[caller][..]) {
            (Reason::Scope | Reason::Function | Reason::Main, _) => Some(self.bases[caller].clone()),
            // A period has no name in the model, and goes by the module around it.
            (Reason::Period, &[outer]) => Some(self.bases[outer].clone()),
            _ => None,
        };
        agreed(self.tree.classes[class].iter().map(outer_scope))
            .or_else(|| agreed(self.callers[class].iter().map(caller)))
    }
}

/// The one word of all the items, if each has that.
fn agreed(mut words: impl Iterator<Item = Option<String>>) -> Option<String> {
    let first = words.next()??;
    words.all(|word| word.as_ref() == Some(&first)).then_some(first)
}

pub(in crate::lift) fn text(names: &TypeNames) -> String {
    names.item.iter_enumerated().map(|(class, name)| format!("{}: {name}\n", dump::class(class))).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::lift::sample::{self, assert_lines};

    #[test]
    fn a_class_is_named_after_the_list_that_holds_it() {
        assert_lines(
            &sample::made(&sample::numbered_layers(), |made| text(&made.blueprint.type_names)),
            &["c0: Layer", "c1: Model"],
        );
    }

    /// The names for modules in the given scopes. Each has two weights and does these three things.
    fn names_of(modules: &[(&str, [&str; 3])]) -> Vec<String> {
        let graph = sample::layers(modules.len(), |n| {
            let (scope, [first, second, last]) = modules[n];
            format!(
                "a = /{scope}/Mul IN {scope}.gain; b = /{scope}/{first} a; c = /{scope}/{second} b
                 d = /{scope}/Sub c {scope}.shift; OUT = /{scope}/{last} d"
            )
        });
        sample::made(&graph, |made| made.blueprint.type_names.item.raw.clone())
    }

    #[test]
    fn two_classes_of_one_name_are_told_apart_by_a_difference() {
        let (plain, other) = (["Exp", "Abs", "Exp"], ["Exp", "Tanh", "Exp"]);
        assert_eq!(
            names_of(&[("a_cell", plain), ("b_cell", plain), ("cell", other)]),
            ["Cell", "CellWithTanh", "Model"]
        );
    }

    #[test]
    fn a_scope_gives_no_name_that_the_steps_belie() {
        let names = names_of(&[("lstm", ["Exp", "Abs", "Neg"]), ("tail", ["Sin", "Cos", "Neg"])]);
        assert_eq!(names, ["ExpAbs", "Tail", "Model"]);
    }

    #[test]
    fn projections_with_different_scopes_are_linear() {
        assert_lines(
            &sample::made(&sample::scaled_modules(), |made| text(&made.blueprint.type_names)),
            &["c0: Linear", "c1: Model"],
        );
    }
}
