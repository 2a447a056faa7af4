// Lifted by onnx-lift. This source is the model: what it says is what runs. Checksum: 6354d222af54d8a9

use onnx_lift::{opset20::*, prelude::*};

pub const ORIGIN: Origin = Origin::new("model.onnx", "2:d728c657572f3557/7a67c53cfacc7a05", &[("ai.onnx", 20)])
    .assumes(ASSUMPTIONS)
    .aliases(ALIASES);

pub const LAYERS: i64 = 4;
pub const HIDDEN: i64 = 180;
pub const HEADS: i64 = 15;
pub const KV_HEADS: i64 = 3;
pub const HEAD_SIZE: i64 = HIDDEN / HEADS;
pub const INTERMEDIATE: i64 = 88;
pub const VOCABULARY: i64 = 101;

ports! {
    pub struct Inputs {
        input_ids: i64 ["batch", "sequence"],
        [0..LAYERS] {
            past_key_values_key: f32 ["batch", KV_HEADS, "past", HEAD_SIZE] as "past_key_values.{}.key",
            past_key_values_value: f32 ["batch", KV_HEADS, "past", HEAD_SIZE] as "past_key_values.{}.value",
        }
    }

    pub struct Outputs {
        logits: f32 ["batch", "sequence", VOCABULARY],
        [0..LAYERS] {
            present_key: f32 ["batch", KV_HEADS, "past + sequence", HEAD_SIZE] as "present.{}.key",
            present_value: f32 ["batch", KV_HEADS, "past + sequence", HEAD_SIZE] as "present.{}.value",
        }
    }
}

#[derive(Clone, Copy)]
pub struct KeyValue {
    pub key: Value<f32>,
    pub value: Value<f32>,
}

pub struct Model {
    pub embed_tokens: Weight<f32>,
    pub rotary_emb: RotaryEmbedding,
    pub layers: Vec<DecoderLayer>,
    pub norm: RmsNorm,
    pub lm_head: Weight<f32>,
}

impl Lifted for Model {
    const ORIGIN: Origin = ORIGIN;
    type Inputs<S: Stage> = Inputs<S>;
    type Outputs<S: Stage> = Outputs<S>;

    fn load(weights: &Weights) -> Result<Self> {
        Ok(Self {
            embed_tokens: weights.load("embed_tokens.weight", [VOCABULARY, HIDDEN])?,
            rotary_emb: RotaryEmbedding::load(&weights.at("rotary_emb"))?,
            layers: weights.list("layers.{}", 0..LAYERS, DecoderLayer::load)?,
            norm: RmsNorm::load(&weights.at("norm"))?,
            lm_head: weights.load("lm_head", [HIDDEN, VOCABULARY])?,
        })
    }

    fn main_graph(&self, inputs: Inputs) -> Outputs {
        let past = dim(inputs.past_key_values_value[3], 2);
        let total_length = past + dim(inputs.input_ids, 1);
        let query_positions = unsqueeze(range(past, total_length, 1), [1]);
        let (cos, sin) = self.rotary_emb.forward(query_positions);
        let mask_bias = where_(greater(range(0, total_length, 1), query_positions), f32::MIN, 0.0);
        let mut x = Value::of(gather(&self.embed_tokens, inputs.input_ids));
        let mut present_key = Vec::new();
        let mut present_value = Vec::new();
        for (index, layer) in self.layers.iter().enumerate() {
            let (next_x, present) = layer.forward(x, cos, sin, mask_bias, KeyValue {
                key: inputs.past_key_values_key[index], value: inputs.past_key_values_value[index],
            });
            present_key.push(present.key);
            present_value.push(present.value);
            x = next_x;
        }
        Outputs { logits: matmul(self.norm.forward(x), &self.lm_head), present_key, present_value }
    }
}

pub struct RotaryEmbedding {
    pub inv_freq: Weight<f32>,
}

impl RotaryEmbedding {
    pub fn load(weights: &Weights) -> Result<Self> {
        Ok(Self { inv_freq: weights.load("inv_freq", [HEAD_SIZE / 2])? })
    }

    /// `[sequence, 1]` to `[sequence, HEAD_SIZE]` and `[sequence, HEAD_SIZE]`.
    pub fn forward(&self, query_positions: Value<i64>) -> (Value<f32>, Value<f32>) {
        let a = cast::<f32>(query_positions) * &self.inv_freq;
        let angles = concat((a, a), -1);
        (cos(angles), sin(angles))
    }
}

pub struct DecoderLayer {
    pub input_layernorm: RmsNorm,
    pub self_attn: Attention,
    pub post_attention_layernorm: RmsNorm,
    pub mlp: Mlp,
}

impl DecoderLayer {
    pub fn load(weights: &Weights) -> Result<Self> {
        Ok(Self {
            input_layernorm: RmsNorm::load(&weights.at("input_layernorm"))?,
            self_attn: Attention::load(&weights.at("self_attn"))?,
            post_attention_layernorm: RmsNorm::load(&weights.at("post_attention_layernorm"))?,
            mlp: Mlp::load(&weights.at("mlp"))?,
        })
    }

    /// `x` as `[batch, sequence, HIDDEN]` to the same, and further results.
    pub fn forward(
        &self,
        x: Value<f32>,
        cos: Value<f32>,
        sin: Value<f32>,
        mask_bias: Value<f32>,
        past: KeyValue,
    ) -> (Value<f32>, KeyValue) {
        let normed = self.input_layernorm.forward(x);
        let (self_attn_out, present) = self.self_attn.forward(normed, cos, sin, mask_bias, past);
        let x = x + self_attn_out;
        let x = x + self.mlp.forward(self.post_attention_layernorm.forward(x));
        (x, present)
    }
}

pub struct RmsNorm {
    pub weight: Weight<f32>,
}

impl RmsNorm {
    pub fn load(weights: &Weights) -> Result<Self> {
        Ok(Self { weight: weights.load("weight", [HIDDEN])? })
    }

    /// `[batch, sequence, HIDDEN]` to the same.
    pub fn forward(&self, x: Value<f32>) -> Value<f32> {
        let x = x * reciprocal(sqrt(reduce_mean(pow(x, 2.0_f32)).axes([-1]) + 1e-6));
        &self.weight * x
    }
}

pub struct Attention {
    pub k_proj: Weight<f32>,
    pub v_proj: Weight<f32>,
    pub q_proj: Weight<f32>,
    pub o_proj: Weight<f32>,
}

impl Attention {
    pub fn load(weights: &Weights) -> Result<Self> {
        Ok(Self {
            k_proj: weights.load("k_proj", [HIDDEN, KV_HEADS * HEAD_SIZE])?,
            v_proj: weights.load("v_proj", [HIDDEN, KV_HEADS * HEAD_SIZE])?,
            q_proj: weights.load("q_proj", [HIDDEN, HIDDEN])?,
            o_proj: weights.load("o_proj", [HIDDEN, HIDDEN])?,
        })
    }

    /// `x` as `[batch, sequence, HIDDEN]` to the same, and further results.
    pub fn forward(
        &self,
        x: Value<f32>,
        cos: Value<f32>,
        sin: Value<f32>,
        mask_bias: Value<f32>,
        past: KeyValue,
    ) -> (Value<f32>, KeyValue) {
        let key = apply_rotary(split_heads(matmul(x, &self.k_proj), KV_HEADS), cos, sin);
        let present_key = concat((past.key, key), 2);
        let present_value = concat((past.value, split_heads(matmul(x, &self.v_proj), KV_HEADS)), 2);
        let query = apply_rotary(split_heads(matmul(x, &self.q_proj), HEADS), cos, sin);
        let key = transpose(repeat_kv(present_key)).perm([0, 1, 3, 2]);
        let scores = matmul(query, key) * 0.28867513 + mask_bias;
        let value = repeat_kv(present_value);
        let context = matmul(softmax(scores), value);
        (matmul(merge_heads(context), &self.o_proj), KeyValue { key: present_key, value: present_value })
    }
}

/// `[batch, sequence, _]` to `[batch, heads, sequence, HEAD_SIZE]`.
pub fn split_heads(x: Value<f32>, heads: i64) -> Value<f32> {
    transpose(reshape(x, [0, 0, heads, HEAD_SIZE])).perm([0, 2, 1, 3]).into()
}

/// `[batch, _, sequence, HEAD_SIZE]` to the same, with `cos` as `[sequence, HEAD_SIZE]` and `sin` as `[sequence, HEAD_SIZE]`.
pub fn apply_rotary(x: Value<f32>, cos: Value<f32>, sin: Value<f32>) -> Value<f32> {
    let y = -slice(x, [HEAD_SIZE / 2], [i64::MAX]).axes([3]);
    x * cos + concat((y, slice(x, [0], [HEAD_SIZE / 2]).axes([3])), -1) * sin
}

/// `[batch, KV_HEADS, past + sequence, HEAD_SIZE]` to `[batch, HEADS, past + sequence, HEAD_SIZE]`.
pub fn repeat_kv(x: Value<f32>) -> Value<f32> {
    let x = expand(unsqueeze(x, [2]), [1, 1, HEADS / KV_HEADS, 1, 1]);
    reshape(x, dims((dim(x, 0), HEADS, dim(x, 3), HEAD_SIZE))).allowzero(1).into()
}

/// `[batch, HEADS, sequence, HEAD_SIZE]` to `[batch, sequence, HIDDEN]`.
pub fn merge_heads(x: Value<f32>) -> Value<f32> {
    reshape(transpose(x).perm([0, 2, 1, 3]), [0, 0, HIDDEN]).into()
}

pub struct Mlp {
    pub gate_proj: Weight<f32>,
    pub up_proj: Weight<f32>,
    pub down_proj: Weight<f32>,
}

impl Mlp {
    pub fn load(weights: &Weights) -> Result<Self> {
        Ok(Self {
            gate_proj: weights.load("gate_proj", [HIDDEN, INTERMEDIATE])?,
            up_proj: weights.load("up_proj", [HIDDEN, INTERMEDIATE])?,
            down_proj: weights.load("down_proj", [INTERMEDIATE, HIDDEN])?,
        })
    }

    /// `[batch, sequence, HIDDEN]` to the same.
    pub fn forward(&self, x: Value<f32>) -> Value<f32> {
        let x = silu(matmul(x, &self.gate_proj)) * matmul(x, &self.up_proj);
        matmul(x, &self.down_proj)
    }
}

/// `[batch, sequence, INTERMEDIATE]` to the same.
pub fn silu(x: Value<f32>) -> Value<f32> {
    x * sigmoid(x)
}

/// The conditions on input shapes that this source relies on. Each run checks them.
pub const ASSUMPTIONS: &[Assumption] = &[
    Assumption::equal("batch", &["input_ids", "past_key_values.{}.key", "past_key_values.{}.value"]),
    Assumption::equal("past", &["past_key_values.{}.key", "past_key_values.{}.value"]),
];

/// The names that weights are loaded by, each with its name in the original model.
const ALIASES: &[(&str, &str)] = &[
    ("layers.0.self_attn.k_proj", "val_61"),
    ("layers.0.self_attn.v_proj", "val_68"),
    ("layers.0.self_attn.q_proj", "val_54"),
    ("layers.0.self_attn.o_proj", "val_170"),
    ("layers.0.mlp.gate_proj", "val_175"),
    ("layers.0.mlp.up_proj", "val_177"),
    ("layers.0.mlp.down_proj", "val_178"),
    ("layers.1.self_attn.k_proj", "val_190"),
    ("layers.1.self_attn.v_proj", "val_197"),
    ("layers.1.self_attn.q_proj", "val_183"),
    ("layers.1.self_attn.o_proj", "val_295"),
    ("layers.1.mlp.gate_proj", "val_300"),
    ("layers.1.mlp.up_proj", "val_302"),
    ("layers.1.mlp.down_proj", "val_303"),
    ("layers.2.self_attn.k_proj", "val_315"),
    ("layers.2.self_attn.v_proj", "val_322"),
    ("layers.2.self_attn.q_proj", "val_308"),
    ("layers.2.self_attn.o_proj", "val_420"),
    ("layers.2.mlp.gate_proj", "val_425"),
    ("layers.2.mlp.up_proj", "val_427"),
    ("layers.2.mlp.down_proj", "val_428"),
    ("layers.3.self_attn.k_proj", "val_440"),
    ("layers.3.self_attn.v_proj", "val_447"),
    ("layers.3.self_attn.q_proj", "val_433"),
    ("layers.3.self_attn.o_proj", "val_545"),
    ("layers.3.mlp.gate_proj", "val_550"),
    ("layers.3.mlp.up_proj", "val_552"),
    ("layers.3.mlp.down_proj", "val_553"),
    ("lm_head", "val_558"),
];
