// Lifted by onnx-lift. This source is the model: what it says is what runs. Checksum: 04307bd2e6766f72

use onnx_lift::{opset20::*, prelude::*};

pub const ORIGIN: Origin = Origin::new("model.onnx", "2:dc8a4e30a02d94ad/0a3bb5d2343a058b", &[("ai.onnx", 20)]);

pub const CLASSES: i64 = 11;

ports! {
    pub struct Inputs {
        image: f32 ["batch", 3, 64, 64],
    }

    pub struct Outputs {
        logits: f32 ["batch", CLASSES],
    }
}

pub struct Model {
    pub conv1: Conv,
    pub layers: Vec<Layer>,
    pub fc_weight: Weight<f32>,
    pub fc_bias: Weight<f32>,
}

impl Lifted for Model {
    const ORIGIN: Origin = ORIGIN;
    type Inputs<S: Stage> = Inputs<S>;
    type Outputs<S: Stage> = Outputs<S>;

    fn load(weights: &Weights) -> Result<Self> {
        Ok(Self {
            conv1: Conv::load(&weights.at("conv1"), 3, 12, ConvConfig { kernel: 7, stride: 2 })?,
            layers: vec![
                Layer::load(&weights.at("layer1"), 12, 20, Depth(3))?,
                Layer::load(&weights.at("layer2"), 20, 28, Depth(4))?,
                Layer::load(&weights.at("layer3"), 28, 44, Depth(3))?,
            ],
            fc_weight: weights.load("fc.weight", [CLASSES, 44])?,
            fc_bias: weights.load("fc.bias", [CLASSES])?,
        })
    }

    fn main_graph(&self, inputs: Inputs) -> Outputs {
        let x = relu(self.conv1.forward(inputs.image));
        let mut x = Value::of(max_pool(x, [3, 3]).pads([1, 1, 1, 1]).strides([2, 2]));
        for layer in &self.layers {
            x = layer.forward(x);
        }
        let x = squeeze(reduce_mean(x).axes([-1, -2])).axes([2, 3]);
        Outputs { logits: gemm(x, &self.fc_weight).c(&self.fc_bias).trans_b(1).into() }
    }
}

pub struct ConvConfig {
    pub kernel: i64,
    pub stride: i64,
}

pub struct Conv {
    pub weight: Weight<f32>,
    pub bias: Weight<f32>,
    pub config: ConvConfig,
}

impl Conv {
    pub fn load(weights: &Weights, in_channels: i64, out_channels: i64, config: ConvConfig) -> Result<Self> {
        let ConvConfig { kernel, .. } = config;
        Ok(Self {
            weight: weights.load("weight", [out_channels, in_channels, kernel, kernel])?,
            bias: weights.load("weight_bias", [out_channels])?,
            config,
        })
    }

    /// `[batch, in_channels, _, _]` to `[batch, out_channels, _, _]`.
    pub fn forward(&self, x: Value<f32>) -> Value<f32> {
        let ConvConfig { kernel, stride } = self.config;
        conv(x, &self.weight).b(&self.bias).pads([kernel / 2; 4]).strides([stride, stride]).into()
    }
}

pub struct Depth(pub i64);

pub struct Layer {
    pub layers: Vec<Block>,
}

impl Layer {
    pub fn load(weights: &Weights, in_channels: i64, out_channels: i64, Depth(depth): Depth) -> Result<Self> {
        Ok(Self {
            layers: weights.list("{}", 0..depth, |w| {
                Block::load(
                    w,
                    if w.number() == 0 { in_channels } else { out_channels },
                    out_channels,
                    if w.number() == 0 { 2 } else { 1 },
                    w.number() == 0,
                )
            })?,
        })
    }

    /// `[batch, in_channels, _, _]` to `[batch, out_channels, _, _]`.
    pub fn forward(&self, mut x: Value<f32>) -> Value<f32> {
        for layer in &self.layers {
            x = layer.forward(x);
        }
        x
    }
}

pub struct Block {
    pub conv1: Conv,
    pub conv2: Conv,
    pub downsample_1: Option<Conv>,
}

impl Block {
    pub fn load(weights: &Weights, in_channels: i64, out_channels: i64, stride: i64, has_downsample: bool) -> Result<Self> {
        Ok(Self {
            conv1: Conv::load(&weights.at("conv1"), in_channels, out_channels, ConvConfig { kernel: 3, stride })?,
            conv2: Conv::load(&weights.at("conv2"), out_channels, out_channels, ConvConfig { kernel: 3, stride: 1 })?,
            downsample_1: if has_downsample {
                Some(Conv::load(&weights.at("downsample.0"), in_channels, out_channels, ConvConfig { kernel: 1, stride })?)
            } else {
                None
            },
        })
    }

    /// `[batch, in_channels, _, _]` to `[batch, out_channels, _, _]`.
    pub fn forward(&self, x: Value<f32>) -> Value<f32> {
        let y = if let Some(downsample_1) = &self.downsample_1 { downsample_1.forward(x) } else { x };
        relu(self.conv2.forward(relu(self.conv1.forward(x))) + y)
    }
}
