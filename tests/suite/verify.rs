//! The verdicts of `onnx-lift verify`.

use onnx_lift::Tensor;

use crate::{
    onnx::*,
    support::{Scratch, assert_mentions},
};

/// A case of `y = -x` for `x = [1, 2]`, with this recorded output.
fn case(scratch: &Scratch, name: &str, recorded: &[f32]) {
    GraphProto::x_to_y("n").node("Neg", "x", "y").model(18).save(scratch.path(&format!("{name}/model.onnx")));
    scratch.put(&format!("{name}/test_data_set_0/input_0.pb"), &Tensor::from(vec![1.0_f32, 2.0]));
    scratch.put(&format!("{name}/test_data_set_0/output_0.pb"), &Tensor::from(recorded));
}

#[test]
fn each_path_gets_its_own_verdict() {
    let scratch = Scratch::new();
    case(&scratch, "good", &[-1.0, -2.0]);
    case(&scratch, "spoiled", &[-1.0, -2.5]);
    case(&scratch, "nan", &[f32::NAN, -2.0]);
    case(&scratch, "short", &[-1.0]);
    scratch.write("broken.onnx", "not a model");
    let printed = scratch.run("verify good spoiled nan short broken.onnx").exits(1);
    let expected: [&[&str]; 6] = [
        &["passed  good"],
        &["FAILED  spoiled", "output `y`", "at [1], is -2.0 and not -2.5", "5.000e-1"],
        &["FAILED  nan", "not NaN"],
        &["FAILED  short", "expected f32[1], found f32[2]"],
        &["FAILED  broken.onnx", "not an ONNX model"],
        &["1 passed, 4 failed, 0 skipped"],
    ];
    assert_eq!(printed.lines().count(), expected.len());
    printed.lines().zip(expected).for_each(|(line, parts)| assert_mentions(line, parts));
    scratch.run("verify spoiled --atol 0.5").succeeds();
    scratch.run("verify spoiled --rtol 0.2").succeeds();
    scratch.run("verify broken.onnx").refuses(&["broken.onnx"]);
}

#[test]
fn sizes_and_inputs_that_cannot_be_guessed_come_from_flags() {
    let graph = GraphProto::new()
        .input("x", F32, "length")
        .constant(ints("shape", &[2], &[7, 3]))
        .node("Reshape", "x shape", "y");
    let scratch = Scratch::lifted(&graph.output("y", F32, "7 3").model(18));
    scratch.run("verify model.onnx").refuses(&["--dim"]);
    scratch.run("verify model.onnx --dim width=21").refuses(&["`width`"]);
    scratch.run("verify model.onnx --dim length=21").succeeds();
    scratch.put("x.npy", &Tensor::from(noise("x", 21)));
    scratch.run("verify model.onnx -i x=x.npy").succeeds();
}

#[test]
fn an_edited_source_must_share_an_output() {
    let scratch = Scratch::lifted(&crate::models::dense());
    scratch.edit("model.rs", "],\n    }\n}", "] as \"z\",\n    }\n}");
    scratch.run("verify model.onnx --source model.rs").refuses(&["shares no output", "`y`"]);
}

/// Asserts that the source passes as it is lifted, and fails after the edit.
#[track_caller]
fn assert_caught(graph: GraphProto, old: &str, new: &str) {
    let scratch = Scratch::lifted(&graph.model(18));
    scratch.run("verify model.onnx --source model.rs").succeeds();
    scratch.edit("model.rs", old, new);
    assert_mentions(&scratch.run("verify model.onnx --source model.rs").exits(1), &["FAILED  model.onnx: on "]);
}

/// `y` is `-x` where `c` holds, and `exp(x)` elsewhere.
fn choosing(graph: GraphProto) -> GraphProto {
    let branch = |operator: &str| GraphProto::new().node(operator, "x", "r").output("r", F32, "n");
    graph.node("If", "c", "y").with("then_branch", branch("Neg")).with("else_branch", branch("Exp"))
}

#[test]
fn an_edit_to_a_mask_is_caught() {
    let scratch = Scratch::lifted(&crate::models::encoder(2));
    scratch.edit("model.rs", "f32::MIN", "0.0");
    assert_mentions(
        &scratch.run("verify model.onnx --source model.rs").exits(1),
        &["with padding", "`last_hidden_state`"],
    );
}

#[test]
fn an_edit_to_the_negative_side_or_to_a_far_bound_is_caught() {
    assert_caught(GraphProto::x_to_y("n").node("LeakyRelu", "x", "y").with("alpha", 0.25), "0.25", "0.5");
    for bound in [6.0, 1e4] {
        let clip = GraphProto::x_to_y("n").scalar("val_1", bound).node("Clip", "x - val_1", "y");
        assert_caught(clip, &format!("{bound:?}"), &format!("{:?}", 1.2 * bound));
    }
}

#[test]
fn an_edit_to_large_ids_is_caught_within_the_table() {
    let lookup = || {
        GraphProto::new().input("ids", I64, "n").output("y", F32, "n").weight("table", &[3000]).node(
            "Gather",
            "table ids",
            "y",
        )
    };
    assert_caught(lookup(), "inputs.ids", "min((inputs.ids, 2998))");
    assert_caught(lookup(), "inputs.ids", "where_(equal(inputs.ids, 101), 0, inputs.ids)");
}

#[test]
fn an_edit_to_either_branch_is_caught_whatever_chooses_it() {
    let xy = || GraphProto::x_to_y("n");
    let conditions = [
        xy().input("c", Bool, ""),
        xy().input("rate", I64, "").constant(ints("usual", &[], &[16000])).node("Equal", "rate usual", "c"),
        xy().scalar("val_1", -50.0).node("ReduceMax", "x", "most").node("Less", "most val_1", "c"),
        xy().constant(ints("long", &[], &[700])).node("Size", "x", "size").node("Greater", "size long", "c"),
    ];
    for condition in conditions {
        assert_caught(choosing(condition.clone()), "-inputs.x", "inputs.x * -2.0");
        assert_caught(choosing(condition), "exp(", "tanh(");
    }
}

#[test]
fn an_edited_branch_that_no_input_reaches_does_not_pass() {
    let key = GraphProto::x_to_y("n").input("key", I64, "").constant(ints("square", &[], &[123 * 123]));
    let scratch = Scratch::lifted(
        &choosing(key.node("Mul", "key key", "product").node("Equal", "product square", "c")).model(18),
    );
    scratch.edit("model.rs", "-inputs.x", "inputs.x * -1.0");
    scratch.run("verify model.onnx --source model.rs").refuses(&["`then_branch` at model.rs:", "no input reached it"]);
    scratch.put("key.npy", &Tensor::scalar(123_i64));
    scratch.run("verify model.onnx --source model.rs -i key=key.npy").succeeds();
}

#[test]
fn outputs_that_are_all_nan_or_empty_do_not_pass() {
    let not_a_number = GraphProto::x_to_y("n").scalar("val_1", f32::NAN).node("Add", "x val_1", "y");
    let nothing = GraphProto::x_to_y("n").constant(ints("first", &[1], &[0])).node("Slice", "x first first", "y");
    for graph in [not_a_number, nothing] {
        let scratch = Scratch::lifted(&graph.model(18));
        for command in ["verify model.onnx", "verify model.onnx --source model.rs"] {
            scratch.run(command).refuses(&["`y`", "proves nothing"]);
        }
    }
}

#[test]
fn a_source_is_judged_with_its_own_weights() {
    let (scratch, mut retrained) = (Scratch::new(), crate::models::dense());
    crate::models::dense().save(scratch.path("model.onnx"));
    retrained.main().initializer[1] = floats("dense.bias", &[16], &noise("other", 16));
    retrained.save(scratch.path("retrained.onnx"));
    for (flags, remark) in [("--weights w.safetensors", "w.safetensors"), ("--embed", "embedded")] {
        scratch.run(&format!("retrained.onnx -o model.rs {flags}")).succeeds();
        assert_mentions(&scratch.run("verify model.onnx --source model.rs").exits(1), &[remark]);
        scratch.run("verify retrained.onnx --source model.rs").succeeds();
        scratch.run("verify model.onnx --source model.rs --model model.onnx").succeeds();
    }
}

#[test]
fn a_model_with_noise_cannot_be_compared() {
    let scratch = Scratch::lifted(&GraphProto::x_to_y("n").node("RandomNormalLike", "x", "y").model(18));
    for command in ["verify model.onnx", "verify model.onnx --source model.rs"] {
        scratch.run(command).refuses(&["other outputs on each run"]);
    }
}

#[test]
fn noise_in_one_output_hides_no_edit_to_another() {
    let graph = GraphProto::x_to_y("n").output("noise", F32, "n").node("RandomNormalLike", "x", "noise");
    let scratch = Scratch::lifted(&graph.node("LeakyRelu", "x", "y").with("alpha", 0.25).model(18));
    assert_mentions(
        &scratch.run("verify model.onnx --source model.rs").succeeds(),
        &["random in every run", "`noise`"],
    );
    scratch.edit("model.rs", "0.25", "0.5");
    assert_mentions(&scratch.run("verify model.onnx --source model.rs").exits(1), &["output `y`"]);
}

#[test]
fn a_set_on_which_a_loop_never_ends_is_left_out() {
    let body = GraphProto::new().input("turn", I64, "").input("going", Bool, "").input("a", F32, "4");
    let body = body.node("Add", "a a", "b").node("ReduceSum", "b", "sum").with("keepdims", 0).node(
        "Less",
        "sum val_1",
        "more",
    );
    let body = body.output("more", Bool, "").output("b", F32, "4");
    let graph =
        GraphProto::x_to_y("4").scalar("val_1", 100.0).node("Greater", "val_1 val_2", "start").scalar("val_2", 0.0);
    Scratch::lifted(&graph.node("Loop", "- start x", "y").with("body", body).model(18))
        .run("verify model.onnx")
        .succeeds();
}

#[test]
fn a_mask_of_one_position_is_still_a_mask() {
    let scratch = Scratch::lifted(&crate::models::encoder(1));
    scratch.edit("model.rs", "f32::MIN", "-1e9");
    scratch.run("verify model.onnx --source model.rs").succeeds();
}

#[test]
fn an_edit_to_an_added_mask_or_for_long_inputs_is_caught() {
    let masked = GraphProto::x_to_y("n").input("mask", F32, "n").node("Add", "x mask", "y");
    assert_caught(masked, "inputs.mask", "onnx_lift::opset18::relu(inputs.mask)");
    assert_caught(
        GraphProto::x_to_y("n").node("Relu", "x", "y"),
        "relu(inputs.x)",
        "where_(greater(size(inputs.x), 4096), 0.0, relu(inputs.x))",
    );
}

#[test]
fn an_edit_that_only_an_unreached_branch_reads_does_not_pass() {
    let branch = |input: &str| GraphProto::new().node("Neg", input, "r").output("r", F32, "n");
    let graph = GraphProto::x_to_y("n").input("key", I64, "").constant(ints("square", &[], &[123 * 123]));
    let graph = graph.node("Mul", "key key", "product").node("Equal", "product square", "c").node("Exp", "x", "p");
    let graph = graph.node("If", "c", "y").with("then_branch", branch("p")).with("else_branch", branch("x"));
    let scratch = Scratch::lifted(&graph.model(18));
    scratch.edit("model.rs", "exp(", "tanh(");
    scratch.run("verify model.onnx --source model.rs").refuses(&["`then_branch`", "no input reached it"]);
}

#[test]
fn a_folder_says_when_its_records_were_not_used() {
    let scratch = Scratch::new();
    case(&scratch, "spoiled", &[-1.0, -2.5]);
    crate::models::dense().save(scratch.path("bare/model.onnx"));
    scratch.put("x.npy", &Tensor::from(vec![3.0_f32]));
    for arguments in ["spoiled -i x=x.npy", "spoiled --dim n=3", "bare"] {
        assert_mentions(&scratch.run(&format!("verify {arguments}")).succeeds(), &["no recorded outputs were used"]);
    }
}

#[test]
fn an_edit_that_the_records_miss_is_caught_in_a_folder_too() {
    let scratch = Scratch::new();
    case(&scratch, "good", &[-1.0, -2.0]);
    scratch.run("good/model.onnx -o model.rs").succeeds();
    scratch.edit("model.rs", "-inputs.x", "-onnx_lift::opset18::abs(inputs.x)");
    scratch.run("verify good --source model.rs").exits(1);
}

#[test]
fn an_opened_batch_must_give_the_rows_of_the_original() {
    let graph =
        GraphProto::new().input("x", F32, "1 2 3").output("y", F32, "1 6").constant(ints("flat", &[2], &[1, -1]));
    let scratch = Scratch::lifted(&graph.node("Reshape", "x flat", "t").node("Softmax", "t", "y").model(18));
    scratch.edit("model.rs", "x: f32 [1, 2, 3]", "x: f32 [\"batch\", 2, 3]");
    scratch.edit("model.rs", "y: f32 [1, 6]", "y: f32 [\"batch\", 6]");
    let verify = || scratch.run("verify model.onnx --source model.rs");
    assert_mentions(&verify().succeeds(), &["also compared with `batch` at 3"]);
    scratch.edit("model.rs", "[0, -1]", "[1, -1]");
    assert_mentions(&verify().exits(1), &["`batch` at 3", "expected f32[3, 6], found f32[1, 18]"]);
    scratch.edit("model.rs", "[1, -1]", "[1, 6]");
    assert_mentions(&verify().exits(1), &["`batch` at 3", "Reshape"]);
}

/// The optimiser folds the factor into the weights, unless a node stands in between.
#[test]
fn rounding_that_only_the_optimiser_causes_is_no_difference() {
    let graph = GraphProto::new().input("x", F32, "1 16 9").output("y", F32, "1 16 9").weight("w", &[16, 16, 1]);
    let graph = graph.scalar("factor", 0.3).node("Conv", "x w", "c").node("Mul", "c factor", "y");
    let scratch = Scratch::lifted(&graph.model(18));
    scratch.edit("model.rs", "conv(inputs.x, &self.w)", "-(0.0 - conv(inputs.x, &self.w))");
    let verify = |atol: &str| scratch.run(&format!("verify model.onnx --source model.rs --rtol 0 --atol {atol}"));
    assert_mentions(&verify("1e-7").succeeds(), &["with the optimiser off"]);
    verify("1e-9").exits(1);
}

#[test]
fn an_opened_batch_may_not_mix_its_samples() {
    let graph = GraphProto::x_to_y("1 3").output("mean", F32, "1 3").node("Relu", "x", "y");
    let scratch = Scratch::lifted(&graph.node("ReduceMean", "y", "mean").with("axes", vec![0]).model(13));
    scratch.edit("model.rs", "x: f32 [1, 3]", "x: f32 [\"batch\", 3]");
    scratch.edit("model.rs", "y: f32 [1, 3]", "y: f32 [\"batch\", 3]");
    assert_mentions(&scratch.run("verify model.onnx --source model.rs").exits(1), &["`mean` does not grow"]);
}

#[test]
fn an_edit_to_what_a_listed_key_gives_is_caught() {
    let graph = GraphProto::new().input("year", I64, "n").output("y", I64, "n");
    let graph = graph.node("ai.onnx.ml::LabelEncoder", "year", "y").with("keys_int64s", vec![2020, 2021]);
    let scratch = Scratch::lifted(&graph.with("values_int64s", vec![11, 22]).model(18).import("ai.onnx.ml", 2));
    scratch.edit("model.rs", "[11, 22]", "[22, 11]");
    assert_mentions(&scratch.run("verify model.onnx --source model.rs").exits(1), &["output `y`"]);
}

#[test]
fn a_known_deviation_excuses_only_itself() {
    let scratch = Scratch::new();
    let spectrum = GraphProto::new().input("x", F32, "1 2 1").output("y", F32, "1 2 2").node("DFT", "x", "y");
    let record = |name: &str, set: usize, imaginary: f32, negated: f32| {
        spectrum
            .clone()
            .node("Neg", "x", "z")
            .output("z", F32, "1 2 1")
            .model(17)
            .save(scratch.path(&format!("{name}/model.onnx")));
        let put = |file: &str, values: &[f32]| {
            let tensor = Tensor::borrowed([1, 2, values.len() / 2], values).unwrap();
            scratch.put(&format!("{name}/test_data_set_{set}/{file}.pb"), &tensor);
        };
        put("input_0", &[500.0, 500.0]);
        put("output_0", &[1000.0, imaginary, 0.0, 0.0]);
        put("output_1", &[-500.0, negated]);
    };
    record("rounded", 0, 5e-4, -500.0);
    record("far", 0, 5.0, -500.0);
    record("other_output", 0, 5e-4, 500.0);
    record("later_set", 0, 5e-4, -500.0);
    record("later_set", 1, 0.0, 500.0);
    let printed = scratch.run("verify rounded far other_output later_set").exits(1);
    assert_mentions(&printed, &["skipped rounded", "FAILED  far", "FAILED  other_output: test_data_set_0: output `z`"]);
    assert_mentions(&printed, &["FAILED  later_set: test_data_set_1"]);
}
