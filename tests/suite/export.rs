//! `onnx-lift export`. The Python tests hold its results against `onnx.checker`.

use std::fs::{self, File};

use prost::Message;

use crate::{
    models,
    onnx::*,
    support::{Scratch, assert_mentions},
};

fn exported(scratch: &Scratch, flags: &str) -> ModelProto {
    scratch.run(&format!("export model.rs -o out/model.onnx{flags}")).succeeds();
    ModelProto::decode(&fs::read(scratch.path("out/model.onnx")).unwrap()[..]).unwrap()
}

#[test]
fn an_old_softmax_is_flattened_only_where_its_axis_is_not_the_last() {
    for (axis, is_flattened) in [(1, true), (2, false)] {
        let graph = GraphProto::x_to_y("n 2 3").node("Softmax", "x", "y").with("axis", axis);
        let scratch = Scratch::lifted(&graph.model(11));
        scratch.edit("model.rs", "inputs.x", "onnx_lift::opset21::identity(inputs.x)");
        scratch.run("export model.rs -o new.onnx").succeeds();
        assert_eq!(scratch.run("inspect new.onnx").succeeds().contains("Flatten"), is_flattened);
        scratch.run("verify model.onnx --source model.rs").succeeds();
    }
}

#[test]
fn an_export_has_the_graph_and_the_metadata_of_the_original() {
    let original = ModelProto {
        producer_name: text("maker"),
        metadata_props: vec![entry("labels", "no,yes")],
        ..models::encoder(3)
    };
    let scratch = Scratch::lifted(&original);
    scratch.run("model.onnx --weights weights.safetensors").succeeds();
    for flags in ["", " --model weights.safetensors"] {
        let export = exported(&scratch, flags);
        assert_eq!(
            (&export.producer_name, &export.metadata_props),
            (&original.producer_name, &original.metadata_props)
        );
        assert_mentions(
            &scratch.run("verify out/model.onnx --source model.rs").succeeds(),
            &["passed  out/model.onnx\n"],
        );
    }
}

/// ONNX Runtime fuses by these shapes, so they decide its speed and its rounding.
#[test]
fn declared_shapes_reach_the_values_that_an_edit_leaves_alone() {
    let mut model = models::dense();
    model.main().value_info = vec![info("b", F32, "batch 16"), info("c", F32, "batch 16")];
    let scratch = Scratch::lifted(&model);
    scratch.run("model.onnx --weights weights.safetensors").succeeds();
    let declared = |flags| exported(&scratch, flags).main().value_info.len();
    assert_eq!([declared(""), declared(" --model weights.safetensors")], [2, 2]);
    scratch.edit("model.rs", "alpha(0.25)", "alpha(0.5)");
    assert_eq!(declared(""), 1);
}

#[test]
fn past_two_gib_the_weights_go_to_a_data_file() {
    const COUNT: i64 = 1 << 29;
    let graph = GraphProto::new()
        .input("i", I64, "n")
        .constant(external("table", &[COUNT], "model.data", 0))
        .node("Gather", "table i", "y");
    let scratch = Scratch::new();
    File::create(scratch.path("model.data")).unwrap().set_len(4 * COUNT as u64).unwrap();
    graph.output("y", F32, "n").model(18).save(scratch.path("model.onnx"));
    scratch.run("model.onnx -o model.rs").succeeds();
    assert_eq!(exported(&scratch, "").main().initializer[0].external_data[0], entry("location", "model.onnx.data"));
    assert_eq!(fs::metadata(scratch.path("out/model.onnx.data")).unwrap().len(), 4 * COUNT as u64);
    scratch.run("verify out/model.onnx --source model.rs").succeeds();
}
