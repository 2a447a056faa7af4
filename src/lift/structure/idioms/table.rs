//! The formulas that have a name. Only a name comes from a row: the source still shows every operator.

use super::guards;
use crate::{infer::Inference, lift::hints::Part, pattern::Match};

pub(super) struct Idiom {
    pub name: &'static str,
    /// See [`crate::pattern`]. The formula works on `x`, and may use the [`SHARED`] definitions.
    pub pattern: &'static str,
    /// What must hold of attributes and shapes for the name to be true.
    pub guard: fn(&Inference, &Match) -> bool,
    /// If there are any, the formula's input or its result must play one of these parts in attention.
    pub parts: &'static [Part],
    pub worth: Worth,
    /// Nodes that make this formula of `x`, which a test holds the row to. See `graph::sample` for their form.
    #[cfg_attr(not(test), expect(dead_code))]
    pub example: &'static str,
}

/// When a formula is worth a function or a struct of its own.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Worth {
    Always,
    /// Several places must call it.
    Shared,
    /// Several places must call it, or call the idiom that it undoes.
    Beside(&'static str),
    /// It reads better where it is, and only names a unit that another pass makes.
    NameOnly,
}

const ROW: Idiom = Idiom { name: "", pattern: "", guard: |_, _| true, parts: &[], worth: Worth::Always, example: "" };

pub(super) const SHARED: &str = "
    centred = Sub(x, ReduceMean(x));
    standardized = Div(centred, Sqrt(Add(ReduceMean(Pow(centred, 2) | Mul(centred, centred)), constant)));
    rotated = Concat(Neg(Slice(x, middle, end)), Slice(x, start, first_end)) | Concat(Neg(Split(x).1), Split(x))";

pub(super) const IDIOMS: &[Idiom] = &[
    Idiom {
        name: "layer_norm",
        pattern: "Add(Mul(standardized, constant), constant)",
        guard: guards::scales_what_it_averages,
        example: "m = ReduceMean(x, [-1]); d = Sub(x, m); s = Pow(d, 2.0); v = ReduceMean(s, [-1]); e = Add(v, 0.1); \
            r = Sqrt(e); n = Div(d, r); g = Mul(n, w[4]); y = Add(g, b[4])",
        ..ROW
    },
    Idiom {
        name: "layer_norm",
        pattern: "t = Transpose(x); d = Sub(t, ReduceMean(t)); s = Sqrt(Add(ReduceMean(Pow(d, 2) | Mul(d, d)), constant)); \
            Transpose(LayerNormalization(t) | Add(Mul(Div(d, s), constant), constant))",
        guard: guards::scales_what_it_averages,
        example: "t = Transpose(x); n = LayerNormalization(t, w[4]); y = Transpose(n)",
        ..ROW
    },
    Idiom {
        name: "group_norm",
        pattern: "Add(Mul(Reshape(InstanceNormalization(Reshape(x) | x), Shape(x)), weight), weight)",
        example: "x: [n, 4, 3]; g = Reshape(x, [0, 2, -1]); n = InstanceNormalization(g, s[2], b[2]); h = Shape(x); \
            r = Reshape(n, h); m = Mul(r, w[4, 1]); y = Add(m, v[4, 1])",
        ..ROW
    },
    Idiom {
        name: "instance_norm",
        pattern: "Add(Mul(InstanceNormalization(x), weight), weight)",
        example: "x: [n, 4, 3]; n = InstanceNormalization(x, s[4], b[4]); m = Mul(n, w[4, 1]); y = Add(m, v[4, 1])",
        ..ROW
    },
    Idiom {
        name: "standardize",
        pattern: "standardized",
        guard: guards::averages_alike,
        example: "m = ReduceMean(x); d = Sub(x, m); s = Mul(d, d); v = ReduceMean(s); e = Add(v, 0.1); r = Sqrt(e); y = Div(d, r)",
        ..ROW
    },
    Idiom {
        name: "rms_norm",
        pattern: "f = x | Cast(x); root = Sqrt(Add(ReduceMean(Pow(f, 2) | Mul(f, f)), constant)); \
            n = Div(f, root) | Mul(f, Div(1, root) | Reciprocal(root)); Mul(n | Cast(n), constant)",
        guard: guards::scales_what_it_averages,
        example: "s = Pow(x, 2.0); m = ReduceMean(s, [-1]); e = Add(m, 0.1); r = Sqrt(e); i = Div(1.0, r); n = Mul(x, i); y = Mul(w[4], n)",
        ..ROW
    },
    Idiom {
        name: "gelu",
        pattern: "Mul(x, 0.5, Add(Erf(Div(x, ~1.4142) | Mul(x, ~0.7071)), 1))",
        example: "d = Div(x, 1.4142135); e = Erf(d); a = Add(e, 1.0); m = Mul(x, a); y = Mul(m, 0.5)",
        ..ROW
    },
    Idiom {
        name: "gelu_tanh",
        pattern: "cubic = Mul(Pow(x, 3) | Mul(x, x, x), ~0.044715) | Mul(x, Mul(x, x, ~0.044715)); \
            Mul(x, 0.5, Add(Tanh(Mul(Add(x, cubic), ~0.79788)), 1))",
        example: "h = Mul(x, 0.5); p = Pow(x, 3.0); c = Mul(p, 0.044715); s = Add(x, c); i = Mul(s, 0.7978846); t = Tanh(i); \
            a = Add(t, 1.0); y = Mul(h, a)",
        ..ROW
    },
    Idiom {
        name: "gelu_tanh",
        pattern: "Mul(x, 0.5, Add(Tanh(Mul(x, ~0.79788, Add(Mul(x, x, ~0.044715), 1))), 1))",
        example: "h = Mul(x, 0.5); p = Mul(x, 0.044715); c = Mul(p, x); s = Add(c, 1.0); f = Mul(x, 0.7978846); \
            i = Mul(f, s); t = Tanh(i); a = Add(t, 1.0); y = Mul(h, a)",
        ..ROW
    },
    Idiom {
        name: "quick_gelu",
        pattern: "Mul(x, Sigmoid(Mul(x, ~1.702)))",
        example: "m = Mul(x, 1.702); s = Sigmoid(m); y = Mul(x, s)",
        ..ROW
    },
    Idiom {
        name: "snake",
        pattern: "wave = Pow(Sin(Mul(x, weight)), 2); Add(x, Mul(wave, weight) | Div(wave, weight))",
        example: "m = Mul(a[4], x); s = Sin(m); p = Pow(s, 2.0); w = Mul(b[4], p); y = Add(x, w)",
        ..ROW
    },
    Idiom {
        name: "glu",
        pattern: "Mul(Split(x), Sigmoid(Split(x).1))",
        example: "a, b = Split(x, [2, 2], axis=1); s = Sigmoid(b); y = Mul(a, s)",
        ..ROW
    },
    Idiom {
        name: "gated_tanh",
        pattern: "Mul(Tanh(Slice(x) | Split(x)), Sigmoid(Slice(x) | Split(x).1))",
        worth: Worth::Shared,
        example: "a, b = Split(x, [2, 2], axis=1); t = Tanh(a); s = Sigmoid(b); y = Mul(t, s)",
        ..ROW
    },
    Idiom {
        name: "l2_normalize",
        pattern: "norm = ReduceL2(x) | Clip(ReduceL2(x)); Div(x, norm | Expand(norm, Shape(x)))",
        worth: Worth::Shared,
        example: "n = ReduceL2(x, [1]); c = Clip(n, 0.1); y = Div(x, c)",
        ..ROW
    },
    Idiom { name: "silu", pattern: "Mul(x, Sigmoid(x))", example: "s = Sigmoid(x); y = Mul(x, s)", ..ROW },
    Idiom {
        name: "mish",
        pattern: "Mul(x, Tanh(Softplus(x)))",
        example: "s = Softplus(x); t = Tanh(s); y = Mul(x, t)",
        ..ROW
    },
    Idiom {
        name: "hard_swish",
        pattern: "gate = Clip(Add(x, 3)); Mul(x, HardSigmoid(x) | Div(gate, 6)) | Div(Mul(x, gate), 6) | Mul(x, gate, ~0.16667)",
        guard: guards::ramps_over_six,
        example: "a = Add(x, 3.0); c = Clip(a, 0.0, 6.0); m = Mul(x, c); y = Div(m, 6.0)",
        ..ROW
    },
    Idiom {
        name: "squeeze_excite",
        pattern: "r = Conv(GlobalAveragePool(x) | ReduceMean(x)); e = Conv(Relu(r) | HardSwish(r) | Mul(r, Sigmoid(r))); \
            Mul(x, Sigmoid(e) | HardSigmoid(e))",
        guard: guards::pools_each_channel,
        example: "p = GlobalAveragePool(x); a = Conv(p, w[4]); r = Relu(a); b = Conv(r, v[4]); s = Sigmoid(b); y = Mul(s, x)",
        ..ROW
    },
    Idiom {
        name: "affine",
        worth: Worth::NameOnly,
        pattern: "Add(Mul(x, weight), weight)",
        example: "m = Mul(x, w[4]); y = Add(m, b[4])",
        ..ROW
    },
    Idiom {
        name: "linear",
        pattern: "Add(MatMul(x, weight), weight) | Gemm(x, weight, weight)",
        guard: guards::has_a_matrix,
        example: "m = MatMul(x, w[4, 4]); y = Add(b[4], m)",
        ..ROW
    },
    Idiom {
        name: "quantized_linear",
        pattern: "product = MatMulInteger(DynamicQuantizeLinear(x), constant, DynamicQuantizeLinear(x).2); \
            Add(Mul(Cast(product), DynamicQuantizeLinear(x).1, constant), constant)",
        example: "q, s, z = DynamicQuantizeLinear(x); p = MatMulInteger(q, i8[4, 4], z); c = Cast(p, to=1); \
            f = Mul(s, k[1]); m = Mul(c, f); y = Add(m, b[4])",
        ..ROW
    },
    Idiom {
        name: "split_heads",
        pattern: "Transpose(Reshape(x, shape))",
        guard: guards::splits_features,
        parts: &[Part::Query, Part::Key, Part::Value],
        worth: Worth::Shared,
        example: "x: [b, n, 8]; r = Reshape(x, [0, 0, 2, 4]); y = Transpose(r, perm=[0, 2, 1, 3])",
    },
    Idiom {
        name: "split_heads_transposed",
        pattern: "Transpose(Reshape(x, shape))",
        guard: guards::splits_features_and_turns,
        parts: &[Part::Key],
        worth: Worth::Shared,
        example: "x: [b, n, 8]; r = Reshape(x, [0, 0, 2, 4]); y = Transpose(r, perm=[0, 2, 3, 1])",
    },
    Idiom {
        name: "merge_heads",
        pattern: "Reshape(Transpose(x | Reshape(x, inner_shape)), shape)",
        guard: guards::merges_features,
        parts: &[Part::Context],
        worth: Worth::Beside("split_heads"),
        example: "x: [b, 2, n, 4]; t = Transpose(x, perm=[0, 2, 1, 3]); y = Reshape(t, [0, 0, 8])",
    },
    Idiom {
        name: "repeat_kv",
        pattern: "Reshape(Expand(Unsqueeze(x), repeated_shape), shape)",
        guard: guards::repeats_heads,
        parts: &[Part::Key, Part::Value],
        worth: Worth::Shared,
        example: "x: [1, 2, 5, 4]; u = Unsqueeze(x, [2]); e = Expand(u, [1, 2, 3, 5, 4]); y = Reshape(e, [1, 6, 5, 4])",
    },
    Idiom {
        name: "repeat_kv",
        pattern: "e = Expand(Unsqueeze(x), repeated_shape); \
            Reshape(e, Concat(Unsqueeze(Gather(Shape(e))), constant, Unsqueeze(Gather(Shape(e))), constant))",
        guard: guards::repeats_heads,
        parts: &[Part::Key, Part::Value],
        worth: Worth::Shared,
        example: "x: [b, 2, n, 4]; u = Unsqueeze(x, [2]); e = Expand(u, [1, 1, 3, 1, 1]); s = Shape(e); g = Gather(s, 0); \
            h = Gather(s, 3); p = Unsqueeze(g, [0]); q = Unsqueeze(h, [0]); t = Concat(p, [6], q, [4], axis=0); y = Reshape(e, t)",
    },
    Idiom {
        name: "apply_rotary",
        pattern: "Add(Mul(x, cos), Mul(rotated, sin))",
        guard: guards::swaps_halves,
        example: "a = Slice(x, [0], [2], [1]); b = Slice(x, [2], [4], [1]); m = Neg(b); r = Concat(m, a, axis=1); \
            p = Mul(x, c[4]); q = Mul(r, s[4]); y = Add(p, q)",
        ..ROW
    },
    Idiom {
        name: "apply_interleaved_rotary",
        pattern: "pairs = Concat(Unsqueeze(Neg(Slice(x))), Unsqueeze(Slice(x))); Add(Mul(x, cos), Mul(Reshape(pairs, shape), sin))",
        guard: guards::swaps_neighbours,
        example: "a = Slice(x, [0], [4], [1], [2]); b = Slice(x, [1], [4], [1], [2]); m = Neg(b); e = Unsqueeze(m, [-1]); \
            f = Unsqueeze(a, [-1]); j = Concat(e, f, axis=2); r = Reshape(j, [0, 4]); p = Mul(x, c[4]); \
            q = Mul(r, s[4]); y = Add(p, q)",
        ..ROW
    },
    Idiom {
        name: "rotate_half",
        pattern: "rotated",
        guard: guards::swaps_halves,
        example: "a, b = Split(x, [2, 2], axis=1); m = Neg(b); y = Concat(m, a, axis=1)",
        ..ROW
    },
    Idiom {
        name: "upsample",
        pattern: "Resize(x)",
        guard: guards::enlarges_in_a_set_way,
        worth: Worth::Shared,
        example: "y = Resize(x, _, [1.0, 2.0], mode='linear', nearest_mode='floor')",
        ..ROW
    },
    Idiom {
        name: "conv_norm",
        pattern: "BatchNormalization(Conv(x, weight))",
        worth: Worth::Shared,
        example: "x: [n, 4, 3]; c = Conv(x, w[4, 4, 1]); y = BatchNormalization(c, s[4], b[4], m[4], v[4])",
        ..ROW
    },
];
