//! Measures `tract`, which runs on one thread and is told the shapes of the inputs.

use onnx_lift::{AnyTensor, ElementType};
use onnx_lift_bench::{Job, Result};
use tract_onnx::prelude::*;

fn main() -> Result<()> {
    let job = Job::from_args()?;
    let inputs = job.inputs.iter().map(|(_, tensor)| value(tensor.clone())).collect::<Result<TVec<_>>>()?;
    // The declared shapes name dimensions that would clash with the fixed inputs.
    let reader = tract_onnx::onnx().with_ignore_output_shapes(true).with_ignore_value_info(true);
    let mut model = reader.model_for_path(&job.model)?;
    for (position, input) in inputs.iter().enumerate() {
        model.set_input_fact(position, InferenceFact::dt_shape(input.datum_type(), input.shape()))?;
    }
    let plan = model.into_optimized()?.into_runnable()?;
    job.measure(|| Ok(plan.run(inputs.clone()).map(drop)?))
}

fn value(tensor: AnyTensor<'static>) -> Result<TValue> {
    let shape = tensor.shape().to_vec();
    let converted = match tensor.element_type() {
        ElementType::I64 => Tensor::from_shape(&shape, tensor.into_typed::<i64>()?.as_slice()?),
        ElementType::I32 => Tensor::from_shape(&shape, tensor.into_typed::<i32>()?.as_slice()?),
        _ => Tensor::from_shape(&shape, tensor.into_typed::<f32>()?.as_slice()?),
    };
    Ok(converted?.into())
}
