//! What an exporter has unrolled or stripped of its names gets its loops and its stages back.

use crate::{onnx::*, roundtrip::assert_round_trips, structure::source, support::assert_mentions};

/// Each layer reads the results of all those before it.
fn dense_net(layers: usize) -> ModelProto {
    let (mut graph, mut all) = (GraphProto::new().input("x", F32, "1 2 4 4"), "x".to_owned());
    for layer in 0..layers {
        let input = if layer == 0 { "x".into() } else { format!("joined{layer}") };
        graph = graph
            .weight(&format!("{}", 100 + layer), &[2, 2 + 2 * layer as i64, 1, 1])
            .node("Conv", &format!("{input} {}", 100 + layer), &format!("conv{layer}"))
            .node("Relu", &format!("conv{layer}"), &format!("new{layer}"));
        all += &format!(" new{layer}");
        graph = graph.node("Concat", &all, &format!("joined{}", layer + 1)).with("axis", 1);
    }
    graph.output(&format!("joined{layers}"), F32, &format!("1 {} 4 4", 2 + 2 * layers)).model(18)
}

/// The same cell for each step of the input, with every state kept.
fn recurrence(steps: usize) -> ModelProto {
    let mut graph = GraphProto::new().input("x", F32, &format!("2 {steps} 3")).input("h0", F32, "2 3");
    graph = graph.weight("w", &[3, 3]).constant(ints("axes", &[1], &[1]));
    for step in 0..steps {
        graph = graph
            .constant(ints(&format!("t{step}"), &[], &[step as i64]))
            .node("Gather", &format!("x t{step}"), &format!("x{step}"))
            .with("axis", 1)
            .node("MatMul", &format!("h{step} w"), &format!("m{step}"))
            .node("Add", &format!("x{step} m{step}"), &format!("s{step}"))
            .node("Tanh", &format!("s{step}"), &format!("h{}", step + 1))
            .node("Unsqueeze", &format!("h{} axes", step + 1), &format!("o{step}"));
    }
    let all: Vec<String> = (0..steps).map(|step| format!("o{step}")).collect();
    graph.node("Concat", &all.join(" "), "y").with("axis", 1).output("y", F32, &format!("2 {steps} 3")).model(18)
}

#[test]
fn dense_skips_and_recurrences_are_loops_whatever_their_length() {
    for make in [dense_net, recurrence] {
        let [short, long] = [20, 300].map(|length| source(&make(length)));
        let code = |text: &str| text.lines().take_while(|line| !line.contains("const ALIASES")).count();
        assert_eq!(code(&short), code(&long), "{long}");
        assert_eq!(long.matches("relu(").count() + long.matches("tanh(").count(), 1, "{long}");
    }
    assert_round_trips([dense_net(20), recurrence(20)]);
}

#[test]
fn a_nameless_residual_net_has_a_stem_stages_and_a_head() {
    let (mut graph, mut count) = (GraphProto::new().input("x", F32, "1 3 16 16").output("y", F32, "1 5"), 100);
    let mut conv = |graph: GraphProto, from: &str, to: &str, [inputs, outputs, stride]: [i64; 3]| {
        count += 1;
        let graph = graph.weight(&count.to_string(), &[outputs, inputs, 1, 1]);
        graph.node("Conv", &format!("{from} {count}"), to).with("strides", vec![stride, stride])
    };
    graph = conv(graph, "x", "h0", [3, 4, 1]);
    for block in 0..9 {
        let (width, is_first) = (8 << (block / 3), block % 3 == 0);
        let (x, first) = (format!("h{block}"), if is_first { [width / 2, width, 2] } else { [width, width, 1] });
        graph = conv(graph, &x, &format!("a{block}"), first).node("Relu", &format!("a{block}"), &format!("b{block}"));
        graph = conv(graph, &format!("b{block}"), &format!("c{block}"), [width, width, 1]);
        let skip = if is_first { format!("s{block}") } else { x.clone() };
        graph = if is_first { conv(graph, &x, &skip, first) } else { graph };
        graph = graph.node("Add", &format!("c{block} {skip}"), &format!("d{block}"));
        graph = graph.node("Relu", &format!("d{block}"), &format!("h{}", block + 1));
    }
    graph = graph.node("GlobalAveragePool", "h9", "pooled").node("Flatten", "pooled", "flat");
    let model = graph.weight("200", &[32, 5]).weight("201", &[5]).node("Gemm", "flat 200 201", "y").model(18);
    let text = source(&model);
    assert_mentions(&text, &["pub stem", "pub stages: Vec<", "pub head: Head", "pub shortcut: Option<"]);
    assert_eq!(text.matches("pub struct ResidualBlock ").count(), 1, "{text}");
    assert_round_trips([model]);
}

#[test]
fn a_recurrence_that_returns_only_its_last_state_is_a_loop() {
    let mut graph = GraphProto::new().input("x", F32, "batch 20 4").input("h0", F32, "batch 4");
    graph = graph.output("h20", F32, "batch 4").weight("w", &[4, 4]);
    for step in 0..20 {
        graph = graph.constant(ints(&format!("i{step}"), &[], &[step]));
        graph = graph.node("Gather", &format!("x i{step}"), &format!("a{step}")).with("axis", 1);
        graph = graph.node("MatMul", &format!("h{step} w"), &format!("b{step}"));
        graph = graph.node("Add", &format!("a{step} b{step}"), &format!("c{step}"));
        graph = graph.node("Tanh", &format!("c{step}"), &format!("h{}", step + 1));
    }
    let model = graph.model(18);
    assert_mentions(&source(&model), &["for index in 0..20"]);
    assert_round_trips([model]);
}
