// Lifted by onnx-lift. This source is the model: what it says is what runs. Checksum: 3f52ef2e1cf9c5be

use onnx_lift::{opset17::*, prelude::*};

pub const ORIGIN: Origin = Origin::new("model.onnx", "2:4b27fe037db2eb16", &[("ai.onnx", 17)]);

pub const LAYERS: i64 = 4;

ports! {
    pub struct Inputs {
        x: f32 [1, 4],
        [0..LAYERS] {
            past: f32 ["past", 4] as "past.{}",
        }
    }

    pub struct Outputs {
        y: f32 [1, 4],
        [0..LAYERS] {
            present: f32 ["total", 4] as "present.{}",
        }
    }
}

pub struct Model {
    pub layer_0: FirstLayer,
    pub layers_from_1: Vec<Layer>,
}

impl Lifted for Model {
    const ORIGIN: Origin = ORIGIN;
    type Inputs<S: Stage> = Inputs<S>;
    type Outputs<S: Stage> = Outputs<S>;

    fn load(weights: &Weights) -> Result<Self> {
        Ok(Self {
            layer_0: FirstLayer::load(&weights.at("model.layers.0"))?,
            layers_from_1: weights.list("model.layers.{}", 1..LAYERS, Layer::load)?,
        })
    }

    fn main_graph(&self, inputs: Inputs) -> Outputs {
        let (mut x, present) = self.layer_0.forward(inputs.x, inputs.past[0]);
        let mut present = vec![present];
        for (index, layer) in self.layers_from_1.iter().enumerate() {
            let (next_x, joined_present) = layer.forward(x, inputs.past[index + 1]);
            present.push(joined_present);
            x = next_x;
        }
        Outputs { y: x, present }
    }
}

pub struct FirstLayer {
    pub gain: Weight<f32>,
    pub table: Weight<f32>,
}

impl FirstLayer {
    pub fn load(weights: &Weights) -> Result<Self> {
        Ok(Self { gain: weights.load("gain", [4])?, table: weights.root().load("table", [4])? })
    }

    /// `[batch, 4]` and `[past, 4]` to `[_, 4]` and `[_, 4]`.
    pub fn forward(&self, x: Value<f32>, past: Value<f32>) -> (Value<f32>, Value<f32>) {
        let present = concat((past, x * &self.gain), 0);
        (reduce_mean(present).axes([0]) - &self.table, present)
    }
}

pub struct Layer {
    pub gain: Weight<f32>,
    pub table: Weight<f32>,
}

impl Layer {
    pub fn load(weights: &Weights) -> Result<Self> {
        Ok(Self { gain: weights.load("gain", [4])?, table: weights.root().load("table", [4])? })
    }

    /// `[_, 4]` and `[past, 4]` to `[_, 4]` and `[_, 4]`.
    pub fn forward(&self, x: Value<f32>, past: Value<f32>) -> (Value<f32>, Value<f32>) {
        let present = concat((past, x * &self.gain), 0);
        (reduce_mean(present).axes([0]) + &self.table, present)
    }
}
