// Lifted by onnx-lift. This source is the model: what it says is what runs. Checksum: 80a38d16f15c90e9

use onnx_lift::{opset20::*, prelude::*};

pub const ORIGIN: Origin = Origin::new("model.onnx", "2:5b0db9e0066003b4/7bf1ffd28df1385b", &[("ai.onnx", 20)])
    .assumes(ASSUMPTIONS)
    .aliases(ALIASES);

pub const LAYERS: i64 = 4;
pub const HIDDEN: i64 = 60;
pub const HEADS: i64 = 6;
pub const HEAD_SIZE: i64 = HIDDEN / HEADS;
pub const INTERMEDIATE: i64 = 88;
pub const VOCABULARY: i64 = 101;
pub const MAX_POSITIONS: i64 = 50;

ports! {
    pub struct Inputs {
        input_ids: i64 ["batch", "sequence"],
        attention_mask: i64 ["batch", "sequence"],
    }

    pub struct Outputs {
        last_hidden_state: f32 ["batch", "sequence", HIDDEN],
        pooler_output: f32 ["batch", HIDDEN],
    }
}

pub struct Model {
    pub embeddings: Embeddings,
    pub layers: Vec<Layer>,
    pub pooler_weight: Weight<f32>,
    pub pooler_bias: Weight<f32>,
}

impl Lifted for Model {
    const ORIGIN: Origin = ORIGIN;
    type Inputs<S: Stage> = Inputs<S>;
    type Outputs<S: Stage> = Outputs<S>;

    fn load(weights: &Weights) -> Result<Self> {
        Ok(Self {
            embeddings: Embeddings::load(&weights.at("embeddings"))?,
            layers: weights.list("layers.{}", 0..LAYERS, Layer::load)?,
            pooler_weight: weights.load("pooler.weight", [HIDDEN, HIDDEN])?,
            pooler_bias: weights.load("pooler.bias", [HIDDEN])?,
        })
    }

    fn main_graph(&self, inputs: Inputs) -> Outputs {
        let sequence = dim(inputs.input_ids, 1);
        let expanded_shape = dims((dim(inputs.input_ids, 0), 1, sequence, sequence));
        let attention_mask = cast::<bool>(expand(unsqueeze(inputs.attention_mask, [1, 2]), expanded_shape));
        let mask_bias = where_(attention_mask, 0.0, f32::NEG_INFINITY);
        let mut x = self.embeddings.forward(inputs.input_ids);
        for layer in &self.layers {
            x = layer.forward(x, mask_bias);
        }
        let pooler_output = tanh(gemm(gather(x, 0_i64).axis(1), &self.pooler_weight).c(&self.pooler_bias).trans_b(1));
        Outputs { last_hidden_state: x, pooler_output }
    }
}

pub struct Embeddings {
    pub word_embeddings: Weight<f32>,
    pub position_embeddings: Weight<f32>,
    pub norm: LayerNorm,
}

impl Embeddings {
    pub fn load(weights: &Weights) -> Result<Self> {
        Ok(Self {
            word_embeddings: weights.load("word_embeddings.weight", [VOCABULARY, HIDDEN])?,
            position_embeddings: weights.load("position_embeddings.weight", [MAX_POSITIONS, HIDDEN])?,
            norm: LayerNorm::load(&weights.at("norm"))?,
        })
    }

    /// `[batch, sequence]` to `[batch, sequence, HIDDEN]`.
    pub fn forward(&self, input_ids: Value<i64>) -> Value<f32> {
        let positions = unsqueeze(range(0, dim(input_ids, 1), 1), [0]);
        let position_embeddings = gather(&self.position_embeddings, positions);
        let x = gather(&self.word_embeddings, input_ids) + position_embeddings;
        self.norm.forward(x)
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
        layer_normalization(x, &self.weight).b(&self.bias).into()
    }
}

pub struct Layer {
    pub attention: Attention,
    pub attention_norm: LayerNorm,
    pub intermediate: Linear,
    pub output: Linear,
    pub output_norm: LayerNorm,
}

impl Layer {
    pub fn load(weights: &Weights) -> Result<Self> {
        Ok(Self {
            attention: Attention::load(&weights.at("attention"))?,
            attention_norm: LayerNorm::load(&weights.at("attention_norm"))?,
            intermediate: Linear::load(&weights.at("intermediate"), HIDDEN, INTERMEDIATE)?,
            output: Linear::load(&weights.at("output"), INTERMEDIATE, HIDDEN)?,
            output_norm: LayerNorm::load(&weights.at("output_norm"))?,
        })
    }

    /// `[batch, sequence, HIDDEN]` to the same, with `mask_bias` as `[batch, 1, sequence, sequence]`.
    pub fn forward(&self, x: Value<f32>, mask_bias: Value<f32>) -> Value<f32> {
        let x = self.attention_norm.forward(x + self.attention.forward(x, mask_bias));
        let x = x + self.output.forward(gelu(self.intermediate.forward(x)).into());
        self.output_norm.forward(x)
    }
}

pub struct Attention {
    pub query: Linear,
    pub key: Linear,
    pub value: Linear,
    pub output: Linear,
}

impl Attention {
    pub fn load(weights: &Weights) -> Result<Self> {
        Ok(Self {
            query: Linear::load(&weights.at("query"), HIDDEN, HIDDEN)?,
            key: Linear::load(&weights.at("key"), HIDDEN, HIDDEN)?,
            value: Linear::load(&weights.at("value"), HIDDEN, HIDDEN)?,
            output: Linear::load(&weights.at("output"), HIDDEN, HIDDEN)?,
        })
    }

    /// `[batch, sequence, HIDDEN]` to the same, with `mask_bias` as `[batch, 1, sequence, sequence]`.
    pub fn forward(&self, x: Value<f32>, mask_bias: Value<f32>) -> Value<f32> {
        let query = split_heads(self.query.forward(x));
        let factor = sqrt(1.0 / sqrt(cast::<f32>(unsqueeze(dim(query, 3), [0]))));
        let key = split_heads(self.key.forward(x));
        let scores = matmul(query * factor, transpose(key).perm([0, 1, 3, 2]) * factor) + mask_bias;
        let probabilities = softmax(scores);
        let value = split_heads(self.value.forward(x));
        let context = matmul(where_(is_nan(probabilities), 0.0, probabilities), value);
        self.output.forward(merge_heads(context))
    }
}

pub struct Linear {
    pub weight: Weight<f32>,
    pub bias: Weight<f32>,
}

impl Linear {
    pub fn load(weights: &Weights, in_features: i64, out_features: i64) -> Result<Self> {
        Ok(Self { weight: weights.load("weight_t", [in_features, out_features])?, bias: weights.load("bias", [out_features])? })
    }

    /// `[batch, sequence, in_features]` to `[batch, sequence, out_features]`.
    pub fn forward(&self, x: Value<f32>) -> Value<f32> {
        &self.bias + matmul(x, &self.weight)
    }
}

/// `[batch, sequence, HIDDEN]` to `[batch, HEADS, sequence, HEAD_SIZE]`.
pub fn split_heads(x: Value<f32>) -> Value<f32> {
    transpose(reshape(x, [0, 0, HEADS, HEAD_SIZE])).perm([0, 2, 1, 3]).into()
}

/// `[batch, HEADS, sequence, HEAD_SIZE]` to `[batch, sequence, HIDDEN]`.
pub fn merge_heads(x: Value<f32>) -> Value<f32> {
    reshape(transpose(x).perm([0, 2, 1, 3]), [0, 0, HIDDEN]).into()
}

/// The conditions on input shapes that this source relies on. Each run checks them.
pub const ASSUMPTIONS: &[Assumption] = &[Assumption::equal("batch", &["input_ids"]).or_one(&["attention_mask"])];

/// The names that weights are loaded by, each with its name in the original model.
const ALIASES: &[(&str, &str)] = &[
    ("layers.0.attention.query.weight_t", "onnx::MatMul_496"),
    ("layers.0.attention.key.weight_t", "onnx::MatMul_503"),
    ("layers.0.attention.value.weight_t", "onnx::MatMul_504"),
    ("layers.0.attention.output.weight_t", "onnx::MatMul_506"),
    ("layers.0.intermediate.weight_t", "onnx::MatMul_507"),
    ("layers.0.output.weight_t", "onnx::MatMul_508"),
    ("layers.1.attention.query.weight_t", "onnx::MatMul_509"),
    ("layers.1.attention.key.weight_t", "onnx::MatMul_516"),
    ("layers.1.attention.value.weight_t", "onnx::MatMul_517"),
    ("layers.1.attention.output.weight_t", "onnx::MatMul_519"),
    ("layers.1.intermediate.weight_t", "onnx::MatMul_520"),
    ("layers.1.output.weight_t", "onnx::MatMul_521"),
    ("layers.2.attention.query.weight_t", "onnx::MatMul_522"),
    ("layers.2.attention.key.weight_t", "onnx::MatMul_529"),
    ("layers.2.attention.value.weight_t", "onnx::MatMul_530"),
    ("layers.2.attention.output.weight_t", "onnx::MatMul_532"),
    ("layers.2.intermediate.weight_t", "onnx::MatMul_533"),
    ("layers.2.output.weight_t", "onnx::MatMul_534"),
    ("layers.3.attention.query.weight_t", "onnx::MatMul_535"),
    ("layers.3.attention.key.weight_t", "onnx::MatMul_542"),
    ("layers.3.attention.value.weight_t", "onnx::MatMul_543"),
    ("layers.3.attention.output.weight_t", "onnx::MatMul_545"),
    ("layers.3.intermediate.weight_t", "onnx::MatMul_546"),
    ("layers.3.output.weight_t", "onnx::MatMul_547"),
];
