//! Runs the recipes of the page on wrapping.

use onnx_lift::{Tensor, tensor_file};

use crate::{
    manual, models,
    onnx::*,
    support::{Scratch, assert_close, assert_mentions},
};

pub const PAGE: &str = include_str!("../../docs/wrapping.md");

/// A lifted model under this name, with a recipe around it in `wrapper.rs`.
fn wrapped(name: &str, model: &ModelProto, heading: &str) -> Scratch {
    let scratch = Scratch::new();
    model.save(scratch.path(&format!("{name}.onnx")));
    scratch.run(&format!("{name}.onnx -o {name}.rs")).succeeds();
    scratch.write("wrapper.rs", manual::blocks(manual::after(PAGE, heading), "rust")[0]);
    scratch
}

/// Its logits are the means of the three colours.
fn classifier(batch: &str) -> ModelProto {
    let graph = GraphProto::new().input("pixel_values", F32, &format!("{batch} 3 224 224")).output(
        "logits",
        F32,
        &format!("{batch} 3"),
    );
    let graph = graph
        .constant(floats("conv.weight", &[3, 1, 1, 1], &[1.0; 3]))
        .node("Conv", "pixel_values conv.weight", "a")
        .with("group", 3);
    graph.node("GlobalAveragePool", "a", "b").node("Flatten", "b", "logits").model(17)
}

#[test]
fn pooling_gives_the_unit_mean_also_after_a_new_export() {
    let scratch = wrapped("encoder", &models::encoder(1), "Pooling after an encoder");
    scratch.put("input_ids.npy", &Tensor::new([1, 3], vec![5_i64, 9, 0]).unwrap());
    scratch.put("attention_mask.npy", &Tensor::new([1, 3], vec![1_i64, 1, 0]).unwrap());
    let before = scratch.output_of("wrapper.rs --inputs .", "embedding");
    models::encoder(2).save(scratch.path("encoder.onnx"));
    scratch.run("encoder.onnx -o encoder.rs").succeeds();

    let hidden = scratch.output_of("encoder.rs --inputs .", "last_hidden_state");
    let sums: Vec<f32> = (0..16).map(|column| hidden[column] + hidden[16 + column]).collect();
    let length = sums.iter().map(|sum| sum * sum).sum::<f32>().sqrt();
    let after = scratch.output_of("wrapper.rs --inputs .", "embedding");
    assert_close(&after, &sums.iter().map(|sum| sum / length).collect::<Vec<_>>());
    assert_ne!(before, after);
    // The wrapper raises the opset, which changes no line of the encoder.
    assert!(!scratch.run("diff encoder.onnx wrapper.rs").exits(1).contains("encoder.rs"));
}

#[test]
fn preprocessing_normalises_each_colour() {
    let scratch = wrapped("classifier", &classifier("batch"), "Preprocessing before a classifier");
    scratch.put("images.npy", &Tensor::new([1, 30, 40, 3], [255_u8, 0, 51].repeat(1200)).unwrap());
    let found = scratch.output_of("wrapper.rs --inputs .", "logits");
    let expected = [(1.0 - 0.485) / 0.229, -0.456 / 0.224, (0.2 - 0.406) / 0.225];
    assert!(found.iter().zip(expected).all(|(found, expected)| (found - expected).abs() < 1e-2), "{found:?}");
}

#[test]
fn both_ways_to_open_a_batch_give_what_single_runs_do() {
    let scratch = wrapped("classifier", &classifier("1"), "A dynamic batch");
    let verify = || {
        assert_mentions(&scratch.run("verify classifier.onnx --source wrapper.rs").succeeds(), &["also compared with"])
    };
    verify();
    manual::apply(&scratch, "wrapper.rs", manual::blocks(PAGE, "diff")[0]);
    verify();
}

#[test]
fn an_adapter_gives_the_model_with_merged_matrices() {
    let scratch = wrapped("encoder", &models::encoder(2), "A LoRA adapter");
    let (mut merged, mut adapter) = (models::encoder(2), Vec::new());
    for (layer, name) in [(0, "query"), (0, "value"), (1, "query"), (1, "value")] {
        let key = format!("base_model.model.encoder.layer.{layer}.attention.{name}");
        let (a, b) = (noise(&format!("{key}A"), 64), noise(&format!("{key}B"), 64));
        let scope = format!("/encoder/layer.{layer}/attention/{name}/MatMul");
        let matrix =
            merged.main().node.iter().find(|node| node.name().starts_with(scope.as_bytes())).unwrap().input[1].clone();
        merged = merged.changed(&String::from_utf8_lossy(&matrix), |weight| {
            for (place, weight) in weight.iter_mut().enumerate() {
                *weight += 2.0 * (0..4).map(|rank| b[place % 16 * 4 + rank] * a[rank * 16 + place / 16]).sum::<f32>();
            }
        });
        adapter.push((format!("{key}.lora_A.weight"), Tensor::new([4, 16], a).unwrap().into_any()));
        adapter.push((format!("{key}.lora_B.weight"), Tensor::new([16, 4], b).unwrap().into_any()));
    }
    let adapter: Vec<_> = adapter.iter().map(|(name, tensor)| (name.as_str(), tensor.clone())).collect();
    tensor_file::write_all(scratch.path("adapter_model.safetensors"), &adapter).unwrap();
    merged.save(scratch.path("merged.onnx"));

    scratch.run("compare merged.onnx wrapper.rs").succeeds();
    let changes = scratch.run("diff encoder.onnx wrapper.rs").exits(1);
    assert_mentions(&changes, &["encoder.layer.1.attention.value\n", "weights changed: 4 of the 23 that both have\n"]);
}
