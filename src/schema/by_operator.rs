//! Looks up the rule for an operator in tables that name operators.

use rustc_hash::FxHashMap;

use super::Schema;

/// The names of operators, with spaces between them, and their rule. One of `com.microsoft` starts with `ms.`.
pub(crate) type Rules<R> = &'static [(&'static str, R)];

/// Each rule is filed by whether its operator is one of `com.microsoft`, and by the operator's name.
pub(crate) struct ByOperator<R>(FxHashMap<(bool, &'static str), R>);

impl<R: Copy> ByOperator<R> {
    pub fn of(families: &[Rules<R>]) -> Self {
        let mut rules = FxHashMap::default();
        for (names, rule) in families.iter().copied().flatten() {
            for name in names.split_whitespace() {
                rules.insert(name.strip_prefix("ms.").map_or((false, name), |name| (true, name)), *rule);
            }
        }
        Self(rules)
    }

    pub fn find(&self, schema: &'static Schema) -> Option<R> {
        self.0.get(&(schema.domain == "com.microsoft", schema.name)).copied()
    }
}

#[cfg(test)]
pub(crate) fn assert_each_name_is_an_operator_and_has_one_rule<R: Copy>(families: &[Rules<R>]) {
    let ByOperator(rules) = ByOperator::of(families);
    let names = families.iter().copied().flatten().flat_map(|(names, _)| names.split_whitespace());
    assert_eq!(names.count(), rules.len());
    for &(is_microsoft, name) in rules.keys() {
        let is_it = |schema: &Schema| schema.name == name && is_microsoft == (schema.domain == "com.microsoft");
        assert!(super::table::all().any(is_it), "{name}");
    }
}
