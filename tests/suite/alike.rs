//! Layers and branches that differ a little have one definition, and still trace to the original.

use std::env;

use fastrand::Rng;
use onnx_lift::ElementType::Bool;

use crate::{onnx::*, roundtrip::assert_round_trips, structure::source, support::assert_mentions};

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Linear,
    Product,
    Gain,
    Unary(&'static str),
    Slope(f32),
    Binary(&'static str),
    /// The step gives its first operand as it is.
    Dropped,
}

/// A step of a layer. Its operands count through the layer's inputs, and then through the steps before it.
#[derive(Clone, Copy)]
struct Step {
    kind: Kind,
    operands: [usize; 2],
}

/// A layer reads what the one before it gave, what that one kept, its own cached value, and a mask.
const INPUTS: usize = 4;

fn chain(kinds: &[Kind]) -> Vec<Step> {
    let step =
        |(place, &kind): (usize, &Kind)| Step { kind, operands: [if place == 0 { 0 } else { INPUTS + place - 1 }, 0] };
    kinds.iter().enumerate().map(step).collect()
}

fn random_step(random: &mut Rng, place: usize) -> Step {
    let kind = match random.u8(..9) {
        0 | 1 => Kind::Linear,
        2 => Kind::Product,
        3 => Kind::Gain,
        4 => Kind::Unary(["Tanh", "Relu", "Sigmoid"][random.usize(..3)]),
        5 => Kind::Slope([0.1, 0.3][random.usize(..2)]),
        _ => Kind::Binary(["Add", "Mul", "Max"][random.usize(..3)]),
    };
    Step { kind, operands: [if place == 0 { 0 } else { INPUTS + place - 1 }, random.usize(..INPUTS + place)] }
}

fn changed(random: &mut Rng, steps: &[Step]) -> Vec<Step> {
    let mut steps = steps.to_vec();
    for _ in 0..random.usize(1..3) {
        let place = random.usize(..steps.len());
        match random.u8(..4) {
            0 if place > 0 => steps[place].kind = Kind::Dropped,
            1 if steps[place].kind == Kind::Linear => steps[place].kind = Kind::Product,
            2 => steps[place].operands[1] = random.usize(..INPUTS + place),
            _ => steps[place] = random_step(random, place),
        }
    }
    steps
}

/// Adds layers that read `x` and `past.N`. They give `y` and `present.N`, with `mark` before those and all other names.
fn stack(mut graph: GraphProto, mark: &str, layers: &[Vec<Step>]) -> GraphProto {
    let (mut flowing, mut kept) = ("x".to_owned(), "start".to_owned());
    for (layer, steps) in layers.iter().enumerate() {
        let mut values = vec![flowing, kept, format!("past.{layer}"), "mask".into()];
        for (place, Step { kind, operands }) in steps.iter().enumerate() {
            let (at, made) = (format!("/layers.{layer}"), format!("{mark}v{layer}_{place}"));
            let (module, key) = (format!("{at}/m{}", letter(place)), format!("layers.{layer}.m{}", letter(place)));
            let [a, b] = operands.map(|operand| values[operand].clone());
            graph = match kind {
                Kind::Linear => graph
                    .node(&format!("{module}/MatMul"), &format!("{a} {key}.weight"), &format!("{made}_product"))
                    .node(&format!("{module}/Add"), &format!("{made}_product {key}.bias"), &made),
                Kind::Product => graph.node(&format!("{module}/MatMul"), &format!("{a} {key}.weight"), &made),
                Kind::Gain => graph.node(&format!("{at}/Mul"), &format!("{a} {key}.bias"), &made),
                Kind::Unary(operator) => graph.node(&format!("{at}/{operator}"), &a, &made),
                Kind::Slope(alpha) => graph.node(&format!("{at}/LeakyRelu"), &a, &made).with("alpha", *alpha),
                Kind::Binary(operator) => graph.node(&format!("{at}/{operator}"), &format!("{a} {b}"), &made),
                Kind::Dropped => graph,
            };
            values.push(if *kind == Kind::Dropped { a } else { made });
        }
        (flowing, kept) = (values[values.len() - 1].clone(), values[values.len() - 2].clone());
        graph = graph.node(&format!("/layers.{layer}/Neg"), &values[INPUTS], &format!("{mark}present.{layer}"));
    }
    graph = graph.node("Abs", &flowing, &format!("{mark}y")).output(&format!("{mark}y"), F32, "2 3");
    (0..layers.len()).fold(graph, |graph, layer| graph.output(&format!("{mark}present.{layer}"), F32, "2 3"))
}

fn letter(place: usize) -> char {
    char::from(b'a' + place as u8)
}

/// The inputs and the weights that such layers may read.
fn inputs_for(layers: &[Vec<Step>]) -> GraphProto {
    let mut graph = ["x", "start", "mask"].iter().fold(GraphProto::new(), |graph, name| graph.input(name, F32, "2 3"));
    for (layer, steps) in layers.iter().enumerate() {
        graph = graph.input(&format!("past.{layer}"), F32, "2 3");
        for key in (0..steps.len()).map(|place| format!("layers.{layer}.m{}", letter(place))) {
            graph = graph.weight(&format!("{key}.weight"), &[3, 3]).weight(&format!("{key}.bias"), &[3]);
        }
    }
    graph
}

fn list(layers: &[Vec<Step>]) -> ModelProto {
    stack(inputs_for(layers), "", layers).model(18)
}

fn branches(then: &[Vec<Step>], otherwise: &[Vec<Step>]) -> ModelProto {
    let outputs: Vec<String> =
        ["y".into()].into_iter().chain((0..then.len()).map(|layer| format!("present.{layer}"))).collect();
    let graph = inputs_for(then)
        .input("use_cache", Bool, "1")
        .node("If", "use_cache", &outputs.join(" "))
        .with("then_branch", stack(GraphProto::new(), "then_", then))
        .with("else_branch", stack(GraphProto::new(), "else_", otherwise));
    outputs.iter().fold(graph, |graph, name| graph.output(name, F32, "2 3")).model(18)
}

fn random_model(seed: u64) -> ModelProto {
    let mut random = Rng::with_seed(seed);
    let usual: Vec<Step> = (0..random.usize(5..12)).map(|place| random_step(&mut random, place)).collect();
    let (odd, mut layers) = (changed(&mut random, &usual), vec![usual; random.usize(2..7)]);
    if seed.is_multiple_of(3) {
        return branches(&layers, &vec![odd; layers.len()]);
    }
    for _ in 0..random.usize(1..3) {
        let position = [0, 0, layers.len() - 1, random.usize(..layers.len())][random.usize(..4)];
        layers[position] = odd.clone();
    }
    list(&layers)
}

#[test]
fn random_layers_and_branches_that_differ_round_trip() {
    let count = env::var("RANDOM_MODELS").map_or(60, |count| count.parse().unwrap());
    let models: Vec<ModelProto> = (0..count).map(random_model).collect();
    let with_a_choice = models.iter().filter(|model| source(model).contains(" if ")).count();
    assert!(2 * with_a_choice > models.len(), "only {with_a_choice} models were unified");
    assert_round_trips(models);
}

const LAYER: [Kind; 6] =
    [Kind::Linear, Kind::Unary("Tanh"), Kind::Linear, Kind::Unary("Relu"), Kind::Gain, Kind::Binary("Add")];

#[test]
fn a_dropped_bias_is_an_option_in_the_one_loop() {
    let mut layers = vec![chain(&LAYER); 5];
    layers[2][2].kind = Kind::Product;
    let text = source(&list(&layers));
    assert_mentions(&text, &["pub bias: Option<Weight<f32>>", "w.number() != 2", "if let Some(bias) = &self.bias"]);
    assert_eq!((text.matches("tanh(").count(), text.matches("for ").count()), (1, 2), "{text}");
    assert_round_trips([list(&layers)]);
}

#[test]
fn a_first_layer_with_another_operator_knows_that_it_is_first() {
    let mut layers = vec![chain(&LAYER); 4];
    layers[0][3].kind = Kind::Unary("Sigmoid");
    let text = source(&list(&layers));
    assert_mentions(&text, &["Layer::load(w, w.number() == 0)", "if self.is_first { sigmoid("]);
    assert_eq!(text.matches("tanh(").count(), 1, "{text}");
}

#[test]
fn branches_over_the_same_weights_stand_once() {
    let (plain, mut cached) = (chain(&LAYER), chain(&LAYER));
    cached[3] = Step { kind: Kind::Binary("Max"), operands: [INPUTS + 2, 2] };
    let model = branches(&vec![cached; 4], &vec![plain; 4]);
    let text = source(&model);
    assert_mentions(&text, &["branch(inputs.use_cache, || graph(true), || graph(false))", "if use_cache {"]);
    assert_eq!(text.matches("tanh(").count(), 1, "{text}");
    assert_round_trips([model]);
}

#[test]
fn a_cached_key_and_value_travel_as_one_struct() {
    let mut graph = GraphProto::new().input("h0", F32, "1 n 4").output("h3", F32, "1 n 4");
    for layer in 0..3 {
        let at = format!("/layers.{layer}");
        for half in ["key", "value"] {
            let [weight, new, past, present] =
                ["layers", "new", "past", "present"].map(|kind| format!("{kind}.{layer}.{half}"));
            graph = graph.input(&past, F32, "1 p 4").output(&present, F32, "1 t 4").weight(&weight, &[4, 4]);
            graph = graph.node(&format!("{at}/MatMul"), &format!("h{layer} {weight}"), &new);
            graph = graph.node(&format!("{at}/Concat"), &format!("{past} {new}"), &present).with("axis", 1);
        }
        graph = graph
            .node(&format!("{at}/Transpose"), &format!("present.{layer}.key"), &format!("{at}/0"))
            .with("perm", vec![0_i64, 2, 1])
            .node(&format!("{at}/MatMul"), &format!("h{layer} {at}/0"), &format!("{at}/1"))
            .node(&format!("{at}/Softmax"), &format!("{at}/1"), &format!("{at}/2"))
            .node(&format!("{at}/MatMul"), &format!("{at}/2 present.{layer}.value"), &format!("h{}", layer + 1));
    }
    let model = graph.model(18);
    assert_mentions(&source(&model), &["past: KeyValue) -> (Value<f32>, KeyValue)", "present_key.push(present.key);"]);
    assert_round_trips([model]);
}

#[test]
fn layers_that_take_their_masks_by_turns_are_one_loop() {
    for (period, place, count) in [(2, 0, 6), (3, 0, 7), (3, 2, 8), (6, 5, 26)] {
        let mut graph = GraphProto::new().input("h0", F32, "n 4").input("mask", F32, "n 4");
        graph = graph.output(&format!("h{count}"), F32, "n 4").node("Abs", "mask", "near").node("Neg", "mask", "far");
        for layer in 0..count {
            let (scope, mask) = (format!("layers.{layer}"), if layer % period == place { "far" } else { "near" });
            graph = graph.weight(&format!("{scope}.weight"), &[4, 4]);
            graph = graph.node(&format!("/{scope}/MatMul"), &format!("h{layer} {scope}.weight"), &format!("a{layer}"));
            graph = graph.node(&format!("/{scope}/Add"), &format!("a{layer} {mask}"), &format!("b{layer}"));
            graph = graph.node(&format!("/{scope}/Tanh"), &format!("b{layer}"), &format!("h{}", layer + 1));
        }
        let model = graph.model(18);
        assert_mentions(&source(&model), &["0..LAYERS", &format!("if index % {period} == {place}")]);
        assert_round_trips([model]);
    }
}
