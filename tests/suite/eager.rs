//! Evaluating values on concrete tensors, and mixing opsets in one graph.

use onnx_lift::{opset2, opset6, opset7, opset9, opset11, opset21, prelude::*};

use crate::{
    golden::encoder,
    models,
    support::{Scratch, assert_close, assert_fails},
};

#[test]
fn a_loaded_module_runs_alone() -> Result<()> {
    let scratch = Scratch::new();
    let model =
        encoder::Model::load(&Weights::open(models::encoder(6).save(scratch.path("model.onnx")), &encoder::ORIGIN)?)?;
    let constant_row = Tensor::full([1, 16], 3.0_f32)?;
    let result = eager(|| model.layer_norm.forward(Value::of(&constant_row)).eval())?;
    assert_close(result.as_slice()?, model.layer_norm.bias.to_tensor()?.as_slice()?);
    Ok(())
}

#[test]
fn a_value_is_an_error_outside_its_scope() {
    let escaped = eager(|| Value::of(1.0_f32));
    assert_fails(escaped.eval(), &["eager.rs:", "`eager` scope"]);
    assert_fails(eager(|| (escaped + 1.0).eval()), &["eager.rs:", "another trace"]);
    let from_closure = eager(|| {
        let mut inner = Value::default();
        opset21::if_(true).then_branch(|| {
            inner = -Value::of(1.0_f32);
            inner
        });
        (inner + 1.0_f32).eval()
    });
    assert_fails(from_closure, &["inside a subgraph"]);
}

#[test]
fn a_setter_leaves_the_call_that_it_is_made_on_alone() -> Result<()> {
    let (all, rows) = eager(|| {
        let sum = opset11::reduce_sum(constant([2, 2], [1.0_f32, 2.0, 3.0, 4.0]));
        let rows = sum.axes([1]);
        (sum.eval(), rows.eval())
    });
    assert_eq!((all?.into_vec()?, rows?.into_vec()?), (vec![10.0], vec![3.0, 7.0]));
    Ok(())
}

#[test]
fn an_older_call_keeps_its_meaning_beside_a_newer_one() -> Result<()> {
    let calls: [fn(Value<f32>) -> Value<f32>; 8] = [
        |x| opset11::softmax(x).into(),
        |x| opset11::log_softmax(x).axis(-1).into(),
        |x| opset7::clip(x).min(0.5).into(),
        |x| opset9::slice(x).starts([1]).ends([2]).axes([2]).into(),
        |x| opset2::pad(x, [0, 1, 0, 0, 0, 1]).value(7.0).into(),
        |x| opset9::top_k(x, 1).outputs().values,
        |x| opset11::squeeze(opset11::reduce_mean(x).axes([1])).axes([1]).into(),
        |x| opset11::split(x).axis(1).outputs::<2>()[1],
    ];
    let data = Tensor::new([2, 2, 2], crate::onnx::noise("x", 8))?;
    for call in calls {
        let alone = eager(|| call(Value::of(&data)).eval())?;
        let upgraded = eager(|| opset21::identity(call(Value::of(&data))).eval())?;
        assert_eq!(alone.shape(), upgraded.shape());
        assert_close(upgraded.as_slice()?, alone.as_slice()?);
    }
    let activated = eager(|| opset21::identity(opset6::p_relu(&data, [0.5, 2.0])).eval());
    assert_fails(activated, &["eager.rs:", "PRelu", "opset 21"]);
    Ok(())
}
