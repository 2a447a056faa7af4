//! Counts the parameters and the multiply-adds of each module, for `inspect`.

mod products;

use std::sync::Arc;

use rustc_hash::FxHashMap;
use serde_json::{Value as Json, json};

use super::{made_up::layouts::KnownSizes, side::Places};
use crate::{
    Dim, Result, Shape,
    graph::{
        Body, Graph, Node, Stored,
        modules::{self, LayerSum, LayerSums},
    },
    infer::{Inference, Size},
};

/// A longer formula tells a reader nothing.
const LONGEST_FORMULA: usize = 120;

pub(crate) struct Costs {
    rows: Vec<LayerSum<Cost>>,
    /// Whether there are products in a branch or a loop.
    has_subgraphs: bool,
}

#[derive(Clone)]
struct Cost {
    parameters: u128,
    multiply_adds: Size,
}

impl Default for Cost {
    fn default() -> Self {
        Self { parameters: 0, multiply_adds: Size::Number(0) }
    }
}

impl Costs {
    /// `dims` give sizes to named dimensions of the inputs.
    pub fn of(graph: &Graph, places: &Places, dims: &[(String, usize)]) -> Result<Self> {
        let (known, mut sized) = (KnownSizes::of(&graph.inputs, &Vec::new(), dims)?, graph.clone());
        for port in &mut sized.inputs {
            let fix = |dim: &Dim| match dim {
                Dim::Named(name) if let Some(size) = known.0.get(name) => Dim::Fixed(*size),
                _ => dim.clone(),
            };
            port.shape = Shape(port.shape.dims().map(|dims| dims.iter().map(fix).collect()));
        }
        let inference = Inference::of(&sized);
        let mut count = Count {
            inference: &inference,
            places,
            uncounted: parameters_of_weights(graph),
            items: Vec::new(),
            has_subgraphs: false,
        };
        count.body(&graph.body, true);
        let add = |sum: &mut Cost, cost: &Cost| {
            *sum = Cost {
                parameters: sum.parameters + cost.parameters,
                multiply_adds: &sum.multiply_adds + &cost.multiply_adds,
            }
        };
        Ok(Self { rows: LayerSums::of(&count.items, add).rows(), has_subgraphs: count.has_subgraphs })
    }

    pub fn lines(&self) -> Vec<String> {
        let name = |row: &LayerSum<Cost>| modules::shown_in_tree(&row.path, row.depth, row.instances);
        let width = self.rows.iter().map(|row| name(row).chars().count()).max().unwrap_or(0).min(LONGEST_FORMULA);
        let mut lines = vec![format!("{:>12}  {:<width$}  multiply-adds", "parameters", "module")];
        let mut has_gaps = false;
        for row in &self.rows {
            let formula = formula(&row.sum.multiply_adds).filter(|formula| formula.len() <= LONGEST_FORMULA);
            has_gaps |= formula.is_none();
            lines.push(format!(
                "{:>12}  {:<width$}  {}",
                row.sum.parameters,
                name(row),
                formula.as_deref().unwrap_or("?")
            ));
        }
        if has_gaps {
            lines.push(
                "A `?` depends on data, or has a long formula; --dim NAME=N gives an input's dimension a size.".into(),
            );
        }
        if self.has_subgraphs {
            lines.push(
                "The multiply-adds are those of one turn of a loop, and of the branch with more products.".into(),
            );
        }
        lines
    }

    pub fn as_json(&self) -> Json {
        let row = |LayerSum { path, depth, instances, sum }: &LayerSum<Cost>| {
            let multiply_adds =
                sum.multiply_adds.number().map_or_else(|| json!(formula(&sum.multiply_adds)), Json::from);
            let parameters = u64::try_from(sum.parameters).ok();
            json!({ "module": path, "depth": depth, "instances": instances, "parameters": parameters, "multiply_adds": multiply_adds })
        };
        self.rows.iter().map(row).collect()
    }
}

fn formula(size: &Size) -> Option<String> {
    size.is_known().then(|| size.to_string().escape_debug().to_string())
}

struct Count<'a> {
    inference: &'a Inference,
    places: &'a Places,
    /// A weight counts for the first module that reads it.
    uncounted: FxHashMap<*const Stored, u128>,
    items: Vec<(&'a str, Cost)>,
    has_subgraphs: bool,
}

impl Count<'_> {
    fn body(&mut self, body: &Body, runs: bool) {
        for node in &body.nodes {
            let parameters = node.constants().filter_map(|own| self.uncounted.remove(&Arc::as_ptr(&own.stored))).sum();
            let multiply_adds = products::multiply_adds(node, self.inference).filter(|_| runs);
            if parameters > 0 || multiply_adds.is_some() {
                let cost = Cost { parameters, multiply_adds: multiply_adds.unwrap_or(Size::Number(0)) };
                self.items.push((node.first_output().map_or("", |output| &self.places[output]), cost));
            }
            let heaviest =
                node.bodies().max_by_key(|inner| count_products(inner)).filter(|inner| count_products(inner) > 0);
            self.has_subgraphs |= heaviest.is_some();
            for inner in node.bodies() {
                let is_counted = !node.op.is("If") || heaviest.is_some_and(|heaviest| std::ptr::eq(heaviest, inner));
                self.body(inner, runs && is_counted);
            }
        }
    }
}

/// Only one of a weight's readers may know that it is packed.
fn parameters_of_weights(graph: &Graph) -> FxHashMap<*const Stored, u128> {
    let mut counts = FxHashMap::default();
    graph.body.for_each_node(&mut |node| {
        for weight in node.constants().filter(|constant| !constant.is_literal()) {
            let count = counts.entry(Arc::as_ptr(&weight.stored)).or_default();
            *count = products::parameters(node, weight).max(*count);
        }
    });
    counts
}

fn count_products(body: &Body) -> usize {
    let mut count = 0;
    body.for_each_node(&mut |node: &Node| count += usize::from(products::is_product(node)));
    count
}
