//! ONNX Runtime believes declared shapes, so it gets all that still hold and none that may not.

use onnx_lift::{Tensor, tensor_file};
use prost::Message;

use crate::{
    onnx::*,
    support::{Scratch, assert_mentions},
};

const LENGTH: usize = 100;

fn mask(kept: usize) -> Vec<u8> {
    (0..LENGTH).map(|position| u8::from(position < kept)).collect()
}

/// Gives the number of elements that a stored mask keeps, which the model declares to be 3.
fn compressing(reads_input: bool) -> ModelProto {
    let graph = GraphProto::new().input("x", F32, "100").output("size", I64, "1");
    let graph = graph.constant(tensor("keep", Bool, &[100], mask(3))).node("Equal", "x x", "is_number");
    let graph = graph.node("And", if reads_input { "keep is_number" } else { "keep keep" }, "chosen");
    let mut graph = graph.node("Compress", "x chosen", "kept").node("Shape", "kept", "size");
    graph.value_info = vec![info("kept", F32, "3")];
    graph.model(18)
}

#[test]
fn an_override_drops_the_shapes_that_it_may_decide() {
    for reads_input in [false, true] {
        let scratch = Scratch::lifted(&compressing(reads_input));
        scratch.put("x.npy", &Tensor::from(noise("x", LENGTH)));
        let keep = Tensor::from(mask(7).into_iter().map(|byte| byte == 1).collect::<Vec<_>>());
        tensor_file::write_all(scratch.path("o.safetensors"), &[("keep", keep.into_any())]).unwrap();
        assert_mentions(&scratch.run("run model.rs -i x=x.npy --override o.safetensors").succeeds(), &["[7]"]);
    }
}

#[test]
fn so_does_a_weights_file_that_was_rewritten_with_its_metadata() {
    let scratch = Scratch::lifted(&compressing(false));
    scratch.put("x.npy", &Tensor::from(noise("x", LENGTH)));
    scratch.run("model.onnx --weights w.safetensors").succeeds();
    let file = std::fs::read(scratch.path("w.safetensors")).unwrap();
    scratch.write("w.safetensors", [&file[..file.len() - LENGTH], &mask(7)].concat());
    assert_mentions(&scratch.run("run model.rs -i x=x.npy --model w.safetensors").succeeds(), &["[7]"]);
}

#[test]
fn an_override_keeps_the_shapes_that_it_cannot_decide() {
    let mut model = crate::models::dense();
    model.main().value_info = vec![info("b", F32, "batch 16")];
    let scratch = Scratch::lifted(&model);
    let weight = Tensor::full([16, 16], 1.0_f32).unwrap().into_any();
    tensor_file::write_all(scratch.path("o.safetensors"), &[("dense.weight", weight)]).unwrap();
    assert_eq!(exported(&scratch, " --override o.safetensors").main().value_info.len(), 1);
}

fn exported(scratch: &Scratch, flags: &str) -> ModelProto {
    scratch.run(&format!("export model.rs -o out.onnx{flags}")).succeeds();
    ModelProto::decode(&std::fs::read(scratch.path("out.onnx")).unwrap()[..]).unwrap()
}

#[test]
fn a_branch_keeps_its_shapes_until_its_condition_is_edited() {
    let branch = |operator: &str, shape: &str| {
        let mut graph = GraphProto::new().node(operator, "x", "t").node("Exp", "t", "u").output("u", F32, shape);
        graph.value_info = vec![info("t", F32, shape)];
        graph
    };
    let graph = GraphProto::x_to_y("n").constant(ints("four", &[], &[4])).node("Size", "x", "size");
    let graph = graph.node("Equal", "size four", "c").node("If", "c", "y");
    let scratch = Scratch::lifted(
        &graph.with("else_branch", branch("Abs", "n")).with("then_branch", branch("Neg", "4")).model(18),
    );
    let declared = || -> Vec<Vec<Option<TypeProto>>> {
        let choice = exported(&scratch, "").main().node.pop().unwrap();
        let branches = choice.attribute.into_iter().map(|attribute| *attribute.g.unwrap());
        branches
            .map(|graph| graph.value_info.into_iter().chain(graph.output).map(|info| info.r#type).collect())
            .collect()
    };
    assert_eq!(declared(), ["n", "4"].map(|shape| vec![info("", F32, shape).r#type; 2]));
    scratch.edit("model.rs", "x), 4)", "x), 5)");
    assert!(declared().iter().flatten().all(|kind| *kind != info("", F32, "4").r#type));
}
