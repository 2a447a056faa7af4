//! A graph that was traced from a source, with the values that the source watches.

use super::{Graph, Site, fingerprint::Fingerprint};

/// The last outputs of the graph are those that `print` and `tap` add, one for each probe.
pub(crate) struct Recording {
    pub graph: Graph,
    pub probes: Vec<Probe>,
    /// The fingerprint of the graph that the source was lifted to. It is left out where an edit is already known.
    pub lifted_as: Option<Fingerprint>,
    pub plan: PlanContext,
}

/// The parts of a source's `ORIGIN` that select and validate its plan.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct PlanContext {
    /// The text of the plan that the source includes.
    pub included_plan: Option<&'static str>,
    /// The fingerprint of the model that the source was lifted from.
    pub original: Option<Fingerprint>,
    /// The fingerprint of the graph that the unedited source traces to.
    pub unedited: Option<Fingerprint>,
}

impl Recording {
    /// A graph that the library has made itself.
    pub fn of(graph: Graph) -> Self {
        Self { graph, probes: Vec::new(), lifted_as: None, plan: PlanContext::default() }
    }

    pub fn is_edited(&self) -> bool {
        self.lifted_as.is_none_or(|lifted| !lifted.matches(Fingerprint::of(&self.graph, lifted.version)))
    }
}

/// What an extra output is for.
pub(crate) struct Probe {
    pub label: String,
    pub prints: bool,
    pub site: Site,
}

/// Which probes add an output.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Probes {
    All,
    Taps,
    Prints,
    None,
}

impl Probes {
    /// Whether these include a probe that prints, or one that does not.
    pub fn include(self, prints: bool) -> bool {
        match self {
            Self::All => true,
            Self::Taps => !prints,
            Self::Prints => prints,
            Self::None => false,
        }
    }
}
