//! `compare` and `diff`.

use std::process::Command;

use onnx_lift::Tensor;
use serde_json::Value as Json;

use crate::{
    debugging::{BIAS, examples},
    models,
    onnx::*,
    random,
    support::{Finished, Scratch, assert_mentions},
};

fn with_models(a: &ModelProto, b: &ModelProto) -> Scratch {
    let scratch = Scratch::new();
    a.save(scratch.path("a.onnx"));
    b.save(scratch.path("b.onnx"));
    scratch
}

fn row<'a>(report: &'a Json, module: &str) -> &'a Json {
    report["modules"]
        .as_array()
        .unwrap()
        .iter()
        .find(|row| row["module"] == module)
        .unwrap_or_else(|| panic!("{report:#}"))
}

fn error(report: &Json, module: &str, column: &str) -> f64 {
    row(report, module)[column].as_f64().unwrap()
}

#[test]
fn each_changed_weight_is_found_in_its_module() {
    let mut original = models::encoder(2);
    let nodes = original.main().node.clone();
    let weights = original.main().initializer.clone();
    for weight in weights.iter().filter(|weight| !weight.dims.is_empty()) {
        let name = String::from_utf8_lossy(weight.name());
        let reader = nodes.iter().find(|node| node.input.iter().any(|input| input == weight.name())).unwrap();
        let module = String::from_utf8_lossy(reader.name()).rsplit_once('/').unwrap().0[1..].replace('/', ".");
        let scratch =
            with_models(&original, &original.clone().changed(&name, |all| all.iter_mut().for_each(|one| *one += 0.25)));
        let changes = scratch.run("diff a.onnx b.onnx --json").json(1)["modules"].take();
        assert_eq!((changes.as_array().unwrap().len(), &changes[0]["module"]), (1, &Json::from(&*module)));
        let first = scratch.run("compare a.onnx b.onnx --json").json(1)["first"].take();
        assert_eq!((&first["module"], &first["change"]["name"]), (&Json::from(module), &Json::from(name)));
    }
}

#[test]
fn only_the_changed_modules_add_an_error() {
    let changed = models::encoder(3).changed("encoder.layer.0.dense.bias", |bias| bias[0] += 1.0);
    let scratch =
        with_models(&models::encoder(3), &changed.changed("encoder.layer.2.dense.bias", |bias| bias[5] += 1.0));
    let report = scratch.run("compare a.onnx b.onnx --json").json(1);
    let adding =
        report["modules"].as_array().unwrap().iter().filter(|row| row["added"] != 0.0).map(|row| &row["module"]);
    assert_eq!(
        adding.collect::<Vec<_>>(),
        ["encoder.layer.0.dense", "encoder.layer.0", "encoder.layer.2.dense", "encoder.layer.2"]
    );
    assert!(error(&report, "encoder.layer.1", "accumulated") > 1e-3);
    let (last, output) =
        (error(&report, "encoder.layer.2", "accumulated"), report["outputs"][0]["error"].as_f64().unwrap());
    assert!((last / output - 1.0).abs() < 1e-3, "{last} {output}");
    assert_mentions(
        &scratch.run("compare a.onnx b.onnx --max-error 100").succeeds(),
        &["nothing is past 1e2; `encoder.layer."],
    );
}

/// Two layers of `relu(x · weight + bias)`, whose product `linear` writes.
fn layers(linear: impl Fn(GraphProto, &str, &str) -> GraphProto) -> ModelProto {
    let mut graph = GraphProto::x_to_y("batch 16");
    for (at, x, y) in [("up", "x", "hidden"), ("down", "hidden", "y")] {
        graph = linear(graph.weight(&format!("{at}.bias"), &[16]), at, x).node("/Relu", &format!("{at}.out"), y);
    }
    graph.model(17).import("com.microsoft", 1)
}

fn float(graph: GraphProto, at: &str, x: &str) -> GraphProto {
    let graph = graph.weight(&format!("{at}.weight"), &[16, 16]).node(
        &format!("/{at}/MatMul"),
        &format!("{x} {at}.weight"),
        at,
    );
    graph.node(&format!("/{at}/Add"), &format!("{at} {at}.bias"), &format!("{at}.out"))
}

/// Adds the matrix in steps of 1/50, as a quantiser names it.
fn with_levels(graph: GraphProto, at: &str) -> GraphProto {
    let levels = noise(&format!("{at}.weight"), 256).iter().map(|weight| (weight * 50.0).round() as i8 as u8).collect();
    graph
        .constant(tensor(&format!("{at}.weight_quantized"), ElementType::I8, &[16, 16], levels))
        .scalar(&format!("{at}.step"), 0.02)
}

fn dynamic(graph: GraphProto, at: &str, x: &str) -> GraphProto {
    let node = |graph: GraphProto, operator: &str, inputs: &str, outputs: &str| {
        graph.node(&format!("/{at}/{operator}"), &inputs.replace('@', at), &outputs.replace('@', at))
    };
    let graph = node(with_levels(graph, at), "DynamicQuantizeLinear", x, "@.q @.s @.z");
    let graph =
        node(node(graph, "MatMulInteger", "@.q @.weight_quantized @.z", "@.i"), "Cast", "@.i", "@.f").with("to", 1);
    node(node(node(graph, "Mul", "@.s @.step", "@.t"), "Mul", "@.f @.t", "@"), "Add", "@ @.bias", "@.out")
}

/// A `QGemm` with a quantised result, as a static quantiser writes it.
fn with_operators(graph: GraphProto, at: &str, x: &str) -> GraphProto {
    let named = |text: &str| text.replace('@', at);
    let graph = with_levels(graph, at).scalar(&named("@.s"), 0.1).constant(tensor(
        &named("@.z"),
        ElementType::U8,
        &[],
        vec![128],
    ));
    let graph = graph.constant(tensor(&named("@.zero"), ElementType::I8, &[], vec![0]));
    let graph = graph.node(&named("/@/QuantizeLinear"), &named(&format!("{x} @.s @.z")), &named("@.q"));
    let graph = graph.node(
        &named("/@/com.microsoft::QGemm"),
        &named("@.q @.s @.z @.weight_quantized @.step @.zero - @.s @.z"),
        &named("@.i"),
    );
    graph.node(&named("/@/DequantizeLinear"), &named("@.i @.s @.z"), at).node(
        &named("/@/Add"),
        &named("@ @.bias"),
        &named("@.out"),
    )
}

#[test]
fn modules_are_paired_across_quantisation() {
    for quantised in [layers(dynamic), layers(with_operators)] {
        let scratch = with_models(&layers(float), &quantised);
        scratch.put("sample/x.npy", &Tensor::new([8, 16], noise("x", 128)).unwrap());
        let report = scratch.run("compare a.onnx b.onnx --inputs sample --json").json(1);
        for (module, column) in [("up", "added"), ("down", "added"), ("down", "accumulated")] {
            assert!((1e-3..0.2).contains(&error(&report, module, column)), "{report:#}");
        }
        scratch.run("compare b.onnx a.onnx --inputs sample --max-error 0.2").succeeds();
    }
}

#[test]
fn a_nameless_export_with_other_operators_is_paired_by_its_values() {
    let fused = layers(|graph, at, x| {
        let weight = noise(&format!("{at}.weight"), 256);
        let transposed: Vec<f32> = (0..256).map(|place| weight[place % 16 * 16 + place / 16]).collect();
        let name = format!("val_{}", graph.node.len());
        let graph = graph.constant(floats(&name, &[16, 16], &transposed));
        graph.node("Gemm", &format!("{x} {name} {at}.bias"), &format!("{at}.out")).with("transB", 1)
    });
    let scratch = with_models(&layers(float), &fused);
    let report = scratch.run("compare a.onnx b.onnx --json").json(0);
    assert!(error(&report, "up", "added") < 1e-5 && error(&report, "down", "added") < 1e-5);
    assert_mentions(
        &scratch.run("diff a.onnx b.onnx").exits(1),
        &["+ Gemm", "- MatMul", "weights changed: 0 of the 4"],
    );
}

#[test]
fn made_up_inputs_reach_the_branch_that_has_changed() {
    let branch = |at: &str| {
        float(GraphProto::new().weight(&format!("{at}.bias"), &[16]), at, "x").output(&format!("{at}.out"), F32, "n 16")
    };
    let graph = GraphProto::x_to_y("n 16").input("flag", Bool, "").node("If", "flag", "y");
    let original = graph.with("then_branch", branch("first")).with("else_branch", branch("second")).model(17);
    for (attribute, module) in [(0, "first"), (1, "second")] {
        let mut changed = original.clone();
        changed.main().node[0].attribute[attribute].g.as_mut().unwrap().initializer[0] =
            floats(&format!("{module}.bias"), &[16], &[0.0; 16]);
        let scratch = with_models(&original, &changed);
        let first = scratch.run("compare a.onnx b.onnx --json").json(1)["first"]["module"].take();
        assert!(first.as_str().unwrap().ends_with(module), "{first}");

        scratch.put("sample/x.npy", &Tensor::full([1, 16], 1.0_f32).unwrap());
        scratch.put("sample/flag.npy", &Tensor::scalar(attribute == 1));
        assert_mentions(
            &scratch.run("compare a.onnx b.onnx --inputs sample").succeeds(),
            &["do not show a change", module],
        );
    }
}

#[test]
fn noise_is_the_same_on_both_sides() {
    let noisy = layers(|graph, at, x| {
        let graph = graph.node(&format!("/{at}/RandomNormalLike"), x, &format!("{at}.noise"));
        float(
            graph.node(&format!("/{at}/Add"), &format!("{x} {at}.noise"), &format!("{at}.in")),
            at,
            &format!("{at}.in"),
        )
    });
    let scratch = with_models(&noisy, &noisy.clone().changed("up.bias", |bias| bias[0] += 9.0));
    scratch.run("compare a.onnx a.onnx --max-error 0").succeeds();
    assert_eq!(error(&scratch.run("compare a.onnx b.onnx --json").json(1), "down", "added"), 0.0);
}

#[test]
fn two_draws_stay_two() {
    let draws = GraphProto::x_to_y("8")
        .node("RandomUniformLike", "x", "u")
        .node("RandomUniformLike", "x", "v")
        .node("Sub", "u v", "d");
    let [a, b] =
        [1.0, 100.0].map(|factor| draws.clone().scalar("factor", factor).node("Mul", "d factor", "y").model(17));
    with_models(&a, &b).run("compare a.onnx b.onnx").exits(1);
}

#[test]
fn a_removed_operator_blames_neither_of_its_neighbours() {
    let mut shorter = layers(float);
    shorter.main().node.remove(2);
    shorter.main().node[2].input[0] = "up.out".into();
    let scratch = with_models(&shorter, &layers(float));
    for sides in ["a.onnx b.onnx", "b.onnx a.onnx"] {
        let report = scratch.run(&format!("compare {sides} --json")).json(1);
        assert_eq!([error(&report, "up", "accumulated"), error(&report, "down", "added")], [0.0; 2], "{report:#}");
        assert_eq!((&report["first"]["module"], &report["first"]["change"]["operator"]), (&"".into(), &"Relu".into()));
    }
}

#[test]
fn outputs_that_prove_nothing_do_not_pass() {
    let ending = |last: &str| {
        GraphProto::x_to_y("4").scalar("nan", f32::NAN).node("Add", "x nan", "a").node(last, "a", "y").model(17)
    };
    assert_mentions(
        &with_models(&ending("Tanh"), &ending("Exp")).run("compare a.onnx b.onnx").exits(1),
        &["no output could be compared"],
    );
}

#[test]
fn an_output_with_another_shape_or_on_one_side_only_is_a_difference() {
    let create_graph = |shape: &[i64]| {
        let graph = GraphProto::new().input("x", F32, "2 8").output("y", F32, "rows columns").weight("w", &[8, 6]);
        graph.constant(ints("shape", &[2], shape)).node("MatMul", "x w", "p").node("Reshape", "p shape", "y")
    };
    let reference = create_graph(&[2, 6]).model(17);
    let reshaped = with_models(&reference, &create_graph(&[1, 12]).model(17));
    assert_mentions(&reshaped.run("compare a.onnx b.onnx").exits(1), &["f32[2, 6] in A and f32[1, 12] in B"]);
    let extended = with_models(&reference, &create_graph(&[2, 6]).output("p", F32, "2 6").model(17));
    for arguments in ["compare a.onnx b.onnx", "compare b.onnx a.onnx"] {
        assert_mentions(&extended.run(arguments).exits(1), &["only one side has the output `p`"]);
    }
}

#[test]
fn any_model_equals_itself_and_none_equals_another() {
    let shared = [models::decoder(), models::control_flow(), models::containers()];
    for model in &shared {
        with_models(model, model).run("compare a.onnx b.onnx --max-error 0").succeeds();
    }
    for (seed, model) in (1..).zip((0..30).map(random::model).chain(shared)) {
        let scratch = with_models(&model, &random::model(seed));
        assert_mentions(&scratch.run("diff a.onnx a.onnx").succeeds(), &["no difference"]);
        assert!(matches!(scratch.run("diff a.onnx b.onnx").code, Some(1 | 2)), "seed {seed}");
    }
}

#[test]
fn what_cannot_be_compared_gets_a_clear_message() {
    let scratch = with_models(&models::encoder(1), &models::control_flow());
    for command in ["compare", "diff"] {
        scratch.run(&format!("{command} a.onnx b.onnx")).refuses(&["a.onnx and b.onnx have nothing in common"]);
        scratch.run(&format!("{command} a.onnx")).refuses(&["name a second"]);
        scratch.run(&format!("{command} a.onnx absent.onnx")).refuses(&["absent.onnx"]);
        scratch.run(&format!("{command} a.onnx a.onnx --model b.onnx")).refuses(&["--model", ".rs"]);
    }
    scratch.run("compare a.onnx --optimization none,basic,all").refuses(&["--optimization takes one value"]);
    scratch.run("compare a.onnx --device cpu,cuda:999").refuses(&["cuda:999"]);
    scratch.run("compare a.onnx a.onnx --inputs .").refuses(&["`input_ids`", "missing"]);
}

#[test]
fn a_failed_verify_names_a_command_that_finds_the_line() {
    let scratch = examples();
    std::fs::rename(scratch.path("edited.rs"), scratch.path("it's.rs")).unwrap();
    let verdict = scratch.run("verify model.onnx --source it's.rs --dim sequence=4").exits(1);
    let command = verdict.lines().next().unwrap().split_once("run: onnx-lift").unwrap().1;
    let mut shell = Command::new("sh");
    shell.arg("-c").arg(format!("\"$0\"{command}")).arg(env!("CARGO_BIN_EXE_onnx-lift")).current_dir(scratch.path("."));
    let line = scratch.read("it's.rs").lines().position(|line| line.contains("tanh(")).unwrap() + 1;
    let report = Finished::of(&mut shell).exits(1);
    assert_mentions(
        report.lines().last().unwrap(),
        &[&format!("`encoder.layer.0.attention` at it's.rs:{line} "), "4.0 (f32) -> 8.0"],
    );

    onnx_lift::tensor_file::write_all(
        scratch.path("bias.safetensors"),
        &[(BIAS, Tensor::full([16], 0.0_f32).unwrap().into_any())],
    )
    .unwrap();
    for flags in ["--override bias.safetensors", "--model model.onnx --model tuned.onnx"] {
        assert_mentions(
            &scratch.run(&format!("diff it's.rs {flags}")).exits(1),
            &[BIAS, "weights changed: 1 of the 23 that both have\n"],
        );
    }
    scratch.run("compare model.rs it's.rs --html errors.html").exits(1);
    let page = scratch.read("errors.html");
    assert_mentions(
        &page,
        &[&format!("href=\"#f0l{line}\""), &format!("<div id=\"f0l{line}\" class=\"first\">"), "Value&lt;f32&gt;"],
    );
}

#[test]
fn the_page_keeps_a_models_text_as_text_and_replaces_only_another_page() {
    const HOSTILE: &str = "<script>alert(1)</script><img\tsrc=\"x\">";
    let graph = GraphProto::new().input("x", F32, HOSTILE).output(HOSTILE, F32, "4").weight("<b>.bias", &[4]);
    let original = graph.node("/<i>/Add", "x <b>.bias", HOSTILE).model(17);
    let scratch = with_models(&original, &original.clone().changed("<b>.bias", |bias| bias[0] += 1.0));
    for _ in 0..2 {
        let mut command = scratch.command("compare a.onnx b.onnx --html errors.html --dim");
        crate::support::Finished::of(command.arg(format!("{HOSTILE}=4"))).exits(1);
    }
    let page = scratch.read("errors.html");
    assert_mentions(&page, &["&lt;script&gt;", "&lt;b&gt;.bias", "pub struct Model"]);
    assert!(
        ["<script", "<img", "<b>.bias", "<link", "url(", "http:", "https:"].iter().all(|text| !page.contains(text))
    );

    scratch.write("notes.html", "mine");
    scratch.run("compare a.onnx b.onnx --html notes.html").refuses(&["notes.html", "not an earlier comparison"]);
    scratch.run("compare a.onnx b.onnx --html b.onnx").refuses(&["b.onnx", "another input"]);
    assert_eq!(scratch.read("notes.html"), "mine");
}
