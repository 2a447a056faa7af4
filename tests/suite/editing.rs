//! Applies the recipes of the guide to editing, and checks what mistakes in an edit say.

use onnx_lift::{Tensor, Value, eager, opset21};

use crate::{
    manual,
    models::{self, dense_row},
    onnx::noise,
    support::{Scratch, assert_close, assert_mentions},
};

const GUIDE: &str = include_str!("../../docs/editing.md");
const RUN: &str = "run model.rs --inputs . --outputs out --no-cache";
const RECIPES: [&str; 7] = [
    "Stop after layer 3",
    "Add mean pooling and normalisation",
    "Return a hidden state",
    "Print a value",
    "Add an input",
    "Use an operator of another domain",
    "Call another model",
];

fn encoder(layers: usize) -> Scratch {
    let scratch = Scratch::lifted(&models::encoder(layers));
    scratch.put("input_ids.npy", &Tensor::new([1, 3], vec![5_i64, 9, 0]).unwrap());
    scratch.put("attention_mask.npy", &Tensor::new([1, 3], vec![1_i64, 1, 0]).unwrap());
    scratch
}

fn output(scratch: &Scratch, name: &str) -> Vec<f32> {
    scratch.get::<f32>(&format!("out/{name}.npy")).into_vec().unwrap()
}

fn unedited(layers: usize) -> Vec<f32> {
    let scratch = encoder(layers);
    scratch.run(RUN).succeeds();
    output(&scratch, "last_hidden_state")
}

/// The encoder with the diff under a heading of the guide.
fn edited(recipe: usize) -> Scratch {
    let scratch = encoder(6);
    manual::apply(&scratch, "model.rs", manual::blocks(manual::after(GUIDE, RECIPES[recipe]), "diff")[0]);
    scratch
}

#[test]
fn every_recipe_has_a_test() {
    assert_eq!(GUIDE.matches("```diff").count(), RECIPES.len());
}

#[test]
fn stopping_early_gives_the_shorter_model_and_drops_the_other_weights() {
    let scratch = edited(0);
    scratch.run(RUN).succeeds();
    assert_close(&output(&scratch, "last_hidden_state"), &unedited(3));
    scratch.run("export model.rs -o short.onnx").succeeds();
    let weights = scratch.run("inspect short.onnx").succeeds();
    assert!(weights.contains("layer.2.dense.bias") && !weights.contains("layer.3."));
    assert_mentions(
        &scratch.run("verify model.onnx --source model.rs").exits(1),
        &["`last_hidden_state`", "0 passed, 1 failed"],
    );
}

#[test]
fn pooling_gives_the_unit_mean_of_the_unmasked_tokens() {
    let scratch = edited(1);
    scratch.run(RUN).succeeds();
    let hidden = output(&scratch, "last_hidden_state");
    let sums: Vec<f32> = (0..16).map(|column| hidden[column] + hidden[16 + column]).collect();
    let length = sums.iter().map(|sum| sum * sum).sum::<f32>().sqrt();
    assert_close(&output(&scratch, "embedding"), &sums.iter().map(|sum| sum / length).collect::<Vec<_>>());
    assert_mentions(
        &scratch.run("verify model.onnx --source model.rs").succeeds(),
        &["not compared: `embedding`", "1 passed"],
    );
}

#[test]
fn a_tap_in_a_loop_returns_each_hidden_state() {
    let scratch = edited(2);
    scratch.run(RUN).succeeds();
    assert_close(&output(&scratch, "hidden.2"), &unedited(3));
}

#[test]
fn print_shows_the_line_shape_and_values() {
    let finished = edited(3).run(RUN);
    assert_eq!(
        finished
            .stderr
            .lines()
            .filter(|line| line.starts_with("model.rs:") && line.contains("attention = f32[1, 3, 3] [[["))
            .count(),
        6
    );
    assert!(!finished.succeeds().contains("attention"));
}

#[test]
fn an_added_input_takes_part_and_must_be_given() {
    let scratch = edited(4);
    scratch.run(RUN).refuses(&["`offset`", "missing"]);
    scratch.put("offset.npy", &Tensor::scalar(10.0_f32));
    scratch.run(RUN).succeeds();
    assert_close(
        &output(&scratch, "last_hidden_state"),
        &unedited(6).iter().map(|value| value + 10.0).collect::<Vec<_>>(),
    );
    scratch.put("zero.npy", &Tensor::scalar(0.0_f32));
    scratch.run("verify model.onnx --source model.rs -i offset=zero.npy").succeeds();
}

#[test]
fn operators_of_other_domains_run_and_are_exported() {
    let scratch = edited(5);
    scratch.run("export model.rs -o edited.onnx").succeeds();
    scratch.run("verify edited.onnx").succeeds();
    scratch.run(RUN).succeeds();
    let plain = Tensor::from(unedited(6));
    let expected = eager(|| {
        let x = Value::of(&plain);
        (x * (opset21::erf(x / std::f32::consts::SQRT_2) + 1.0) - 2.0).eval()
    });
    assert_close(&output(&scratch, "last_hidden_state"), expected.unwrap().as_slice().unwrap());
}

#[test]
fn one_model_calls_another_of_a_newer_opset() {
    let scratch = edited(6);
    models::dense().save(scratch.path("head.onnx"));
    scratch.run("head.onnx -o head.rs").succeeds();
    scratch.run(RUN).succeeds();
    let (weight, bias) = (noise("dense.weight", 256), noise("dense.bias", 16));
    let expected: Vec<f32> = unedited(6).chunks(16).flat_map(|row| dense_row(row, &weight, &bias)).collect();
    assert_close(&output(&scratch, "last_hidden_state"), &expected);

    scratch.edit("head.rs", "* 2.0", "* 4.0");
    scratch.run(RUN).succeeds();
    assert_close(&output(&scratch, "last_hidden_state"), &expected.iter().map(|value| 2.0 * value).collect::<Vec<_>>());
}

#[test]
fn a_mistake_names_its_line() {
    let cases = [
        ("x + inputs.input_ids", "not an operand of type `f32`"),
        ("transpose(x).perm([0, 1, 5]).into()", "Transpose"),
        ("reshape(x, [7, -1]).into()", "Reshape"),
        ("concat((x, x), 9)", "Concat"),
        ("onnx_lift::opset11::constant_of_shape::<f32>([1]).value([1_i64]).into()", "the source says f32"),
        ("Value::default()", "never set"),
    ];
    for (expression, cause) in cases {
        let scratch = encoder(2);
        scratch.edit("model.rs", "last_hidden_state: x }", &format!("last_hidden_state: {expression} }}"));
        let place = if cause == "never set" { "last_hidden_state: f32" } else { expression };
        let line = 1 + scratch.read("model.rs").lines().position(|line| line.contains(place)).unwrap();
        scratch.run(RUN).refuses(&[&format!("model.rs:{line}:"), cause]);
    }
}

#[test]
fn a_tap_inside_a_loop_and_a_branch_comes_out_stacked() {
    let scratch = Scratch::lifted(&models::control_flow());
    scratch.edit("model.rs", "|| total - inputs.x)", "|| (total - inputs.x).tap(\"inner\"))");
    scratch.put("x.npy", &Tensor::from(vec![1.0_f32, 2.0, 3.0]));
    scratch.put("count.npy", &Tensor::scalar(2_i64));
    scratch.put("flag.npy", &Tensor::scalar(false));
    scratch.run(RUN).succeeds();
    assert_close(&output(&scratch, "inner"), &[0.0, 0.0, 0.0, -1.0, -2.0, -3.0]);
}
