//! Runs random graphs and their tidied forms with the optimizer off, and compares every bit of their outputs.
//! With the optimizer on, it compares their shapes.
//!
//! Each graph runs on the shapes that it was generated for, and on mutations of those with dimensions of 0 and 1 and with
//! unequal dimensions of one name.

mod generator;
mod steps;

use std::env;

use fastrand::Rng;
use rustc_hash::FxHashMap;

use super::{Outcome, canonicalize, hypothesis::Hypothesis, nodes::output, testing::labelled, tidy};
use crate::{
    Datum, Dim, Optimization, Options, Port, Result, Tensor,
    graph::{
        Graph, Operand,
        fingerprint::{Fingerprint, Version},
        recording::Recording,
    },
    infer::{Facts, Inference, Size},
    runtime::{Engine, Named, Placing},
};

const MUTATIONS_PER_GRAPH: usize = 12;

fn start_engine(graph: &Graph, optimization: Optimization) -> Result<Engine> {
    let recording =
        Recording { lifted_as: Some(Fingerprint::of(graph, Version::CURRENT)), ..Recording::of(graph.clone()) };
    Engine::start(recording, &Options::new().threads(1).optimization(optimization))
}

/// Returns the shape and the bytes of each output.
fn run_engine(engine: &Engine, shapes: &[Vec<usize>]) -> Result<Vec<(Vec<usize>, Vec<u8>)>> {
    let inputs: Named = shapes.iter().enumerate().map(|(index, shape)| create_input(index, shape)).collect();
    let read_contents = |(_, datum): (String, Datum)| {
        let tensor = datum.into_tensor()?;
        Ok((tensor.shape().to_vec(), tensor.bytes()?.to_vec()))
    };
    engine.run(inputs, Placing::default())?.into_iter().map(read_contents).collect()
}

fn list_shapes(outputs: Vec<(Vec<usize>, Vec<u8>)>) -> Vec<Vec<usize>> {
    outputs.into_iter().map(|(shape, _)| shape).collect()
}

/// Numbers that all differ, with zeros of both signs among them.
fn create_input(input_index: usize, shape: &[usize]) -> (String, Datum<'static>) {
    let element =
        |index: usize| [-0.0, 0.0].get(index).copied().unwrap_or((index * 7 + input_index) as f32 / 13.0 - 3.0);
    let elements = (0..shape.iter().product()).map(element).collect();
    (format!("x{input_index}"), Tensor::<f32>::new(shape, elements).unwrap().into())
}

/// Changes some symbolic dimensions, either on all axes of a name or on single axes.
fn mutate_shapes(random: &mut Rng, ports: &[Port], shapes: &[Vec<usize>]) -> Vec<Vec<usize>> {
    let (mut mutated, mut by_name, keeps_names_equal) = (shapes.to_vec(), FxHashMap::default(), random.bool());
    for (port, shape) in ports.iter().zip(&mut mutated) {
        for (dim, size) in port.shape.dims().unwrap().iter().zip(shape) {
            let Dim::Named(name) = dim else { continue };
            let drawn = [0, 1, random.usize(2..7)].get(random.usize(..8)).copied().unwrap_or(*size);
            *size = if keeps_names_equal { *by_name.entry(name).or_insert(drawn) } else { drawn };
        }
    }
    mutated
}

/// `Concat` adds the length of an empty operand to that of its output, and leaves those elements uninitialized.
fn reads_uninitialized_memory(graph: &Graph, shapes: &[Vec<usize>]) -> bool {
    let describe = |shape: &Vec<usize>| Facts::tensor(shape.iter().map(|&size| size.into()).collect::<Vec<Size>>());
    let inference = Inference::with_inputs(graph, shapes.iter().map(describe).collect());
    let count_elements =
        |operand: &Operand| inference.of_operand(operand).sizes.map_or(Size::Unknown, |sizes| Size::product(&sizes));
    graph.body.nodes.iter().filter(|node| node.op.is("Concat")).any(|concat| {
        let counts: Vec<Size> = concat.inputs.iter().flatten().map(count_elements).collect();
        let total = counts.iter().fold(Size::ZERO, |total, count| &total + count);
        counts.contains(&Size::ZERO) && !total.is_same(&count_elements(&output(concat).unwrap()))
    })
}

#[derive(Debug, Default)]
struct RunCounts {
    equal: u64,
    /// The tidied graph rejected inputs that violate its constraints.
    rejected: u64,
    /// The original failed, or its result is undefined.
    without_reference: u64,
}

fn compare_graphs(seed: u64, counts: &mut RunCounts) {
    let (text, generated_shapes) = generator::graph(seed);
    let mut original = labelled(&text);
    original.body.prune(&mut original.by_value(false));
    let tidied = tidy(&original).unwrap_or_else(|error| panic!("seed {seed}: {error}\n{text}"));
    let has_new_conflict = Inference::of(&original).certain_conflict().is_none()
        && matches!(canonicalize(&original, &Hypothesis::weakest(&original.inputs)), Ok(Outcome::Conflict));
    // ONNX Runtime's shape inference does not know the special cases of its kernels, and rejects some graphs for them.
    let Ok(original_engine) = start_engine(&original, Optimization::None) else { return };
    let tidied = tidied.unwrap_or_else(|| original.clone());
    let context = format!("seed {seed}\n{text}\n{}\n{:?}", tidied.listing(), tidied.constraints);
    let tidied_engine = start_engine(&tidied, Optimization::None).unwrap_or_else(|error| panic!("{error}: {context}"));
    let optimized_engines = [&original, &tidied].map(|graph| start_engine(graph, Optimization::All));

    let mut random = Rng::with_seed(seed);
    let mutations = (0..MUTATIONS_PER_GRAPH).map(|_| mutate_shapes(&mut random, &original.inputs, &generated_shapes));
    for shapes in mutations.chain([generated_shapes.clone()]) {
        let result = run_engine(&original_engine, &shapes).ok();
        let Some(expected) = result.filter(|_| !reads_uninitialized_memory(&original, &shapes)) else {
            counts.without_reference += 1;
            continue;
        };
        // Inference reports a `Reshape` that only an empty tensor fits as a conflict.
        assert!(
            !has_new_conflict || shapes.concat().contains(&0),
            "{shapes:?} run, but tidying finds a conflict: {context}"
        );
        match run_engine(&tidied_engine, &shapes) {
            Ok(actual) => {
                assert!(actual == expected, "{shapes:?} give {actual:?} and not {expected:?}: {context}");
                counts.equal += 1;
                // The optimizer rounds differently and has faults of its own, so either level of the original is a reference.
                let [reference, optimized] =
                    optimized_engines.each_ref().map(|engine| run_engine(engine.as_ref().ok()?, &shapes).ok());
                if let Some(optimized) = optimized.map(list_shapes) {
                    let is_original =
                        optimized == list_shapes(expected) || Some(&optimized) == reference.map(list_shapes).as_ref();
                    assert!(is_original, "{shapes:?} give {optimized:?} when optimized: {context}");
                }
            }
            Err(error) => {
                assert!(error.to_string().contains("ASSUMPTIONS"), "{shapes:?}: {error}: {context}");
                counts.rejected += 1;
            }
        }
    }
}

/// `RANDOM_MODELS=N` tries more.
#[test]
fn tidied_random_graphs_give_the_original_result_or_report_a_violated_constraint() {
    let graph_count: u64 = env::var("RANDOM_MODELS").map_or(300, |count| count.parse().unwrap());
    let mut counts = RunCounts::default();
    for seed in 0..graph_count {
        compare_graphs(seed, &mut counts);
    }
    println!("{counts:?}");
    assert!(counts.equal > 3 * graph_count && counts.rejected > 0 && counts.rejected < counts.equal / 10, "{counts:?}");
}
