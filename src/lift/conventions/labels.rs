//! Gives a type of its own to a module's one setting, where a call would pass it as a bare number after the widths.

use rustc_hash::FxHashMap;

use super::configs::plain_count;
use crate::lift::{
    module::{Cell, Module},
    tree::ClassId,
    words::{Namespace, type_name},
};

/// A tuple struct around a module's last parameter, as in `Kernel(3)`. It is shorter than a config of one field.
#[derive(Clone)]
pub(in crate::lift) struct Label {
    pub name: String,
    /// The struct stands with this class in the source.
    pub class: ClassId,
}

/// The labels so far, by their parameter's name and by its type unless that is `i64`.
#[derive(Default)]
pub(super) struct Labels(FxHashMap<(String, Option<String>), Label>);

impl Labels {
    /// The module's label, unless it needs a config.
    pub fn take(&mut self, module: &Module, class: ClassId, taken: &mut Namespace) -> Option<Label> {
        let (setting, widths) = module.parameters.raw.split_last().filter(|_| module.is_struct())?;
        let is_one_width = matches!(widths, [only] if only.is_size) && !setting.is_size;
        let kind =
            if let Cell::Elements(literal) = &setting.column[0] { Some(literal.stored.describe()) } else { None };
        let wishes = [type_name(&setting.name), type_name(&format!("{} setting", setting.name))];
        (is_one_width || widths.len() == 2 && plain_count(module) == 2).then(|| {
            self.0
                .entry((setting.name.clone(), kind))
                .or_insert_with(|| Label { name: taken.take(&wishes), class })
                .clone()
        })
    }
}
