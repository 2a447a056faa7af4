// Lifted by onnx-lift. This source is the model: what it says is what runs. Checksum: ba59f502e0ad39e6

use onnx_lift::{opset20::*, prelude::*};

pub const ORIGIN: Origin = Origin::new("model.onnx", "2:1b892dbaf7008919/804486005e8f2a7c", &[("ai.onnx", 20)])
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
    pub layers: Vec<EncoderLayer>,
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
            layers: weights.list("layers.{}", 0..LAYERS, EncoderLayer::load)?,
            pooler_weight: weights.load("pooler.weight", [HIDDEN, HIDDEN])?,
            pooler_bias: weights.load("pooler.bias", [HIDDEN])?,
        })
    }

    fn main_graph(&self, inputs: Inputs) -> Outputs {
        let sequence = dim(inputs.attention_mask, 1);
        let attention_mask = expand(unsqueeze(inputs.attention_mask, [1, 2]), dims((1, 1, sequence, 1)));
        let mask_bias = where_(cast::<bool>(attention_mask), 0.0, f32::MIN);
        let mut x = self.embeddings.forward(inputs.input_ids, sequence);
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

    /// `[batch, sequence]` and `[]` to `[batch, sequence, HIDDEN]`.
    pub fn forward(&self, input_ids: Value<i64>, sequence: Value<i64>) -> Value<f32> {
        let position_embeddings = gather(&self.position_embeddings, unsqueeze(range(0, sequence, 1), [0]));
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

pub struct EncoderLayer {
    pub attention: SelfAttention,
    pub attention_norm: LayerNorm,
    pub intermediate: Linear,
    pub output: Linear,
    pub output_norm: LayerNorm,
}

impl EncoderLayer {
    pub fn load(weights: &Weights) -> Result<Self> {
        Ok(Self {
            attention: SelfAttention::load(&weights.at("attention"))?,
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

pub struct SelfAttention {
    pub query: Linear,
    pub key: Linear,
    pub value: Linear,
    pub output: Linear,
}

impl SelfAttention {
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
        let key = split_heads(self.key.forward(x));
        let scores = matmul(query * 0.56234133, transpose(key).perm([0, 1, 3, 2]) * 0.56234133);
        let scores = scores + mask_bias;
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
        matmul(x, &self.weight) + &self.bias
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
pub const ASSUMPTIONS: &[Assumption] = &[
    Assumption::equal("batch", &["input_ids", "attention_mask"]),
    Assumption::equal("sequence", &["attention_mask"]).or_one(&["input_ids"]),
    Assumption::at_least("sequence", &["attention_mask"], 1),
];

/// The names that weights are loaded by, each with its name in the original model.
const ALIASES: &[(&str, &str)] = &[
    ("layers.0.attention.query.weight_t", "val_43"),
    ("layers.0.attention.key.weight_t", "val_51"),
    ("layers.0.attention.value.weight_t", "val_59"),
    ("layers.0.attention.output.weight_t", "val_107"),
    ("layers.0.intermediate.weight_t", "val_111"),
    ("layers.0.output.weight_t", "val_113"),
    ("layers.1.attention.query.weight_t", "val_117"),
    ("layers.1.attention.key.weight_t", "val_125"),
    ("layers.1.attention.value.weight_t", "val_133"),
    ("layers.1.attention.output.weight_t", "val_179"),
    ("layers.1.intermediate.weight_t", "val_183"),
    ("layers.1.output.weight_t", "val_185"),
    ("layers.2.attention.query.weight_t", "val_189"),
    ("layers.2.attention.key.weight_t", "val_197"),
    ("layers.2.attention.value.weight_t", "val_205"),
    ("layers.2.attention.output.weight_t", "val_251"),
    ("layers.2.intermediate.weight_t", "val_255"),
    ("layers.2.output.weight_t", "val_257"),
    ("layers.3.attention.query.weight_t", "val_261"),
    ("layers.3.attention.key.weight_t", "val_269"),
    ("layers.3.attention.value.weight_t", "val_277"),
    ("layers.3.attention.output.weight_t", "val_323"),
    ("layers.3.intermediate.weight_t", "val_327"),
    ("layers.3.output.weight_t", "val_329"),
];
