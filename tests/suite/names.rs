//! Every name in a lifted source is true, or plain.

use onnx_lift::Lift;

use crate::{
    onnx::*,
    roundtrip::assert_round_trips,
    support::{Scratch, assert_mentions},
};

fn source(model: &ModelProto) -> String {
    let text = Lift::new(model.save(Scratch::new().path("model.onnx"))).source().unwrap();
    // The aliases hold the model's own names, whatever they are.
    text.split("\nconst ALIASES").next().unwrap().to_owned()
}

#[track_caller]
fn assert_lacks(text: &str, words: &[&str]) {
    for word in words {
        assert!(!text.contains(word), "`{word}` stands in:\n{text}");
    }
}

/// Adds a linear layer in a scope, with weights that are named after it.
fn linear(graph: GraphProto, scope: &str, input: &str, output: &str) -> GraphProto {
    let (weight, bias) = (format!("{scope}.weight"), format!("{scope}.bias"));
    graph
        .weight(&weight, &[8, 8])
        .weight(&bias, &[8])
        .node(&format!("/{scope}/MatMul"), &format!("{input} {weight}"), &format!("{output}0"))
        .node(&format!("/{scope}/Add"), &format!("{output}0 {bias}"), output)
}

/// One attention, in which only the ports have names.
fn nameless_attention() -> ModelProto {
    let mut graph = GraphProto::x_to_y("batch length 8").input("keep", Bool, "batch 1 1 length");
    graph = graph.constant(ints("31", &[4], &[0, 0, 2, 4])).constant(ints("32", &[3], &[0, 0, 8]));
    for part in 1..4 {
        let [matrix, product, split, heads] = [0, 1, 2, 3].map(|step| format!("{part}0{step}"));
        graph = graph.weight(&matrix, &[8, 8]).node("MatMul", &format!("x {matrix}"), &product);
        graph = graph.node("Reshape", &format!("{product} 31"), &split);
        graph = graph.node("Transpose", &split, &heads).with("perm", vec![0, 2, 1, 3]);
    }
    graph = graph.node("Transpose", "203", "41").with("perm", vec![0, 1, 3, 2]).node("MatMul", "103 41", "42");
    graph = graph.scalar("33", 0.0).scalar("34", f32::MIN).node("Where", "keep 33 34", "43").node("Add", "42 43", "44");
    graph = graph.node("Softmax", "44", "45").node("MatMul", "45 303", "46");
    graph = graph.node("Transpose", "46", "47").with("perm", vec![0, 2, 1, 3]).node("Reshape", "47 32", "48");
    graph.weight("35", &[8, 8]).node("MatMul", "48 35", "y").model(18)
}

#[test]
fn attention_is_named_by_its_edges_alone() {
    let model = nameless_attention();
    assert_mentions(
        &source(&model),
        &[
            "let query = split_heads(matmul(inputs.x, &self.q_proj_weight))",
            "let key = split_heads(",
            "let value = split_heads(",
            "let scores = ",
            "merge_heads(context), &self.out_proj_weight",
        ],
    );
    assert_round_trips([model]);
}

#[test]
fn a_shared_definition_takes_no_name_from_one_instance() {
    let mut graph = GraphProto::new().input("style", F32, "2 8").input("speaker", F32, "2 8").output("y", F32, "2 8");
    for (scope, input, output) in [("stem", "style", "h1"), ("tail", "speaker", "h2")] {
        let (inner, gain) = (format!("{output}_1"), format!("{scope}.{input}_gain"));
        graph = graph.weight(&gain, &[8]).node(&format!("/{scope}/Mul"), &format!("{input} {gain}"), &inner);
        graph = graph.node(&format!("/{scope}/Tanh"), &inner, &format!("{inner}1"));
        graph = graph.node(&format!("/{scope}/Abs"), &format!("{inner}1"), &format!("{inner}2"));
        graph = graph.node(&format!("/{scope}/Mul"), &format!("{inner}2 {input}"), output);
    }
    let model = graph.node("Add", "h1 h2", "y").model(18);
    let text = source(&model);
    assert_mentions(
        &text,
        &["pub stem: TanhAbs", "pub tail: TanhAbs", "pub scale: Weight", "forward(&self, x: Value<f32>)"],
    );
    assert_lacks(&text, &["struct Stem", "struct Tail", "pub style_gain"]);
    assert_round_trips([model]);
}

#[test]
fn only_the_input_of_a_block_is_its_residual() {
    let joined = |skip: &str| {
        let mut graph = linear(GraphProto::x_to_y("2 8"), "other", "x", "o1");
        let mut last = "x".to_owned();
        for block in ["first", "second"] {
            let (hidden, sum) = (format!("{block}1"), format!("{block}2"));
            graph = linear(graph, &format!("{block}_dense"), &last, &hidden);
            graph = graph.weight(&format!("{block}.gain"), &[8]);
            graph = graph.node(&format!("/{block}/Mul"), &format!("{hidden} {block}.gain"), &format!("{hidden}1"));
            graph = graph.node(&format!("/{block}/Add"), &format!("{hidden}1 {}", skip.replace("IN", &last)), &sum);
            last = format!("{block}3");
            graph = graph.node(&format!("/{block}/Tanh"), &sum, &last);
        }
        source(&graph.node("Mul", &format!("{last} o1"), "y").model(18))
    };
    assert_mentions(&joined("IN"), &["residual: Value<f32>"]);
    assert_lacks(&joined("o1"), &["residual"]);
}

#[test]
fn the_marks_of_tools_stay_in_keys_and_out_of_fields() {
    let graph = GraphProto::x_to_y("2 8").weight("head.weight_merged_0", &[8, 8]).weight("head.weight_bias", &[8]);
    let model = graph.node("Gemm", "x head.weight_merged_0 head.weight_bias", "y").model(18);
    assert_mentions(&source(&model), &["head_weight: weights.load(\"head.weight_merged_0\"", "pub head_bias: Weight"]);
    assert_round_trips([model]);
}

#[test]
fn a_weight_without_a_name_goes_by_its_use() {
    let graph = GraphProto::new().input("x", F32, "1 3 8").output("y", F32, "1 4 8").weight("77", &[1, 1, 8]);
    assert_mentions(
        &source(&graph.node("Concat", "77 x", "y").with("axis", 1).model(18)),
        &["pub prefix_token: Weight"],
    );
}

#[test]
fn a_scope_of_several_layers_names_none_of_their_weights() {
    let mut graph = GraphProto::x_to_y("1 2 5").weight("71", &[2, 2, 1]).node("/conv/Conv", "x 71", "h1");
    graph = ["72", "73"].into_iter().fold(graph, |graph, name| graph.weight(name, &[2]));
    let text = source(&graph.node("/conv/InstanceNormalization", "h1 72 73", "h2").node("Relu", "h2", "y").model(18));
    assert_mentions(&text, &["pub conv_weight: Weight", "pub norm_weight: Weight", "pub norm_bias: Weight"]);
}

#[test]
fn modules_that_are_numbered_without_a_separator_are_a_list() {
    let mut graph = GraphProto::new().input("h0", F32, "2 8").output("h4", F32, "2 8");
    for number in 1..5 {
        let (scope, product) = (format!("block{number}"), format!("p{number}"));
        graph = graph.weight(&format!("{scope}.dense.weight"), &[8, 8]);
        graph =
            graph.node(&format!("/{scope}/dense/MatMul"), &format!("h{} {scope}.dense.weight", number - 1), &product);
        graph = graph.node(&format!("/{scope}/Tanh"), &product, &format!("t{number}"));
        graph = graph.node(&format!("/{scope}/Mul"), &format!("t{number} {product}"), &format!("h{number}"));
    }
    let model = graph.model(18);
    assert_mentions(&source(&model), &["pub blocks: Vec<Block>", "\"block{}.dense\"", "for block in &self.blocks"]);
    assert_lacks(&source(&model), &["LAYERS: i64 = 5"]);
    assert_round_trips([model]);
}

#[test]
fn a_list_without_its_first_item_says_where_it_starts() {
    let mut graph = GraphProto::new().input("h0", F32, "2 8").output("h4", F32, "2 8");
    for layer in 0..4 {
        let scope = format!("layers.{layer}");
        let steps: &[&str] = if layer == 0 { &["Sin", "Cos", "Exp", "Neg"] } else { &["Relu"] };
        graph = linear(graph, &format!("{scope}/dense"), &format!("h{layer}"), &format!("a{layer}_0"));
        for (step, operator) in steps.iter().enumerate() {
            let last =
                if step + 1 == steps.len() { format!("h{}", layer + 1) } else { format!("a{layer}_{}", step + 1) };
            graph = graph.node(&format!("/{scope}/{operator}"), &format!("a{layer}_{step}"), &last);
        }
    }
    assert_mentions(&source(&graph.model(18)), &["pub layer_0_dense: Linear", "pub layers_from_1: Vec<Layer>"]);
}

#[test]
fn a_pad_of_one_side_is_named_for_that_side() {
    let mut graph = GraphProto::new().input("h0", F32, "1 4 n").output("h3", F32, "1 4 m");
    for (layer, pad) in [1, 4, 2].into_iter().enumerate() {
        let (scope, next) = (format!("layers.{layer}"), layer + 1);
        graph = graph.weight(&format!("{scope}.weight"), &[4, 4, 3]);
        graph = graph.node(&format!("/{scope}/Conv"), &format!("h{layer} {scope}.weight"), &format!("c{layer}"));
        graph =
            graph.with("pads", vec![pad, 0]).node(&format!("/{scope}/Relu"), &format!("c{layer}"), &format!("h{next}"));
    }
    assert_mentions(&source(&graph.model(18)), &[".pads([self.pad_start, 0])"]);
}
