//! The tests that use onnx-lift from outside. They need ONNX Runtime, which `scripts/test` installs.

mod alike;
mod attention_lengths;
mod bad_input;
mod build_folder;
mod cache;
mod cli;
mod comparing;
mod consumer;
mod cuda;
mod cuda_plans;
mod cuda_replay;
mod debugging;
mod declared_shapes;
mod eager;
mod editing;
mod environment;
mod errors;
mod export;
mod golden;
mod in_memory;
mod in_place;
mod manual;
mod messages;
mod models;
#[cfg(unix)]
mod modified_files;
mod mutation;
mod names;
mod odd;
mod oldest_runtime;
mod onnx;
mod overwriting;
mod ports;
mod providers;
mod random;
mod released;
mod roles;
mod roundtrip;
mod runtime_install;
mod session;
mod sizes;
mod stopping;
mod structure;
mod support;
mod tensors;
mod tidy;
mod tuning;
mod unrolled;
mod verify;
mod waiting;
mod weights;
mod wrapping;

/// The generated messages look for `TensorProto` here.
mod graph {
    #[allow(dead_code, clippy::enum_variant_names)]
    pub mod proto {
        pub type TensorProto = TensorFields;
        include!("../../src/graph/proto/generated.rs");
    }
}
