//! Decides which sets of inputs to make up for a model.

use rustc_hash::FxHashMap;

use super::{
    DataSet,
    domains::{Threshold, domains, thresholds},
    layouts::{KnownSizes, Sizes},
    values::{LARGEST_AIMED_SIZE, Maker, Recipe},
};
use crate::{
    Datum, Dim, ElementType, Port, Result, Shape, ValueType, error::quoted, graph::Graph, runtime::Named,
    types::element_count,
};

/// The thresholds that get sets of their own. Those that only the source has come first.
const MOST_THRESHOLDS: usize = 12;
/// The recorded sets whose shapes are filled with other values.
const MOST_RECORDS: usize = 3;
/// A variant of the sizes is left out if an input would grow past this many elements, or an open size past the second.
const LARGEST_VARIANT: usize = 1 << 22;
const LARGEST_SIZE: usize = 2048;
/// An open size may grow this far where an edited source compares with it.
const LARGEST_NEW_SIZE: usize = 8193;
/// Sizes stay this small where tokens decide others, as in speech synthesis: each may become thousands of samples.
const LARGEST_EXPANDING_SIZE: usize = 16;
/// A recorded input with no more elements is a setting, such as a sample rate, and is kept.
const LARGEST_SETTING: usize = 4;

pub(in crate::runner) struct Plan {
    /// The original's inputs, with the sizes that the source has fixed.
    pub ports: Vec<Port>,
    /// The inputs that the user has given.
    pub given: Named<'static>,
    known: KnownSizes,
    maker: Maker,
    thresholds: Vec<Threshold>,
    /// The thresholds that only the source has and, after any edit, all that are about sizes.
    new_thresholds: Vec<Threshold>,
}

/// The shape of each input, and the inputs that are not made up.
#[derive(Clone)]
pub(in crate::runner) struct Layout {
    pub shapes: Vec<Vec<usize>>,
    pub kept: Named<'static>,
}

/// A recipe, with the layouts to try it in until the original runs.
pub(in crate::runner) struct Trial {
    pub recipe: Recipe,
    pub layouts: Vec<Layout>,
}

impl Plan {
    pub fn new(
        original: &Graph,
        source: &Graph,
        is_same_graph: bool,
        given: Named<'static>,
        dims: &[(String, usize)],
    ) -> Result<Self> {
        let mut known = KnownSizes::of(&original.inputs, &given, dims)?;
        let edited: FxHashMap<&str, &Port> = source.inputs.iter().map(|port| (&*port.name, port)).collect();
        let mut ports = original.inputs.clone();
        for port in &mut ports {
            if let Some(edited) = edited.get(&*port.name) {
                narrow(port, edited, &mut known);
            }
        }
        let (usual, mut all) = (thresholds(original), Vec::new());
        let mut new_thresholds = thresholds(source);
        new_thresholds.retain(|own| !usual.contains(own));
        if !is_same_graph {
            new_thresholds.extend(usual.iter().filter(|own| matches!(own, Threshold::Size(_))).cloned());
        }
        for threshold in new_thresholds.iter().chain(&usual).cloned() {
            if all.len() < MOST_THRESHOLDS && !all.contains(&threshold) {
                all.push(threshold);
            }
        }
        Ok(Self { ports, given, known, maker: Maker { domains: domains(original) }, thresholds: all, new_thresholds })
    }

    pub fn layout(&self, sizes: Sizes) -> Layout {
        Layout {
            shapes: self.ports.iter().map(|port| self.known.shape(port, sizes)).collect(),
            kept: self.given.clone(),
        }
    }

    pub fn like_records(&self, records: &[DataSet]) -> Vec<Layout> {
        records.iter().filter_map(|set| self.like_record(set)).take(MOST_RECORDS).collect()
    }

    /// The shapes and settings of a recorded set, unless the user has asked for others.
    fn like_record(&self, set: &DataSet) -> Option<Layout> {
        let mut layout = Layout { shapes: Vec::new(), kept: self.given.clone() };
        for (port, (name, datum)) in self.ports.iter().zip(&set.inputs) {
            let shape = if let Datum::Tensor(tensor) = datum { tensor.shape().to_vec() } else { Vec::new() };
            let contradicts = |(dim, size): (&Dim, &usize)| matches!(dim, Dim::Named(name) if self.known.0.get(name).is_some_and(|known| known != size));
            if port.shape.dims().unwrap_or_default().iter().zip(&shape).any(contradicts) {
                return None;
            }
            let is_index = self.maker.domains.get(name).is_some_and(|domain| domain.rows.is_some());
            let is_setting = shape.len() < 2 && element_count(&shape) <= Some(LARGEST_SETTING) && !is_index;
            if is_setting && self.given.iter().all(|(given, _)| given != name) {
                layout.kept.push((name.clone(), datum.clone()));
            }
            layout.shapes.push(shape);
        }
        Some(layout)
    }

    pub fn trials(&self, recorded: &[Layout], sizes: Option<Sizes>) -> Vec<Trial> {
        let mut trials = Vec::new();
        let mut add = |recipe: Recipe, layouts: &[&Layout]| {
            trials.push(Trial { recipe, layouts: layouts.iter().map(|&layout| layout.clone()).collect() })
        };
        let plain = sizes.map(|sizes| self.layout(sizes));
        let Some(first) = plain.as_ref().or(recorded.first()) else { return Vec::new() };
        add(Recipe::tame(), &[first]);
        if first.kept.len() == self.ports.len() && recorded.len() < 2 {
            return trials;
        }
        for layout in recorded {
            Recipe::all().into_iter().for_each(|recipe| add(recipe, &[layout]));
        }
        if let Some(sizes) = sizes {
            let variants: Vec<Layout> = sizes.variants().iter().filter_map(|&sizes| self.variant(sizes)).collect();
            // Each recipe runs at the plain sizes, and at one variant of them.
            for (position, recipe) in Recipe::all().into_iter().enumerate() {
                add(recipe.clone(), &[first]);
                if let Some(variant) =
                    variants.get(position % variants.len().max(1)).filter(|variant| variant.shapes != first.shapes)
                {
                    add(recipe, &[variant]);
                }
            }
        }
        let varied = Recipe::all().swap_remove(1);
        for threshold in &self.thresholds {
            match (threshold, sizes) {
                (Threshold::Value(input, value), _) => {
                    for value in self.around(input, *value) {
                        let name = format!("{value} in {}", quoted(input));
                        let recipe = Recipe { name, aim: Some((input.clone(), value)), ..varied.clone() };
                        add(recipe, &[first].into_iter().chain(recorded).collect::<Vec<_>>());
                    }
                }
                (&Threshold::Size(size), Some(sizes)) => {
                    for size in [size, size.saturating_add(1)].into_iter().filter(|size| *size > 0) {
                        for sizes in [Sizes::plain(size), Sizes { batch: size, ..sizes }] {
                            if let Some(layout) = self.variant(sizes).filter(|layout| layout.shapes != first.shapes) {
                                add(varied.clone(), &[&layout]);
                            }
                        }
                    }
                }
                (Threshold::Size(_), None) => {}
            }
        }
        trials
    }

    fn variant(&self, sizes: Sizes) -> Option<Layout> {
        let is_small = |shape: &Vec<usize>| element_count(shape).is_some_and(|count| count <= LARGEST_VARIANT);
        let sets_sizes = self.maker.domains.values().any(|domain| domain.sets_sizes && domain.rows.is_some());
        let size = sizes.open.max(sizes.batch);
        let is_new =
            [size, size.saturating_sub(1)].iter().any(|&size| self.new_thresholds.contains(&Threshold::Size(size)));
        let largest = match (sets_sizes, is_new) {
            (true, _) => LARGEST_EXPANDING_SIZE,
            (false, true) => LARGEST_NEW_SIZE,
            (false, false) => LARGEST_SIZE,
        };
        Some(self.layout(sizes)).filter(|layout| size <= largest && layout.shapes.iter().all(is_small))
    }

    /// Names the numbers that an edited source compares with, and that no set goes past.
    pub fn remark_on_unreached_thresholds(&self) -> Option<String> {
        let mut unreached = Vec::new();
        for threshold in &self.new_thresholds {
            let is_planned = self.thresholds.contains(threshold);
            match threshold {
                Threshold::Size(size)
                    if !is_planned || self.variant(Sizes::plain(size.saturating_add(1))).is_none() =>
                {
                    unreached.push(format!("a size of {size}"));
                }
                Threshold::Value(input, value) => {
                    let sets_sizes = self.maker.domains.get(input).is_some_and(|domain| domain.sets_sizes);
                    if !is_planned || sets_sizes && *value >= LARGEST_AIMED_SIZE as f64 {
                        unreached.push(format!("{value} in {}", quoted(input)));
                    }
                }
                Threshold::Size(_) => {}
            }
        }
        unreached.dedup();
        (!unreached.is_empty())
            .then(|| format!("the source compares with {}, which no set went past", unreached.join(", ")))
    }

    pub fn has_integers(&self) -> bool {
        self.ports
            .iter()
            .any(|port| !port.kind.as_ref().and_then(ValueType::tensor_element).is_some_and(ElementType::is_float))
    }

    /// A value and its neighbours, as the type of an input tells them apart.
    fn around(&self, input: &str, value: f64) -> [f64; 3] {
        let kind =
            self.ports.iter().find(|port| port.name == input).and_then(|port| port.kind.as_ref()?.tensor_element());
        let step = if kind.is_some_and(|element| element.is_float()) { value.abs().max(1.0) / 2.0 } else { 1.0 };
        [value - step, value, value + step]
    }

    pub fn make(&self, layout: &Layout, recipe: &Recipe) -> Result<Named<'static>> {
        self.maker.inputs(&self.ports, &layout.shapes, &layout.kept, recipe)
    }
}

/// Gives a port the sizes that the source has fixed where the original leaves them open.
fn narrow(port: &mut Port, edited: &Port, known: &mut KnownSizes) {
    let (Some(dims), Some(edited)) = (port.shape.dims(), edited.shape.dims()) else {
        port.shape = if port.shape == Shape::ANY { edited.shape.clone() } else { port.shape.clone() };
        return;
    };
    let fixed = |dim: &Dim| if let Dim::Fixed(size) = dim { Some(*size) } else { None };
    if dims.len() == edited.len() {
        known.learn(port, edited.iter().map(fixed));
        let narrowed = dims
            .iter()
            .zip(edited)
            .map(|(own, edited)| if fixed(own).is_none() && fixed(edited).is_some() { edited } else { own });
        port.shape = Shape(Some(narrowed.cloned().collect()));
    }
}
