//! The record of the operator calls that a thread has made.

use std::{
    borrow::Cow,
    cell::RefCell,
    sync::{
        Arc,
        atomic::{AtomicU32, Ordering},
    },
};

use index_vec::{IndexVec, index_vec};
use rustc_hash::{FxHashMap, FxHashSet};

use crate::{
    Error, Result, ValueType,
    graph::{BodyDeclarations, Constant, Op, Site, Stored, shapes::DeclaredShapes},
    schema::Form,
    weights::Home,
};

index_vec::define_index_type! {
    /// A value or a constant that has been recorded.
    pub(super) struct SlotId = u32;
}

index_vec::define_index_type! {
    /// An operator call, by the order in which calls were made.
    pub(super) struct CallId = u32;
}

index_vec::define_index_type! {
    /// The main graph, or the closure of one subgraph.
    pub(super) struct ScopeId = u32;
    DEFAULT = MAIN_SCOPE;
}

const MAIN_SCOPE: ScopeId = ScopeId::from_raw_unchecked(0);

/// A value in a recorder. The default is no value.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
// The alignment leaves structs of handles without padding, which the check for unlisted ports relies on.
#[repr(align(8))]
pub struct Handle {
    recorder: u32,
    slot: u32,
}

impl Handle {
    /// An optional input that is left out.
    pub(super) const ABSENT: Self = Self { recorder: 0, slot: 1 };
    /// An optional output that was not asked for.
    pub(super) const NOT_ASKED_FOR: Self = Self { recorder: 0, slot: 2 };
}

pub(super) struct Slot {
    pub source: SlotSource,
    /// The type that the source code gives it.
    pub claim: Option<ValueType>,
    pub scope: ScopeId,
    /// Where it was loaded, if it is a weight.
    pub home: Option<Arc<Home>>,
}

pub(super) enum SlotSource {
    Param,
    Constant(Constant),
    Node(CallId),
}

/// A node as recorded. Its operands are slots, and it has not been checked.
#[derive(Clone)]
pub(super) struct Recorded {
    pub op: Op,
    /// Whether it takes whatever opset the rest of the graph has, as `+` does.
    pub floating: bool,
    pub inputs: Vec<Option<SlotId>>,
    pub attributes: Vec<(Cow<'static, str>, RecordedAttribute)>,
    pub outputs: Vec<Option<SlotId>>,
    pub site: Site,
}

#[derive(Clone)]
pub(super) enum RecordedAttribute {
    Data(Form, Constant),
    Graph(RecordedBody),
}

#[derive(Clone, Default)]
pub(super) struct RecordedBody {
    pub scope: ScopeId,
    pub params: Vec<SlotId>,
    pub results: Vec<SlotId>,
    pub shapes: BodyDeclarations,
}

/// A value that the source wants to see.
pub(super) struct RecordedProbe {
    pub slot: SlotId,
    pub scope: ScopeId,
    pub name: String,
    pub prints: bool,
    pub site: Site,
}

/// The shapes that a file declares, and the weights from it that the source has used.
pub(super) struct WeightFile {
    pub shapes: Arc<DeclaredShapes>,
    pub weights: FxHashSet<*const Stored>,
}

pub(super) struct Recorder {
    id: u32,
    pub slots: IndexVec<SlotId, Slot>,
    pub nodes: IndexVec<CallId, Recorded>,
    /// The nodes of each scope.
    pub scopes: IndexVec<ScopeId, Vec<CallId>>,
    pub open_scopes: Vec<ScopeId>,
    pub probes: Vec<RecordedProbe>,
    /// Each file that declares shapes has an entry.
    pub files: Vec<WeightFile>,
    /// Where each tensor that was last used as a weight was loaded. Several modules may load one.
    pub homes: FxHashMap<*const Stored, Arc<Home>>,
    /// The first mistake. Recording itself never fails, so that source needs no `?`.
    pub error: Option<Error>,
}

thread_local! {
    static ACTIVE: RefCell<Option<Recorder>> = const { RefCell::new(None) };
}

/// Records the operator calls that `run` makes.
pub(super) fn capture<T>(run: impl FnOnce() -> T) -> (T, Recorder) {
    /// Puts back the recorder that was active before, on a panic too.
    struct Restore(Option<Recorder>);
    impl Drop for Restore {
        fn drop(&mut self) {
            ACTIVE.set(self.0.take());
        }
    }
    let _outer = Restore(ACTIVE.replace(Some(Recorder::new())));
    (run(), ACTIVE.take().unwrap_or_else(Recorder::new))
}

/// Uses the active recorder. Without one the result is the default, and using that later is an error.
pub(super) fn with<T: Default>(action: impl FnOnce(&mut Recorder) -> T) -> T {
    ACTIVE.with_borrow_mut(|active| active.as_mut().map(action).unwrap_or_default())
}

impl Recorder {
    fn new() -> Self {
        static NEXT_ID: AtomicU32 = AtomicU32::new(1);
        Self {
            id: NEXT_ID.fetch_add(1, Ordering::Relaxed),
            slots: IndexVec::new(),
            nodes: IndexVec::new(),
            scopes: index_vec![Vec::new()],
            open_scopes: vec![MAIN_SCOPE],
            probes: Vec::new(),
            files: Vec::new(),
            homes: FxHashMap::default(),
            error: None,
        }
    }

    pub fn scope(&self) -> ScopeId {
        self.open_scopes.last().copied().unwrap_or(MAIN_SCOPE)
    }

    pub fn add_slot(&mut self, source: SlotSource, claim: Option<ValueType>) -> SlotId {
        let scope = if matches!(source, SlotSource::Constant(_)) { MAIN_SCOPE } else { self.scope() };
        self.slots.push(Slot { source, claim, scope, home: None })
    }

    pub fn add_constant(&mut self, constant: Constant) -> Handle {
        let claim = Some(ValueType::Tensor(constant.stored.element));
        let home = self.homes.get(&Arc::as_ptr(&constant.stored)).filter(|_| !constant.is_literal()).cloned();
        let slot = self.add_slot(SlotSource::Constant(constant), claim);
        self.slots[slot].home = home;
        self.handle(slot)
    }

    /// The entry for the file with these shapes, unless it declares none.
    pub fn file_of(&mut self, shapes: &Arc<DeclaredShapes>) -> Option<&mut WeightFile> {
        if !shapes.0.is_empty() && !self.files.iter().any(|file| Arc::ptr_eq(&file.shapes, shapes)) {
            self.files.push(WeightFile { shapes: shapes.clone(), weights: FxHashSet::default() });
        }
        self.files.iter_mut().find(|file| Arc::ptr_eq(&file.shapes, shapes))
    }

    pub fn handle(&self, slot: SlotId) -> Handle {
        Handle { recorder: self.id, slot: slot.raw() }
    }

    /// The slot of a value that may be read here.
    pub fn try_slot(&self, handle: Handle, site: Site) -> Result<SlotId> {
        let slot = SlotId::from_raw(handle.slot);
        let fault = match handle {
            Handle::ABSENT => "`Absent` stands where a value is needed",
            Handle::NOT_ASKED_FOR => "this output was not asked for; add its position to `outputs_at`",
            Handle { recorder: 0, .. } => "this value was never set, or was made outside `main_graph` and `eager`",
            _ if handle.recorder != self.id => "this value belongs to another trace or `eager` scope",
            _ if !self.open_scopes.contains(&self.slots[slot].scope) => {
                "this value was made inside a subgraph's closure; return it from the closure to use it outside"
            }
            _ => return Ok(slot),
        };
        bail!(Source, "{site}: {fault}")
    }

    pub fn slot(&mut self, handle: Handle, site: Site) -> Option<SlotId> {
        self.try_slot(handle, site).map_err(|error| self.fail(error)).ok()
    }

    pub fn fail(&mut self, error: Error) {
        self.error.get_or_insert(error);
    }
}
