//! A fault in an edited source is reported with its line, its module, its operator and its shapes.

use onnx_lift::Tensor;

use crate::{
    models,
    onnx::*,
    support::{Scratch, assert_mentions},
};

/// The place of the first line that holds `code`, as messages give it.
fn place(scratch: &Scratch, code: &str) -> String {
    format!("model.rs:{}:", 1 + scratch.read("model.rs").lines().position(|line| line.contains(code)).unwrap())
}

#[track_caller]
fn assert_refuses(scratch: &Scratch, command: &str, mentions: &[&str]) {
    let finished = scratch.run(command);
    let message = finished.stderr.clone();
    finished.refuses(mentions);
    for noise in ["onnxruntime::", ".cc:", ".h:", "op@", "Status Message"] {
        assert!(!message.contains(noise), "{message}");
    }
}

fn ones(shape: &[usize]) -> Tensor<'static, f32> {
    Tensor::new(shape, vec![1.0; shape.iter().product()]).unwrap()
}

#[test]
fn shapes_that_cannot_fit_are_refused_before_any_run_and_marked_in_the_source() {
    let scratch = Scratch::lifted(&models::encoder(3));
    let listing = scratch.run("inspect model.rs").succeeds();
    assert_mentions(&listing, &[" + &self.bias  // Add: f32[batch, sequence, 16]"]);
    scratch.edit("model.rs", "x - reduce_mean(x).axes([-1])", "x - [1.0_f32, 2.0, 3.0]");
    let fault = [&place(&scratch, "x - [1.0"), "Sub in `embeddings.LayerNorm`", "[batch, sequence, 16] and [3]"];
    assert_refuses(&scratch, "export model.rs -o out.onnx", &fault);
    assert!(!scratch.path("out.onnx").exists());
    assert_mentions(&scratch.run("verify model.onnx --source model.rs").exits(1), &fault);
    assert_mentions(&scratch.run("inspect model.rs").succeeds(), &["3.0];  // cannot fit: Sub: the sizes 16 and 3"]);
}

#[test]
fn each_call_of_a_shared_line_has_its_own_module() {
    let report = Scratch::lifted(&models::encoder(3)).run("inspect model.rs --json").succeeds();
    let report: serde_json::Value = serde_json::from_str(&report).unwrap();
    let modules_of = |operator: &str| -> Vec<&str> {
        let line = report["lines"].as_array().unwrap().iter().find(|line| line["operator"] == operator).unwrap();
        line["results"].as_array().unwrap().iter().map(|made| made["module"].as_str().unwrap()).collect()
    };
    let layers = |leaf: &str| [0, 1, 2].map(|layer| format!("encoder.layer.{layer}.{leaf}"));
    assert_eq!(modules_of("MatMul"), layers("attention"));
    assert_eq!(modules_of("Sub")[0], "embeddings.LayerNorm");
    assert_eq!(modules_of("Sub")[1..], layers("LayerNorm"));
}

#[test]
fn a_bad_attribute_is_found_among_nodes_of_its_kind() {
    let graph = GraphProto::new().input("x", F32, "1 1 2 2").output("y", F32, "1 1 8 8");
    let graph = graph.constant(floats("scales", &[4], &[1.0, 1.0, 2.0, 2.0]));
    let graph = graph.node("Resize", "x - scales", "t").with("mode", "cubic");
    let scratch = Scratch::lifted(&graph.node("Resize", "t - scales", "y").with("mode", "linear").model(18));
    scratch.edit("model.rs", "\"linear\"", "\"bilinear\"");
    scratch.put("x.npy", &ones(&[1, 1, 2, 2]));
    assert_refuses(&scratch, "run model.rs -i x=x.npy", &[&place(&scratch, "bilinear"), "Resize", "bilinear"]);
}

#[test]
fn a_fused_convolution_keeps_its_line() {
    let graph = GraphProto::new().input("x", F32, "n c h w").output("y", F32, "n 16 h2 w2");
    let graph =
        graph.weight("first.weight", &[16, 16, 3, 3]).node("Conv", "x first.weight", "a").node("Relu", "a", "b");
    let graph = graph.weight("second.weight", &[16, 16, 5, 5]).node("Conv", "b second.weight", "c");
    let scratch = Scratch::lifted(&graph.node("Relu", "c", "y").model(18));
    for (shape, module, found) in
        [([1, 40, 9, 9], "first", "[1, 40, 9, 9]"), ([1, 16, 4, 4], "second", "[1, 16, 2, 2]")]
    {
        scratch.put("x.npy", &ones(&shape));
        assert_refuses(&scratch, "run model.rs -i x=x.npy", &["model.rs:", &format!("Conv in `{module}`"), found]);
    }
}

#[test]
fn a_fault_inside_a_branch_has_the_line_inside() {
    let adding = GraphProto::new().node("Add", "x z", "r").output("r", F32, "n");
    let picking =
        GraphProto::new().node("Cast", "z", "at").with("to", 7).node("Gather", "x at", "r").output("r", F32, "m");
    let graph = GraphProto::x_to_y("n").input("z", F32, "m").input("c", Bool, "").node("If", "c", "y");
    let scratch = Scratch::lifted(&graph.with("then_branch", adding).with("else_branch", picking).model(18));
    scratch.put("x.npy", &ones(&[2]));
    scratch.put("z.npy", &Tensor::from(vec![9.0_f32; 3]));
    for (condition, code, operator) in [(true, "inputs.x + ", "Add"), (false, "gather(", "Gather")] {
        scratch.put("c.npy", &Tensor::scalar(condition));
        let command = "run model.rs -i x=x.npy -i z=z.npy -i c=c.npy";
        assert_refuses(&scratch, command, &[&place(&scratch, code), operator, "[2] and [3]"]);
    }
}

#[test]
fn an_export_declares_no_false_shape() {
    let scratch = Scratch::lifted(&GraphProto::x_to_y("batch time").node("Relu", "x", "y").model(18));
    scratch.edit("model.rs", "relu(inputs.x)", "relu(inputs.x).tap(\"inner\")");
    scratch.run("export model.rs -o out.onnx").succeeds();
    assert_mentions(&scratch.run("inspect out.onnx").succeeds(), &["inner: f32[batch, time]"]);
    let lifted = scratch.read("model.rs");
    let edits = [
        ("transpose(inputs.x)", "[time, batch]"),
        ("concat((inputs.x, inputs.x), 1)", "[batch, 2*time]"),
        ("unsqueeze(inputs.x, [0])", "[1, batch, time]"),
    ];
    for (edit, found) in edits {
        scratch.write("model.rs", lifted.replace("relu(inputs.x)", &format!("onnx_lift::opset18::{edit}")));
        assert_refuses(&scratch, "export model.rs -o out.onnx", &["`y` is declared as [batch, time]", found]);
    }
    scratch.edit("model.rs", "y: f32 [", "y: f32 [1, ");
    scratch.run("export model.rs -o out.onnx").succeeds();
}

#[test]
fn an_edit_to_a_port_alone_is_an_edit() {
    let scratch = Scratch::lifted(&GraphProto::x_to_y("1 3").node("Relu", "x", "y").model(18));
    scratch.edit("model.rs", "x: f32 [1, 3]", "x: f32 [\"batch\", 3]");
    assert_refuses(&scratch, "export model.rs -o out.onnx", &["`y` is declared as [1, 3], and is [batch, 3]"]);
}

#[test]
fn a_wrong_edit_is_not_fused_away() {
    let scratch = Scratch::lifted(&models::encoder(1));
    scratch.edit("model.rs", "x - reduce_mean(x).axes([-1])", "x - reduce_mean(x).axes([-1]).keepdims(0)");
    assert_mentions(&scratch.run("verify model.onnx --source model.rs").exits(1), &["Sub in `embeddings.LayerNorm`"]);
}
