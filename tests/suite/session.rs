//! Running a lifted model from a program.

use std::thread;

use onnx_lift::{Datum, Session, prelude::*};

use crate::{
    golden::{containers, control_flow, decoder, dense, dense_flat},
    models::{self, dense_row},
    onnx::{Bool, GraphProto, ModelProto, noise, tensor},
    support::{Scratch, assert_close, assert_fails, assert_mentions},
    weights::{assert_computes, trained},
};

pub fn open<M: Lifted>(model: &ModelProto, device: Device) -> Result<Session<M>> {
    M::open(model.save(Scratch::new().path("model.onnx")), device)
}

/// Three steps of `decoder`, each with the last one's outputs as its cache.
pub fn decode(device: Device, keeps_outputs_there: bool) -> Result<Vec<f32>> {
    let session = open::<decoder::Model>(&models::decoder(), device)?;
    let mut inputs =
        decoder::Inputs { x: Tensor::full([1, 4], 1.0)?.to_device(device)?, past: vec![Tensor::full([0, 4], 0.0)?; 4] };
    for step in 1..=3 {
        let outputs = if keeps_outputs_there { session.run_on_device(inputs)? } else { session.run(inputs)? };
        assert!(outputs.present.iter().all(|cache| cache.shape() == [step, 4]));
        assert_eq!(outputs.y.device(), if keeps_outputs_there { device } else { Device::Cpu });
        inputs = decoder::Inputs { x: outputs.y, past: outputs.present };
    }
    inputs.x.to_device(Device::Cpu)?.into_vec()
}

#[test]
fn state_carries_from_run_to_run_with_and_without_binding() -> Result<()> {
    let (mut x, mut sums, table) = (vec![1.0_f32; 4], [[0.0_f32; 4]; 4], noise("table", 4));
    for step in 1..=3 {
        for (layer, sum) in sums.iter_mut().enumerate() {
            for (column, gain) in noise(&format!("model.layers.{layer}.gain"), 4).into_iter().enumerate() {
                sum[column] += x[column] * gain;
                x[column] = sum[column] / step as f32 + if layer == 0 { -table[column] } else { table[column] };
            }
        }
    }
    assert_close(&decode(Device::Cpu, false)?, &x);
    assert_close(&decode(Device::Cpu, true)?, &x);
    Ok(())
}

#[test]
fn one_session_serves_several_threads() -> Result<()> {
    let (session, (weight, bias)) = (open::<dense::Model>(&models::dense(), Device::Cpu)?, trained());
    thread::scope(|scope| {
        (0..4).for_each(|_| drop(scope.spawn(|| (0..50).for_each(|_| assert_computes(&session, &weight, &bias)))))
    });
    Ok(())
}

#[test]
fn run_into_reuses_a_buffer_unless_something_shares_it() -> Result<()> {
    let (session, (weight, bias)) = (open::<dense_flat::Model>(&models::dense(), Device::Cpu)?, trained());
    let mut outputs = dense_flat::Outputs::default();
    let run = |seed: &str, outputs: &mut dense_flat::Outputs<Tensors<'static>>| -> Result<usize> {
        session.run_into(dense_flat::Inputs { x: Tensor::new([1, 16], noise(seed, 16))? }, outputs)?;
        assert_close(outputs.y.as_slice()?, &dense_row(&noise(seed, 16), &weight, &bias));
        Ok(outputs.y.as_slice()?.as_ptr().addr())
    };
    assert_eq!(run("a", &mut outputs)?, run("b", &mut outputs)?);
    let kept = outputs.y.clone();
    assert_ne!(run("c", &mut outputs)?, kept.as_slice()?.as_ptr().addr());
    drop(session);
    assert_close(kept.as_slice()?, &dense_row(&noise("b", 16), &weight, &bias));
    Ok(())
}

#[test]
fn sequences_optionals_maps_and_strings_go_in_and_out() -> Result<()> {
    let session = open::<containers::Model>(&models::containers(), Device::Cpu)?;
    for maybe in [None, Some(vec![Tensor::from(vec![7.0_f32])])] {
        let (is_given, mut x) = (maybe.is_some(), vec![1.0_f32, 2.0]);
        let words = Tensor::from(vec!["a\0b".to_owned(), String::new()]);
        let outputs = session.run(containers::Inputs {
            x: Tensor::borrowed([1, 2], &x)?,
            words: words.clone(),
            items: Vec::new(),
            maybe,
        })?;
        // An output that is an input must not go on borrowing it.
        x.fill(0.0);
        assert_eq!((outputs.x.as_slice()?, outputs.echo.as_slice()?), (&[1.0, 2.0][..], words.as_slice()?));
        assert_eq!([outputs.y.as_slice()?, outputs.y_2.as_slice()?, outputs.longer[0].as_slice()?], [[10.0, 200.0]; 3]);
        assert_eq!(
            outputs.scores[0].iter()?.collect::<Vec<_>>(),
            [(&"no".to_owned(), &10.0), (&"yes".to_owned(), &200.0)]
        );
        assert_eq!(outputs.same.is_some(), is_given);
    }
    Ok(())
}

#[test]
fn a_default_input_can_be_overridden_by_name() -> Result<()> {
    let session = open::<containers::Model>(&models::containers(), Device::Cpu)?;
    assert_eq!(session.optional_inputs()[0].name, "gain");
    let inputs: [(_, Datum); 4] = [
        ("x", Tensor::full([1, 2], 3.0_f32)?.into()),
        ("gain", Tensor::from(vec![1.0_f32, -1.0]).into()),
        ("words", Tensor::<String>::default().into()),
        ("items", Datum::Sequence(Vec::new())),
    ];
    let (_, y) = session.run_named(inputs.clone())?.pop().unwrap();
    assert_eq!(y.into_tensor()?.into_typed::<f32>()?.as_slice()?, [3.0, -3.0]);
    assert_fails(session.run_named(inputs[1..].to_vec()), &["`x`", "missing"]);
    Ok(())
}

#[test]
fn maps_are_those_of_onnx_runtime_whatever_the_order_of_their_labels() {
    for labels in [[1, 2, 5], [5, 1, 2], [1, 1, 2]] {
        let mut graph = GraphProto::new().input("x", ElementType::F32, "n 3").node("Neg", "x", "scores");
        graph = graph.node("ai.onnx.ml::ZipMap", "scores", "maps").with("classlabels_int64s", labels.to_vec());
        graph.output.push(crate::onnx::ValueInfoProto { name: crate::onnx::text("maps"), ..Default::default() });
        let scratch = Scratch::new();
        graph.model(17).import("ai.onnx.ml", 1).save(scratch.path("model.onnx"));
        scratch.run("verify model.onnx").succeeds();
    }
}

#[test]
fn inputs_clone_and_print_and_so_does_a_session() -> Result<()> {
    let session = open::<decoder::Model>(&models::decoder(), Device::Cpu)?;
    let inputs =
        decoder::Inputs::<Tensors> { x: Tensor::full([1, 4], 1.0)?, past: vec![Tensor::full([0, 4], 0.0)?; 4] };
    let outputs = session.clone().run(inputs.clone())?;
    assert_eq!(outputs.clone().y.as_slice()?, session.run(inputs.clone())?.y.as_slice()?);
    assert_mentions(&format!("{inputs:?} {session:?}"), &["Inputs { x: f32[1, 4]", "past: [", "device: Cpu"]);
    Ok(())
}

#[test]
fn an_error_keeps_the_kind_of_the_system_error() {
    let error = dense::Model::open("no/such/model.onnx", Device::Cpu).unwrap_err();
    assert_eq!(error.io_kind(), Some(std::io::ErrorKind::NotFound));
    assert!(std::error::Error::source(&error).is_some_and(|source| source.is::<std::io::Error>()));
    assert_eq!(std::io::Error::from(error).kind(), std::io::ErrorKind::NotFound);
}

#[test]
fn a_loop_that_never_runs_gives_an_empty_history() -> Result<()> {
    let session = open::<control_flow::Model>(&models::control_flow(), Device::Cpu)?;
    let inputs =
        control_flow::Inputs { x: Tensor::full([3], 0.0)?, count: Tensor::scalar(0), flag: Tensor::scalar(true) };
    let outputs = session.run(inputs)?;
    assert_eq!(outputs.history.shape(), [0, 3]);
    assert_close(outputs.y.as_slice()?, &[1.0_f32.tanh(); 3]);
    Ok(())
}

/// Looks up a stored `bool`.
struct Flags(Weight<bool>);

struct Only<S: Stage, K: Kind>(S::Of<K>);

impl<S: Stage, K: Kind> Default for Only<S, K> {
    fn default() -> Self {
        Self(Default::default())
    }
}

impl<S: Stage, K: Kind> Signature<S> for Only<S, K> {
    fn ports(&mut self, ports: &mut Ports<S>) {
        ports.add(std::any::type_name::<K>(), &mut self.0, [1]);
    }
}

impl Lifted for Flags {
    const ORIGIN: Origin = Origin::new("", "", &[]);
    type Inputs<S: Stage> = Only<S, i64>;
    type Outputs<S: Stage> = Only<S, bool>;

    fn load(weights: &Weights) -> Result<Self> {
        Ok(Self(weights.load("flags", [2048])?))
    }

    fn main_graph(&self, inputs: Only<Traced, i64>) -> Only<Traced, bool> {
        Only(onnx_lift::opset21::gather(&self.0, inputs.0).into())
    }
}

#[test]
fn run_into_never_leaves_an_invalid_bool() -> Result<()> {
    let stored =
        GraphProto::new().constant(tensor("flags", Bool, &[2048], [1, 2].repeat(1024))).output("flags", Bool, "2048");
    let (session, mut outputs) = (open::<Flags>(&stored.model(21), Device::Cpu)?, Only(Tensor::from(vec![false])));
    session.run_into(Only(Tensor::from(vec![0_i64])), &mut outputs)?;
    assert_eq!(outputs.0.as_slice()?, [true]);
    assert_fails(session.run_into(Only(Tensor::from(vec![1_i64])), &mut outputs), &["0 or 1"]);
    assert!(outputs.0.is_empty());
    Ok(())
}
