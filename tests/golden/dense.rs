// Lifted by onnx-lift. This source is the model: what it says is what runs. Checksum: ae952426e4c9a241

use onnx_lift::{opset18::*, prelude::*};

pub const ORIGIN: Origin = Origin::new("model.onnx", "2:9ca3305e2d0070df", &[("ai.onnx", 18)]);

ports! {
    pub struct Inputs {
        x: f32 ["batch", 16],
    }

    pub struct Outputs {
        y: f32 ["batch", 16],
    }
}

pub struct Model {
    pub dense: Linear,
}

impl Lifted for Model {
    const ORIGIN: Origin = ORIGIN;
    type Inputs<S: Stage> = Inputs<S>;
    type Outputs<S: Stage> = Outputs<S>;

    fn load(weights: &Weights) -> Result<Self> {
        Ok(Self { dense: Linear::load(&weights.at("dense"))? })
    }

    fn main_graph(&self, inputs: Inputs) -> Outputs {
        Outputs { y: leaky_relu(self.dense.forward(inputs.x)).alpha(0.25) * 2.0 }
    }
}

pub struct Linear {
    pub weight: Weight<f32>,
    pub bias: Weight<f32>,
}

impl Linear {
    pub fn load(weights: &Weights) -> Result<Self> {
        Ok(Self { weight: weights.load("weight", [16, 16])?, bias: weights.load("bias", [16])? })
    }

    /// `[batch, 16]` to the same.
    pub fn forward(&self, x: Value<f32>) -> Value<f32> {
        matmul(x, &self.weight) + &self.bias
    }
}
