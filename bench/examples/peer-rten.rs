//! Measures `rten`. The driver sets its threads through `RTEN_NUM_THREADS`.

use onnx_lift::{AnyTensor, ElementType};
use onnx_lift_bench::{Job, Result};
use rten::{Model, Value};

fn main() -> Result<()> {
    let job = Job::from_args()?;
    let model = Model::load_file(&job.model)?;
    let inputs = job.inputs.iter().map(|(name, tensor)| Ok((model.node_id(name)?, value(tensor.clone())?)));
    let inputs = inputs.collect::<Result<Vec<_>>>()?;
    job.measure(|| {
        let lent = inputs.iter().map(|(node, value)| (*node, value.into())).collect();
        Ok(model.run(lent, model.output_ids(), None).map(drop)?)
    })
}

/// `rten` computes with 32-bit integers.
fn value(tensor: AnyTensor<'static>) -> Result<Value> {
    let shape = tensor.shape().to_vec();
    Ok(match tensor.element_type() {
        ElementType::I64 => {
            let narrowed = tensor.into_typed::<i64>()?.into_vec()?.into_iter().map(i32::try_from);
            Value::from_shape(shape, narrowed.collect::<std::result::Result<Vec<_>, _>>()?)?
        }
        ElementType::I32 => Value::from_shape(shape, tensor.into_typed::<i32>()?.into_vec()?)?,
        _ => Value::from_shape(shape, tensor.into_typed::<f32>()?.into_vec()?)?,
    })
}
