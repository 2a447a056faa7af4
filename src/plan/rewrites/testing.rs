//! Runs a seeded graph beside its rewritten form.
//!
//! The environment variable `REWRITE_DEVICE` selects the device of the rewritten graph.

use std::{ops::Range, sync::Arc};

use rustc_hash::FxHashMap;

use crate::{
    Device, Options, Plan, Result, Shape, Tensor,
    graph::{Stored, sample},
    plan::apply::hash_of_weights,
    runtime::{Engine, Placing},
};

/// `RANDOM_MODELS` in the environment asks for more.
const CASES: u64 = 60;

pub(super) struct Case(fastrand::Rng);

pub(super) fn for_each_case(check: impl Fn(&mut Case)) {
    let count = std::env::var("RANDOM_MODELS").map_or(CASES, |count| count.parse().unwrap());
    (0..count).for_each(|seed| check(&mut Case::with_seed(seed)));
}

/// A product with a matrix in one of its spellings, and the sizes of its input before the last.
pub(super) fn linear(case: &mut Case, inputs: usize, outputs: usize) -> (String, Vec<usize>) {
    let (batch, rows) = (case.size(0..4), case.size(0..9));
    match case.size(0..4) {
        0 => (format!("x: [b, n, {inputs}]; y = MatMul(x, w[{inputs}, {outputs}])"), vec![batch, rows]),
        1 => {
            (format!("x: [b, n, {inputs}]; t = Transpose(w[{outputs}, {inputs}]); y = MatMul(x, t)"), vec![batch, rows])
        }
        2 => (format!("x: [n, {inputs}]; y = Gemm(x, w[{inputs}, {outputs}])"), vec![rows]),
        _ => (format!("x: [n, {inputs}]; y = Gemm(x, w[{outputs}, {inputs}], b[{outputs}], transB=1)"), vec![rows]),
    }
}

impl Case {
    pub fn with_seed(seed: u64) -> Self {
        Self(fastrand::Rng::with_seed(seed))
    }

    pub fn size(&mut self, range: Range<usize>) -> usize {
        self.0.usize(range)
    }

    pub fn one_of<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.size(0..choices.len())]
    }

    pub fn floats(&mut self, count: usize) -> Vec<f32> {
        (0..count).map(|_| 2.0 * self.0.f32() - 1.0).collect()
    }

    /// A [`sample`] graph of `x` with random weights, under one line of a plan, which must bring in `operator`.
    #[track_caller]
    pub fn rewritten(&mut self, nodes: &str, line: &str, operator: &str) -> Models {
        let models = self.apply_plan(nodes, line);
        assert!(models.count_operators(operator) > 0, "{nodes}: {:?}", models.operators);
        models
    }

    /// A [`sample`] graph with random weights, before and after the plan `lines`.
    #[track_caller]
    pub fn apply_plan(&mut self, nodes: &str, lines: &str) -> Models {
        self.apply_plan_with(nodes, lines, |_| {})
    }

    /// Like [`Self::apply_plan`], with `edit_weight` applied to the elements of each weight.
    #[track_caller]
    pub fn apply_plan_with(&mut self, nodes: &str, lines: &str, edit_weight: impl Fn(&mut [f32])) -> Models {
        let (mut original, mut weights) = (sample::graph(nodes), FxHashMap::default());
        original.outputs[0].shape = Shape::ANY;
        original.body.for_each_constant_mut(&mut |constant| {
            if !constant.is_literal() {
                let Stored { name, shape, .. } = Stored::clone(&constant.stored);
                let mut elements = self.floats(constant.stored.count());
                edit_weight(&mut elements);
                let random = Stored { name: name.clone(), ..Stored::floats(shape, &elements) };
                constant.stored = weights.entry(name).or_insert(Arc::new(random)).clone();
            }
        });
        let plan = format!("onnx-lift plan 1\nweights {:x}\n{lines}", hash_of_weights(&original).unwrap());
        let mut rewritten = original.clone();
        plan.parse::<Plan>().unwrap().apply(&mut rewritten).unwrap();
        let mut operators = Vec::new();
        rewritten.body.for_each_node(&mut |node| operators.push(node.op.name().to_owned()));
        let options = Options::new().threads(1);
        let device = std::env::var("REWRITE_DEVICE").map_or(Device::Cpu, |name| name.parse().unwrap());
        let original = Engine::of_graph(original, &options).unwrap();
        let rewritten = Engine::of_graph(rewritten, &options.device(device)).unwrap();
        Models { original, rewritten, operators, nodes: nodes.into(), seed: self.0.u64(..) }
    }

    pub fn generate_input(&mut self, name: &'static str, shape: &[usize]) -> Input {
        Input { name, shape: shape.to_vec(), elements: self.floats(shape.iter().product()) }
    }
}

pub(super) struct Input {
    pub name: &'static str,
    pub shape: Vec<usize>,
    pub elements: Vec<f32>,
}

pub(super) struct Models {
    original: Engine,
    rewritten: Engine,
    pub operators: Vec<String>,
    nodes: String,
    seed: u64,
}

fn run(engine: &Engine, shape: &[usize], x: &[f32]) -> Result<Tensor<'static, f32>> {
    let inputs = vec![("x".to_owned(), Tensor::borrowed(shape, x)?.into())];
    engine.run(inputs, Placing::default())?.swap_remove(0).1.into_tensor()?.into_typed()
}

fn run_with_inputs(engine: &Engine, inputs: &[Input]) -> Result<Vec<Tensor<'static, f32>>> {
    let mut tensors = Vec::new();
    for input in inputs {
        tensors.push((input.name.to_owned(), Tensor::borrowed(&input.shape[..], &input.elements[..])?.into()));
    }
    engine.run(tensors, Placing::default())?.into_iter().map(|(_, output)| output.into_tensor()?.into_typed()).collect()
}

impl Models {
    /// The number of nodes of this operator in the rewritten graph and its subgraphs.
    pub fn count_operators(&self, operator: &str) -> usize {
        self.operators.iter().filter(|name| *name == operator).count()
    }

    #[track_caller]
    pub fn assert_operator_counts(&self, expected_counts: &[(&str, usize)]) {
        for &(operator, expected) in expected_counts {
            assert_eq!(
                self.count_operators(operator),
                expected,
                "{operator} in {:?} from {}",
                self.operators,
                self.nodes
            );
        }
    }

    /// Compares each element of each output within `tolerance`. NaN equals NaN.
    #[track_caller]
    pub fn assert_same_outputs(&self, inputs: &[Input], tolerance: f32) {
        let shapes: Vec<&[usize]> = inputs.iter().map(|input| &input.shape[..]).collect();
        let description = format!("{} with shapes {shapes:?}", self.nodes);
        let [expected_outputs, actual_outputs] = [&self.original, &self.rewritten]
            .map(|engine| run_with_inputs(engine, inputs).unwrap_or_else(|error| panic!("{description}: {error}")));
        for (expected, actual) in expected_outputs.iter().zip(&actual_outputs) {
            assert_eq!(actual.shape(), expected.shape(), "{description}");
            for (expected, actual) in expected.as_slice().unwrap().iter().zip(actual.as_slice().unwrap()) {
                let is_close = (actual - expected).abs() <= tolerance || actual.is_nan() && expected.is_nan();
                assert!(is_close, "{description}: expected {expected}, actual {actual}");
            }
        }
    }

    pub fn run(&self, shape: &[usize], x: &[f32]) -> Vec<f32> {
        run(&self.rewritten, shape, x).unwrap().into_vec().unwrap()
    }

    /// The relative error on a random input. Where the original refuses its shape, the rewritten graph may only give nothing.
    #[track_caller]
    pub fn error(&self, shape: &[usize]) -> f32 {
        let x = Case(fastrand::Rng::with_seed(self.seed)).floats(shape.iter().product());
        let (expected, found) = match (run(&self.original, shape, &x), run(&self.rewritten, shape, &x)) {
            (Ok(expected), found) => (expected, found.unwrap_or_else(|error| panic!("{shape:?}: {error}"))),
            (Err(_), found) => return if found.is_ok_and(|found| !found.is_empty()) { f32::INFINITY } else { 0.0 },
        };
        assert_eq!(found.shape(), expected.shape());
        let (found, expected) = (found.as_slice().unwrap(), expected.as_slice().unwrap());
        let difference: f32 = found.iter().zip(expected).map(|(found, expected)| (found - expected).powi(2)).sum();
        if difference == 0.0 { 0.0 } else { (difference / expected.iter().map(|own| own * own).sum::<f32>()).sqrt() }
    }
}
