// Lifted by onnx-lift. This source is the model: what it says is what runs. Checksum: 86807b408cc3ac85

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
    pub dense_weight: Weight<f32>,
    pub dense_bias: Weight<f32>,
}

impl Lifted for Model {
    const ORIGIN: Origin = ORIGIN;
    type Inputs<S: Stage> = Inputs<S>;
    type Outputs<S: Stage> = Outputs<S>;

    fn load(weights: &Weights) -> Result<Self> {
        Ok(Self { dense_weight: weights.load("dense.weight", [16, 16])?, dense_bias: weights.load("dense.bias", [16])? })
    }

    fn main_graph(&self, inputs: Inputs) -> Outputs {
        let x = matmul(inputs.x, &self.dense_weight);
        let x = add(x, &self.dense_bias);
        let x = leaky_relu(x).alpha(0.25);
        let x = mul(x, 2.0);
        Outputs { y: x }
    }
}
