//! Plans the fields of `Inputs` and `Outputs`. PortFields that differ only in a number, as a cache's do, share a `Vec`.

use index_vec::IndexVec;
use rustc_hash::{FxHashMap, FxHashSet};

use super::{
    Style,
    tree::Uses,
    words::{Namespace, identifier},
};
use crate::{
    Port,
    graph::{Graph, ValueId},
};

/// The fields of `Inputs` and `Outputs`.
pub(super) struct PortFields {
    pub inputs: Side,
    pub outputs: Side,
    /// The field and the index in it of each value that is a port.
    pub input_places: FxHashMap<ValueId, Place>,
    pub output_places: FxHashMap<ValueId, Place>,
}

index_vec::define_index_type! {
    /// An index into [`Side::fields`].
    pub(super) struct PortFieldId = u32;
}

#[derive(Clone, Copy, PartialEq)]
pub(super) struct Place {
    pub field: PortFieldId,
    /// The index in the field, if that is a family.
    pub index: Option<usize>,
}

/// The fields of `Inputs`, or those of `Outputs`.
#[derive(Default)]
pub(super) struct Side {
    pub fields: IndexVec<PortFieldId, PortField>,
    /// The fields that are listed together: a single one, or families whose members alternate.
    pub rows: Vec<std::ops::Range<PortFieldId>>,
}

pub(super) struct PortField {
    pub name: String,
    /// The positions of its ports in the model.
    pub members: Vec<usize>,
    /// For a family, the name with `{}` in place of the index.
    pub template: Option<String>,
}

impl PortFields {
    pub fn of(graph: &Graph, style: Style) -> Self {
        let (inputs, outputs) = (Side::of(&graph.inputs, "input", style), Side::of(&graph.outputs, "output", style));
        let (mut input_places, mut output_places) = (FxHashMap::default(), FxHashMap::default());
        for (port, place) in inputs.places() {
            input_places.insert(graph.body.params[port], place);
        }
        for (port, place) in outputs.places() {
            // A value that is returned twice goes by its first place.
            if let Some(value) = graph.body.results[port].value() {
                output_places.entry(value).or_insert(place);
            }
        }
        Self { inputs, outputs, input_places, output_places }
    }

    /// Whether `next` is the input after `before` in a family.
    pub fn follows(&self, before: ValueId, next: ValueId) -> bool {
        match (self.input_places.get(&before), self.input_places.get(&next)) {
            (Some(&Place { field, index: Some(index) }), Some(place)) => {
                *place == Place { field, index: Some(index + 1) }
            }
            _ => false,
        }
    }

    /// Whether two of the values are members of one family.
    pub fn spans_a_family(&self, values: &[Uses]) -> bool {
        [&self.input_places, &self.output_places].iter().any(|places| {
            let mut seen = FxHashSet::default();
            values.iter().filter_map(|(value, _)| places.get(value)).any(|place| !seen.insert(place.field))
        })
    }

    pub fn is_in_family(&self, value: ValueId) -> bool {
        self.input_places.get(&value).or(self.output_places.get(&value)).is_some_and(|place| place.index.is_some())
    }

    /// The name of the field that a value is, or is in.
    pub fn field_name(&self, value: ValueId) -> Option<&str> {
        if let Some(place) = self.input_places.get(&value) {
            return Some(&self.inputs.fields[place.field].name);
        }
        Some(&self.outputs.fields[self.output_places.get(&value)?.field].name)
    }
}

impl Side {
    fn of(ports: &[Port], noun: &str, style: Style) -> Self {
        let (mut side, mut names, mut position) = (Self::default(), Namespace::new("_", []), 0);
        while position < ports.len() {
            let family = families(&ports[position..]).filter(|_| style == Style::Structured);
            let (templates, count) =
                family.map_or((vec![None], 1), |(all, count)| (all.into_iter().map(Some).collect(), count));
            let width = templates.len();
            side.rows.push(side.fields.next_idx()..side.fields.next_idx() + width);
            for (column, template) in templates.into_iter().enumerate() {
                let name = names.take(&[identifier(template.as_ref().unwrap_or(&ports[position].name), noun)]);
                let members = (0..count).map(|index| position + index * width + column).collect();
                side.fields.push(PortField { name, members, template });
            }
            position += width * count;
        }
        side
    }

    /// The position of each port in the model, with its place.
    fn places(&self) -> Vec<(usize, Place)> {
        let mut places = Vec::new();
        for (field, PortField { members, template, .. }) in self.fields.iter_enumerated() {
            for (index, &port) in members.iter().enumerate() {
                places.push((port, Place { field, index: template.is_some().then_some(index) }));
            }
        }
        places
    }
}

/// The templates of the families that alternate from the first port on, and their common length.
fn families(ports: &[Port]) -> Option<(Vec<String>, usize)> {
    /// A cache has two or four tensors for each layer. The bound leaves room, and keeps the search linear.
    const MOST_FAMILIES: usize = 8;
    let template = |port: &Port| {
        let (before, after) = port.name.split_once('0').filter(|_| !port.name.contains("{}"))?;
        Some(format!("{before}{{}}{after}"))
    };
    let templates: Vec<String> = ports.iter().take(MOST_FAMILIES).map_while(template).collect();
    let is_row = |(index, row): &(usize, &[Port])| {
        row.iter().zip(&templates).zip(ports).all(|((port, template), first)| {
            port.name == template.replacen("{}", &index.to_string(), 1)
                && (&port.kind, &port.shape) == (&first.kind, &first.shape)
        })
    };
    let count = ports.chunks_exact(templates.len().max(1)).enumerate().take_while(is_row).count();
    // A few numbered operands are not a list, but two layers of keys and values are.
    (count > 1 && count * templates.len() >= 4).then_some((templates, count))
}
