//! Real crates around lifted source: one with a build script, and one from `onnx-lift new`.

use std::fs;

use crate::{
    cli::dense_case,
    manual, models, random,
    support::{Scratch, assert_close, assert_mentions},
    wrapping,
};

/// The first fenced block after a heading of the page on build scripts, so that the page is what is tested.
fn documented(heading: &str) -> &'static str {
    let section = include_str!("../../docs/build-scripts.md").split(heading).nth(1).unwrap();
    section.split("```").nth(1).unwrap().split_once('\n').unwrap().1
}

#[test]
fn a_build_script_lifts_two_models_and_follows_their_changes() {
    let scratch = Scratch::new();
    let manifest =
        documented("`Cargo.toml`:").replace("git = \"URL\"", &format!("path = {:?}", env!("CARGO_MANIFEST_DIR")));
    scratch.write("Cargo.toml", format!("[package]\nname = \"consumer\"\nedition = \"2024\"\n[workspace]\n{manifest}"));
    scratch.write("Cargo.lock", include_str!("../../Cargo.lock"));
    scratch.write("build.rs", documented("`build.rs`:"));
    // Setting the variable any later would race with the program's threads.
    let first_line =
        "Result<()> {\n    assert!(cfg!(windows) || std::env::var_os(\"ORT_DISABLE_TELEMETRY\").is_some());";
    let main = documented("`src/main.rs`:").replace("Result<()> {", first_line);
    let opens_wrapper =
        "assert_eq!(pooled::Model::open(\"models/encoder.onnx\", Device::Cpu)?.outputs().count(), 1);\n    Ok(())";
    scratch.write("src/main.rs", main.replace("Ok(())", opens_wrapper) + "mod pooled;\n");
    let [include, pooled, ..] = manual::blocks(wrapping::PAGE, "rust")[..] else { panic!() };
    scratch.write("src/pooled.rs", pooled.replace("mod encoder;", include));
    models::encoder(6).save(scratch.path("models/encoder.onnx"));
    let mut head = models::dense();
    scratch.write("models/head.data", head.main().initializer[0].raw_data());
    head.main().initializer[0] = crate::onnx::external("dense.weight", &[16, 16], "head.data", 0);
    head.save(scratch.path("models/head.onnx"));

    let first = scratch.cargo(".", "run");
    assert!(!first.stderr.contains("warning"), "{}", first.stderr);
    let first = first.succeeds();
    assert_mentions(&first, &["f32[3, 16]"]);
    assert!(!scratch.cargo(".", "build").stderr.contains("Compiling"));
    scratch.write("models/head.data", [0; 1024]);
    assert_ne!(scratch.cargo(".", "run").succeeds(), first);

    let tree = |edges: &str| scratch.cargo(".", &format!("tree --prefix none --edges {edges}")).succeeds();
    let crates = |edges: &str| {
        tree(edges).lines().filter_map(|line| line.split(' ').next()).map(String::from).collect::<Vec<_>>()
    };
    assert!(crates("normal,no-proc-macro").iter().all(|name| !["syn", "quote", "clap"].contains(&&**name)));
}

#[test]
fn a_new_project_moves_runs_and_passes_clippy() {
    let (scratch, expected) = dense_case();
    scratch.run("new My_Model model.onnx").succeeds();
    scratch.run("new My_Model model.onnx").refuses(&["exists already"]);
    fs::rename(scratch.path("My_Model"), scratch.path("moved")).unwrap();
    fs::remove_file(scratch.path("model.onnx")).unwrap();
    assert_mentions(&scratch.read("moved/Cargo.toml"), &["name = \"my-model\""]);
    scratch.cargo("moved", "run -- -i x=../x.npy --outputs ../out").succeeds();
    assert_close(scratch.get::<f32>("out/y.npy").as_slice().unwrap(), &expected);

    let mut source = scratch.read("moved/src/model.rs");
    for seed in 0..60 {
        let lift = onnx_lift::Lift::new(random::model(seed).save(scratch.path("random.onnx"))).flat(seed % 6 == 0);
        source += &format!("pub mod random_{seed} {{\n{}}}\n", lift.source().unwrap());
    }
    assert!(!source.contains("allow("));
    scratch.write("moved/src/model.rs", source);
    scratch.cargo("moved", "clippy -- -D warnings").succeeds();
}
