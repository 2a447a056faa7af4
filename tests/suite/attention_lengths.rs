//! Sequence lengths that are out of range for `GroupQueryAttention` are errors on every version of ONNX Runtime.

use onnx_lift::prelude::*;

use crate::{support::assert_fails, waiting::run_with_timeout};

const HEAD_SIZE: usize = 16;
const POSITION_COUNT: usize = 5;

ports! {
    struct Inputs {
        x: f32 [1, "new", HEAD_SIZE],
        past: f32 [1, 1, "past", HEAD_SIZE],
        seqlens_k: i32 [1],
        total_length: i32 [],
    }

    struct Outputs {
        y: f32 [..],
        present_key: f32 [..],
        present_value: f32 [..],
    }
}

struct Model {
    rotary_cache: Weight<f32>,
}

impl Lifted for Model {
    const ORIGIN: Origin = Origin::new("", "", &[("ai.onnx", 21), ("com.microsoft", 1)]);
    type Inputs<S: Stage> = Inputs<S>;
    type Outputs<S: Stage> = Outputs<S>;

    fn load(_: &Weights) -> Result<Self> {
        Ok(Self { rotary_cache: Weight::from_tensor("rotary", &Tensor::full([POSITION_COUNT, HEAD_SIZE / 2], 0.5)?)? })
    }

    fn main_graph(&self, Inputs { x, past, seqlens_k, total_length }: Inputs) -> Outputs {
        let attention = microsoft::group_query_attention(x, seqlens_k, total_length)
            .key(x)
            .value(x)
            .past_key(past)
            .past_value(past)
            .cos_cache(&self.rotary_cache)
            .sin_cache(&self.rotary_cache)
            .do_rotary(1)
            .num_heads(1)
            .kv_num_heads(1)
            .outputs_at([0, 1, 2]);
        Outputs {
            y: attention.output,
            present_key: attention.present_key.assume(),
            present_value: attention.present_value.assume(),
        }
    }
}

fn create_inputs(
    new_length: usize,
    past_capacity: usize,
    total_length: usize,
    seqlens_k: i32,
) -> Inputs<Tensors<'static>> {
    Inputs {
        x: Tensor::full([1, new_length, HEAD_SIZE], 1.0).unwrap(),
        past: Tensor::full([1, 1, past_capacity, HEAD_SIZE], 1.0).unwrap(),
        seqlens_k: Tensor::from(vec![seqlens_k]),
        total_length: Tensor::scalar(total_length as i32),
    }
}

#[test]
fn a_mask_without_the_new_tokens_is_an_error_that_names_the_input() -> Result<()> {
    run_with_timeout(|| {
        let session = Model::load(&Weights::default())?.start(Device::Cpu)?;
        assert_fails(session.run(create_inputs(3, 2, 5, 1)), &["GroupQueryAttention", "seqlens_k"]);
        Ok(())
    })
}

#[test]
fn every_combination_of_lengths_is_an_error_or_gives_the_right_result() -> Result<()> {
    run_with_timeout(|| {
        let session = Model::load(&Weights::default())?.start(Device::Cpu)?;
        for new in 1..4 {
            for (past, total) in (0..8).flat_map(|past| (0..8).map(move |total| (past, total))) {
                for seqlens_k in (-2..9).chain([i32::MIN, i32::MAX]) {
                    let length = usize::try_from(seqlens_k).map_or(0, |index| index + 1);
                    let is_in_bounds = (1..=total.max(past).min(POSITION_COUNT)).contains(&length)
                        && (new == total || new < total && (new..=past + new).contains(&length));
                    let is_valid = is_in_bounds && total <= POSITION_COUNT && (total <= past || total == past + new);
                    let case = format!("new {new}, past {past}, total {total}, seqlens_k {seqlens_k}");
                    match session.run(create_inputs(new, past, total, seqlens_k)) {
                        // The result is a weighted mean of ones.
                        Ok(outputs) => assert!(is_in_bounds && (outputs.y.as_slice()?[0] - 1.0).abs() < 1e-5, "{case}"),
                        Err(error) => assert!(!is_valid, "{case}: {error}"),
                    }
                }
            }
        }
        Ok(())
    })
}

ports! {
    struct Query {
        x: f32 ["batch", "length", HEAD_SIZE],
    }

    struct Context {
        y: f32 [..],
    }
}

struct SelfAttention;

impl Lifted for SelfAttention {
    const ORIGIN: Origin = Model::ORIGIN;
    type Inputs<S: Stage> = Query<S>;
    type Outputs<S: Stage> = Context<S>;

    fn load(_: &Weights) -> Result<Self> {
        Ok(Self)
    }

    fn main_graph(&self, Query { x }: Query) -> Context {
        Context { y: microsoft::multi_head_attention(x, 2).key(x).value(x).into() }
    }
}

#[test]
fn an_empty_query_gives_an_empty_result_or_an_error() -> Result<()> {
    let session = SelfAttention.start(Device::Cpu)?;
    for shape in [[0, 3, HEAD_SIZE], [2, 0, HEAD_SIZE], [2, 3, HEAD_SIZE]] {
        match session.run(Query { x: Tensor::full(shape, 1.0)? }) {
            Ok(context) => assert_eq!(context.y.shape(), shape),
            Err(error) => assert!(shape.contains(&0) && error.to_string().contains("`x` is empty"), "{error}"),
        }
    }
    Ok(())
}
