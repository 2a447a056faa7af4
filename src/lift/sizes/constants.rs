//! Makes a constant of the classes that have one role and one number, and names it.

use std::{collections::BTreeMap, rc::Rc};

use rustc_hash::{FxHashMap, FxHashSet};

use super::{
    formula::NamedSize,
    lists::Stack,
    roles::{Claim, Role, Roles},
    scopes::{self, Scopes},
    survey::Survey,
    ties::Slot,
};
use crate::lift::words::singular;

/// Claims with the same role, hidden size and number share a constant.
struct Group<'a> {
    value: i64,
    claims: Vec<Claim>,
    scope: &'a [String],
}

#[derive(Default)]
pub(super) struct Constants {
    /// The constants, in the order of the source.
    pub all: Vec<Rc<NamedSize>>,
    pub by_class: FxHashMap<Slot, Rc<NamedSize>>,
    /// The constant of each stack that has one.
    pub by_stack: Vec<Option<Rc<NamedSize>>>,
    taken: FxHashSet<String>,
}

impl Constants {
    /// No constant gets a name in `unwanted`.
    pub fn of(survey: &Survey, roles: &Roles, scopes: &Scopes, stacks: &[Stack], unwanted: &[String]) -> Self {
        let mut constants = Self { taken: unwanted.iter().cloned().collect(), ..Self::default() };
        constants.name_stacks(stacks, scopes);
        let mut by_role: BTreeMap<Role, Vec<Claim>> = BTreeMap::new();
        roles.claims.iter().for_each(|claim| by_role.entry(claim.role).or_default().push(*claim));
        for (role, claims) in by_role {
            let named = match role {
                Role::Channels => name_channels(survey, roles, scopes, &claims),
                _ => name_role(survey, scopes, role, &claims),
            };
            for (name, group) in named {
                let quotient = if role == Role::HeadSize { constants.even_split(roles, &group) } else { None };
                if let Some(constant) = constants.add(&name, group.value, quotient) {
                    constants.by_class.extend(group.claims.iter().map(|claim| (claim.class, constant.clone())));
                }
            }
        }
        constants
    }

    fn add(&mut self, name: &str, value: i64, quotient: Option<[Rc<NamedSize>; 2]>) -> Option<Rc<NamedSize>> {
        let name = Some(name.to_uppercase()).filter(|name| self.taken.insert(name.clone()))?;
        self.all.push(Rc::new(NamedSize { order: self.all.len(), name, value, quotient }));
        self.all.last().cloned()
    }

    fn name_stacks(&mut self, stacks: &[Stack], scopes: &Scopes) {
        let own_scopes: Vec<&[String]> = stacks.iter().map(|stack| &scopes.of_node(stack.at)[..]).collect();
        let qualifiers = scopes::qualifiers(&own_scopes);
        for (index, stack) in stacks.iter().enumerate() {
            let word = Role::Layers.word();
            let name = match &qualifiers {
                _ if stacks.len() == 1 && stack.is_main => Some(word),
                Some(qualifiers) if stacks.len() > 1 => Some(format!("{}_{word}", qualifiers[index])),
                _ => None,
            };
            let constant = name.and_then(|name| self.add(&name, stack.count, None));
            self.by_stack.push(constant);
        }
    }

    /// The hidden size and the heads, if every attention with this head size splits the same one among the same others.
    fn even_split(&self, roles: &Roles, group: &Group) -> Option<[Rc<NamedSize>; 2]> {
        let classes: FxHashSet<Slot> = group.claims.iter().map(|claim| claim.class).collect();
        let mut splits = roles.splits.iter().filter(|(head_size, _)| classes.contains(head_size)).map(|(_, split)| {
            let split = split.as_ref()?;
            Some([self.by_class.get(&split.hidden)?.clone(), self.by_class.get(&split.heads)?.clone()])
        });
        let first = splits.next()?;
        splits.all(|other| other == first).then_some(first)?
    }
}

fn groups<'a, K: Ord>(
    survey: &Survey,
    scopes: &'a Scopes,
    claims: &[Claim],
    key: impl Fn(&Claim) -> K,
) -> Vec<Group<'a>> {
    let (mut groups, mut places): (Vec<Group>, BTreeMap<(K, i64), usize>) = Default::default();
    for claim in claims {
        let (value, scope) = (survey.ties.number(claim.class).unwrap_or(0), &scopes.of_node(claim.at)[..]);
        let place = *places.entry((key(claim), value)).or_insert(groups.len());
        if place == groups.len() {
            groups.push(Group { value, claims: Vec::new(), scope });
        }
        groups[place].claims.push(*claim);
        groups[place].scope = scopes::common([groups[place].scope, scope]);
    }
    groups
}

/// One group has the role's word to itself. Several need their scopes, and stay numbers if those do not tell them apart.
fn name_role<'a>(survey: &Survey, scopes: &'a Scopes, role: Role, claims: &[Claim]) -> Vec<(String, Group<'a>)> {
    // Parts with different hidden sizes get constants of their own, even where their numbers agree.
    for groups in [groups(survey, scopes, claims, |claim| claim.stream), groups(survey, scopes, claims, |_| ())] {
        let names = match scopes::qualifiers(&groups.iter().map(|group| group.scope).collect::<Vec<_>>()) {
            _ if groups.len() == 1 => vec![role.word()],
            Some(qualifiers) => qualifiers.into_iter().map(|word| format!("{word}_{}", role.word())).collect(),
            None => continue,
        };
        return names.into_iter().zip(groups).collect();
    }
    Vec::new()
}

/// Channels are named after the outermost scope in which all that stay the same have one number, and most
/// convolutions make that number.
fn name_channels<'a>(survey: &Survey, roles: &Roles, scopes: &'a Scopes, claims: &[Claim]) -> Vec<(String, Group<'a>)> {
    let mut numbers: FxHashMap<&[String], Option<i64>> = FxHashMap::default();
    for claim in claims {
        let number = survey.ties.number(claim.class);
        for scope in roles.makers(claim.class).iter().map(|maker| scopes.of_node(maker.at)) {
            for depth in 0..=scope.len() {
                numbers
                    .entry(&scope[..depth])
                    .and_modify(|own| *own = own.filter(|_| *own == number))
                    .or_insert(number);
            }
        }
    }
    // Each convolution votes for or against the number of each scope that it is in.
    let mut votes: FxHashMap<&[String], isize> = FxHashMap::default();
    for convolution in survey.findings.projections.iter().filter(|projection| projection.is_convolution) {
        let (scope, number) = (scopes.of_node(convolution.at), survey.ties.number(convolution.to));
        for outer in (0..=scope.len()).map(|depth| &scope[..depth]) {
            *votes.entry(outer).or_default() += if numbers.get(outer) == Some(&number) { 1 } else { -1 };
        }
    }
    let home = |claim: &Claim| {
        let scope = scopes::common(roles.makers(claim.class).iter().map(|maker| &scopes.of_node(maker.at)[..]));
        let depth = (0..=scope.len()).find(|&depth| votes.get(&scope[..depth]) > Some(&0))?;
        Some(&scope[..depth])
    };
    let name = |home: &[String]| match home.last() {
        Some(word) => Some(format!("{}_channels", singular(scopes::qualifier(word)?))),
        None => Some(Role::Channels.word()),
    };
    let groups = groups(survey, scopes, claims, home);
    let named: Vec<_> = groups.into_iter().filter_map(|group| Some((name(home(&group.claims[0])?)?, group))).collect();
    let mut counts: FxHashMap<String, usize> = FxHashMap::default();
    named.iter().for_each(|(name, _)| *counts.entry(name.clone()).or_default() += 1);
    named.into_iter().filter(|(name, _)| counts[name] == 1).collect()
}
