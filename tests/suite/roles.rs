//! Which constants are weights, and the fingerprints that follow from that.

use onnx_lift::{Lift, Origin, Tensor, Weights};

use crate::{
    models,
    onnx::*,
    support::{Scratch, assert_mentions},
};

/// `y = where(x > 0, x * exp(logit_scale), fill)`, with a learned scalar and a mask's fill value of shape [1].
pub fn scaled(logit_scale: f32, fill: f32) -> ModelProto {
    let graph = GraphProto::x_to_y("2").scalar("logit_scale", logit_scale).scalar("zero", 0.0).weight("bias", &[2]);
    let graph = graph.node("Constant", "", "/Constant_output_0").with("value", floats("", &[1], &[fill]));
    let graph = graph.node("Exp", "logit_scale", "a").node("Mul", "x a", "b").node("Add", "b bias", "c");
    graph.node("Greater", "x zero", "m").node("Where", "m c /Constant_output_0", "y").model(18)
}

#[test]
fn a_learned_scalar_is_a_weight_and_a_fill_value_a_literal() {
    let scratch = Scratch::lifted(&scaled(0.0, f32::NEG_INFINITY));
    assert_mentions(&scratch.read("model.rs"), &["weights.load(\"logit_scale\", [])", ", f32::NEG_INFINITY)"]);
    scaled(2.0_f32.ln(), f32::NEG_INFINITY).save(scratch.path("model.onnx"));
    scratch.run("model.onnx -o model.rs --check").succeeds();
    scratch.put("x.npy", &Tensor::from(vec![3.0_f32, -1.0]));
    scratch.run("run model.rs -i x=x.npy --outputs out").succeeds();
    assert_eq!(scratch.get::<f32>("out/y.npy").as_slice().unwrap(), [6.0 + noise("bias", 2)[0], f32::NEG_INFINITY]);

    scratch.run("export model.rs -o export.onnx").succeeds();
    scratch.run("run model.rs -i x=x.npy --model export.onnx").succeeds();
    scaled(0.0, 0.0).save(scratch.path("model.onnx"));
    scratch.run("model.onnx -o model.rs --check").exits(1);
}

#[test]
fn a_huge_number_is_a_literal_whatever_its_name() {
    let model = |value: f32| {
        GraphProto::x_to_y("2").constant(floats("attn.big", &[1], &[value])).node("Mul", "x attn.big", "y").model(18)
    };
    let scratch = Scratch::lifted(&model(-1e9));
    model(0.0).save(scratch.path("model.onnx"));
    scratch.run("model.onnx -o model.rs --check").exits(1);
}

#[test]
fn a_nameless_bias_or_slope_of_one_element_is_a_weight() {
    let model = |value: f32| {
        let graph = GraphProto::x_to_y("1 1").weight("10", &[1, 1]).constant(floats("11", &[1], &[value]));
        let graph = graph.constant(floats("12", &[1], &[value])).node("MatMul", "x 10", "a").node("Add", "a 11", "b");
        graph.node("PRelu", "b 12", "y").model(18)
    };
    let scratch = Scratch::lifted(&model(1.0));
    model(2.0).save(scratch.path("model.onnx"));
    scratch.run("model.onnx -o model.rs --check").succeeds();
}

#[test]
fn the_error_for_another_graph_says_what_differs_and_shows_no_hash() {
    type Change = fn(&mut GraphProto);
    let cases: [(Change, &[&str]); 7] = [
        (|graph| graph.initializer[2] = floats("two", &[], &[3.0]), &["`Mul` at model.rs:", "2.0", "3.0"]),
        (|graph| graph.node[2].attribute[0].f = Some(0.5), &["`LeakyRelu`", "`alpha`", "0.25", "0.5"]),
        (|graph| graph.node[2].op_type = text("Elu"), &["`LeakyRelu` in the source", "`Elu` in the model"]),
        (|graph| graph.node[1].input.reverse(), &["`Add`", "input 0", "`dense.bias`"]),
        (|graph| graph.initializer[1] = floats("dense.bias", &[1], &[0.0]), &["`dense.bias` (f32[16])", "(f32[1])"]),
        (
            |graph| (graph.initializer[1].name, graph.node[1].input[1]) = (text("offset"), "offset".into()),
            &["`dense.bias`", "`offset`"],
        ),
        (
            |graph| (graph.output[0].name, graph.node[3].output[0]) = (text("z"), "z".into()),
            &["only the model has the output `z`"],
        ),
    ];
    let scratch = Scratch::lifted(&models::dense());
    for (change, mentions) in cases {
        let mut other = models::dense();
        change(other.main());
        other.save(scratch.path("other.onnx"));
        let finished = scratch.run("run model.rs --model other.onnx");
        assert!(!finished.stderr.contains("fingerprint") && !finished.stderr.contains(" 2:"), "{}", finished.stderr);
        finished.refuses(&[&["other.onnx", "another graph"], mentions].concat());
    }
}

/// Every element type and form of attribute, attributes at their default, a subgraph, and gaps.
fn varied() -> ModelProto {
    let mut model = scaled(1.0, -1e4);
    let inner = GraphProto::new().input("p", F32, "2").node("Softmax", "p", "q").with("axis", -1).output("q", F32, "2");
    let mut graph = model.main().clone().node("LeakyRelu", "y", "t").with("alpha", 0.01);
    graph = graph.node("com.microsoft::QuickGelu", "t", "u").with("alpha", 1.702);
    let mut inputs = String::from("u -");
    for element in ElementType::ALL.iter().filter(|element| **element != ElementType::String) {
        let data = vec![1; element.byte_size(&[2, 2]).unwrap()];
        graph = graph.constant(tensor(element.name(), *element, &[2, 2], data));
        inputs += &format!(" {}", element.name());
    }
    graph =
        graph.node("com.example::Any", &format!("{inputs} -"), "- z").with("body", inner).with("i", 1).with("f", 0.5);
    graph = graph.with("s", "é\n").with("ints", vec![1, -2]).with("floats", vec![0.5]).with("strings", names("a b"));
    graph = graph.with("t", ints("", &[1, 2], &[3, 4])).output("z", F32, "2");
    graph.model(18).import("com.microsoft", 1).import("com.example", 2)
}

/// Users' sources hold these. If one changes, their models no longer load.
#[test]
fn both_versions_of_the_fingerprint_are_pinned() {
    let scratch = Scratch::new();
    let path = varied().save(scratch.path("model.onnx"));
    assert_mentions(&Lift::new(&path).source().unwrap(), &["\"2:334e50368c5f067b"]);
    Weights::open(&path, &Origin::new("", "1:e17bb8ce0f67a850", &[])).unwrap();
}
