//! Keeps the names of a module's parameters apart from the other names in its code.

use crate::lift::{
    module::{ByParameter, Module},
    words::Namespace,
};

pub(super) const CONFIG: &str = "config";

pub(super) fn drafts(module: &Module) -> ByParameter<String> {
    module.parameters.iter().map(|parameter| parameter.name.clone()).collect()
}

/// The names of the parameters, and that of the config which may hold them.
pub(super) fn choose(module: &Module, taken: Vec<&str>) -> (ByParameter<String>, String) {
    let mut space = Namespace::new("_", taken);
    let mut take = |name: &str| space.take(&[name.into(), format!("{name}_setting")]);
    (module.parameters.iter().map(|parameter| take(&parameter.name)).collect(), take(CONFIG))
}
