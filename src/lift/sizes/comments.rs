//! Words the shapes that go into a module and come out of it, so that the sentence holds for every instance.

use rustc_hash::{FxHashMap, FxHashSet};

use super::{Sizes, ties::Slot};
use crate::{
    ElementType, ValueType,
    graph::{Graph, ValueId},
    infer::{Inference, Size},
    lift::{
        blueprint::{Blueprint, Definition},
        conventions::slots,
        module::{Cell, is_uniform},
        tree::ClassId,
    },
};

/// A longer comment would not fit its line.
const LONGEST: usize = 122;
/// More shapes than this do not fit a line, or tell a reader little by their places.
const MOST_SHAPES: usize = 5;
/// A size may be up to this many times a parameter, or the other way round.
const LARGEST_MULTIPLE: i64 = 4;
const UNKNOWN: &str = "_";

/// The words for a model's open sizes, and for a batch that it has fixed.
#[derive(Default)]
pub(super) struct OpenSizes {
    by_name: FxHashMap<String, String>,
    by_class: FxHashMap<Slot, String>,
    fixed_batches: FxHashSet<Slot>,
    /// Whether the model calls an open size its batch, so that a leading 1 is something else.
    has_open_batch: bool,
}

impl OpenSizes {
    pub fn of(graph: &Graph, shapes: &Inference, survey: &super::Survey) -> Self {
        let mut open = Self::default();
        let sizes = |input: ValueId| shapes.values[input].sizes.as_deref().unwrap_or_default();
        let mut taken: FxHashSet<&str> =
            graph.body.params.iter().flat_map(|&input| sizes(input)).filter_map(Size::name).collect();
        for &input in &graph.body.params {
            for (axis, (size, &slot)) in sizes(input).iter().zip(&survey.values[input].axes).enumerate() {
                let class = survey.ties.root(slot);
                let Some(name) = size.name() else {
                    open.fixed_batches.extend((axis == 0 && sizes(input).len() > 1).then_some(class));
                    continue;
                };
                let word = open.by_name.entry(name.into()).or_insert_with(|| {
                    let by_layout = || by_layout(graph, input, sizes(input), axis).filter(|word| taken.insert(word));
                    Some(name).filter(|name| is_plain(name)).or_else(by_layout).unwrap_or(UNKNOWN).into()
                });
                open.by_class.entry(class).or_insert_with(|| word.clone());
            }
        }
        open.has_open_batch = open.by_name.values().any(|word| word.contains("batch"));
        open
    }

    /// A name, or a short sum of names.
    fn word(&self, size: &Size) -> Option<String> {
        const LONGEST_SUM: usize = 40;
        let text = size.name().map_or_else(|| size.to_string(), str::to_owned);
        let word = |part: &str| self.by_name.get(part).filter(|word| *word != UNKNOWN).cloned();
        let sum = word(&text).or_else(|| Some(text.split(" + ").map(word).collect::<Option<Vec<_>>>()?.join(" + ")));
        sum.filter(|sum| sum.len() <= LONGEST_SUM)
    }
}

/// Exporters number the names that they make up, and people do not.
fn is_plain(name: &str) -> bool {
    const LONGEST_NAME: usize = 32;
    let has_plain_characters = name.chars().all(|c| c.is_ascii_alphabetic() || c == '_');
    has_plain_characters && name.starts_with(|c: char| c.is_ascii_alphabetic()) && name.len() <= LONGEST_NAME
}

/// The word for an axis of the first input, where that has the layout of a batch of images or of token ids.
fn by_layout(graph: &Graph, input: ValueId, sizes: &[Size], axis: usize) -> Option<&'static str> {
    let element = graph.values[input].kind.as_ref().and_then(ValueType::tensor_element);
    let words: &[&str] = match sizes {
        _ if input != graph.body.params[0] => &[],
        [_, Size::Number(1 | 3), _, _] => &["batch", UNKNOWN, "height", "width"],
        [_, _] if matches!(element, Some(ElementType::I32 | ElementType::I64)) => &["batch", "sequence"],
        [_, _, ..] => &["batch"],
        _ => &[],
    };
    words.get(axis).copied()
}

/// The same value of each instance.
type Column = Vec<ValueId>;

struct Writer<'a, 'g> {
    blueprint: &'a Blueprint<'a, 'g>,
    sizes: &'a Sizes,
    /// The name of each parameter that is a size, with its number in each instance.
    parameters: Vec<(&'a str, Vec<i64>)>,
}

/// The comment, unless nothing is known that it could say.
pub(in crate::lift) fn of_module(blueprint: &Blueprint, class: ClassId, definition: &Definition) -> Option<String> {
    let (tree, module, names) = (blueprint.tree, &blueprint.modules[class], &definition.names);
    let interfaces = || tree.classes[class].iter().map(|&unit| &tree.units[unit].interface);
    let (convention, mut inputs, mut input_names) = (&blueprint.conventions[class], Vec::new(), Vec::new());
    for (slot, &variable) in convention.arguments.iter().zip(&definition.function.inputs) {
        if Some(module.inputs[slot.first()]) != tree.flag {
            inputs.push(
                interfaces()
                    .map(|interface| Some(interface.inputs.get(slot.first())?.0))
                    .collect::<Option<Column>>()?,
            );
            input_names.push(names.variables[variable].as_str());
        }
    }
    let output =
        |slot: &slots::Slot| interfaces().map(|interface| Some(interface.outputs.get(slot.first())?.0)).collect();
    let outputs: Vec<Column> = convention.results.iter().map(output).collect::<Option<_>>()?;

    let mut writer = Writer { blueprint, sizes: &blueprint.sizes, parameters: Vec::new() };
    for (name, parameter) in names.parameters.iter().zip(&module.parameters).filter(|(_, own)| own.is_size) {
        let numbers: Option<Vec<i64>> = parameter.column.iter().map(Cell::number).collect();
        writer.parameters.extend(numbers.map(|numbers| (&**name, numbers)));
    }
    let is_short = |text: &String| text.lines().all(|line| line.len() <= LONGEST);
    writer
        .whole(&input_names, &inputs, &outputs)
        .filter(is_short)
        .or_else(|| writer.in_two_lines(&inputs, &outputs).filter(is_short))
        .or_else(|| writer.of_main_values(input_names.first()?, &inputs, &outputs).filter(is_short))
}

impl Writer<'_, '_> {
    fn whole(&self, names: &[&str], inputs: &[Column], outputs: &[Column]) -> Option<String> {
        if inputs.len() + outputs.len() > MOST_SHAPES {
            return None;
        }
        if let ([input, others @ ..], [output]) = (inputs, outputs)
            && self.are_same(input, output)
        {
            let other = |(name, own): (&&str, &Column)| format!("`{name}` as {}", self.shape(own));
            let others = listed(&names[1..].iter().zip(others).map(other).collect::<Vec<_>>());
            return Some(format!(
                "{} to the same{}.",
                self.shape(input),
                others.map_or(String::new(), |others| format!(", with {others}"))
            ));
        }
        let [inputs, outputs] =
            [inputs, outputs].map(|side| side.iter().map(|own| self.shape(own)).collect::<Vec<_>>());
        let sentence = match (listed(&inputs), listed(&outputs)?) {
            (Some(inputs), outputs) => format!("{inputs} to {outputs}."),
            (None, outputs) => format!("Gives {outputs}."),
        };
        Some(sentence).filter(|_| inputs.iter().chain(&outputs).any(|shape| shape != "`[..]`"))
    }

    fn in_two_lines(&self, inputs: &[Column], outputs: &[Column]) -> Option<String> {
        let shapes = |side: &[Column]| {
            let shapes: Vec<String> = side.iter().take(MOST_SHAPES).map(|own| self.shape(own)).collect();
            listed(&shapes).filter(|_| side.len() <= MOST_SHAPES && shapes.iter().any(|shape| shape != "`[..]`"))
        };
        Some(format!("Takes {}.\nGives {}.", shapes(inputs)?, shapes(outputs)?))
    }

    /// Speaks only of the first input and the first result.
    fn of_main_values(&self, name: &str, inputs: &[Column], outputs: &[Column]) -> Option<String> {
        let (input, first) = (&inputs[0], outputs.first()?);
        let output = if self.are_same(input, first) { "the same".into() } else { self.shape(first) };
        let input = Some(self.shape(input)).filter(|input| input != "`[..]`" || output != "`[..]`")?;
        Some(format!(
            "`{name}` as {input} to {output}{}.",
            if outputs.len() > 1 { ", and further results" } else { "" }
        ))
    }

    fn axes(&self, value: ValueId) -> Option<&[Slot]> {
        self.blueprint.tree.shapes.values[value].sizes.as_ref().map(|_| &self.sizes.survey.values[value].axes[..])
    }

    fn are_same(&self, left: &Column, right: &Column) -> bool {
        let ties = &self.sizes.survey.ties;
        left.iter().zip(right).all(|(&left, &right)| match (self.axes(left), self.axes(right)) {
            (Some(a), Some(b)) => a.len() == b.len() && a.iter().zip(b).all(|(&a, &b)| ties.are_same(a, b)),
            _ => false,
        })
    }

    /// Shapes of different ranks are compared from their ends.
    fn shape(&self, column: &Column) -> String {
        let ranks: Option<Vec<usize>> = column.iter().map(|&value| Some(self.axes(value)?.len())).collect();
        let Some(ranks) = ranks else { return "`[..]`".into() };
        let least = ranks.iter().copied().min().unwrap_or(0);
        let at = |back: usize| column.iter().zip(&ranks).map(|(&value, rank)| (value, rank - back)).collect::<Vec<_>>();
        let mut words: Vec<String> = (1..=least).rev().map(|back| self.axis(&at(back))).collect();
        if !is_uniform(&ranks) {
            words = ["..".into()].into_iter().chain(words.into_iter().skip_while(|word| word == UNKNOWN)).collect();
        }
        format!("`[{}]`", words.join(", "))
    }

    fn axis(&self, column: &[(ValueId, usize)]) -> String {
        let mut words: Vec<String> = column.iter().map(|&(value, axis)| self.word(value, axis)).collect();
        if is_uniform(&words) {
            return words.swap_remove(0);
        }
        let number = |&(value, axis): &(ValueId, usize)| self.sizes.of_axis(value, axis)?.number();
        let numbers: Option<Vec<i64>> = column.iter().map(number).collect();
        numbers.and_then(|numbers| self.by_parameter(&numbers)).unwrap_or(UNKNOWN.into())
    }

    fn by_parameter(&self, numbers: &[i64]) -> Option<String> {
        let is_multiple = |whole: &[i64], count: i64, part: &[i64]| {
            whole.iter().zip(part).all(|(a, b)| b.checked_mul(count) == Some(*a))
        };
        for count in 1..=LARGEST_MULTIPLE {
            for (name, own) in &self.parameters {
                if is_multiple(numbers, count, own) {
                    return Some(if count == 1 { name.to_string() } else { format!("{count} * {name}") });
                } else if is_multiple(own, count, numbers) {
                    return Some(format!("{name} / {count}"));
                }
            }
        }
        None
    }

    /// A batch that the model has fixed is not given as a number, so that opening it leaves the comment true.
    fn word(&self, value: ValueId, axis: usize) -> String {
        let (open, survey) = (&self.sizes.open, &self.sizes.survey);
        let class = survey.ties.root(survey.values[value].axes[axis]);
        let is_batch = open.fixed_batches.contains(&class);
        match self.sizes.of_axis(value, axis) {
            Some(Cell::Int(1)) if axis == 0 && is_batch && !open.has_open_batch => "batch".into(),
            Some(Cell::Int(1)) if axis == 0 && !open.fixed_batches.is_empty() => UNKNOWN.into(),
            Some(Cell::Int(_)) if is_batch => UNKNOWN.into(),
            Some(Cell::Int(number)) => number.to_string(),
            Some(Cell::Size(_, phrase)) => {
                // The source has no constant that only comments would use, so that one is a plain word.
                let is_declared = phrase.names().iter().all(|size| self.blueprint.constants.contains(size));
                if is_declared { phrase.to_string() } else { phrase.to_string().to_lowercase() }
            }
            _ => {
                let size = self.blueprint.tree.shapes.values[value].sizes.as_ref().map(|sizes| &sizes[axis]);
                let word = size.and_then(|size| open.word(size));
                word.or_else(|| open.by_class.get(&class).cloned()).unwrap_or(UNKNOWN.into())
            }
        }
    }
}

fn listed(items: &[String]) -> Option<String> {
    match items.split_last()? {
        (only, []) => Some(only.clone()),
        (last, others) => Some(format!("{} and {last}", others.join(", "))),
    }
}
