//! The models that several tests share. Each has a golden file.

use crate::onnx::*;

pub const WIDTH: i64 = 16;

/// `y = relu(x · dense.weight + dense.bias) * 2`, with a weight large enough to stay in its file.
pub fn dense() -> ModelProto {
    let graph = GraphProto::x_to_y("batch 16")
        .weight("dense.weight", &[WIDTH, WIDTH])
        .weight("dense.bias", &[WIDTH])
        .scalar("two", 2.0);
    let graph = graph
        .node("MatMul", "x dense.weight", "a")
        .node("Add", "a dense.bias", "b")
        .node("LeakyRelu", "b", "c")
        .with("alpha", 0.25);
    graph.node("Mul", "c two", "y").model(18)
}

/// What `dense` computes for one row.
pub fn dense_row(x: &[f32], weight: &[f32], bias: &[f32]) -> Vec<f32> {
    let sum = |column: usize| {
        x.iter().zip(weight.chunks(bias.len())).map(|(x, row)| x * row[column]).sum::<f32>() + bias[column]
    };
    (0..bias.len()).map(sum).map(|sum| 2.0 * sum.max(0.25 * sum)).collect()
}

/// A BERT in the manner of PyTorch's older exporter: scopes in the names of nodes, and anonymous matrices.
pub fn encoder(layers: usize) -> ModelProto {
    let graph =
        GraphProto::new().input("input_ids", I64, "batch sequence").input("attention_mask", I64, "batch sequence");
    let graph = graph
        .output("last_hidden_state", F32, "batch sequence 16")
        .scalar("one", 1.0)
        .scalar("two", 2.0)
        .scalar("lowest", f32::MIN);
    let graph =
        graph.scalar("epsilon", 1e-12).scalar("root", 4.0).weight("embeddings.word_embeddings.weight", &[32, WIDTH]);
    let graph =
        graph.node("/Unsqueeze", "attention_mask", "m1").with("axes", vec![1]).node("/Cast", "m1", "m2").with("to", 1);
    let graph = graph.node("/Sub", "one m2", "m3").node("/Mul", "m3 lowest", "m4");
    let graph = graph.node("/embeddings/word_embeddings/Gather", "embeddings.word_embeddings.weight input_ids", "e1");
    let mut graph = layer_norm(graph, "/embeddings/LayerNorm", "e1", "h0");
    for layer in 0..layers {
        let (at, x) = (format!("/encoder/layer.{layer}"), format!("h{layer}"));
        let y = if layer + 1 == layers { "last_hidden_state".into() } else { format!("h{}", layer + 1) };
        let [q, k, v, t, s1, s2, s3, p, c, d, r] = std::array::from_fn(|index| format!("{at}/{index}"));
        for (name, output) in [("query", &q), ("key", &k), ("value", &v)] {
            graph = linear(graph, &format!("{at}/attention/{name}"), &x, output);
        }
        graph = graph.node(&format!("{at}/attention/Transpose"), &k, &t).with("perm", vec![0, 2, 1]);
        graph = graph.node(&format!("{at}/attention/MatMul"), &format!("{q} {t}"), &s1);
        graph = graph.node(&format!("{at}/attention/Div"), &format!("{s1} root"), &s2);
        graph = graph.node(&format!("{at}/attention/Add"), &format!("{s2} m4"), &s3);
        graph = graph.node(&format!("{at}/attention/Softmax"), &s3, &p).with("axis", 2);
        graph = graph.node(&format!("{at}/attention/MatMul"), &format!("{p} {v}"), &c);
        graph = linear(graph, &format!("{at}/dense"), &c, &d).node(&format!("{at}/Add"), &format!("{d} {x}"), &r);
        graph = layer_norm(graph, &format!("{at}/LayerNorm"), &r, &y);
    }
    graph.model(11)
}

fn weight_name(scope: &str, leaf: &str) -> String {
    format!("{}.{leaf}", scope[1..].replace('/', "."))
}

fn linear(graph: GraphProto, at: &str, x: &str, y: &str) -> GraphProto {
    let (matrix, bias) = (format!("onnx::MatMul_{}", 100 + graph.node.len()), weight_name(at, "bias"));
    let graph = graph.weight(&matrix, &[WIDTH, WIDTH]).weight(&bias, &[WIDTH]);
    graph.node(&format!("{at}/MatMul"), &format!("{x} {matrix}"), &format!("{at}/0")).node(
        &format!("{at}/Add"),
        &format!("{bias} {at}/0"),
        y,
    )
}

fn layer_norm(graph: GraphProto, at: &str, x: &str, y: &str) -> GraphProto {
    let (scale, bias) = (weight_name(at, "weight"), weight_name(at, "bias"));
    let steps = [
        ("ReduceMean", x.to_owned()),
        ("Sub", format!("{x} {at}/0")),
        ("Pow", format!("{at}/1 two")),
        ("ReduceMean", format!("{at}/2")),
        ("Add", format!("{at}/3 epsilon")),
        ("Sqrt", format!("{at}/4")),
        ("Div", format!("{at}/1 {at}/5")),
        ("Mul", format!("{at}/6 {scale}")),
    ];
    let mut graph = graph.weight(&scale, &[WIDTH]).weight(&bias, &[WIDTH]);
    for (index, (operator, inputs)) in steps.into_iter().enumerate() {
        graph = graph.node(&format!("{at}/{operator}"), &inputs, &format!("{at}/{index}"));
        graph = if operator == "ReduceMean" { graph.with("axes", vec![-1]) } else { graph };
    }
    graph.node(&format!("{at}/Add"), &format!("{at}/7 {bias}"), y)
}

/// Four layers with a cache each, which share one table. The first is unlike the rest.
pub fn decoder() -> ModelProto {
    let mut graph = GraphProto::new().input("x", F32, "1 4").output("y", F32, "1 4").weight("table", &[4]);
    for layer in 0..4 {
        let (at, past, present) =
            (format!("/model/layers.{layer}"), format!("past.{layer}"), format!("present.{layer}"));
        let x = if layer == 0 { "x".into() } else { format!("h{layer}") };
        let (y, gain) =
            (if layer == 3 { "y".into() } else { format!("h{}", layer + 1) }, format!("model.layers.{layer}.gain"));
        graph = graph.input(&past, F32, "past 4").output(&present, F32, "total 4").weight(&gain, &[4]);
        graph = graph.node(&format!("{at}/a/Mul"), &format!("{x} {gain}"), &format!("{at}/0"));
        graph = graph.node(&format!("{at}/Concat"), &format!("{past} {at}/0"), &present).with("axis", 0);
        graph = graph.node(&format!("{at}/ReduceMean"), &present, &format!("{at}/1")).with("axes", vec![0]);
        graph = graph.node(&format!("{at}/{}", if layer == 0 { "Sub" } else { "Add" }), &format!("{at}/1 table"), &y);
    }
    graph.model(17)
}

/// A loop around a branch with a weight of its own, and a local function that is called with two attributes.
pub fn control_flow() -> ModelProto {
    let positive = GraphProto::new().weight("own", &[3]).node("Add", "total own", "a").output("a", F32, "3");
    let negative = GraphProto::new().node("Sub", "total x", "b").output("b", F32, "3");
    let body = GraphProto::new().input("step", I64, "").input("go", Bool, "").input("total", F32, "3");
    let body = body
        .node("If", "flag", "next")
        .with("then_branch", positive)
        .with("else_branch", negative)
        .node("Neg", "next", "row");
    let body = body.output("go", Bool, "").output("next", F32, "3").output("row", F32, "3");
    let graph =
        GraphProto::x_to_y("3").input("count", I64, "").input("flag", Bool, "").output("history", F32, "steps 3");
    let graph = graph.node("Loop", "count - x", "last history").with("body", body);
    let graph = graph
        .node("local::Squash", "last", "once")
        .with("slope", 0.5)
        .node("Cos", "once", "t")
        .node("local::Squash", "t", "y")
        .with("slope", 3.0);
    let squash = GraphProto::new().node("LeakyRelu", "a", "t").with("alpha", reference("slope")).node("Tanh", "t", "b");
    graph.model(18).function("Squash", "a", "b", squash)
}

/// Strings, a sequence, an optional, a map, a default input, and outputs that are an input or listed twice.
pub fn containers() -> ModelProto {
    let mut graph =
        GraphProto::new().input("x", F32, "1 2").input("words", ElementType::String, "n").input("gain", F32, "2");
    graph.input.extend([info("items", F32, "n").sequence(), info("maybe", F32, "n").sequence().optional()]);
    graph.output.extend([info("longer", F32, "n").sequence(), info("same", F32, "n").sequence().optional()]);
    graph.output.push(ValueInfoProto { name: text("scores"), ..Default::default() });
    let graph = graph
        .constant(floats("gain", &[2], &[10.0, 100.0]))
        .node("Mul", "x gain", "y")
        .node("Identity", "words", "echo");
    let graph = graph.node("SequenceInsert", "items y", "longer").node("Identity", "maybe", "same");
    let graph = graph.node("ai.onnx.ml::ZipMap", "y", "scores").with("classlabels_strings", names("no yes"));
    let graph = graph
        .output("echo", ElementType::String, "n")
        .output("x", F32, "1 2")
        .output("y", F32, "1 2")
        .output("y", F32, "1 2");
    graph.model(18).import("ai.onnx.ml", 1)
}
