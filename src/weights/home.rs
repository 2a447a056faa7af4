//! Where in a source's tree of modules a weight was loaded.

use std::sync::Arc;

use crate::graph::Site;

/// One view of the weights under a prefix, which one `load` function gets. The default is the model itself.
#[derive(Default)]
pub(crate) struct LoadedModule {
    /// The prefix without its last dot, as in `encoder.layer.3.attention`.
    pub path: Arc<str>,
    /// The module around it, and the place in that one's `load` that made this view.
    pub opened_by: Option<(Arc<LoadedModule>, Site)>,
}

pub(crate) struct Home {
    pub module: Arc<LoadedModule>,
    /// The whole name that the weight is loaded by. One that several modules share lies outside the prefix.
    pub key: String,
    /// The call that loaded it.
    pub site: Site,
}

impl LoadedModule {
    pub fn inside(parent: &Arc<Self>, path: &str, site: Site) -> Arc<Self> {
        Arc::new(Self { path: path.into(), opened_by: Some((parent.clone(), site)) })
    }

    /// This module, and then those around it.
    pub fn ancestors(&self) -> impl Iterator<Item = &Self> {
        std::iter::successors(Some(self), |module| Some(&module.opened_by.as_ref()?.0))
    }
}
