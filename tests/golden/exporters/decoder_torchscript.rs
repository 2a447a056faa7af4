// Lifted by onnx-lift. This source is the model: what it says is what runs. Checksum: 7cec7bdb3eb0e55c

use onnx_lift::{opset20::*, prelude::*};

pub const ORIGIN: Origin = Origin::new("model.onnx", "2:e8772c9a66311cb6/3eeb447e730a6336", &[("ai.onnx", 20)])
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
            present_key: f32 ["batch", KV_HEADS, "total", HEAD_SIZE] as "present.{}.key",
            present_value: f32 ["batch", KV_HEADS, "total", HEAD_SIZE] as "present.{}.value",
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
    pub rotary_emb: RotaryEmb,
    pub layers: Vec<Layer>,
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
            rotary_emb: RotaryEmb::load(&weights.at("rotary_emb"))?,
            layers: weights.list("layers.{}", 0..LAYERS, Layer::load)?,
            norm: RmsNorm::load(&weights.at("norm"))?,
            lm_head: weights.load("lm_head", [HIDDEN, VOCABULARY])?,
        })
    }

    fn main_graph(&self, inputs: Inputs) -> Outputs {
        let past = dim(inputs.past_key_values_key[0], 2);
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

pub struct RotaryEmb {
    pub frequencies: Weight<f32>,
}

impl RotaryEmb {
    pub fn load(weights: &Weights) -> Result<Self> {
        Ok(Self { frequencies: weights.load("frequencies", [HEAD_SIZE / 2])? })
    }

    /// `[sequence, 1]` to `[sequence, HEAD_SIZE]` and `[sequence, HEAD_SIZE]`.
    pub fn forward(&self, query_positions: Value<i64>) -> (Value<f32>, Value<f32>) {
        let a = cast::<f32>(query_positions) * &self.frequencies;
        let angles = concat((a, a), -1);
        (cos(angles), sin(angles))
    }
}

pub struct Layer {
    pub input_layernorm: RmsNorm,
    pub self_attn: SelfAttn,
    pub post_attention_layernorm: RmsNorm,
    pub mlp: Mlp,
}

impl Layer {
    pub fn load(weights: &Weights) -> Result<Self> {
        Ok(Self {
            input_layernorm: RmsNorm::load(&weights.at("input_layernorm"))?,
            self_attn: SelfAttn::load(&weights.at("self_attn"))?,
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
        &self.weight * (x * (1.0 / sqrt(reduce_mean(pow(x, 2.0_f32)).axes([-1]) + 1e-6)))
    }
}

pub struct SelfAttn {
    pub k_proj: Weight<f32>,
    pub v_proj: Weight<f32>,
    pub q_proj: Weight<f32>,
    pub o_proj: Weight<f32>,
}

impl SelfAttn {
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
    reshape(x, [0, HEADS, -1, HEAD_SIZE]).into()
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
    Assumption::at_least("sequence", &["input_ids"], 1),
];

/// The names that weights are loaded by, each with its name in the original model.
const ALIASES: &[(&str, &str)] = &[
    ("rotary_emb.frequencies", "/rotary_emb/Constant_output_0"),
    ("layers.0.self_attn.k_proj", "onnx::MatMul_1088"),
    ("layers.0.self_attn.v_proj", "onnx::MatMul_1089"),
    ("layers.0.self_attn.q_proj", "onnx::MatMul_1081"),
    ("layers.0.self_attn.o_proj", "onnx::MatMul_1107"),
    ("layers.0.mlp.gate_proj", "onnx::MatMul_1108"),
    ("layers.0.mlp.up_proj", "onnx::MatMul_1109"),
    ("layers.0.mlp.down_proj", "onnx::MatMul_1110"),
    ("layers.1.self_attn.k_proj", "onnx::MatMul_1118"),
    ("layers.1.self_attn.v_proj", "onnx::MatMul_1119"),
    ("layers.1.self_attn.q_proj", "onnx::MatMul_1111"),
    ("layers.1.self_attn.o_proj", "onnx::MatMul_1137"),
    ("layers.1.mlp.gate_proj", "onnx::MatMul_1138"),
    ("layers.1.mlp.up_proj", "onnx::MatMul_1139"),
    ("layers.1.mlp.down_proj", "onnx::MatMul_1140"),
    ("layers.2.self_attn.k_proj", "onnx::MatMul_1148"),
    ("layers.2.self_attn.v_proj", "onnx::MatMul_1149"),
    ("layers.2.self_attn.q_proj", "onnx::MatMul_1141"),
    ("layers.2.self_attn.o_proj", "onnx::MatMul_1167"),
    ("layers.2.mlp.gate_proj", "onnx::MatMul_1168"),
    ("layers.2.mlp.up_proj", "onnx::MatMul_1169"),
    ("layers.2.mlp.down_proj", "onnx::MatMul_1170"),
    ("layers.3.self_attn.k_proj", "onnx::MatMul_1178"),
    ("layers.3.self_attn.v_proj", "onnx::MatMul_1179"),
    ("layers.3.self_attn.q_proj", "onnx::MatMul_1171"),
    ("layers.3.self_attn.o_proj", "onnx::MatMul_1197"),
    ("layers.3.mlp.gate_proj", "onnx::MatMul_1198"),
    ("layers.3.mlp.up_proj", "onnx::MatMul_1199"),
    ("layers.3.mlp.down_proj", "onnx::MatMul_1200"),
    ("lm_head", "onnx::MatMul_1201"),
];
