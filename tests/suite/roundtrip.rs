//! Tracing a lifted source gives back the graph that was lifted. `verify` checks that, and then the outputs.

use std::env;

use crate::{
    models,
    onnx::*,
    random,
    support::{Scratch, assert_mentions},
};

/// Verifies each model, structured and flat, and allows none to be skipped.
#[track_caller]
pub fn assert_round_trips(models: impl IntoIterator<Item = ModelProto>) {
    let scratch = Scratch::new();
    let save = |(number, model): (usize, ModelProto)| {
        model.save(scratch.path(&format!("{number}.onnx"))).file_name().unwrap().to_owned()
    };
    let paths: Vec<_> = models.into_iter().enumerate().map(save).collect();
    for command in ["verify --threads 1", "verify --threads 1 --flat"] {
        let finished = crate::support::Finished::of(scratch.command(command).args(&paths));
        let others: Vec<&str> = finished.stdout.lines().filter(|line| !line.starts_with("passed")).collect();
        assert_eq!(others, [format!("{} passed, 0 failed, 0 skipped", paths.len())], "{command}\n{}", finished.stderr);
    }
}

/// `RANDOM_MODELS=N` tries more.
#[test]
fn random_models_round_trip() {
    let count = env::var("RANDOM_MODELS").map_or(120, |count| count.parse().unwrap());
    assert_round_trips((0..count).map(random::model));
}

/// Each of their outputs has one shape, which `verify` sees in the test above.
#[test]
fn the_shapes_of_random_models_are_inferred() {
    let scratch = Scratch::new();
    for seed in 0..40 {
        random::model(seed).save(scratch.path("model.onnx"));
        let report: serde_json::Value =
            serde_json::from_str(&scratch.run("inspect model.onnx --json").succeeds()).unwrap();
        assert_eq!(report["conflicts"], serde_json::json!([]), "{seed}");
        for output in report["outputs"].as_array().unwrap() {
            assert_eq!(
                report["shapes"][output["name"].as_str().unwrap()],
                serde_json::json!([2, 3]),
                "{seed}: {output}"
            );
        }
    }
}

#[test]
fn the_golden_models_round_trip() {
    assert_round_trips([
        models::dense(),
        models::encoder(6),
        models::decoder(),
        models::control_flow(),
        models::containers(),
    ]);
}

#[test]
fn one_changed_attribute_constant_or_edge_breaks_the_round_trip() {
    let edits = [
        ("alpha(0.25)", "alpha(0.25000003)", "LeakyRelu"),
        ("* 2.0", "* 2.0000002", "Mul"),
        ("matmul(x, &self.weight) + &self.bias", "&self.bias + matmul(x, &self.weight)", "Add"),
    ];
    let verify = |scratch: &Scratch| scratch.run("verify model.onnx --source model.rs").succeeds();
    assert!(!verify(&Scratch::lifted(&models::dense())).contains("another graph"));
    for (old, new, node) in edits {
        let scratch = Scratch::lifted(&models::dense());
        scratch.edit("model.rs", old, new);
        assert_mentions(&verify(&scratch), &["traces to another graph", node]);
    }
}

#[test]
fn literals_are_exact_to_the_bit() {
    let singles =
        [0x7FC0_0001, 0xFFC0_0000, 0x7F80_0000, 0x8000_0000, 1, 0x7F7F_FFFF, 0x3FB5_04F3, 0xC048_F5C3, 0x3F35_04E6];
    let mut constants: Vec<TensorProto> =
        singles.iter().map(|bits| floats("c", &[], &[f32::from_bits(*bits)])).collect();
    constants.extend([i64::MIN, i64::MAX, (1 << 53) + 1].map(|value| ints("c", &[], &[value])));
    constants.extend([ints("c", &[2, 0], &[]), ints("c", &[2, 2], &[1, -2, 3, 4]), floats("c", &[0], &[])]);
    let by_bytes: [(_, &[u8]); 7] = [
        (ElementType::F16, &[0x55, 0x35]),
        (ElementType::F16, &[0x01, 0x7E]),
        (ElementType::Bf16, &[0x49, 0x40]),
        (ElementType::F64, &0.1_f64.to_le_bytes()),
        (ElementType::U64, &[0xFF; 8]),
        (ElementType::I8, &[0x80]),
        (Bool, &[1]),
    ];
    constants.extend(by_bytes.map(|(element, bytes)| tensor("c", element, &[], bytes.into())));
    let mut graph = GraphProto::new();
    for (number, constant) in constants.into_iter().enumerate() {
        let (element, name) = (ElementType::from_id(constant.data_type().into()).unwrap(), format!("y{number}x"));
        let shape = constant.dims.iter().map(i64::to_string).collect::<Vec<_>>().join(" ");
        graph = graph.node("Constant", "", &name).with("value", constant).output(&name, element, &shape);
    }
    assert_round_trips([graph.model(21)]);
}

#[test]
fn wide_nodes_and_subgraphs_round_trip() {
    let list = |stem: &str| (0..30).map(|number| format!("{stem}{number}")).collect::<Vec<_>>().join(" ");
    let (mut graph, mut body) = (
        GraphProto::new().input("x", F32, "30"),
        GraphProto::new().input("i", I64, "").input("go", Bool, "").output("go", Bool, ""),
    );
    graph = graph.node("Split", "x", &list("part")).constant(ints("count", &[], &[2]));
    for number in 0..30 {
        let [part, cast, state, next, last] =
            ["part", "cast", "state", "next", "last"].map(|stem| format!("{stem}{number}"));
        let element = [F32, I64][number % 2];
        graph = graph.node("Cast", &part, &cast).with("to", i64::from(element.id())).output(&last, element, "1");
        body = body.input(&state, element, "1").node("Neg", &state, &next).output(&next, element, "1");
    }
    let graph = graph.node("Loop", &format!("count - {}", list("cast")), &list("last")).with("body", body);
    assert_round_trips([graph.node("Concat", &list("part"), "y").with("axis", 0).output("y", F32, "30").model(13)]);
}

#[test]
fn gaps_sparse_weights_and_old_attributes_round_trip() {
    let lstm = GraphProto::new()
        .input("x", F32, "4 1 3")
        .weight("w", &[1, 8, 3])
        .weight("r", &[1, 8, 2])
        .output("cell", F32, "1 1 2");
    let lstm = lstm.node("LSTM", "x w r", "- - cell").with("hidden_size", 2).model(14);
    let mut sparse = GraphProto::x_to_y("2 3").node("Add", "x w", "y");
    sparse.sparse_initializer.push(SparseTensorProto {
        values: Some(floats("w", &[2], &[4.0, -5.0])),
        indices: Some(ints("", &[2], &[1, 5])),
        dims: vec![2, 3],
    });
    let old = GraphProto::x_to_y("2 3").node("Clip", "x", "t").with("max", 0.5).node("ai.onnx::Softmax", "t", "y");
    let contrib = GraphProto::x_to_y("2 3")
        .node("com.microsoft::Gelu", "x", "t")
        .node("Gelu", "t", "y")
        .with("approximate", "tanh");
    let typed_fields = TensorProto { raw_data: None, float_data: vec![0.5, 1.5, 2.5], ..floats("w", &[3], &[]) };
    let typed = GraphProto::x_to_y("2 3").constant(typed_fields).node("Add", "x w", "y");
    assert_round_trips([
        lstm,
        sparse.model(18),
        old.model(7),
        contrib.model(20).import("com.microsoft", 1),
        typed.model(18),
    ]);
}

#[test]
fn an_operator_without_a_schema_round_trips_and_cannot_be_compared() {
    let inner = GraphProto::new().input("a", F32, "3").node("Add", "a x", "b").output("b", F32, "3");
    let graph = GraphProto::x_to_y("3")
        .weight("w", &[3])
        .node("com.example::Blur", "x - w", "- t")
        .with("axes", vec![1, 2])
        .with("mode", "soft");
    let graph = graph.with("kernel", ints("", &[2, 1], &[1, 2])).with("body", inner).node("Add", "t x", "y");
    let scratch = Scratch::lifted(&graph.model(18).import("com.example", 3));
    assert_mentions(
        &scratch.run("verify model.onnx").exits(2),
        &["FAILED  model.onnx", "cannot load the original", "Blur"],
    );
    scratch.run("verify model.onnx --custom-ops absent.so").refuses(&["absent.so"]);
}
