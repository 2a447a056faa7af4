//! Key/value caches that a run updates where they lie.

use onnx_lift::{Session, opset24::*, prelude::*};

use crate::{
    onnx::noise,
    support::{assert_close, assert_fails},
};

const HEAD_SIZE: usize = 16;
const STEPS: usize = 5;

ports! {
    struct Inputs {
        x: f32 [1, 1, HEAD_SIZE],
        position: i32 [1],
        key: f32 [1, 1, "past", HEAD_SIZE],
        value: f32 [1, 1, "past", HEAD_SIZE],
    }

    struct Outputs {
        y: f32 [..],
        new_key: f32 [..],
        new_value: f32 [..],
    }
}

enum Model {
    Attention,
    /// It reads the old keys beside updating them.
    Scatter,
    Concatenation,
}

impl Lifted for Model {
    const ORIGIN: Origin = Origin::new("", "", &[("ai.onnx", 24), ("com.microsoft", 1)]);
    type Inputs<S: Stage> = Inputs<S>;
    type Outputs<S: Stage> = Outputs<S>;

    fn load(_: &Weights) -> Result<Self> {
        Ok(Self::Attention)
    }

    fn main_graph(&self, Inputs { x, position, key, value }: Inputs) -> Outputs {
        let row = unsqueeze(x, [0]);
        match self {
            Self::Attention => {
                let attention = microsoft::group_query_attention(x, position, squeeze(position + 1))
                    .key(x * 0.5)
                    .value(-x)
                    .past_key(key)
                    .past_value(value)
                    .num_heads(1)
                    .kv_num_heads(1)
                    .outputs_at([0, 1, 2]);
                Outputs {
                    y: attention.output,
                    new_key: attention.present_key.assume(),
                    new_value: attention.present_value.assume(),
                }
            }
            Self::Scatter => {
                let updated = |cache| Value::of(tensor_scatter(cache, row).write_indices(cast::<i64>(position)));
                let (new_key, new_value) = (updated(key), updated(value));
                Outputs { y: new_key - key + new_value, new_key, new_value }
            }
            Self::Concatenation => {
                Outputs { y: -x, new_key: concat((key, row), 2), new_value: concat((value, row), 2) }
            }
        }
    }
}

fn step(position: usize, key: Tensor<'static, f32>, value: Tensor<'static, f32>) -> Result<Inputs<Tensors<'static>>> {
    let x = Tensor::new([1, 1, HEAD_SIZE], noise(&position.to_string(), HEAD_SIZE))?;
    Ok(Inputs { x, position: Tensor::from(vec![position as i32]), key, value })
}

fn cache(room: usize) -> Result<Tensor<'static, f32>> {
    Tensor::full([1, 1, room, HEAD_SIZE], 0.0)
}

/// The outputs of all steps. Both caches start as one tensor, which must stay as it is.
fn decode(session: &Session<Model>, room: usize, in_place: bool) -> Result<Vec<f32>> {
    let (shared, mut all) = (cache(room)?, Vec::new());
    let (mut key, mut value) = (shared.clone(), shared.clone());
    for position in 0..STEPS {
        let address = |cache: &Tensor<f32>| cache.as_slice().ok().map(|slice| slice.as_ptr().addr());
        let (before, inputs) = (address(&value), step(position, key, value)?);
        let outputs = if in_place { session.run_in_place(inputs)? } else { session.run(inputs)? };
        assert!(!in_place || position == 0 || address(&outputs.new_value) == before);
        all.extend(outputs.y.to_device(Device::Cpu)?.into_vec()?);
        (key, value) = (outputs.new_key, outputs.new_value);
    }
    assert!(shared.as_slice()?.iter().all(|number| *number == 0.0));
    Ok(all)
}

pub fn attend(device: Device, in_place: bool) -> Result<Vec<f32>> {
    decode(&Model::Attention.start(device)?, if in_place { STEPS + 3 } else { 0 }, in_place)
}

#[test]
fn attention_in_place_gives_what_a_growing_cache_does() -> Result<()> {
    assert_close(&attend(Device::Cpu, true)?, &attend(Device::Cpu, false)?);
    Ok(())
}

#[test]
fn a_cache_that_something_else_reads_is_not_updated_in_place() -> Result<()> {
    let session = Model::Scatter.start(Device::Cpu)?;
    assert_eq!(session.in_place_inputs().map(|port| &*port.name).collect::<Vec<_>>(), ["value"]);
    assert_eq!(decode(&session, STEPS, true)?, decode(&session, STEPS, false)?);
    Ok(())
}

#[test]
fn a_full_cache_and_a_model_without_one_are_errors() -> Result<()> {
    for room in [0, STEPS - 1] {
        assert_fails(decode(&Model::Attention.start(Device::Cpu)?, room, true), &["room"]);
    }
    assert_fails(decode(&Model::Concatenation.start(Device::Cpu)?, 0, true), &["`run_on_device`"]);
    Ok(())
}
