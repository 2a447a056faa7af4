// Lifted by onnx-lift. This source is the model: what it says is what runs. Checksum: 6eba60e5d6461f0e

use onnx_lift::{opset11::*, prelude::*};

pub const ORIGIN: Origin = Origin::new("model.onnx", "2:5cbd4edceea28c30", &[("ai.onnx", 11)]).aliases(ALIASES);

pub const LAYERS: i64 = 6;
pub const HIDDEN: i64 = 16;
pub const VOCABULARY: i64 = 32;

ports! {
    pub struct Inputs {
        input_ids: i64 ["batch", "sequence"],
        attention_mask: i64 ["batch", "sequence"],
    }

    pub struct Outputs {
        last_hidden_state: f32 ["batch", "sequence", HIDDEN],
    }
}

pub struct Model {
    pub word_embeddings: Weight<f32>,
    pub layer_norm: LayerNorm,
    pub layers: Vec<Layer>,
}

impl Lifted for Model {
    const ORIGIN: Origin = ORIGIN;
    type Inputs<S: Stage> = Inputs<S>;
    type Outputs<S: Stage> = Outputs<S>;

    fn load(weights: &Weights) -> Result<Self> {
        Ok(Self {
            word_embeddings: weights.load("embeddings.word_embeddings.weight", [VOCABULARY, HIDDEN])?,
            layer_norm: LayerNorm::load(&weights.at("embeddings.LayerNorm"))?,
            layers: weights.list("encoder.layer.{}", 0..LAYERS, Layer::load)?,
        })
    }

    fn main_graph(&self, inputs: Inputs) -> Outputs {
        let mask_bias = (1.0 - cast::<f32>(unsqueeze(inputs.attention_mask, [1]))) * f32::MIN;
        let mut x = self.layer_norm.forward(gather(&self.word_embeddings, inputs.input_ids).into());
        for layer in &self.layers {
            x = layer.forward(x, mask_bias);
        }
        Outputs { last_hidden_state: x }
    }
}

pub struct LayerNorm {
    pub weight: Weight<f32>,
    pub bias: Weight<f32>,
}

impl LayerNorm {
    pub fn load(weights: &Weights) -> Result<Self> {
        Ok(Self { weight: weights.load("weight", [HIDDEN])?, bias: weights.load("bias", [HIDDEN])? })
    }

    /// `[batch, sequence, HIDDEN]` to the same.
    pub fn forward(&self, x: Value<f32>) -> Value<f32> {
        let x = x - reduce_mean(x).axes([-1]);
        let x = x / sqrt(reduce_mean(pow(x, 2.0)).axes([-1]) + 1e-12);
        x * &self.weight + &self.bias
    }
}

pub struct Layer {
    pub attention: Attention,
    pub dense: Linear,
    pub layer_norm: LayerNorm,
}

impl Layer {
    pub fn load(weights: &Weights) -> Result<Self> {
        Ok(Self {
            attention: Attention::load(&weights.at("attention"))?,
            dense: Linear::load(&weights.at("dense"))?,
            layer_norm: LayerNorm::load(&weights.at("LayerNorm"))?,
        })
    }

    /// `[batch, sequence, HIDDEN]` to the same, with `mask_bias` as `[batch, 1, sequence]`.
    pub fn forward(&self, x: Value<f32>, mask_bias: Value<f32>) -> Value<f32> {
        let context = self.attention.forward(x, mask_bias);
        self.layer_norm.forward(self.dense.forward(context) + x)
    }
}

pub struct Attention {
    pub query: Linear,
    pub key: Linear,
    pub value: Linear,
}

impl Attention {
    pub fn load(weights: &Weights) -> Result<Self> {
        Ok(Self {
            query: Linear::load(&weights.at("query"))?,
            key: Linear::load(&weights.at("key"))?,
            value: Linear::load(&weights.at("value"))?,
        })
    }

    /// `[batch, sequence, HIDDEN]` to the same, with `mask_bias` as `[batch, 1, sequence]`.
    pub fn forward(&self, x: Value<f32>, mask_bias: Value<f32>) -> Value<f32> {
        let query = self.query.forward(x);
        let key = self.key.forward(x);
        let scores = matmul(query, transpose(key).perm([0, 2, 1])) / 4.0 + mask_bias;
        let value = self.value.forward(x);
        matmul(softmax(scores).axis(2), value)
    }
}

pub struct Linear {
    pub weight: Weight<f32>,
    pub bias: Weight<f32>,
}

impl Linear {
    pub fn load(weights: &Weights) -> Result<Self> {
        Ok(Self { weight: weights.load("weight_t", [HIDDEN, HIDDEN])?, bias: weights.load("bias", [HIDDEN])? })
    }

    /// `[batch, sequence, HIDDEN]` to the same.
    pub fn forward(&self, x: Value<f32>) -> Value<f32> {
        &self.bias + matmul(x, &self.weight)
    }
}

/// The names that weights are loaded by, each with its name in the original model.
const ALIASES: &[(&str, &str)] = &[
    ("encoder.layer.0.attention.query.weight_t", "onnx::MatMul_114"),
    ("encoder.layer.0.attention.key.weight_t", "onnx::MatMul_116"),
    ("encoder.layer.0.attention.value.weight_t", "onnx::MatMul_118"),
    ("encoder.layer.0.dense.weight_t", "onnx::MatMul_126"),
    ("encoder.layer.1.attention.query.weight_t", "onnx::MatMul_138"),
    ("encoder.layer.1.attention.key.weight_t", "onnx::MatMul_140"),
    ("encoder.layer.1.attention.value.weight_t", "onnx::MatMul_142"),
    ("encoder.layer.1.dense.weight_t", "onnx::MatMul_150"),
    ("encoder.layer.2.attention.query.weight_t", "onnx::MatMul_162"),
    ("encoder.layer.2.attention.key.weight_t", "onnx::MatMul_164"),
    ("encoder.layer.2.attention.value.weight_t", "onnx::MatMul_166"),
    ("encoder.layer.2.dense.weight_t", "onnx::MatMul_174"),
    ("encoder.layer.3.attention.query.weight_t", "onnx::MatMul_186"),
    ("encoder.layer.3.attention.key.weight_t", "onnx::MatMul_188"),
    ("encoder.layer.3.attention.value.weight_t", "onnx::MatMul_190"),
    ("encoder.layer.3.dense.weight_t", "onnx::MatMul_198"),
    ("encoder.layer.4.attention.query.weight_t", "onnx::MatMul_210"),
    ("encoder.layer.4.attention.key.weight_t", "onnx::MatMul_212"),
    ("encoder.layer.4.attention.value.weight_t", "onnx::MatMul_214"),
    ("encoder.layer.4.dense.weight_t", "onnx::MatMul_222"),
    ("encoder.layer.5.attention.query.weight_t", "onnx::MatMul_234"),
    ("encoder.layer.5.attention.key.weight_t", "onnx::MatMul_236"),
    ("encoder.layer.5.attention.value.weight_t", "onnx::MatMul_238"),
    ("encoder.layer.5.dense.weight_t", "onnx::MatMul_246"),
];
