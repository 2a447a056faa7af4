//! Runs graphs in ONNX Runtime. Nothing outside this module calls `ort`.

#[macro_use]
mod api;
mod alarm;
mod cache;
mod cancel;
mod controls;
mod cuda;
mod early;
mod engine;
mod environment;
mod explain;
mod fallback;
mod guards;
mod in_place;
mod interface;
pub(crate) mod library;
mod load;
mod loaded;
mod log;
mod message;
mod options;
mod profile;
mod providers;
mod relaxed;
mod run_lock;
mod settings;
mod shape_checks;
mod snapshot;
mod spool;
mod telemetry;
mod transfer;
mod trees;
mod value;
mod zip_map;

pub use {
    cache::CacheUse,
    cancel::Cancel,
    cuda::ReplayStats,
    environment::{environment, environment_builder},
    fallback::Fallback,
    options::{Arena, Optimization, Options},
    profile::{Profile, ProfileLine, ProfileModule},
};
pub(crate) use {
    controls::Controls,
    engine::{Engine, Named, Placing},
};
#[cfg(feature = "runner")]
pub(crate) use {cuda::RUNS_BEFORE_CAPTURE, providers::check_usable, spool::Spool};
