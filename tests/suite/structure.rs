//! What lifted source looks like.

use onnx_lift::Lift;

use crate::{
    models,
    onnx::*,
    roundtrip::assert_round_trips,
    support::{Scratch, assert_mentions},
};

pub fn source(model: &ModelProto) -> String {
    Lift::new(model.save(Scratch::new().path("model.onnx"))).source().unwrap()
}

/// Six residual layers, each with the slope and the weight that these give for its number.
fn stack(slope: impl Fn(usize) -> f32, weight: impl Fn(usize) -> usize) -> ModelProto {
    let mut graph = GraphProto::new().input("h0", F32, "2 3").output("h6", F32, "2 3");
    for layer in 0..6 {
        let (at, matrix) = (format!("/layers.{layer}"), format!("layers.{}.weight", weight(layer)));
        graph = if weight(layer) == layer { graph.weight(&matrix, &[3, 3]) } else { graph };
        graph = graph.node(&format!("{at}/MatMul"), &format!("h{layer} {matrix}"), &format!("{at}/0"));
        graph =
            graph.node(&format!("{at}/LeakyRelu"), &format!("{at}/0"), &format!("{at}/1")).with("alpha", slope(layer));
        graph = graph.node(&format!("{at}/Add"), &format!("h{layer} {at}/1"), &format!("h{}", layer + 1));
    }
    graph.model(18)
}

fn nameless(mut model: ModelProto) -> ModelProto {
    let weights: Vec<_> = model.main().initializer.iter().map(|weight| weight.name.clone().unwrap()).collect();
    let numbered = |name: &bytes::Bytes| {
        weights.iter().position(|weight| weight == name).map_or(name.clone(), |number| number.to_string().into())
    };
    for node in &mut model.main().node {
        (node.name, node.input) = (None, node.input.iter().map(numbered).collect());
    }
    model.main().initializer.iter_mut().for_each(|weight| weight.name = weight.name.as_ref().map(numbered));
    model
}

#[test]
fn layers_that_differ_share_a_struct_that_carries_the_difference() {
    let model = stack(|layer| if layer == 3 { 0.7 } else { 0.1 }, |layer| layer);
    let text = source(&model);
    assert_mentions(
        &text,
        &["pub alpha: f32", "Layer::load(w, if w.number() == 3 { 0.7 } else { 0.1 })", "for layer in &self.layers"],
    );
    assert_eq!(text.matches("leaky_relu(").count(), 1);
    assert_round_trips([model]);
}

#[test]
fn layers_with_the_same_weights_are_one_module_in_a_loop() {
    let model = stack(|_| 0.1, |_| 0);
    assert_mentions(&source(&model), &["for _ in 0..6"]);
    assert_round_trips([model]);
}

#[test]
fn repeats_and_idioms_are_found_without_names() {
    let model = nameless(models::encoder(6));
    let text = source(&model);
    assert_mentions(&text, &["pub struct LayerNorm", "pub struct Linear", "0..LAYERS"]);
    assert_eq!(text.matches("softmax(").count(), 1, "{text}");
    assert_round_trips([model]);
}

#[test]
fn pytorch_metadata_names_the_modules() {
    let mut model = stack(|_| 0.1, |layer| layer);
    for (index, node) in model.main().node.iter_mut().enumerate() {
        let scopes = entry("pkg.torch.onnx.name_scopes", &format!("['', 'layers.{}', 'op']", index / 3));
        (node.name, node.metadata_props) =
            (None, vec![scopes, entry("pkg.torch.onnx.class_hierarchy", "['net.Net', 'net.Residual', 'aten.op']")]);
    }
    assert_mentions(
        &source(&model),
        &["pub layers: Vec<Residual>", "weights.list(\"layers.{}\", 0..LAYERS, Residual::load)"],
    );
}

#[test]
fn a_node_that_an_optimiser_merged_leaves_the_first_layer_like_the_rest() {
    let mut graph = GraphProto::new().input("h0", F32, "3").input("mask", F32, "3").output("h3", F32, "3").node(
        "/layers.0/Exp",
        "mask",
        "shared",
    );
    for layer in 0..3 {
        graph = graph.weight(&format!("layers.{layer}.gain"), &[3]).node(
            &format!("/layers.{layer}/Mul"),
            &format!("h{layer} layers.{layer}.gain"),
            &format!("t{layer}"),
        );
        graph = graph.node(&format!("/layers.{layer}/Add"), &format!("t{layer} shared"), &format!("h{}", layer + 1));
    }
    assert_mentions(&source(&graph.model(18)), &["0..LAYERS"]);
}

/// The outer loop once took stages for one class although folding had just parted them.
#[test]
fn stages_whose_inner_lists_differ_in_form_round_trip() {
    let mut graph = GraphProto::new().input("h0", F32, "3").output("h12", F32, "3");
    for layer in 0..12 {
        let at = format!("/stages.{}/layers.{}", layer / 3, layer % 3);
        let gain = format!("{}.gain", at[1..].replace('/', "."));
        graph = graph.weight(&gain, &[3]).node(&format!("{at}/Mul"), &format!("h{layer} {gain}"), &format!("t{layer}"));
        graph = graph
            .node(&format!("{at}/Elu"), &format!("t{layer}"), &format!("h{}", layer + 1))
            .with("alpha", if layer == 7 { 2.0 } else { 0.5 });
    }
    assert_round_trips([graph.model(18)]);
}

#[test]
fn one_more_layer_is_a_small_diff() {
    let (short, long) = (source(&models::encoder(5)), source(&models::encoder(6)));
    let changed: Vec<&str> =
        long.lines().filter(|line| !short.contains(line) && !line.contains("onnx::MatMul")).collect();
    assert_eq!(changed.len(), 3, "{changed:#?}");
}

#[test]
fn a_long_graph_is_cut_into_short_functions() {
    let (mut graph, mut random) =
        (GraphProto::new().input("v0", F32, "3").output("v3000", F32, "3"), fastrand::Rng::with_seed(1));
    for index in 0..3000_usize {
        let other = if random.u8(..8) == 0 {
            format!("w{index}")
        } else {
            format!("v{}", index.saturating_sub(random.usize(..6)))
        };
        graph = if other.starts_with('w') { graph.weight(&other, &[3]) } else { graph };
        graph = graph.node(
            ["Min", "Max", "Mean"][random.usize(..3)],
            &format!("v{index} {other}"),
            &format!("v{}", index + 1),
        );
    }
    let model = graph.model(18);
    let text = source(&model);
    assert!(text.lines().all(|line| line.len() <= 140));
    assert!(text.split("fn ").all(|function| function.split("\n\n").next().unwrap().lines().count() <= 150));
    assert_round_trips([model]);
}

/// One table for each column, and a `Concat` of them all.
fn tabular(columns: usize) -> ModelProto {
    let (mut graph, mut all) =
        (GraphProto::new().input("x", I64, "batch").output("y", F32, "batch width"), String::new());
    for column in 0..columns {
        let table = format!("columns.{column}.weight");
        graph = graph.weight(&table, &[2 + column as i64 % 7, 2]).node(
            "Gather",
            &format!("{table} x"),
            &format!("e{column}"),
        );
        all += &format!("e{column} ");
    }
    graph.node("Concat", &all, "y").with("axis", 1).model(18)
}

/// The time to compile grows with the square of the `?`s in one expression, and with the depth of parts.
#[test]
fn a_wide_model_loads_its_fields_one_by_one() {
    for columns in [300, 3000] {
        let source = source(&tabular(columns));
        assert!(source.split(';').all(|statement| statement.matches('?').count() <= 64));
        assert!(source.lines().count() < 7 * columns && !source.contains("Part1Part1"), "{}", source.lines().count());
    }
    crate::roundtrip::assert_round_trips([tabular(300)]);
}
