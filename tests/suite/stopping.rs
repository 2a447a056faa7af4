//! Cancelling, deadlines and awaited runs. The model loops for as long as it is told to, so only a stop ends a run.

use std::{
    sync::mpsc,
    thread,
    time::{Duration, Instant},
};

use futures_lite::future::{block_on, poll_once};
use onnx_lift::{Cancel, ErrorKind, Options, Session, prelude::*};

use crate::{
    golden::control_flow::{Inputs, Model, Outputs},
    models,
    support::{Scratch, assert_close},
    waiting::{TIMEOUT, run_with_timeout, wait_until},
};

const ENDLESS: i64 = i64::MAX;
const MOMENT: Duration = Duration::from_millis(30);

fn open() -> Result<Session<Model>> {
    let scratch = Scratch::new();
    Model::open(models::control_flow().save(scratch.path("model.onnx")), Options::new().threads(1))
}

fn looping(count: i64) -> Inputs<Tensors<'static>> {
    Inputs { x: Tensor::from(vec![0.0; 3]), count: Tensor::scalar(count), flag: Tensor::scalar(true) }
}

fn kind<T>(result: Result<T>) -> Option<ErrorKind> {
    result.err().map(|error| error.kind())
}

#[track_caller]
fn assert_usable(session: &Session<Model>) {
    assert_close(session.run(looping(0)).unwrap().y.as_slice().unwrap(), &[1.0_f32.tanh(); 3]);
}

/// A handle that sends a message when one of its runs begins.
fn report_runs(session: &Session<Model>) -> (Session<Model>, mpsc::Receiver<()>) {
    let (sender, receiver) = mpsc::channel();
    let handle = session.with_run_options(move |_| {
        let _ = sender.send(());
        Ok(())
    });
    (handle, receiver)
}

#[test]
fn a_timeout_stops_every_way_to_run() -> Result<()> {
    let session = open()?.with_timeout(MOMENT).with_timeout(Duration::MAX);
    let Inputs { x, count, flag } = looping(ENDLESS);
    let kinds = run_with_timeout(move || {
        [
            kind(session.run(looping(ENDLESS))),
            kind(session.run_on_device(looping(ENDLESS))),
            kind(session.run_into(looping(ENDLESS), &mut Outputs::default())),
            kind(session.run_named([("x", x.into_any()), ("count", count.into_any()), ("flag", flag.into_any())])),
            kind(block_on(session.run_async(looping(ENDLESS)))),
        ]
    });
    assert_eq!(kinds, [Some(ErrorKind::TimedOut); 5]);
    Ok(())
}

#[test]
fn an_earlier_deadline_is_kept_while_a_later_one_waits() -> Result<()> {
    run_with_timeout(|| {
        let (session, cancel) = (open()?, Cancel::new());
        let (late, run_started) = report_runs(&session.with_timeout(10 * TIMEOUT).with_cancel(&cancel));
        let late_run = thread::spawn(move || kind(late.run(looping(ENDLESS))));
        run_started.recv().unwrap();
        let early = session.with_deadline(Instant::now() + MOMENT);
        assert_eq!([ENDLESS, 0].map(|count| kind(early.run(looping(count)))), [Some(ErrorKind::TimedOut); 2]);
        assert_usable(&session);
        assert!(!late_run.is_finished());
        cancel.cancel();
        assert_eq!(late_run.join().unwrap(), Some(ErrorKind::Cancelled));
        assert_eq!(kind(session.with_cancel(&cancel).run(looping(0))), Some(ErrorKind::Cancelled));
        assert_usable(&session);
        Ok(())
    })
}

#[test]
fn a_dropped_future_stops_its_run() -> Result<()> {
    let (mut session, run_started) = report_runs(&open()?);
    let mut running = Box::pin(session.run_async(looping(ENDLESS)));
    assert!(block_on(poll_once(&mut running)).is_none());
    run_started.recv_timeout(TIMEOUT).unwrap();
    // Only a session that nothing else holds gets as far as missing its profile.
    let mut is_held = || session.profile().unwrap_err().to_string().contains("other handles");
    assert!(is_held());
    drop(running);
    wait_until(|| !is_held());
    let awaited = session.run_async(looping(2));
    let outputs = run_with_timeout(move || block_on(awaited))?;
    assert_eq!(outputs.y.as_slice()?, session.run(looping(2))?.y.as_slice()?);
    Ok(())
}

mod idle_loop {
    use onnx_lift::{opset21::*, prelude::*};

    ports! {
        pub struct Inputs {
            x: f32 [1],
            count: i64 [],
        }

        pub struct Outputs {
            y: f32 [1],
        }
    }

    /// A loop whose body applies this function to its state.
    pub struct Model(pub fn(Value<f32>) -> Value<f32>);

    impl Lifted for Model {
        const ORIGIN: Origin = Origin::new("", "", &[("ai.onnx", 21)]);
        type Inputs<S: Stage> = Inputs<S>;
        type Outputs<S: Stage> = Outputs<S>;

        fn load(_: &Weights) -> Result<Self> {
            Ok(Self(|state| state))
        }

        fn main_graph(&self, Inputs { x, count }: Inputs) -> Outputs {
            let body = |_: Value<i64>, go: Value<bool>, state: Value<f32>| (go, self.0(state));
            let (y,) = loop_((x,)).m(count).body(body).outputs::<(Value<f32>,)>();
            Outputs { y }
        }
    }
}

#[test]
fn a_loop_stops_although_its_body_is_empty_or_optimized_away() -> Result<()> {
    use onnx_lift::opset21::identity;
    run_with_timeout(|| {
        let bodies: [fn(Value<f32>) -> Value<f32>; 3] =
            [|state| state, |state| Value::of(identity(state)), |state| state * 1.0];
        for body in bodies {
            let session = idle_loop::Model(body).start(Device::Cpu)?;
            let create_inputs = |count| idle_loop::Inputs { x: Tensor::from(vec![2.0]), count: Tensor::scalar(count) };
            assert_eq!(kind(session.with_timeout(MOMENT).run(create_inputs(ENDLESS))), Some(ErrorKind::TimedOut));
            assert_eq!(session.run(create_inputs(3))?.y.as_slice()?, [2.0]);
        }
        Ok(())
    })
}

#[test]
fn the_command_stops_at_its_timeout() {
    let scratch = Scratch::lifted(&models::control_flow());
    let Inputs { x, count, flag } = looping(ENDLESS);
    scratch.put("x.npy", &x);
    scratch.put("count.npy", &count);
    scratch.put("flag.npy", &flag);
    scratch.run("run model.rs --inputs . --timeout 0.05").refuses(&["--timeout 0.05"]);
    scratch.run("run model.rs --inputs . --timeout 0").refuses(&["above 0"]);
}
