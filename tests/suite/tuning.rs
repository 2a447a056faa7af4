//! Plans, and `tune`. The rewrites and the search are tested beside their code, the search with a cost model.

use onnx_lift::{CacheUse, Options, Plan, Tensor, prelude::*};

use crate::{
    golden::dense,
    manual, models,
    onnx::*,
    support::{Scratch, assert_fails, assert_mentions},
};

const PAGE: &str = include_str!("../../docs/tuning.md");
const INT8: &str = "onnx-lift plan 1\nint8-matmul dense\n";

pub fn relative_error(found: &[f32], expected: &[f32]) -> f32 {
    let difference: f32 = found.iter().zip(expected).map(|(found, expected)| (found - expected).powi(2)).sum();
    (difference / expected.iter().map(|own| own * own).sum::<f32>()).sqrt()
}

#[test]
fn the_start_cache_holds_the_rewritten_weights_and_follows_the_plan_and_the_model() -> Result<()> {
    let scratch = Scratch::new();
    let run = |model: &ModelProto, plan: &str| -> Result<(CacheUse, Vec<f32>)> {
        let options = Options::new().cache(scratch.path("cache")).plan(plan.parse()?);
        let session = dense::Model::open(model.save(scratch.path("model.onnx")), options)?;
        let y = session.run(dense::Inputs { x: Tensor::new([2, 16], noise("x", 32))? })?.y.into_vec()?;
        Ok((session.cache_use(), y))
    };
    let (_, plain) = run(&models::dense(), &Plan::default().to_string())?;
    let (first, tuned) = run(&models::dense(), INT8)?;
    assert!((1e-4..0.03).contains(&relative_error(&tuned, &plain)));
    assert_eq!((first, run(&models::dense(), INT8)?), (CacheUse::Written, (CacheUse::Hit, tuned.clone())));

    let retrained = models::dense().changed("dense.weight", |weight| weight[0] += 1.0);
    for (model, plan) in [(retrained, INT8.to_owned()), (models::dense(), INT8.replace("dense", "dense bits=7"))] {
        let (cache_use, other) = run(&model, &plan)?;
        assert!(cache_use == CacheUse::Written && other != tuned);
    }
    assert!(
        std::fs::read_dir(scratch.path("cache"))?.all(|entry| entry
            .unwrap()
            .file_name()
            .to_string_lossy()
            .starts_with("start-"))
    );
    assert_fails(run(&models::dense(), &INT8.replace("dense", "sparse")), &["the plan:2", "no module `sparse`"]);
    assert_fails(run(&models::dense(), &INT8.replace("int8-matmul", "fast-conv")), &["the plan:2", "fits no operator"]);
    Ok(())
}

#[test]
fn the_plan_of_the_manual_runs_exports_and_compares() {
    let scratch = crate::debugging::examples();
    scratch.write("model.plan", manual::blocks(PAGE, "text")[0]);
    let (plain, tuned) = ["", " --plan model.plan"]
        .map(|flag| scratch.output_of(&format!("model.rs --inputs sample{flag}"), "last_hidden_state"))
        .into();
    assert!((1e-4..0.2).contains(&relative_error(&tuned, &plain)));

    let report = scratch.run("compare model.rs --plan model.plan --inputs sample --json").json(1);
    let added = |module: &str| {
        report["modules"].as_array().unwrap().iter().find(|row| row["module"] == module).unwrap()["added"]
            .as_f64()
            .unwrap()
    };
    assert!(
        (1e-4..0.03).contains(&added("encoder.layer.1.attention.key"))
            && added("encoder.layer.1.attention.value") == 0.0
    );
    assert_mentions(
        &scratch.run("verify model.onnx --source model.rs --plan model.plan").exits(1),
        &["--plan model.plan"],
    );

    scratch.run("export model.rs --plan model.plan -o export.onnx").succeeds();
    scratch.run("model.onnx --plan model.plan -o planned.rs").succeeds();
    scratch.run("export.onnx -o export.rs").succeeds();
    for source in ["export.rs", "planned.rs"] {
        assert!(
            relative_error(&scratch.output_of(&format!("{source} --inputs sample"), "last_hidden_state"), &tuned)
                < 1e-5
        );
    }
    assert_mentions(&scratch.run("diff model.rs planned.rs").exits(1), &["+ the plan"]);
    scratch.run("run model.rs --inputs sample --plan model.rs").refuses(&["model.rs", "a plan starts with"]);
}

/// Two convolutions, of which the first has a scale behind it.
fn convolutions() -> ModelProto {
    let graph = GraphProto::x_to_y("1 4 n")
        .weight("first.weight", &[4, 4, 3])
        .weight("first.gain", &[4, 1])
        .weight("second.weight", &[4, 4, 3]);
    let graph = graph.node("/first/Conv", "x first.weight", "a").with("pads", vec![1, 1]).node(
        "/first/Mul",
        "a first.gain",
        "b",
    );
    graph.node("Relu", "b", "c").node("/second/Conv", "c second.weight", "y").with("pads", vec![1, 1]).model(9)
}

#[test]
fn a_stored_plan_of_version_1_holds_for_its_weights_alone() {
    let scratch = Scratch::lifted(&convolutions());
    scratch.write("model.plan", include_str!("../fixtures/plan-1.plan"));
    scratch.put("x.npy", &Tensor::new([1, 4, 50], noise("x", 200)).unwrap());
    let (plain, tuned) =
        ["", " --plan model.plan"].map(|flag| scratch.output_of(&format!("model.rs -i x=x.npy{flag}"), "y")).into();
    assert!((1e-4..0.05).contains(&relative_error(&tuned, &plain)));

    scratch.run("model.onnx --weights model.safetensors").succeeds();
    assert_eq!(scratch.output_of("model.rs -i x=x.npy --plan model.plan --model model.safetensors", "y"), tuned);
    convolutions().changed("first.gain", |gain| gain[0] = 9.0).save(scratch.path("other.onnx"));
    scratch
        .run("run model.rs -i x=x.npy --plan model.plan --model other.onnx")
        .refuses(&["model.plan", "other weights"]);

    let mut swapped = convolutions();
    for weight in &mut swapped.graph.as_mut().unwrap().initializer {
        match weight.name() {
            b"first.weight" => weight.name = Some("second.weight".into()),
            b"second.weight" => weight.name = Some("first.weight".into()),
            _ => {}
        }
    }
    swapped.save(scratch.path("other.onnx"));
    scratch.run("run model.rs -i x=x.npy --plan model.plan --model other.onnx").refuses(&["other weights"]);
}

#[test]
fn a_called_model_in_a_file_of_the_same_name_keeps_its_own_weights() {
    let model = || GraphProto::x_to_y("1 64").weight("w", &[64, 64]).node("MatMul", "x w", "y").model(17);
    let scratch = Scratch::lifted(&model());
    model().changed("w", |w| w.iter_mut().for_each(|own| *own *= 3.0)).save(scratch.path("called/model.onnx"));
    scratch.write("called.rs", scratch.read("model.rs"));
    scratch.edit("model.rs", "pub struct Model {", "mod called;\npub struct Model {\n    called: called::Model,");
    scratch.edit("model.rs", "Ok(Self {", "Ok(Self { called: weights.model(\"called/model.onnx\")?,");
    scratch.edit("model.rs", "matmul(", "self.called.main_graph(called::Inputs { x: inputs.x }).y - matmul(");
    scratch.write("model.plan", "onnx-lift plan 1 # Both.\nint8-matmul (model)\n");
    scratch.put("x.npy", &Tensor::new([1, 64], noise("x", 64)).unwrap());
    let (plain, tuned) =
        ["", " --plan model.plan"].map(|flag| scratch.output_of(&format!("model.rs -i x=x.npy{flag}"), "y")).into();
    assert!((1e-4..0.05).contains(&relative_error(&tuned, &plain)));
}

fn put_samples(scratch: &Scratch, count: usize, make: impl Fn(usize) -> Tensor<'static, i64>) {
    (0..count).for_each(|number| scratch.put(&format!("samples/{number}/ids.npy"), &make(number)));
}

/// The lookup that a fold makes of this does a thousandth of its work.
fn one_hot() -> ModelProto {
    let graph = GraphProto::new().input("ids", I64, "n 1").output("y", F32, "n 64").weight("table.weight", &[4000, 64]);
    let graph =
        graph.constant(ints("classes", &[1, 4000], &(0..4000).collect::<Vec<_>>())).node("Equal", "ids classes", "hot");
    graph.node("Cast", "hot", "rows").with("to", 1).node("MatMul", "rows table.weight", "y").model(17)
}

#[test]
fn tune_checks_its_samples_and_its_output_file() {
    const TUNE: &str = "tune model.rs --samples samples --max-error 0 --threads 1 -o model.plan";
    let scratch = Scratch::lifted(&one_hot());
    let sample = |number: usize| Tensor::new([200, 1], (0..200).map(|row| row * number as i64).collect()).unwrap();
    put_samples(&scratch, 3, sample);
    scratch.run(TUNE).refuses(&["at least 4 samples", "has 3"]);
    scratch.put("samples/3/ids.npy", &Tensor::from(vec![1.0_f32]));
    scratch.run(TUNE).refuses(&["samples/3", "`ids`", "expected i64"]);
    put_samples(&scratch, 4, sample);
    scratch.write("model.plan", "onnx-lift plan 1\n");
    scratch.run(TUNE).refuses(&["model.plan", "not an unedited plan"]);
    assert_eq!(scratch.read("model.plan"), "onnx-lift plan 1\n");

    // Whether the fold is faster depends on timing. In both cases, standard output contains nothing but the plan.
    let finished = scratch.run(&TUNE.replace("model.plan", "-"));
    assert_mentions(&finished.stderr, &["fold-one-hot is exact enough in 1 of 1", "Integers were not tried"]);
    if finished.stdout.is_empty() {
        finished.exits(1);
    } else {
        assert!(finished.succeeds().parse::<Plan>().unwrap().to_string().ends_with("\nfold-one-hot (model)\n"));
    }
}

#[test]
fn where_nothing_helps_no_plan_is_written() {
    let scratch = Scratch::lifted(
        &GraphProto::new().input("ids", I64, "n").output("y", I64, "n").node("Neg", "ids", "y").model(17),
    );
    put_samples(&scratch, 4, |number| Tensor::from(vec![number as i64]));
    assert_mentions(
        &scratch.run("tune model.rs --samples samples --max-error 0.1 -o model.plan").exits(1),
        &["Nothing that was tried saves", "No plan"],
    );
    assert!(!scratch.path("model.plan").exists());
}

#[test]
fn few_labels_do_not_justify_quantization() {
    let graph = GraphProto::new().input("x", F32, "n 64").output("y", I64, "n 1").weight("w", &[64, 64]);
    let scratch = Scratch::lifted(&graph.node("MatMul", "x w", "p").node("ArgMax", "p", "y").with("axis", 1).model(17));
    for index in 0..16 {
        scratch.put(&format!("samples/{index}/x.npy"), &Tensor::new([1, 64], noise(&index.to_string(), 64)).unwrap());
    }
    scratch.write("samples/__MACOSX/._0", "");
    assert_mentions(
        &scratch.run("tune model.rs --samples samples --max-error 0.01 -o model.plan").exits(1),
        &["output `y` has too few elements", "at least 400 samples"],
    );
}

#[test]
fn check_finite_runs_the_plan() {
    let scratch = Scratch::lifted(&models::dense());
    scratch.put("x.npy", &Tensor::full([1, 16], 1e5_f32).unwrap());
    scratch.write("model.plan", "onnx-lift plan 1\nf16-region (model)\n");
    scratch.run("run model.rs -i x=x.npy --check-finite").succeeds();
    let report = scratch.run("run model.rs -i x=x.npy --check-finite --plan model.plan").exits(1);
    assert_mentions(&report, &["Cast in `dense`", "16 inf"]);
}
