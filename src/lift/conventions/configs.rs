//! Gathers a module's parameters into a struct with named fields, where a call would pass a row of bare numbers.

use std::cmp::Reverse;

use heck::ToShoutySnakeCase;
use index_vec::IndexVec;
use rustc_hash::FxHashMap;

use super::labels::{Label, Labels};
use crate::lift::{
    module::{Cell, Module, Modules, Parameter, ParameterId, Term},
    tree::{ByClass, ClassId},
    words::{Namespace, type_name},
};

const CONV_CONFIG: &str = "ConvConfig";
/// What ONNX takes for each setting of a window that is left out. A kernel has no default, and is always given.
const WINDOW: &[(&str, i64)] =
    &[("kernel", 1), ("stride", 1), ("pad", 0), ("dilation", 1), ("group", 1), ("output_padding", 0)];
/// A constant of defaults is worth its line once a call leaves out this many fields.
const FEWEST_LEFT_OUT: usize = 2;
/// A longer name of a type would push its config's calls over a line, so the config takes only its last word.
const LONGEST_OWNER: usize = 10;
/// These last words stand for the whole type. Another, as in `PadConvClip`, may name only its last step.
const WHOLES: &[&str] =
    &["block", "layer", "stage", "stem", "head", "flow", "cell", "unit", "module", "encoder", "decoder"];

index_vec::define_index_type! {
    /// An index into [`Configs::types`].
    pub(in crate::lift) struct ConfigId = u32;
}

/// The fields of a config, each with what one call gives it.
type Values<'m> = Vec<(&'m Parameter, Term)>;

#[derive(Default)]
pub(in crate::lift) struct Configs {
    types: IndexVec<ConfigId, Config>,
    by_class: ByClass<Option<ConfigId>>,
    labels: ByClass<Option<Label>>,
}

#[derive(Default)]
pub(in crate::lift) struct Config {
    pub name: String,
    /// The parameters of this class are the fields, and the struct stands with it in the source.
    pub class: ClassId,
    pub fields: Vec<ParameterId>,
    /// The name of the constant from which calls take the fields that they leave out.
    pub defaults: Option<String>,
    /// The name of the constant for a kernel of 1 with all defaults, if a call passes that.
    pub pointwise: Option<String>,
    /// Whether some module hands it on as it is.
    pub is_passed_on: bool,
}

/// How many of a module's first parameters stay arguments of their own: the widths of its input and its output.
pub(in crate::lift) fn plain_count(module: &Module) -> usize {
    match &module.parameters.raw[..] {
        [from, to, ..] if from.name.starts_with("in_") && to.name.starts_with("out_") => 2,
        _ => 0,
    }
}

pub(in crate::lift) fn default_of(field: &Parameter) -> Option<i64> {
    let (_, default) = WINDOW.iter().find(|(noun, _)| *noun == field.noun)?;
    field.column[0].number().map(|_| *default)
}

fn is_default(field: &Parameter, term: &Term) -> bool {
    field.noun != "kernel" && default_of(field).is_some_and(|default| *term == default.into())
}

impl Configs {
    /// `is_crowded` says whether a module has too many arguments for its parameters to be among them.
    pub fn choose(
        modules: &Modules,
        snake_names: &ByClass<String>,
        taken: &mut Namespace,
        is_crowded: impl Fn(&Module) -> bool,
    ) -> Self {
        let mut rows: ByClass<Vec<&[Term]>> = modules.iter().map(|_| Vec::new()).collect();
        modules.iter().flat_map(|module| &module.calls).for_each(|(callee, row)| rows[*callee].push(row));
        let (mut configs, mut labels, mut by_fields) = (Self::default(), Labels::default(), FxHashMap::default());
        for (class, module) in modules.iter_enumerated() {
            let own = &module.parameters.raw[plain_count(module)..];
            let is_needed =
                !own.is_empty() && (is_crowded(module) || rows[class].iter().any(|row| is_bare_row(module, row)));
            let label = if is_needed { labels.take(module, class, taken) } else { None };
            let config = (is_needed && label.is_none()).then(|| {
                // Modules share a config if they have the same integers and would give it the same name.
                let names: Option<Vec<&str>> =
                    own.iter().map(|field| field.column[0].number().map(|_| &*field.name)).collect();
                let key = (wishes(own, &snake_names[class]).swap_remove(0), names.ok_or(class));
                let fields = module.parameters.indices().skip(plain_count(module)).collect();
                let passed = configs.find_passed_on(modules, class);
                passed.unwrap_or_else(|| {
                    *by_fields
                        .entry(key)
                        .or_insert_with(|| configs.types.push(Config { class, fields, ..Config::default() }))
                })
            });
            configs.by_class.push(config);
            configs.labels.push(label);
        }
        configs.name(modules, snake_names, taken);
        configs.add_constants(modules);
        configs
    }

    pub fn of(&self, class: ClassId) -> Option<&Config> {
        Some(&self.types[self.by_class[class]?])
    }

    pub fn label(&self, class: ClassId) -> Option<&Label> {
        self.labels[class].as_ref()
    }

    /// The config of a callee to which the module only passes its own on.
    fn find_passed_on(&mut self, modules: &Modules, class: ClassId) -> Option<ConfigId> {
        for (callee, row) in modules[class].calls.iter().filter(|(callee, _)| modules[*callee].is_struct()) {
            if let Some(id) = self.by_class[*callee].filter(|_| self.passes_on(modules, class, *callee, row)) {
                self.types[id].is_passed_on = true;
                return Some(id);
            }
        }
        None
    }

    /// The config that the most calls pass has the first choice.
    fn name(&mut self, modules: &Modules, snake_names: &ByClass<String>, taken: &mut Namespace) {
        let mut calls: IndexVec<ConfigId, usize> = self.types.iter().map(|_| 0).collect();
        let callees = modules.iter().flat_map(|module| &module.calls).map(|(callee, _)| *callee);
        callees.filter_map(|callee| self.by_class[callee]).for_each(|id| calls[id] += 1);
        let mut order: Vec<ConfigId> = self.types.indices().collect();
        order.sort_by_key(|&id| Reverse(calls[id]));
        for id in order {
            let (config, module) = (&self.types[id], &modules[self.types[id].class]);
            self.types[id].name =
                taken.take(&wishes(&module.parameters.raw[plain_count(module)..], &snake_names[config.class]));
        }
    }

    /// The term that a call gives each field of the callee's config. A field that the callee lacks is at its default.
    fn values<'m>(&self, modules: &'m Modules, callee: ClassId, row: &[Term]) -> Values<'m> {
        let Some(config) = self.of(callee) else { return Vec::new() };
        let own = || modules[callee].parameters.iter().zip(row).skip(plain_count(&modules[callee]));
        let value = |field: &'m Parameter| {
            let given = own().find(|(parameter, _)| parameter.name == field.name).map(|(_, term)| term.clone());
            (field, given.unwrap_or_else(|| default_of(field).unwrap_or(0).into()))
        };
        config.fields.iter().map(|&field| value(&modules[config.class].parameters[field])).collect()
    }

    /// Whether a call gives each of the caller's fields to the field of that name, and leaves the rest at its default.
    fn passes_on(&self, modules: &Modules, caller: ClassId, callee: ClassId, row: &[Term]) -> bool {
        let (own, values) = (&modules[caller].parameters, self.values(modules, callee, row));
        let plain = plain_count(&modules[caller]);
        let is_passed = |(field, term): &&(&Parameter, Term)| match term {
            Term::Parameter(id) => id.index() >= plain && own[*id].name == field.name,
            _ => false,
        };
        let passed = values.iter().filter(is_passed).count();
        passed == own.len() - plain && passed + default_count(&values) == values.len()
    }

    /// Whether a call in the caller's `load` can pass the caller's own config.
    pub fn is_own(&self, modules: &Modules, caller: ClassId, callee: ClassId, row: &[Term]) -> bool {
        let is_same_type = self.by_class[caller] == self.by_class[callee] && modules[callee].is_struct();
        is_same_type
            && self.of(caller).is_some_and(|config| config.is_passed_on)
            && self.passes_on(modules, caller, callee, row)
    }

    /// The values that a call has to state, and the constant for the others if it leaves any out.
    pub fn stated<'m>(&self, modules: &'m Modules, callee: ClassId, row: &[Term]) -> (Values<'m>, Option<&str>) {
        let (mut values, config) = (self.values(modules, callee, row), self.of(callee));
        if let Some(name) = config.and_then(|config| config.pointwise.as_deref()).filter(|_| is_pointwise(&values)) {
            return (Vec::new(), Some(name));
        }
        let defaults = config.and_then(|config| config.defaults.as_deref()).filter(|_| default_count(&values) > 0);
        values.retain(|(field, term)| defaults.is_none() || !is_default(field, term));
        (values, defaults)
    }

    fn add_constants(&mut self, modules: &Modules) {
        for (caller, module) in modules.iter_enumerated() {
            for (callee, row) in &module.calls {
                let (Some(id), values) = (self.by_class[*callee], self.values(modules, *callee, row)) else { continue };
                if self.is_own(modules, caller, *callee, row)
                    || values.iter().any(|(field, _)| default_of(field).is_none())
                {
                    continue;
                }
                // Other configs keep their last word in their constant's name, so that it cannot be that of a size.
                let config = &mut self.types[id];
                if config.name == CONV_CONFIG && is_pointwise(&values) {
                    config.pointwise = Some("POINTWISE".into());
                } else if default_count(&values) >= FEWEST_LEFT_OUT {
                    let own = config.name.to_shouty_snake_case();
                    config.defaults = Some(if config.name == CONV_CONFIG { "CONV".into() } else { own });
                }
            }
        }
    }
}

fn wishes(fields: &[Parameter], owner: &str) -> Vec<String> {
    let mut wishes = Vec::new();
    if fields.iter().all(is_of_conv) {
        wishes.extend(fields.iter().all(|field| field.operator != "ConvTranspose").then(|| CONV_CONFIG.into()));
        wishes.push("WindowConfig".into());
    }
    let last_word = owner.rsplit('_').next().filter(|word| WHOLES.contains(word));
    let short = last_word.filter(|_| owner.len() > LONGEST_OWNER);
    wishes.extend(short.into_iter().chain([owner]).map(|owner| type_name(&format!("{owner} config"))));
    wishes
}

fn default_count(values: &Values) -> usize {
    values.iter().filter(|(field, term)| is_default(field, term)).count()
}

fn is_pointwise(values: &Values) -> bool {
    let kernels = values.iter().filter(|(field, term)| field.noun == "kernel" && *term == 1.into()).count();
    kernels > 0 && kernels + default_count(values) == values.len()
}

fn is_of_conv(field: &Parameter) -> bool {
    field.operator.contains("Conv") && default_of(field).is_some()
}

/// One bare number is clear enough, and so are the widths of the input and the output by themselves.
fn is_bare_row(module: &Module, row: &[Term]) -> bool {
    let is_bare = |term: &&Term| matches!(term, Term::Fixed(Cell::Int(_) | Cell::Elements(_)));
    row.iter().filter(is_bare).count() > 1 && row[plain_count(module)..].iter().any(|term| is_bare(&term))
}
