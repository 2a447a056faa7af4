//! Named sizes, the comments on shapes, and how modules get their settings.

use onnx_lift::Lift;

use crate::{
    onnx::*,
    roundtrip::assert_round_trips,
    support::{Scratch, assert_mentions},
};

fn source(model: &ModelProto) -> String {
    Lift::new(model.save(Scratch::new().path("model.onnx"))).source().unwrap()
}

#[derive(Clone, Copy)]
struct Transformer {
    layers: usize,
    hidden: i64,
    heads: i64,
    intermediate: i64,
    vocabulary: i64,
    batch: &'static str,
}

const SMALL: Transformer =
    Transformer { layers: 3, hidden: 12, heads: 2, intermediate: 20, vocabulary: 31, batch: "batch" };

fn linear(graph: GraphProto, at: &str, [from, to]: [i64; 2], x: &str, y: &str) -> GraphProto {
    let path = at[1..].replace('/', ".");
    let graph = graph.weight(&format!("{path}.weight"), &[from, to]).weight(&format!("{path}.bias"), &[to]);
    let graph = graph.node(&format!("{at}/MatMul"), &format!("{x} {path}.weight"), &format!("{at}/product"));
    graph.node(&format!("{at}/Add"), &format!("{at}/product {path}.bias"), y)
}

impl Transformer {
    /// It makes queries, keys and values with one projection.
    fn model(self) -> ModelProto {
        let Self { layers, hidden, heads, vocabulary, batch, .. } = self;
        let mut graph = GraphProto::new()
            .input("input_ids", I64, &format!("{batch} sequence"))
            .output("logits", F32, &format!("{batch} sequence {vocabulary}"))
            .weight("embed_tokens.weight", &[vocabulary, hidden])
            .constant(ints("parts", &[3], &[hidden; 3]))
            .constant(ints("by_head", &[4], &[0, 0, heads, hidden / heads]))
            .constant(ints("merged", &[3], &[0, 0, hidden]))
            .scalar("root", ((hidden / heads) as f32).sqrt())
            .node("/embed_tokens/Gather", "embed_tokens.weight input_ids", "h0");
        for layer in 0..layers {
            graph = self.layer(graph, &format!("/layers.{layer}"), &format!("h{layer}"), &format!("h{}", layer + 1));
        }
        linear(graph, "/lm_head", [hidden, vocabulary], &format!("h{layers}"), "logits").model(18)
    }

    fn layer(self, graph: GraphProto, at: &str, x: &str, y: &str) -> GraphProto {
        let Self { hidden, intermediate, .. } = self;
        // Each name of a value or an operator gets the layer's scope in place of its `@`.
        let own = |names: &str| names.replace('@', &format!("{at}/"));
        let node = |graph: GraphProto, operator: &str, inputs: &str, outputs: &str| {
            graph.node(&own(operator), &own(inputs), &own(outputs))
        };
        let mut graph = linear(graph, &own("@attention/qkv"), [hidden, 3 * hidden], x, &own("@qkv"));
        graph = node(graph, "@attention/Split", "@qkv parts", "@q @k @v").with("axis", 2);
        for (part, order) in [("q", vec![0, 2, 1, 3]), ("k", vec![0, 2, 3, 1]), ("v", vec![0, 2, 1, 3])] {
            graph = node(graph, "@attention/Reshape", &format!("@{part} by_head"), &format!("@{part}1"));
            graph = node(graph, "@attention/Transpose", &format!("@{part}1"), &format!("@{part}2")).with("perm", order);
        }
        graph = node(graph, "@attention/MatMul", "@q2 @k2", "@scores");
        graph = node(graph, "@attention/Div", "@scores root", "@scaled");
        graph = node(graph, "@attention/Softmax", "@scaled", "@shares");
        graph = node(graph, "@attention/MatMul", "@shares @v2", "@c");
        graph = node(graph, "@attention/Transpose", "@c", "@c1").with("perm", vec![0, 2, 1, 3]);
        graph = node(graph, "@attention/Reshape", "@c1 merged", "@c2");
        graph = linear(graph, &own("@attention/out"), [hidden, hidden], &own("@c2"), &own("@attended"));
        graph = node(graph, "@Add", &format!("{x} @attended"), "@sum");
        graph = linear(graph, &own("@mlp/up"), [hidden, intermediate], &own("@sum"), &own("@wide"));
        graph = node(graph, "@mlp/Relu", "@wide", "@active");
        graph = linear(graph, &own("@mlp/down"), [intermediate, hidden], &own("@active"), &own("@narrow"));
        node(graph, "@Add", "@sum @narrow", y)
    }
}

/// The lines of the second source that differ from the first's, without those that only identify the model.
fn differing(first: Transformer, second: Transformer) -> Vec<String> {
    let [first, second] = [first, second].map(|sizes| source(&sizes.model()));
    assert_eq!(first.lines().count(), second.lines().count(), "{first}\n{second}");
    let is_identity = |line: &str| line.contains("Checksum") || line.contains("\"2:");
    let pairs = first.lines().zip(second.lines()).filter(|(old, new)| old != new && !is_identity(new));
    pairs.map(|(_, new)| new.trim().to_owned()).collect()
}

#[test]
fn two_sizes_of_one_architecture_differ_only_in_their_constants() {
    let large = Transformer { layers: 5, hidden: 42, heads: 7, intermediate: 50, ..SMALL };
    assert_eq!(
        differing(SMALL, large),
        [
            "pub const LAYERS: i64 = 5;",
            "pub const HIDDEN: i64 = 42;",
            "pub const HEADS: i64 = 7;",
            "pub const INTERMEDIATE: i64 = 50;"
        ]
    );
    assert_mentions(
        &source(&large.model()),
        &[
            "HEAD_SIZE: i64 = HIDDEN / HEADS;",
            "0..LAYERS",
            "HIDDEN, 3 * HIDDEN)",
            "[0, 0, HEADS, HEAD_SIZE]",
            "[\"batch\", \"sequence\", VOCABULARY]",
            "/// `[batch, sequence, HIDDEN]` to the same.",
            "/// `[batch, sequence, in_features]` to `[batch, sequence, out_features]`.",
        ],
    );
    assert_round_trips([large.model()]);
}

#[test]
fn equal_numbers_do_not_share_a_constant() {
    // The heads are as many as the layers and as their size, and three other sizes are all 3 * 9.
    let alike = Transformer { layers: 3, hidden: 9, heads: 3, intermediate: 27, vocabulary: 27, ..SMALL };
    let others: Vec<_> = differing(SMALL, alike).into_iter().filter(|line| !line.starts_with("pub const")).collect();
    assert!(matches!(&others[..], [scale] if scale.contains("1.7320508")), "{others:?}");
}

#[test]
fn opening_a_batch_changes_no_comment() {
    let lines = differing(Transformer { batch: "1", ..SMALL }, SMALL);
    assert!(
        matches!(&lines[..], [ids, logits] if ids.starts_with("input_ids") && logits.starts_with("logits")),
        "{lines:?}"
    );
}

#[test]
fn a_comment_leaves_out_names_that_an_exporter_made_up() {
    for name in ["s77", "p2o.DynamicDimension.0", "a`\nb"] {
        let text = source(&Transformer { batch: name, ..SMALL }.model());
        assert_mentions(&text, &["/// `[batch, sequence, HIDDEN]` to the same."]);
    }
}

/// Blocks of a convolution and an activation. Each row has the output channels, the kernel, the stride and the groups.
fn convolutions(rows: &[[i64; 4]]) -> ModelProto {
    let mut graph = GraphProto::new().input("h0", F32, "batch 3 16 16");
    let mut channels = 3;
    for (index, &[out, kernel, stride, group]) in rows.iter().enumerate() {
        let block = ["stem", "spatial", "mix", "reduce", "head"][index];
        graph = graph.weight(&format!("{block}.conv.weight"), &[out, channels / group, kernel, kernel]);
        graph = graph.weight(&format!("{block}.conv.bias"), &[out]);
        graph = graph
            .node(&format!("/{block}/conv/Conv"), &format!("h{index} {block}.conv.weight {block}.conv.bias"), block)
            .with("pads", vec![kernel / 2; 4])
            .with("strides", vec![stride; 2])
            .with("group", group);
        graph = graph.node(&format!("/{block}/Sigmoid"), block, &format!("{block}_gate"));
        graph = graph.node(&format!("/{block}/Mul"), &format!("{block} {block}_gate"), &format!("h{}", index + 1));
        channels = out;
    }
    graph.output(&format!("h{}", rows.len()), F32, &format!("batch {channels} height width")).model(18)
}

#[test]
fn a_convolution_gets_its_settings_by_name_and_computes_the_rest() {
    let model = convolutions(&[[8, 3, 2, 1], [8, 5, 1, 8], [12, 1, 1, 1], [12, 3, 2, 4], [6, 3, 1, 1]]);
    assert_mentions(
        &source(&model),
        &[
            "in_channels: i64, out_channels: i64, config: ConvConfig",
            "[out_channels, in_channels / group, kernel, kernel]",
            "kernel / 2; 4])",
            "8, 8, ConvConfig { kernel: 5, group: 8, ..CONV })",
            "8, 12, POINTWISE)",
            "12, 12, ConvConfig { kernel: 3, stride: 2, group: 4 })",
        ],
    );
    let labelled = convolutions(&[[8, 3, 1, 1], [6, 5, 1, 1], [12, 1, 1, 1]]);
    assert_mentions(&source(&labelled), &["8, 6, Kernel(5))", "Kernel(kernel): Kernel"]);
    assert_round_trips([model, labelled]);
}
