//! What the example programs share.

use std::path::{Path, PathBuf};

use onnx_lift::{Device, Lifted, Options, Session};

/// Where and how a model runs.
#[derive(clap::Args)]
pub struct Engine {
    /// cpu, cuda, openvino or another execution provider
    #[arg(long, default_value = "cpu")]
    pub device: Device,
}

impl Engine {
    /// The device, and a start cache beside the model of this name.
    pub fn options(&self, name: &str) -> Options {
        Options::new().device(self.device).cache(file(name, "start-cache"))
    }

    /// Opens the model of this name.
    pub fn open<M: Lifted>(&self, name: &str) -> onnx_lift::Result<Session<M>> {
        M::open(file(name, "model.onnx"), self.options(name))
    }
}

/// A file that `fetch.py` put beside a model.
pub fn file(model: &str, name: &str) -> PathBuf {
    Path::new(env!("MODELS")).join(model).join(name)
}
