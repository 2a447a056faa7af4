//! Builds up one node before it is recorded. All but the thinnest layer is not generic, so that source compiles fast.

use std::borrow::Cow;

use super::{
    operand::Subgraph,
    recorder::{self, Handle, Recorded, RecordedAttribute, RecordedBody, SlotSource},
    value::Value,
};
use crate::{
    Error, Kind, Result, ValueType,
    graph::{BodyDeclarations, Constant, Op, Site, Stored},
    schema::{Form, Presence, table},
};

/// The type that source gives an output, or `None` for an output that it does not ask for.
pub(super) type OutputClaim = Option<Option<ValueType>>;

pub(crate) struct Draft(Recorded);

impl Draft {
    /// A call of the operator in this row of the table.
    #[track_caller]
    pub fn new(row: usize) -> Self {
        Self::of(Op::Known(table::at(row)), false)
    }

    /// A call of an operator at the opset of the rest of the graph, written as it is at opset 7.
    #[track_caller]
    pub(super) fn floating(name: &'static str) -> Self {
        let schema = table::find("", name, 7).expect("the shorthands use operators of opset 7");
        Self::of(Op::Known(schema), true)
    }

    #[track_caller]
    pub(super) fn of(op: Op, floating: bool) -> Self {
        let site = Site::caller();
        Self(Recorded { op, floating, inputs: Vec::new(), attributes: Vec::new(), outputs: Vec::new(), site })
    }

    /// A copy of the node that made a value. A setter changes the copy, so other uses of the value stay as they are.
    #[track_caller]
    pub(super) fn copy_of(handle: Handle) -> Self {
        let site = Site::caller();
        let node = recorder::with(|recorder| {
            let slot = recorder.slot(handle, site)?;
            let SlotSource::Node(node) = recorder.slots[slot].source else { return None };
            Some(recorder.nodes[node].clone())
        });
        // Without a node, either an error has been noted or nothing is being recorded.
        node.map_or_else(|| Self::floating("Identity"), Self)
    }

    pub fn input(mut self, slot: usize, handle: Handle) -> Self {
        let Self(Recorded { inputs, site, .. }) = &mut self;
        if inputs.len() <= slot {
            inputs.resize(slot + 1, None);
        }
        inputs[slot] = recorder::with(|recorder| recorder.slot(Some(handle).filter(|h| *h != Handle::ABSENT)?, *site));
        self
    }

    pub fn inputs(self, first: usize, handles: Vec<Handle>) -> Self {
        (first..).zip(handles).fold(self, |draft, (slot, handle)| draft.input(slot, handle))
    }

    pub fn int(self, name: &'static str, value: i64) -> Self {
        self.attribute(name, Form::Int, Ok(Constant::literal(Stored::ints(Vec::new(), &[value]))))
    }

    pub fn float(self, name: &'static str, value: f32) -> Self {
        self.attribute(name, Form::Float, Ok(Constant::literal(Stored::floats(Vec::new(), &[value]))))
    }

    pub fn attribute(self, name: impl Into<Cow<'static, str>>, form: Form, constant: Result<Constant>) -> Self {
        self.data_attribute(name.into(), form, constant)
    }

    fn data_attribute(self, name: Cow<'static, str>, form: Form, constant: Result<Constant>) -> Self {
        let rank = usize::from(form.is_list() || form == Form::Encoded);
        match constant {
            Ok(constant) if form != Form::Tensor && constant.stored.shape.len() != rank => {
                let expected = if rank == 1 { "a list" } else { "a single value" };
                self.fail(error!(Source, "attribute `{name}` must be {expected}, not {}", constant.stored.describe()))
            }
            Ok(constant) => self.set(name, RecordedAttribute::Data(form, constant)),
            Err(error) => self.fail(error),
        }
    }

    pub fn graph<Params>(self, name: impl Into<Cow<'static, str>>, closure: impl Subgraph<Params>) -> Self {
        let mut body = open_scope();
        let results = closure.trace(&mut |claim| add_param(&mut body, claim));
        let body = close_scope(body, results, self.0.site);
        self.set(name.into(), RecordedAttribute::Graph(body))
    }

    /// Changes what the subgraph that was set last declares of its ports.
    pub(super) fn declare(mut self, change: impl FnOnce(&mut BodyDeclarations)) -> Self {
        let mut attributes = self.0.attributes.iter_mut().rev();
        let last = attributes
            .find_map(|(_, value)| if let RecordedAttribute::Graph(body) = value { Some(body) } else { None });
        let Some(body) = last else {
            return self.fail(error!(Source, "a shape or name is declared for a subgraph that has not been set yet"));
        };
        change(&mut body.shapes);
        self
    }

    /// Fills the inputs up with gaps.
    pub(super) fn input_count(mut self, count: usize) -> Self {
        let most = self.0.op.schema().map_or(self.0.inputs.len(), |schema| schema.inputs.len());
        if count > most.max(self.0.inputs.len()) {
            return self.fail(error!(Source, "the operator has {most} inputs, not {count}"));
        }
        self.0.inputs.resize(count.max(self.0.inputs.len()), None);
        self
    }

    fn set(mut self, name: Cow<'static, str>, value: RecordedAttribute) -> Self {
        self.0.attributes.retain(|(key, _)| *key != name);
        self.0.attributes.push((name, value));
        self
    }

    pub(super) fn fail(self, error: Error) -> Self {
        recorder::with(|recorder| recorder.fail(error!(Source, "{}: {error}", self.0.site)));
        self
    }

    /// Records the node with its first output and any others that it must have.
    pub fn record<K: Kind>(self) -> Value<K> {
        Value::from_handle(self.record_first(K::value_type()))
    }

    fn record_first(self, claim: Option<ValueType>) -> Handle {
        self.record_outputs(vec![Some(claim)])[0]
    }

    /// Records the node with these outputs and any others that it must have.
    pub(super) fn record_outputs(mut self, mut claims: Vec<OutputClaim>) -> Vec<Handle> {
        let formals = self.0.op.schema().map_or(&[][..], |schema| &schema.outputs);
        for (slot, _) in formals.iter().enumerate().filter(|(_, formal)| formal.presence == Presence::Required) {
            claims.resize(claims.len().max(slot + 1), None);
            claims[slot].get_or_insert(None);
        }
        let count = claims.len();
        let mut handles: Vec<Handle> = recorder::with(|recorder| {
            let (node, scope) = (recorder.nodes.next_idx(), recorder.scope());
            let slots = claims.into_iter().map(|claim| Some(recorder.add_slot(SlotSource::Node(node), claim?)));
            self.0.outputs = slots.collect();
            let handles =
                self.0.outputs.iter().map(|slot| slot.map_or(Handle::NOT_ASKED_FOR, |slot| recorder.handle(slot)));
            let handles = handles.collect();
            recorder.nodes.push(self.0);
            recorder.scopes[scope].push(node);
            handles
        });
        handles.resize(count, Handle::default());
        handles
    }
}

fn open_scope() -> RecordedBody {
    recorder::with(|recorder| {
        recorder.open_scopes.push(recorder.scopes.push(Vec::new()));
        RecordedBody { scope: recorder.scope(), ..RecordedBody::default() }
    })
}

fn add_param(body: &mut RecordedBody, claim: Option<ValueType>) -> Handle {
    recorder::with(|recorder| {
        let slot = recorder.add_slot(SlotSource::Param, claim);
        body.params.push(slot);
        recorder.handle(slot)
    })
}

fn close_scope(body: RecordedBody, results: Vec<Handle>, site: Site) -> RecordedBody {
    recorder::with(|recorder| {
        let results = results.into_iter().filter_map(|handle| recorder.slot(handle, site)).collect();
        recorder.open_scopes.pop();
        RecordedBody { results, ..body }
    })
}
