//! What a source says about the model that it was lifted from.

use std::fmt;

use crate::{
    Assumption,
    graph::{
        fingerprint::{Fingerprint, Version},
        recording::PlanContext,
    },
};

/// Names the model that a source was lifted from, and tells it from any other.
#[derive(Clone, Copy)]
pub struct Origin {
    file: &'static str,
    /// That of the original graph. If the source spells the tidied one, a slash and the hash of that follow.
    fingerprint: &'static str,
    pub(crate) opsets: &'static [(&'static str, i64)],
    pub(crate) aliases: &'static [(&'static str, &'static str)],
    pub(crate) assumptions: &'static [Assumption],
    pub(crate) embedded: Option<&'static [u8]>,
    pub(crate) plan: Option<&'static str>,
}

impl Origin {
    /// `file` holds the weights, `fingerprint` stands for the original graph, and `opsets` are its domains' versions.
    pub const fn new(file: &'static str, fingerprint: &'static str, opsets: &'static [(&'static str, i64)]) -> Self {
        Self { file, fingerprint, opsets, aliases: &[], assumptions: &[], embedded: None, plan: None }
    }

    /// Pairs the name that the source loads a weight by with its name in the model, where those differ.
    pub const fn aliases(self, aliases: &'static [(&'static str, &'static str)]) -> Self {
        Self { aliases, ..self }
    }

    /// Sets the conditions on input shapes that every run checks.
    pub const fn assumes(self, assumptions: &'static [Assumption]) -> Self {
        Self { assumptions, ..self }
    }

    /// Gives the contents of the weights file, for [`Lifted::embedded`](crate::Lifted::embedded).
    pub const fn embed(self, bytes: &'static [u8]) -> Self {
        Self { embedded: Some(bytes), ..self }
    }

    /// Gives the text of a [`Plan`](crate::Plan) that every session and export applies, unless it is given another.
    pub const fn plan(self, text: &'static str) -> Self {
        Self { plan: Some(text), ..self }
    }

    /// The version of the fingerprint, which says how the source sees its model's constants.
    pub(crate) fn version(&self) -> Version {
        self.original().map_or(Version::CURRENT, |fingerprint| fingerprint.version)
    }

    /// The fingerprint of the model as it was exported.
    pub(crate) fn original(&self) -> Option<Fingerprint> {
        Fingerprint::parse(self.fingerprint.split('/').next()?)
    }

    /// The fingerprint of the graph that the source traces to until it is edited.
    pub(crate) fn unedited(&self) -> Option<Fingerprint> {
        match self.fingerprint.split_once('/') {
            Some((_, tidied)) => Fingerprint::with_digits(self.original()?.version, tidied),
            None => self.original(),
        }
    }

    pub(crate) fn get_plan_context(&self) -> PlanContext {
        PlanContext { included_plan: self.plan, original: self.original(), unedited: self.unedited() }
    }

    /// Whether the source spells the model without its exporter's noise.
    pub(crate) fn is_tidied(&self) -> bool {
        self.fingerprint.contains('/')
    }

    /// Whether the fingerprint is neither readable nor left empty on purpose.
    pub(crate) fn is_damaged(&self) -> bool {
        !self.fingerprint.is_empty() && self.unedited().is_none()
    }

    /// The name of the file that holds the weights.
    pub const fn file(&self) -> &'static str {
        self.file
    }
}

/// Does what `include_bytes!` does, but aligns the bytes, so that a session can use the weights where they lie.
#[macro_export]
macro_rules! include_weights {
    ($path:expr) => {{
        #[repr(C, align(64))]
        struct Aligned<Bytes: ?Sized>(Bytes);
        static WEIGHTS: &Aligned<[u8]> = &Aligned(*::core::include_bytes!($path));
        &WEIGHTS.0
    }};
}

impl fmt::Debug for Origin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Origin")
            .field("file", &self.file)
            .field("fingerprint", &self.fingerprint)
            .field("opsets", &self.opsets)
            .finish_non_exhaustive()
    }
}
