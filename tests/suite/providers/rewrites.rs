//! Runs every rewrite with every setting on a provider, whose optimizer may transform the rewritten graph further.

use onnx_lift::{Plan, Tensor};
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

use crate::{
    onnx::*,
    support::{Finished, Scratch},
    tuning::relative_error,
};

const SHAPE: [usize; 3] = [2, 8, 16];

/// A plan, the output of [`build_model`] that it changes, and the tolerance for the relative error of that output.
struct Case {
    lines: &'static str,
    output: &'static str,
    tolerance: f32,
}

const fn case(lines: &'static str, output: &'static str, tolerance: f32) -> Case {
    Case { lines, output, tolerance }
}

const CASES: &[Case] = &[
    case("fast-snake (model) terms=4", "snake", 1e-4),
    case("fast-snake (model) terms=3", "snake", 1e-3),
    case("fold-activations (model)", "swish", 1e-4),
    case("fold-one-hot (model)", "embedded", 1e-4),
    case("fold-scales (model)", "convolved", 1e-4),
    case("fold-slices (model)", "sliced", 1e-4),
    case("fuse-attention (model) drop-zero-masks=0", "attended", 1e-4),
    case("fuse-attention (model) drop-zero-masks=1", "attended", 1e-4),
    case("fuse-attention (model)", "guarded", 1e-4),
    case("fuse-qkv (model)", "attended", 1e-4),
    case("fuse-attention (model)\nfuse-qkv (model)", "attended", 1e-4),
    case("fuse-norm (model)", "normalized", 1e-4),
    case("fuse-bias-activation (model)", "activated", 1e-4),
    case("fast-conv (model) points=8", "convolved", 1e-4),
    case("fast-conv (model) points=16", "convolved", 1e-4),
    case("fast-conv (model) points=24", "convolved", 1e-4),
    case("fast-conv (model) points=32", "convolved", 1e-4),
    case("int8-conv (model) bits=8 ranges=-1..1>0..7,0..7>-9..9,-9..9>-24..24", "convolved", 0.05),
    case("int8-conv (model) bits=7 ranges=-1..1>0..7,0..7>-9..9,-9..9>-24..24", "convolved", 0.05),
    case("int8-matmul (model) bits=8", "sliced", 0.03),
    case("int8-matmul (model) bits=7", "sliced", 0.03),
    case("block-matmul (model) bits=8", "sliced", 0.03),
    case("block-matmul (model) bits=4", "sliced", 0.16),
    case("f16-region (model)", "attended", 1e-2),
    case("f16 (model)", "convolved", 1e-2),
    case("blocked-conv (model)", "convolved", 1e-4),
];

/// The value of a plan's `weights` line, which `int8-conv` requires. The weights of this model are its float tensors.
fn compute_weights_hash(model: &ModelProto) -> u64 {
    let constants = model.graph.iter().flat_map(|graph| &graph.initializer);
    let weights = constants.filter(|constant| constant.data_type == Some(F32.id()) && !constant.dims.is_empty());
    weights.map(|weight| xxh3_64_with_seed(weight.raw_data(), xxh3_64(weight.name()))).fold(0, u64::wrapping_add)
}

/// A model with one output for each formula that a rewrite matches.
fn build_model() -> ModelProto {
    let mut graph = GraphProto::new().input("x", F32, "batch 8 16");
    for output in ["snake", "swish", "embedded", "convolved", "attended", "guarded", "normalized", "activated"] {
        graph = graph.output(output, F32, "batch 8 16");
    }
    graph = graph.output("sliced", F32, "batch 1 16");
    for (name, value) in [("zero", 0.0), ("half", 0.5), ("one", 1.0), ("two", 2.0), ("three", 3.0), ("const_six", 6.0)]
    {
        graph = graph.scalar(name, value);
    }
    graph = graph.node("Mul", "x const_six", "wide");

    graph =
        graph.weight("rate", &[8, 1]).weight("gain", &[8, 1]).node("Mul", "wide rate", "s1").node("Sin", "s1", "s2");
    graph = graph.node("Pow", "s2 two", "s3").node("Mul", "s3 gain", "snake");

    graph = graph.node("Add", "wide three", "h1").node("Clip", "h1 zero const_six", "h2").node("Mul", "wide h2", "h3");
    graph = graph.node("Div", "h3 const_six", "swish");

    graph = graph.constant(ints("classes", &[4], &[0, 1, 2, 3])).weight("table", &[4, 16]);
    graph = graph.node("ArgMax", "x", "e1").with("axis", 2).node("Equal", "e1 classes", "e2");
    graph = graph.node("Cast", "e2", "e3").with("to", 1).node("MatMul", "e3 table", "embedded");

    graph = graph
        .weight("first", &[8, 8, 3])
        .weight("second", &[8, 8, 1])
        .weight("third", &[8, 8, 1])
        .weight("scale", &[8, 1]);
    graph = graph.node("Conv", "x first", "c1").with("pads", vec![1, 1]).node("Relu", "c1", "c2");
    graph = graph.node("Conv", "c2 second", "c3").node("Add", "c3 c2", "c4").node("Conv", "c4 third", "c5");
    graph = graph.node("Mul", "c5 scale", "convolved");

    graph = graph.weight("head", &[16, 16]).constant(ints("start", &[1], &[-1])).constant(ints("end", &[1], &[99]));
    graph = graph.constant(ints("axes", &[1], &[1])).node("MatMul", "x head", "p").node(
        "Slice",
        "p start end axes",
        "sliced",
    );

    graph = graph.constant(ints("split", &[4], &[0, 0, 2, 8])).constant(ints("merged", &[3], &[0, 0, 16]));
    for (name, permutation) in [("q", [0, 2, 1, 3]), ("k", [0, 2, 3, 1]), ("v", [0, 2, 1, 3])] {
        graph = graph.weight(&format!("w{name}"), &[16, 16]).node("MatMul", &format!("x w{name}"), &format!("{name}1"));
        graph = graph.node("Reshape", &format!("{name}1 split"), &format!("{name}2"));
        graph = graph.node("Transpose", &format!("{name}2"), name).with("perm", permutation.to_vec());
    }
    graph = graph
        .weight("mask", &[8, 8])
        .node("MatMul", "q k", "a1")
        .node("Div", "a1 three", "a2")
        .node("Add", "a2 mask", "a3");
    graph = graph.node("Softmax", "a3", "a4").node("MatMul", "a4 v", "a5").node("Transpose", "a5", "a6");
    graph = graph.with("perm", vec![0, 2, 1, 3]).node("Reshape", "a6 merged", "attended");

    // Most query rows are fully masked with -inf, and a guard replaces their NaNs by 0.
    graph = graph
        .scalar("hidden", f32::NEG_INFINITY)
        .constant(ints("heads", &[4], &[0, 1, 8, 16]))
        .node("Reshape", "x heads", "b1");
    graph = graph.weight("rows", &[8, 1]).node("Less", "rows half", "b2").node("Where", "b2 hidden mask", "b3");
    graph = graph.node("Transpose", "b1", "b4").with("perm", vec![0, 1, 3, 2]).node("MatMul", "b1 b4", "b5");
    graph = graph.node("Add", "b5 b3", "b6").node("Softmax", "b6", "b7").node("IsNaN", "b7", "b8");
    graph = graph.node("Where", "b8 zero b7", "b9").node("MatMul", "b9 b1", "b10").constant(ints(
        "flat",
        &[3],
        &[0, 8, 16],
    ));
    graph = graph.node("Reshape", "b10 flat", "guarded");

    graph = graph.weight("gamma", &[16]).weight("beta", &[16]).node("Sin", "wide", "n1").node("Add", "n1 x", "n2");
    graph = graph.node("LayerNormalization", "n2 gamma beta", "normalized");

    graph = graph.weight("bias", &[16]).scalar("root", std::f32::consts::SQRT_2).node("Add", "wide bias", "g1");
    graph = graph
        .node("Div", "g1 root", "g2")
        .node("Erf", "g2", "g3")
        .node("Add", "g3 one", "g4")
        .node("Mul", "g1 g4", "g5");
    graph.node("Mul", "g5 half", "activated").model(17)
}

/// Compares each case with the source without a plan, both on `device`. `library` is the ONNX Runtime to load.
fn check_rewrites(device: &str, library: Option<&str>) {
    let model = build_model();
    let (scratch, weights_hash) = (Scratch::lifted(&model), compute_weights_hash(&model));
    // The second sample has a NaN in its last row.
    let mut input = noise("x", SHAPE.iter().product());
    let nan_index = input.len() - 7;
    input[nan_index] = f32::NAN;
    scratch.put("x.npy", &Tensor::new(SHAPE, input).unwrap());
    scratch.run("export model.rs -o plain.onnx").succeeds();

    let run_on_device = |flags: &str| {
        let mut command = scratch.command(&format!("run model.rs -i x=x.npy --device {device} --no-cache {flags}"));
        command.envs(library.map(|library| ("ORT_DYLIB_PATH", library)));
        Finished::of(&mut command).succeeds();
    };
    run_on_device("--outputs expected");

    let mut failures = Vec::new();
    for Case { lines, output, tolerance } in CASES {
        scratch.write("model.plan", format!("onnx-lift plan 1\nweights {weights_hash:x}\n{lines}\n"));
        scratch.run("export model.rs --plan model.plan -o rewritten.onnx").succeeds();
        let [plain, rewritten] = ["plain.onnx", "rewritten.onnx"].map(|name| read_operators(&scratch, name));
        assert!(rewritten != plain, "{lines}: no operator was rewritten");

        run_on_device("--plan model.plan --outputs actual");
        let [expected, actual] = ["expected", "actual"]
            .map(|directory| scratch.get::<f32>(&format!("{directory}/{output}.npy")).into_vec().unwrap());
        let sample_length = expected.len() / SHAPE[0];
        let error = relative_error(&actual[..sample_length], &expected[..sample_length]);
        if error.is_nan() || error > *tolerance {
            failures.push(format!("{lines}: the error is {error}"));
        }
        if expected.iter().zip(&actual).any(|(expected, actual)| expected.is_nan() && !actual.is_nan()) {
            failures.push(format!("{lines}: a NaN has become a number"));
        }
    }
    assert!(failures.is_empty(), "{failures:#?}");
}

fn read_operators(scratch: &Scratch, name: &str) -> Vec<Option<bytes::Bytes>> {
    let model: ModelProto = prost::Message::decode(&std::fs::read(scratch.path(name)).unwrap()[..]).unwrap();
    model.graph.unwrap().node.into_iter().map(|node| node.op_type).collect()
}

#[test]
fn every_rewrite_has_a_case() {
    let message = "onnx-lift plan 1\nunknown (model)".parse::<Plan>().unwrap_err().to_string();
    for rewrite in message.split_once("this release has ").unwrap().1.split(", ") {
        assert!(CASES.iter().any(|case| case.lines.starts_with(&format!("{rewrite} "))), "{rewrite}");
    }
}

#[test]
fn every_rewrite_keeps_results_and_nans_on_the_cpu() {
    check_rewrites("cpu", None);
}

#[cfg(all(target_os = "linux", target_arch = "x86_64"))]
#[test]
fn every_rewrite_keeps_results_and_nans_on_openvino() {
    check_rewrites("openvino", Some(super::install_openvino()));
}
