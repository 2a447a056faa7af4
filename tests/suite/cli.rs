//! Lifting, `--check`, `run`, `inspect` and `runtime` from the shell.

use std::{
    process::{Command, Stdio},
    thread,
};

use onnx_lift::Tensor;

use crate::{
    models::{self, dense_row},
    onnx::*,
    support::{Finished, Scratch, assert_close, assert_mentions},
};

/// `dense`, with an input in `x.npy`, and the output that it should give.
pub fn dense_case() -> (Scratch, Vec<f32>) {
    let scratch = Scratch::lifted(&models::dense());
    scratch.put("x.npy", &Tensor::new([1, 16], noise("x", 16)).unwrap());
    (scratch, dense_row(&noise("x", 16), &noise("dense.weight", 256), &noise("dense.bias", 16)))
}

#[test]
fn the_source_is_the_same_wherever_the_model_lies_and_needs_no_runtime() {
    let scratch = Scratch::lifted(&models::dense());
    let moved = models::dense().save(scratch.path("some/other/model.onnx"));
    let printed = Finished::of(scratch.command("--").arg(moved).env("ORT_DYLIB_PATH", "absent.so")).succeeds();
    assert_eq!(printed, scratch.read("model.rs"));
}

#[test]
fn check_ignores_layout_and_shows_a_real_difference() {
    for model in [models::encoder(6), models::control_flow(), models::decoder(), crate::random::model(7)] {
        let scratch = Scratch::lifted(&model);
        Finished::of(
            Command::new("rustfmt").args(["--edition=2024", "--config=max_width=60"]).arg(scratch.path("model.rs")),
        )
        .succeeds();
        scratch.write("model.rs", format!("\u{feff}// A note.\n{}", scratch.read("model.rs")).replace('\n', "\r\n"));
        assert_eq!(scratch.run("model.onnx -o model.rs --check").succeeds(), "");
    }
    let scratch = Scratch::lifted(&models::dense());
    scratch.edit("model.rs", "* 2.0", "* 3.0");
    let before = scratch.read("model.rs");
    assert_mentions(&scratch.run("model.onnx -o model.rs --check").exits(1), &["--- model.rs", "@@ -", "* 3.0 }\n+"]);
    assert_eq!(scratch.read("model.rs"), before);
    scratch.run("model.onnx -o absent.rs --check").exits(1);
    assert!(!scratch.path("absent.rs").exists());
}

#[test]
fn run_reads_and_writes_every_format() {
    let (scratch, expected) = dense_case();
    for (ending, output) in [("npy", "y"), ("npz", "y"), ("safetensors", "y"), ("pb", "output_0"), ("vespa", "y")] {
        scratch.put(&format!("{ending}/x.{ending}"), &scratch.get::<f32>("x.npy"));
        assert_mentions(
            &scratch.run(&format!("run model.rs --inputs {ending} --outputs out --format {ending}")).succeeds(),
            &["y = f32[1, 16]"],
        );
        assert_close(scratch.get::<f32>(&format!("out/{output}.{ending}")).as_slice().unwrap(), &expected);
    }
}

#[test]
fn a_changed_literal_changes_the_output() {
    let (scratch, expected) = dense_case();
    for (old, new, factor) in [("* 2.0", "* 2.0", 1.0), ("* 2.0", "* 6.0", 3.0)] {
        scratch.edit("model.rs", old, new);
        scratch.run("run model.rs -i x=x.npy --outputs out").succeeds();
        assert_close(
            scratch.get::<f32>("out/y.npy").as_slice().unwrap(),
            &expected.iter().map(|y| factor * y).collect::<Vec<_>>(),
        );
    }
}

#[test]
fn run_refuses_a_wrong_input_and_says_what_it_expected() {
    let (scratch, _) = dense_case();
    scratch.put("ints.npy", &Tensor::full([1, 16], 1_i64).unwrap());
    scratch.put("wide.npy", &Tensor::full([1, 17], 1.0_f32).unwrap());
    scratch.write("sparse.vespa", [1, 0, 0]);
    scratch.put("x.pb", &scratch.get::<f32>("x.npy"));
    let cases: [(&str, &[&str]); 7] = [
        ("-i x=ints.npy", &["`x`", "f32[batch, 16]", "i64[1, 16]"]),
        ("-i x=wide.npy", &["`x`", "f32[batch, 16]", "f32[1, 17]"]),
        ("-i x=sparse.vespa", &["sparse.vespa", "sparse"]),
        ("-i z=x.npy", &["z=x.npy", "`x`"]),
        ("--inputs .", &["x.npy and", "x.pb"]),
        ("--repeat 1", &["`x`", "missing"]),
        ("-i x=x.npy --model absent.onnx", &["absent.onnx"]),
    ];
    for (arguments, mentions) in cases {
        scratch.run(&format!("run model.rs --outputs out {arguments}")).refuses(mentions);
    }
    assert!(!scratch.path("out").exists());
}

#[test]
fn run_reports_times_and_the_profile_by_line() {
    let (scratch, _) = dense_case();
    let line = 1 + scratch.read("model.rs").lines().position(|line| line.contains("matmul(")).unwrap();
    let printed = scratch.run("run model.rs -i x=x.npy --repeat 3 --profile --optimization none").succeeds();
    assert_mentions(&printed, &["load ", "first ", "median "]);
    assert!(
        printed.lines().any(|row| row.contains(" 4  MatMul") && row.ends_with(&format!("model.rs:{line}"))),
        "{printed}"
    );
}

#[test]
fn concurrent_runs_do_not_disturb_one_another() {
    let (scratch, expected) = dense_case();
    thread::scope(|scope| {
        for number in 0..4 {
            let (scratch, expected) = (&scratch, &expected);
            scope.spawn(move || {
                scratch.run(&format!("run model.rs -i x=x.npy --outputs out{number}")).succeeds();
                assert_close(scratch.get::<f32>(&format!("out{number}/y.npy")).as_slice().unwrap(), expected);
            });
        }
    });
}

#[test]
fn a_missing_or_wrong_runtime_names_the_way_to_install_it() {
    let (scratch, _) = dense_case();
    for arguments in ["runtime show", "run model.rs -i x=x.npy", "verify model.onnx"] {
        for library in ["absent.so", "model.onnx"] {
            Finished::of(scratch.command(arguments).env("ORT_DYLIB_PATH", scratch.path(library)))
                .refuses(&["onnx-lift runtime install"]);
        }
    }
    assert_mentions(&scratch.run("runtime show").succeeds(), &["CPUExecutionProvider"]);
}

#[test]
fn inspect_describes_a_model_in_three_forms() {
    let scratch = Scratch::lifted(&models::encoder(6));
    let text = scratch.run("inspect model.onnx").succeeds();
    assert_mentions(
        &text,
        &[
            "ai.onnx 11",
            "input_ids: i64[batch, sequence]",
            "36  MatMul",
            "2048  embeddings.word",
            "Layer x 6",
            "= Softmax",
        ],
    );
    let json: serde_json::Value = serde_json::from_str(&scratch.run("inspect model.onnx --json").succeeds()).unwrap();
    assert_eq!((&json["operators"]["Softmax"], &json["modules"]["children"][1]["repeats"]), (&6.into(), &6.into()));
    assert_mentions(&scratch.run("inspect model.onnx --dot").succeeds(), &["digraph", "Layer x 6", " -> "]);
}

#[test]
fn a_closed_pipe_ends_quietly() {
    let scratch = Scratch::lifted(&models::encoder(6));
    for arguments in ["model.onnx", "inspect model.onnx", "completions bash"] {
        let (reader, writer) = std::io::pipe().unwrap();
        drop(reader);
        let log = std::fs::File::create(scratch.path("log")).unwrap();
        let mut child = scratch.command(arguments).stdout(Stdio::from(writer)).stderr(log).spawn().unwrap();
        assert_eq!((crate::support::wait_with_timeout(&mut child).code(), &*scratch.read("log")), (Some(0), ""));
    }
}

#[test]
fn a_missing_input_comes_with_what_the_archive_holds() {
    let (scratch, _) = dense_case();
    let tensors = ["arr_0", "arr_1"].map(|name| (name, scratch.get::<f32>("x.npy").into_any()));
    onnx_lift::tensor_file::write_all(scratch.path("data.npz"), &tensors).unwrap();
    for arguments in ["--inputs data.npz", "-i x=data.npz"] {
        scratch.run(&format!("run model.rs {arguments}")).refuses(&[
            "`x`",
            "data.npz",
            "`arr_0` (f32[1, 16])",
            "`arr_1`",
        ]);
    }
}

#[test]
fn two_inputs_that_disagree_on_a_size_are_both_named() {
    let scratch = Scratch::lifted(&models::encoder(2));
    scratch.put("input_ids.npy", &Tensor::full([1, 3], 1_i64).unwrap());
    scratch.put("attention_mask.npy", &Tensor::full([1, 4], 1_i64).unwrap());
    let mentions = ["`sequence` is 3 in input `input_ids` and 4 in input `attention_mask`", "model.rs:"];
    scratch.run("run model.rs --inputs .").refuses(&mentions);
}

#[test]
fn a_tensor_file_fills_an_optional_and_is_no_sequence() {
    let mut graph = GraphProto::new().node("OptionalGetElement", "maybe", "y").output("y", F32, "");
    graph.input = vec![info("maybe", F32, "").optional(), info("items", F32, "").sequence()];
    let scratch = Scratch::lifted(&graph.node("SequenceLength", "items", "n").output("n", I64, "").model(18));
    scratch.put("scalar.pb", &Tensor::scalar(2.5_f32));
    let items =
        SequenceProto { elem_type: Some(1), tensor_values: vec![floats("", &[], &[1.0])], ..Default::default() };
    scratch.write("items.pb", prost::Message::encode_to_vec(&items));
    let printed = scratch.run("run model.rs -i maybe=scalar.pb -i items=items.pb").succeeds();
    assert_mentions(&printed, &["y = f32[] 2.5", "n = i64[] 1"]);
    scratch.run("run model.rs -i maybe=scalar.pb -i items=scalar.pb").refuses(&["`items`", "seq(f32)", "found f32[]"]);
}
