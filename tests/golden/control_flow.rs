// Lifted by onnx-lift. This source is the model: what it says is what runs. Checksum: 16dd3a066c1c1dc6

use onnx_lift::{opset18::*, prelude::*};

pub const ORIGIN: Origin = Origin::new("model.onnx", "2:9c4aae6e86f33e5c", &[("ai.onnx", 18)]);

ports! {
    pub struct Inputs {
        x: f32 [3],
        count: i64 [],
        flag: bool [],
    }

    pub struct Outputs {
        y: f32 [3],
        history: f32 ["steps", 3],
    }
}

pub struct Model {
    pub own: Weight<f32>,
}

impl Lifted for Model {
    const ORIGIN: Origin = ORIGIN;
    type Inputs<S: Stage> = Inputs<S>;
    type Outputs<S: Stage> = Outputs<S>;

    fn load(weights: &Weights) -> Result<Self> {
        Ok(Self { own: weights.load("own", [3])? })
    }

    fn main_graph(&self, inputs: Inputs) -> Outputs {
        let (last, history) = loop_((inputs.x,))
            .m(inputs.count)
            .body(|_: Value<i64>, go: Value<bool>, total: Value<f32>| {
                let next = if_(inputs.flag).then_branch(|| total + &self.own).else_branch(|| total - inputs.x).assume::<f32>();
                (go, next, -next)
            })
            .result_shape(2, [3])
            .outputs::<(Value<f32>, Value<f32>)>();
        Outputs { y: squash(cos(squash(last, 0.5)), 3.0), history }
    }
}

/// `[3]` to the same.
pub fn squash(x: Value<f32>, alpha: f32) -> Value<f32> {
    tanh(leaky_relu(x).alpha(alpha))
}
