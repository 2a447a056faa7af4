// Lifted by onnx-lift. This source is the model: what it says is what runs. Checksum: c9dbde286732b13f

use onnx_lift::{opset20::*, prelude::*};

pub const ORIGIN: Origin = Origin::new("model.onnx", "2:75f6e969682ef700/37a7c3533a681bcf", &[("ai.onnx", 20)]).aliases(ALIASES);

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
    pub layers: Vec<LayerB>,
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
                LayerB::load(&weights.at("layers.0"), 12, 20, Depth(3))?,
                LayerB::load(&weights.at("layers.1"), 20, 28, Depth(4))?,
                LayerB::load(&weights.at("layers.2"), 28, 44, Depth(3))?,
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
        Outputs { logits: gemm(flatten(global_average_pool(x)), &self.fc_weight).c(&self.fc_bias).trans_b(1).into() }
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
            bias: weights.load("bias", [out_channels])?,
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

pub struct LayerB {
    pub blocks: Vec<Layer>,
}

impl LayerB {
    pub fn load(weights: &Weights, in_channels: i64, out_channels: i64, Depth(depth): Depth) -> Result<Self> {
        Ok(Self {
            blocks: weights.list("blocks.{}", 0..depth, |w| {
                Layer::load(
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
        for block in &self.blocks {
            x = block.forward(x);
        }
        x
    }
}

pub struct Layer {
    pub conv1: Conv,
    pub conv2: Conv,
    pub downsample_0: Option<Conv>,
}

impl Layer {
    pub fn load(weights: &Weights, in_channels: i64, out_channels: i64, stride: i64, has_downsample: bool) -> Result<Self> {
        Ok(Self {
            conv1: Conv::load(&weights.at("conv1"), in_channels, out_channels, ConvConfig { kernel: 3, stride })?,
            conv2: Conv::load(&weights.at("conv2"), out_channels, out_channels, ConvConfig { kernel: 3, stride: 1 })?,
            downsample_0: if has_downsample {
                Some(Conv::load(&weights.at("downsample_0"), in_channels, out_channels, ConvConfig { kernel: 1, stride })?)
            } else {
                None
            },
        })
    }

    /// `[batch, in_channels, _, _]` to `[batch, out_channels, _, _]`.
    pub fn forward(&self, x: Value<f32>) -> Value<f32> {
        let y = if let Some(downsample_0) = &self.downsample_0 { downsample_0.forward(x) } else { x };
        relu(self.conv2.forward(relu(self.conv1.forward(x))) + y)
    }
}

/// The names that weights are loaded by, each with its name in the original model.
const ALIASES: &[(&str, &str)] = &[
    ("conv1.weight", "onnx::Conv_231"),
    ("conv1.bias", "onnx::Conv_232"),
    ("layers.0.blocks.0.conv1.weight", "onnx::Conv_234"),
    ("layers.0.blocks.0.conv1.bias", "onnx::Conv_235"),
    ("layers.0.blocks.0.conv2.weight", "onnx::Conv_237"),
    ("layers.0.blocks.0.conv2.bias", "onnx::Conv_238"),
    ("layers.0.blocks.0.downsample_0.weight", "onnx::Conv_240"),
    ("layers.0.blocks.0.downsample_0.bias", "onnx::Conv_241"),
    ("layers.0.blocks.1.conv1.weight", "onnx::Conv_243"),
    ("layers.0.blocks.1.conv1.bias", "onnx::Conv_244"),
    ("layers.0.blocks.1.conv2.weight", "onnx::Conv_246"),
    ("layers.0.blocks.1.conv2.bias", "onnx::Conv_247"),
    ("layers.0.blocks.2.conv1.weight", "onnx::Conv_249"),
    ("layers.0.blocks.2.conv1.bias", "onnx::Conv_250"),
    ("layers.0.blocks.2.conv2.weight", "onnx::Conv_252"),
    ("layers.0.blocks.2.conv2.bias", "onnx::Conv_253"),
    ("layers.1.blocks.0.conv1.weight", "onnx::Conv_255"),
    ("layers.1.blocks.0.conv1.bias", "onnx::Conv_256"),
    ("layers.1.blocks.0.conv2.weight", "onnx::Conv_258"),
    ("layers.1.blocks.0.conv2.bias", "onnx::Conv_259"),
    ("layers.1.blocks.0.downsample_0.weight", "onnx::Conv_261"),
    ("layers.1.blocks.0.downsample_0.bias", "onnx::Conv_262"),
    ("layers.1.blocks.1.conv1.weight", "onnx::Conv_264"),
    ("layers.1.blocks.1.conv1.bias", "onnx::Conv_265"),
    ("layers.1.blocks.1.conv2.weight", "onnx::Conv_267"),
    ("layers.1.blocks.1.conv2.bias", "onnx::Conv_268"),
    ("layers.1.blocks.2.conv1.weight", "onnx::Conv_270"),
    ("layers.1.blocks.2.conv1.bias", "onnx::Conv_271"),
    ("layers.1.blocks.2.conv2.weight", "onnx::Conv_273"),
    ("layers.1.blocks.2.conv2.bias", "onnx::Conv_274"),
    ("layers.1.blocks.3.conv1.weight", "onnx::Conv_276"),
    ("layers.1.blocks.3.conv1.bias", "onnx::Conv_277"),
    ("layers.1.blocks.3.conv2.weight", "onnx::Conv_279"),
    ("layers.1.blocks.3.conv2.bias", "onnx::Conv_280"),
    ("layers.2.blocks.0.conv1.weight", "onnx::Conv_282"),
    ("layers.2.blocks.0.conv1.bias", "onnx::Conv_283"),
    ("layers.2.blocks.0.conv2.weight", "onnx::Conv_285"),
    ("layers.2.blocks.0.conv2.bias", "onnx::Conv_286"),
    ("layers.2.blocks.0.downsample_0.weight", "onnx::Conv_288"),
    ("layers.2.blocks.0.downsample_0.bias", "onnx::Conv_289"),
    ("layers.2.blocks.1.conv1.weight", "onnx::Conv_291"),
    ("layers.2.blocks.1.conv1.bias", "onnx::Conv_292"),
    ("layers.2.blocks.1.conv2.weight", "onnx::Conv_294"),
    ("layers.2.blocks.1.conv2.bias", "onnx::Conv_295"),
    ("layers.2.blocks.2.conv1.weight", "onnx::Conv_297"),
    ("layers.2.blocks.2.conv1.bias", "onnx::Conv_298"),
    ("layers.2.blocks.2.conv2.weight", "onnx::Conv_300"),
    ("layers.2.blocks.2.conv2.bias", "onnx::Conv_301"),
];
