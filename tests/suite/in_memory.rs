//! The memory of a session: weights that lie in memory, and what a large run leaves behind.

use onnx_lift::{CacheUse, Options, opset21::*, prelude::*};

use crate::support::Scratch;

const COLUMNS: usize = 1024;

ports! {
    struct Inputs {
        rows: i64 ["n"],
    }

    struct Outputs {
        sums: f32 [COLUMNS],
    }
}

/// Sums rows of a table, and adds a bias that may come from a file.
struct Model {
    table: Weight<f32>,
    bias: Weight<f32>,
}

impl Lifted for Model {
    const ORIGIN: Origin = Origin::new("", "", &[("ai.onnx", 21)]);
    type Inputs<S: Stage> = Inputs<S>;
    type Outputs<S: Stage> = Outputs<S>;

    fn load(weights: &Weights) -> Result<Self> {
        let table = weights.load("table", [ROWS as i64, COLUMNS as i64])?;
        Ok(Self { table, bias: weights.load("bias", [COLUMNS as i64])? })
    }

    fn main_graph(&self, inputs: Inputs) -> Outputs {
        Outputs { sums: reduce_sum(gather(&self.table, inputs.rows)).axes([0]).keepdims(0) + &self.bias }
    }
}

const ROWS: usize = 16 << 10;
const TABLE_KIB: usize = ROWS * COLUMNS * size_of::<f32>() / 1024;

/// A safetensors file whose table is filled with `number`. It starts at `offset`.
fn weights(number: f32, offset: usize) -> Result<Weights> {
    struct From(Vec<u8>, usize);
    impl AsRef<[u8]> for From {
        fn as_ref(&self) -> &[u8] {
            &self.0[self.1..]
        }
    }
    let (table, bias) = (TABLE_KIB * 1024, COLUMNS * size_of::<f32>());
    let header = serde_json::json!({
        "table": { "dtype": "F32", "shape": [ROWS, COLUMNS], "data_offsets": [0, table] },
        "bias": { "dtype": "F32", "shape": [COLUMNS], "data_offsets": [table, table + bias] },
    });
    let header = format!("{:256}", header.to_string());
    let data = number.to_le_bytes().repeat((ROWS + 1) * COLUMNS);
    let file = [&vec![0; offset], &256_u64.to_le_bytes()[..], header.as_bytes(), &data].concat();
    Weights::from_bytes(From(file, offset), &Model::ORIGIN)
}

fn sum_of(session: &onnx_lift::Session<Model>, rows: usize) -> Result<f32> {
    Ok(*session.run(Inputs { rows: Tensor::full([rows], ROWS as i64 - 1)? })?.sums.get([COLUMNS - 1])?)
}

#[test]
fn weights_in_memory_mix_with_files_and_count_for_the_start_cache() -> Result<()> {
    let scratch = Scratch::new();
    onnx_lift::tensor_file::write_all(
        scratch.path("bias.safetensors"),
        &[("bias", Tensor::full([COLUMNS], 0.5_f32)?.into_any())],
    )?;
    for (number, offset, cache_use) in
        [(1.0, 0, CacheUse::Written), (1.0, 1, CacheUse::Hit), (2.0, 1, CacheUse::Written)]
    {
        let model = Model::load(&weights(number, offset)?.with_overrides(scratch.path("bias.safetensors"))?)?;
        let sessions = [model.start(Options::new().cache(scratch.path("cache")))?, model.start(Device::Cpu)?];
        drop(model);
        assert_eq!(sessions[0].cache_use(), cache_use);
        assert_eq!([sum_of(&sessions[0], 2)?, sum_of(&sessions[1], 2)?], [2.0 * number + 0.5; 2]);
    }
    Ok(())
}

#[test]
fn embedded_weights_are_aligned() {
    const FILE: &[u8] = include_weights!("main.rs");
    assert_eq!((FILE.as_ptr().addr() % 64, FILE), (0, &include_bytes!("main.rs")[..]));
}

#[cfg(target_os = "linux")]
mod linux {
    use onnx_lift::Arena;

    use super::*;
    use crate::support::{in_own_process, process_status};

    #[test]
    fn weights_in_memory_are_used_where_they_lie() {
        in_own_process(|| {
            let (model, before) = (Model::load(&weights(1.0, 0)?)?, process_status("RssAnon:"));
            let session = model.start(Device::Cpu)?;
            assert_eq!(sum_of(&session, 2)?, 3.0);
            assert!(process_status("RssAnon:") < before + TABLE_KIB / 2);
            Ok(())
        });
    }

    #[test]
    fn a_large_run_leaves_its_memory_only_in_an_arena_that_keeps_it() {
        in_own_process(|| {
            let model = Model::load(&weights(1.0, 0)?)?;
            for arena in [Arena::Keep, Arena::Shrink, Arena::Off] {
                let session = model.start(Options::new().arena(arena).spinning(false))?;
                let before = process_status("RssAnon:");
                assert_eq!([sum_of(&session, ROWS)?, sum_of(&session, 1)?], [ROWS as f32 + 1.0, 2.0]);
                assert_eq!(process_status("RssAnon:") > before + TABLE_KIB / 2, arena == Arena::Keep, "{arena:?}");
            }
            Ok(())
        });
    }
}
