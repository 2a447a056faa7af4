//! A structured source spells the tidied graph, and still belongs to the model as it was exported.

use onnx_lift::Tensor;
use prost::Message;

use crate::{
    onnx::*,
    support::{Scratch, assert_mentions},
};

/// Scales by a weight, after a needless cast and a reshape to the shape of another weight.
fn noisy(activation: &str) -> ModelProto {
    let graph = GraphProto::new().input("x", F32, "6").output("y", F32, "2 3");
    let graph = graph.constant(floats("like", &[2, 3], &noise("like", 6)));
    let graph = graph.constant(floats("scale", &[3], &noise("scale", 3)));
    let graph = graph.node("Cast", "x", "same").with("to", 1).node("Shape", "like", "sizes");
    let graph = graph.node("Reshape", "same sizes", "rows").node("Mul", "rows scale", "scaled");
    let mut graph = graph.node(activation, "scaled", "y");
    graph.value_info = vec![info("scaled", F32, "2 3")];
    graph.model(18)
}

fn fingerprint(source: &str) -> &str {
    source.split('"').find(|text| text.starts_with("2:")).unwrap()
}

#[test]
fn only_a_structured_source_of_a_noisy_model_is_tidied() {
    let scratch = Scratch::lifted(&noisy("Relu"));
    let source = scratch.read("model.rs");
    assert_mentions(&source, &["reshape(inputs.x, [2, 3])"]);
    assert!(fingerprint(&source).contains('/'), "{source}");
    assert!(!source.contains("cast") && !source.contains("like"), "{source}");

    let flat = scratch.run("model.onnx --flat").succeeds();
    assert!(flat.contains("cast") && !fingerprint(&flat).contains('/'), "{flat}");
    let clean = Scratch::lifted(&GraphProto::x_to_y("n").node("Relu", "x", "y").model(18)).read("model.rs");
    assert!(!fingerprint(&clean).contains('/'), "{clean}");
}

#[test]
fn one_file_of_weights_brings_its_shapes_to_both_styles() {
    let scratch = Scratch::lifted(&noisy("Relu"));
    scratch.run("model.onnx --flat -o flat.rs").succeeds();
    scratch.run("model.onnx --weights w.safetensors").succeeds();
    for (source, weights) in [("model.rs", "model.onnx"), ("model.rs", "w.safetensors"), ("flat.rs", "w.safetensors")] {
        scratch.run(&format!("export {source} --model {weights} -o out.onnx")).succeeds();
        let mut exported = ModelProto::decode(&std::fs::read(scratch.path("out.onnx")).unwrap()[..]).unwrap();
        assert_eq!(exported.main().value_info.len(), 1, "{source} with {weights}");
    }
}

#[test]
fn an_export_of_a_tidied_source_holds_its_weights() {
    let mut model = noisy("Relu");
    let graph = std::mem::take(model.main());
    *model.main() = graph.node("Identity", "x", "copy").output("copy", F32, "6");
    let scratch = Scratch::lifted(&model);
    scratch.put("x.npy", &Tensor::from(noise("x", 6)));
    scratch.run("export model.rs -o export.onnx").succeeds();
    let [original, exported] =
        ["model", "export"].map(|name| scratch.run(&format!("run model.rs -i x=x.npy --model {name}.onnx")).succeeds());
    assert_eq!(original, exported);
}

#[test]
fn tidying_is_never_reported_as_an_edit_or_a_difference() {
    let scratch = Scratch::lifted(&noisy("Relu"));
    let report = scratch.run("verify model.onnx --source model.rs").succeeds();
    assert!(!report.contains("another graph"), "{report}");

    noisy("Tanh").save(scratch.path("other.onnx"));
    scratch.put("x.npy", &Tensor::from(noise("x", 6)));
    let refusal = scratch.run("run model.rs --model other.onnx -i x=x.npy");
    assert!(!refusal.stderr.contains("Cast") && !refusal.stderr.contains("edits"), "{}", refusal.stderr);
    refusal.refuses(&["Relu", "Tanh"]);

    scratch.edit("model.rs", "relu(", "abs(");
    assert_mentions(&scratch.run("verify model.onnx --source model.rs").exits(1), &["another graph", "Abs"]);
}

/// A flat source that claims to be tidied stands in for one from a release with fewer rules.
#[test]
fn a_source_that_was_tidied_by_other_rules_is_still_unedited() {
    let scratch = Scratch::lifted(&noisy("Relu"));
    let flat = scratch.run("model.onnx --flat").succeeds();
    let own = fingerprint(&flat);
    scratch.write("earlier.rs", flat.replace(own, &format!("{own}/{}", &own[2..])));
    assert_mentions(&scratch.run("verify model.onnx --source earlier.rs").succeeds(), &["is unedited"]);
}

/// Splits the last axis of `x` into heads, with the batch size of `z`.
fn create_model_with_shared_name() -> ModelProto {
    let graph = GraphProto::new().input("z", F32, "batch").input("x", F32, "batch 6").output("y", F32, "? ? 3");
    let graph = graph.constant(ints("rest", &[2], &[-1, 3])).node("Shape", "z", "count");
    graph.node("Concat", "count rest", "target").with("axis", 0).node("Reshape", "x target", "y").model(18)
}

#[test]
fn a_source_and_its_export_reject_inputs_that_violate_an_assumption() {
    let scratch = Scratch::lifted(&create_model_with_shared_name());
    assert_mentions(&scratch.read("model.rs"), &[r#"Assumption::equal("batch", &["z", "x"])"#]);
    scratch.put("x.npy", &Tensor::new([4, 6], noise("x", 24)).unwrap());
    scratch.put("equal.npy", &Tensor::from(noise("z", 4)));
    scratch.put("other.npy", &Tensor::from(noise("z", 2)));
    assert_mentions(&scratch.run("run model.rs -i x=x.npy -i z=equal.npy").succeeds(), &["f32[4, 2, 3]"]);
    scratch.run("run model.rs -i x=x.npy -i z=other.npy").refuses(&["`batch` is 4 in input `x` and 2 in input `z`"]);
    assert_mentions(&scratch.run("verify model.onnx -i x=x.npy -i z=other.npy").exits(1), &["rejects the inputs"]);

    scratch.run("export model.rs -o export.onnx").succeeds();
    scratch.run("verify export.onnx -i x=x.npy -i z=equal.npy").succeeds();
    let report = scratch.run("verify export.onnx -i x=x.npy -i z=other.npy").exits(2);
    assert_mentions(&report, &["`batch` of input `x` must equal that of input `z`"]);
}
