//! A live session returns its original results or an error, whatever happens to its weight files.

use std::{
    fs::{self, File},
    path::PathBuf,
};

use onnx_lift::{CacheUse, ErrorKind, Optimization, Options, Session, opset21::*, prelude::*, tensor_file};

use crate::{
    onnx::{F32, GraphProto, external, floats, noise},
    support::{Scratch, assert_fails, in_own_process},
};

const WIDTH: usize = 128;
const SHAPE: [i64; 2] = [WIDTH as i64; 2];
const WEIGHT_NAMES: [&str; 2] = ["table", "matrix"];

ports! {
    struct Inputs {
        rows: i64 ["n"],
    }

    struct Outputs {
        y: f32 ["n", WIDTH],
        table: f32 [WIDTH, WIDTH],
    }
}

/// ONNX Runtime reads `table` in every run, and prepacks `matrix`.
struct Model {
    table: Weight<f32>,
    matrix: Weight<f32>,
}

impl Lifted for Model {
    const ORIGIN: Origin = Origin::new("", "", &[("ai.onnx", 21)]);
    type Inputs<S: Stage> = Inputs<S>;
    type Outputs<S: Stage> = Outputs<S>;

    fn load(weights: &Weights) -> Result<Self> {
        Ok(Self { table: weights.load("table", SHAPE)?, matrix: weights.load("matrix", SHAPE)? })
    }

    fn main_graph(&self, inputs: Inputs) -> Outputs {
        let y = matmul(gather(&self.table, inputs.rows), &self.matrix);
        Outputs { y: Value::of(y), table: Value::of(identity(&self.table)) }
    }
}

#[derive(Clone, Copy, Debug)]
enum Format {
    Inline,
    ExternalData,
    Safetensors,
}

const FORMATS: [Format; 3] = [Format::Inline, Format::ExternalData, Format::Safetensors];

struct Fixture {
    scratch: Scratch,
    model_path: PathBuf,
    /// The file that contains the weights.
    data_path: PathBuf,
}

impl Fixture {
    fn new(format: Format, seed: &str) -> Result<Self> {
        let scratch = Scratch::new();
        let values = WEIGHT_NAMES.map(|name| noise(&format!("{seed} {name}"), WIDTH * WIDTH));
        let mut graph = GraphProto::new().output("y", F32, "128 128").node("MatMul", "table matrix", "y");
        let (mut data, mut tensors) = (Vec::new(), Vec::new());
        for (name, values) in WEIGHT_NAMES.into_iter().zip(values) {
            let (inline, offset) = (floats(name, &SHAPE, &values), data.len() as u64);
            data.extend(inline.raw_data());
            tensors.push((name, Tensor::new([WIDTH; 2], values)?.into_any()));
            let is_external = matches!(format, Format::ExternalData);
            graph = graph.constant(if is_external { external(name, &SHAPE, "model.data", offset) } else { inline });
        }
        graph.model(21).save(scratch.path("model.onnx"));
        scratch.write("model.data", data);
        tensor_file::write_all(scratch.path("model.safetensors"), &tensors)?;
        let [model_path, data_path] = match format {
            Format::Inline => ["model.onnx"; 2],
            Format::ExternalData => ["model.onnx", "model.data"],
            Format::Safetensors => ["model.safetensors"; 2],
        }
        .map(|name| scratch.path(name));
        Ok(Self { scratch, model_path, data_path })
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Change {
    Overwrite,
    Truncate,
    ReplaceByRename,
    Delete,
}

const CHANGES: [Change; 4] = [Change::Overwrite, Change::Truncate, Change::ReplaceByRename, Change::Delete];

impl Change {
    fn apply(self, fixture: &Fixture, format: Format) -> Result<()> {
        let (retrained, path) = (Fixture::new(format, "retrained")?, &fixture.data_path);
        // An explicit time keeps the test independent of the clock's resolution.
        let set_time = || File::options().write(true).open(path)?.set_modified(std::time::UNIX_EPOCH);
        Ok(match self {
            Self::Overwrite => fs::copy(&retrained.data_path, path).and_then(|_| set_time()),
            Self::Truncate => fs::write(path, ""),
            Self::ReplaceByRename => fs::rename(&retrained.data_path, path),
            Self::Delete => fs::remove_file(path),
        }?)
    }

    fn is_in_place(self) -> bool {
        matches!(self, Self::Overwrite | Self::Truncate)
    }
}

fn run_session(session: &Session<Model>) -> Result<Outputs<Tensors<'static>>> {
    session.run(Inputs { rows: Tensor::from(vec![0, 77, 127]) })
}

fn collect_values(outputs: &Outputs<Tensors>) -> Result<Vec<f32>> {
    Ok([outputs.y.as_slice()?, outputs.table.as_slice()?].concat())
}

/// Calls `check` with a new fixture for each combination.
fn for_each_case(check: impl Fn(Fixture, Format, Change) -> Result<()>) -> Result<()> {
    for (format, change) in FORMATS.into_iter().flat_map(|format| CHANGES.map(|change| (format, change))) {
        println!("{format:?}, {change:?}");
        check(Fixture::new(format, "original")?, format, change)?;
    }
    Ok(())
}

fn assert_results_survive(start: impl Fn(&Fixture) -> Result<Session<Model>>) -> Result<()> {
    for_each_case(|fixture, format, change| {
        let session = start(&fixture)?;
        let earlier_outputs = run_session(&session)?;
        let expected = collect_values(&earlier_outputs)?;
        change.apply(&fixture, format)?;
        assert!(collect_values(&run_session(&session)?)? == expected);
        drop(session);
        assert!(collect_values(&earlier_outputs)? == expected);
        Ok(())
    })
}

#[test]
fn a_session_keeps_its_results() -> Result<()> {
    let plan = "onnx-lift plan 1\nint8-matmul (model) bits=8\n".parse()?;
    let all_options = [
        Options::new(),
        Options::new().optimization(Optimization::None),
        Options::new().profile(true),
        Options::new().plan(plan),
    ];
    for options in all_options {
        assert_results_survive(|fixture| Model::open(&fixture.model_path, options.clone()))?;
    }
    Ok(())
}

#[test]
fn a_session_from_the_start_cache_keeps_its_results_without_a_copy() -> Result<()> {
    for cache_uses in [&[CacheUse::Written][..], &[CacheUse::Written, CacheUse::Hit]] {
        assert_results_survive(|fixture| {
            let (options, mut sessions) = (Options::new().cache(fixture.scratch.path("cache")), Vec::new());
            for expected in cache_uses {
                sessions.push(Model::open(&fixture.model_path, options.clone().snapshot_limit(0))?);
                assert_eq!(sessions[sessions.len() - 1].cache_use(), *expected);
            }
            Ok(sessions.pop().unwrap())
        })?;
    }
    Ok(())
}

#[test]
fn a_session_without_prepacking_keeps_its_results() {
    in_own_process(|| {
        let options = Options::new().configure(|builder| Ok(builder.with_prepacking(false)?));
        assert_results_survive(|fixture| Model::open(&fixture.model_path, options.clone()))
    });
}

#[cfg(target_os = "linux")]
#[test]
fn prepacked_weights_do_not_count_against_the_snapshot_limit() -> Result<()> {
    let options = Options::new().snapshot_limit((WIDTH * WIDTH * size_of::<f32>()) as u64);
    assert_results_survive(|fixture| Model::open(&fixture.model_path, options.clone()))
}

#[test]
fn above_the_snapshot_limit_a_modified_file_fails_every_later_run() -> Result<()> {
    for_each_case(|fixture, format, change| {
        let session = Model::open(&fixture.model_path, Options::new().snapshot_limit(0))?;
        let earlier_outputs = run_session(&session)?;
        let expected = collect_values(&earlier_outputs)?;
        change.apply(&fixture, format)?;
        if change.is_in_place() {
            assert_fails(run_session(&session), &[fixture.data_path.file_name().unwrap().to_str().unwrap(), "changed"]);
            fs::remove_file(&fixture.data_path)?;
            assert_eq!(run_session(&session).err().map(|error| error.kind()), Some(ErrorKind::Io));
        } else {
            assert!(collect_values(&run_session(&session)?)? == expected);
        }
        assert!(collect_values(&earlier_outputs)? == expected);
        Ok(())
    })
}

#[test]
fn a_change_between_opening_and_starting_is_an_error_or_has_no_effect() -> Result<()> {
    for uses_cache in [false, true] {
        for_each_case(|fixture, format, change| {
            let expected = collect_values(&run_session(&Model::open(&fixture.model_path, Device::Cpu)?)?)?;
            let model = Model::load(&Model::open_weights(&fixture.model_path)?)?;
            change.apply(&fixture, format)?;
            let session = model.start(if uses_cache {
                Options::new().cache(fixture.scratch.path("cache"))
            } else {
                Options::new()
            });
            let evaluated = eager(|| Value::of(identity(&model.table)).eval());
            if change.is_in_place() {
                for result in [session.map(drop), evaluated.map(drop), model.table.to_tensor().map(drop)] {
                    assert_fails(result, &["changed"]);
                }
            } else {
                assert!(collect_values(&run_session(&session?)?)? == expected);
                assert!(evaluated?.as_slice()? == model.table.to_tensor()?.as_slice()?);
            }
            Ok(())
        })?;
    }
    Ok(())
}

#[test]
fn string_weights_survive_the_truncation_of_their_file() -> Result<()> {
    let scratch = Scratch::new();
    let labels = Tensor::new([1], vec!["cat".to_owned()])?;
    tensor_file::write_all(scratch.path("labels.safetensors"), &[("labels", labels.clone().into_any())])?;
    let weight = Weights::open(scratch.path("labels.safetensors"), &Model::ORIGIN)?.load::<String, 1>("labels", [1])?;
    scratch.write("labels.safetensors", "");
    assert_eq!(weight.to_tensor()?.to_string(), labels.to_string());
    Ok(())
}
