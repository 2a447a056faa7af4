//! Damaged models give an error or a source, never a panic or a hang.

use std::{fs, sync::mpsc, thread, time::Duration};

use onnx_lift::Lift;
use prost::Message;

use crate::{models, random, support::Scratch};

const MUTANTS: u64 = 4000;

fn mutant(seed: u64) -> Vec<u8> {
    let mut random = fastrand::Rng::with_seed(seed);
    let mut bytes = match seed % 4 {
        0 => models::control_flow(),
        1 => models::containers(),
        2 => models::decoder(),
        _ => random::model(seed % 64),
    }
    .encode_to_vec();
    for _ in 0..random.usize(1..4) {
        let (at, other) = (random.usize(..bytes.len()), random.usize(..bytes.len()));
        match random.u8(..12) {
            0 => bytes.truncate(at + 1),
            1 => bytes.insert(at, random.u8(..)),
            2..=5 => bytes[at] = bytes[other],
            6..=8 => bytes[at] = bytes[at].wrapping_add([1, 255][random.usize(..2)]),
            _ => bytes[at] ^= 1 << random.u8(..8),
        }
    }
    bytes
}

#[test]
fn mutated_models_never_panic_or_hang() {
    let (results, received) = mpsc::channel();
    thread::spawn(move || {
        let scratch = Scratch::new();
        for seed in 0..MUTANTS {
            fs::write(scratch.path("model.onnx"), mutant(seed)).unwrap();
            results.send(Lift::new(scratch.path("model.onnx")).flat(seed % 5 == 0).source()).unwrap();
        }
    });
    let mut lifted = 0;
    for seed in 0..MUTANTS {
        match received.recv_timeout(Duration::from_secs(600)).unwrap_or_else(|fault| panic!("seed {seed}: {fault}")) {
            Ok(_) => lifted += 1,
            Err(error) => assert!(
                error.to_string().contains("model.onnx") && !error.to_string().contains("a bug"),
                "seed {seed}: {error}"
            ),
        }
    }
    assert!(lifted > MUTANTS / 50, "only {lifted} mutants reach the lifter");
}
