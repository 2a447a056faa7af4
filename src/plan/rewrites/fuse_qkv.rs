//! `fuse-qkv`: the query, key and value projections of one attention become one matmul.
//!
//! Only projections of equal width are merged, because CUDA's `Split` copies unequal sizes from the host in each run.

mod projection;

use self::projection::{Projection, concatenate_biases, concatenate_weights};
use super::{
    Context, Kind, Rewrite, Rule, Site,
    fuse_attention::{ATTENTION_BIAS_INDEX, Formula},
    queries::get_input,
    shape_reads::REDIRECT_SHAPE,
};
use crate::{
    Result,
    graph::{Node, Operand},
    plan::builder::{Builder, attributes_of, numbers_in},
};

pub(super) static REWRITE: Rewrite = Rewrite::plain("fuse-qkv", Kind::Fusion, RULES);

const RULES: &[Rule] = &[
    Rule::new(
        "MultiHeadAttention(...)",
        |site, context| can_fuse_into_attention(context, site.root()),
        fuse_into_attention,
    ),
    Rule::new(
        "MultiHeadAttention(...) | GroupQueryAttention(...) | Attention(...) | MatMul(probabilities, value)",
        |site, context| !find_projections(context, site.root()).is_empty(),
        merge_projections,
    ),
    REDIRECT_SHAPE,
];

/// The query, key and value of an attention operator, or of a formula that ends in the matmul `attention`.
fn find_operands<'g>(context: &Context<'g>, attention: &'g Node) -> Option<[&'g Operand; 3]> {
    if attention.op.is("MatMul") {
        return Formula::find(context, attention).map(|formula| [formula.query, formula.transposed_key, formula.value]);
    }
    let has_own_projection = (attention.op.domain(), attention.op.name()) == ("com.microsoft", "Attention");
    Some([get_input(attention, 0)?, get_input(attention, 1)?, get_input(attention, 2)?]).filter(|_| !has_own_projection)
}

/// Two or three projections that can be merged, in the order query, key, value. Otherwise the result is empty.
fn find_projections<'g>(context: &Context<'g>, attention: &'g Node) -> Vec<Projection<'g>> {
    let mut groups: Vec<Vec<Projection>> = Vec::new();
    for operand in find_operands(context, attention).into_iter().flatten() {
        let Some(projection) = Projection::find_before(context, operand) else { continue };
        match groups.iter_mut().find(|group| group.iter().all(|other| other.can_merge_with(context, &projection))) {
            Some(group) => group.push(projection),
            None => groups.push(vec![projection]),
        }
    }
    groups.into_iter().find(|group| group.len() > 1).unwrap_or_default()
}

/// Whether the operator reads three projections directly, and nothing else reads them.
fn can_fuse_into_attention<'g>(context: &Context<'g>, attention: &'g Node) -> bool {
    let projections = find_projections(context, attention);
    let is_read_directly = |(index, projection): (usize, &Projection<'g>)| {
        get_input(attention, index).and_then(Operand::value) == projection.last_node.first_output()
            && context.find_sole_consumer(projection.last_node).is_some()
            && context.shape(projection.input).is_some_and(|shape| shape.len() == 3)
    };
    let is_supported_input = |index: usize| index == ATTENTION_BIAS_INDEX || get_input(attention, index).is_none();
    projections.len() == 3
        && projections.iter().enumerate().all(is_read_directly)
        && (3..attention.inputs.len()).all(is_supported_input)
        && attention.outputs.len() == 1
        && attention.attribute("unidirectional").is_none()
        && has_default_scale(attention, projections[0].layout.outputs)
}

/// Whether the scale is `1 / sqrt(head_size)` up to rounding. OpenVINO's `Attention` ignores any other `scale`.
fn has_default_scale(attention: &Node, hidden_size: usize) -> bool {
    const TOLERANCE: f32 = 1e-6;
    let Some(scale) = attention.constant_attribute("scale") else { return true };
    let head_size = hidden_size as f32 / attention.int_attribute("num_heads").unwrap_or(1) as f32;
    numbers_in(&scale.stored)
        .is_ok_and(|scale| scale.iter().all(|scale| (scale * head_size.sqrt() - 1.0).abs() <= TOLERANCE))
}

fn fuse_into_attention<'g>(builder: &mut Builder<'_, 'g>, site: &Site<'g>) -> Result<()> {
    let attention = site.root();
    let projections = find_projections(builder.context, attention);
    let weight = concatenate_weights(builder, &projections)?;
    // The CPU kernel requires a bias, although the schema does not.
    let bias = concatenate_biases(builder, &projections)?;
    let attention_bias = get_input(attention, ATTENTION_BIAS_INDEX);
    let inputs = [Some(projections[0].input), Some(&weight), Some(&bias), None, None, attention_bias];
    builder.call_with_optional("ms.Attention", &inputs, attributes_of(attention))?;
    builder.stands_for(attention);
    Ok(())
}

fn merge_projections<'g>(builder: &mut Builder<'_, 'g>, site: &Site<'g>) -> Result<()> {
    let context = builder.context;
    let projections = find_projections(context, site.root());
    let Some(first) = projections.iter().min_by_key(|projection| context.position(projection.matmul)) else {
        return Ok(());
    };
    if projections.iter().any(|projection| builder.is_replaced(projection.last_node)) {
        // Another attention shares a projection, and has merged it.
        return Ok(());
    }
    let weight = concatenate_weights(builder, &projections)?;
    let mut merged = builder.call("MatMul", &[first.input, &weight])?;
    if projections.iter().any(Projection::has_bias) {
        let bias = concatenate_biases(builder, &projections)?;
        merged = builder.call("Add", &[&merged, &bias])?;
    }
    builder.split_last_axis(&merged, projections.len())?;
    for (index, projection) in projections.iter().enumerate() {
        builder.replace_with_output(projection.last_node, index);
    }
    builder.insert_before(first.matmul);
    Ok(())
}

#[cfg(all(test, feature = "runtime"))]
mod tests {
    use super::super::testing::*;

    const PLAN: &str = "fuse-qkv (model)";
    const KERNEL: &str = "y = ms.MultiHeadAttention(q, k, v, _, _, bias, num_heads=2, scale=0.5)";
    const FORMULA: &str = "kt = Transpose(k, perm=[0, 2, 1]); s = MatMul(q, kt); p = Softmax(s); y = MatMul(p, v)";

    /// Defines `name` as a projection of `input` from 6 channels to `width`.
    fn generate_projection(case: &mut Case, name: &str, input: &str, width: usize) -> String {
        match case.size(0..3) {
            0 => format!("{name} = MatMul({input}, w{name}[6, {width}])"),
            1 => format!("t = Transpose(w{name}[{width}, 6]); {name} = MatMul({input}, t)"),
            _ => format!("t = MatMul({input}, w{name}[6, {width}]); {name} = Add(b{name}[{width}], t)"),
        }
    }

    /// The inputs `x` and `z` and an attention bias, followed by the projections.
    fn generate_graph(case: &mut Case, query_input: &str, value_width: usize) -> String {
        let query = generate_projection(case, "q", query_input, 8);
        let key = generate_projection(case, "k", "x", 8);
        let value = generate_projection(case, "v", "x", value_width);
        format!("x: [b, n, 6]; z: [b, n, 6]; bias: [b, 1, n, n]; {value}; {query}; {key}")
    }

    fn assert_same_outputs(case: &mut Case, models: &Models) {
        let (batch, length) = (case.size(1..4), case.size(1..6));
        let inputs = [
            case.generate_input("x", &[batch, length, 6]),
            case.generate_input("z", &[batch, length, 6]),
            case.generate_input("bias", &[batch, 1, length, length]),
        ];
        models.assert_same_outputs(&inputs, 1e-5);
    }

    #[test]
    fn projections_that_only_the_kernel_reads_become_part_of_it() {
        for_each_case(|case| {
            let nodes = format!("{}; {KERNEL}", generate_graph(case, "x", 8));
            let models = case.apply_plan(&nodes, PLAN);
            assert_eq!(models.operators, ["Attention"], "{nodes}");
            assert_same_outputs(case, &models);
        });
    }

    #[test]
    fn other_projections_of_one_input_become_one_matmul_and_a_split() {
        let attentions = [
            (format!("q = Sin(q); {KERNEL}"), 1),
            (format!("{KERNEL}; y, v"), 1),
            (KERNEL.replace("0.5", "0.3"), 1),
            (FORMULA.to_owned(), 3),
        ];
        for_each_case(|case| {
            let (attention, matmul_count) = &attentions[case.size(0..attentions.len())];
            let nodes = format!("{}; {attention}", generate_graph(case, "x", 8));
            let models = case.apply_plan(&nodes, PLAN);
            let add_count = usize::from(nodes.contains("Add"));
            models.assert_operator_counts(&[("MatMul", *matmul_count), ("Split", 1), ("Add", add_count)]);
            assert_same_outputs(case, &models);
        });
    }

    #[test]
    fn a_projection_of_another_input_or_width_stays_separate() {
        for_each_case(|case| {
            let (query_input, value_width, matmul_count) = case.one_of(&[("z", 8, 2), ("x", 4, 2), ("z", 4, 3)]);
            let nodes = format!("{}; {KERNEL}", generate_graph(case, query_input, value_width));
            let models = case.apply_plan(&nodes, PLAN);
            models.assert_operator_counts(&[("MatMul", matmul_count), ("Split", 3 - matmul_count)]);
            assert_same_outputs(case, &models);
        });
    }

    #[test]
    fn two_attentions_may_share_their_key_and_value() {
        for_each_case(|case| {
            let graph = generate_graph(case, "z", 8);
            let models = case.apply_plan(&format!("{graph}; {KERNEL}; q = Sin(y); {KERNEL}"), PLAN);
            models.assert_operator_counts(&[("MatMul", 2), ("Split", 1)]);
            assert_same_outputs(case, &models);
        });
    }

    #[test]
    fn the_merged_matmul_precedes_every_consumer_of_a_projection() {
        let nodes =
            "x: [b, n, 6]; v = MatMul(x, wv[6, 8]); early = Neg(v); q = MatMul(x, wq[6, 8]); k = MatMul(x, wk[6, 8])";
        let models = Case::with_seed(0).apply_plan(&format!("{nodes}; {FORMULA}; y, early"), PLAN);
        assert_eq!(models.operators[..3], ["MatMul", "Split", "Neg"]);
    }

    #[test]
    fn gemm_projections_keep_their_biases() {
        let nodes = "x: [n, 6]; a = Gemm(x, wq[8, 6], bq[8], transB=1); b = Gemm(x, wk[6, 8]); \
            c = Gemm(x, wv[6, 8], bv[1, 8]); q = Unsqueeze(a, [0]); k = Unsqueeze(b, [0]); v = Unsqueeze(c, [0])";
        let mut case = Case::with_seed(0);
        let models = case.apply_plan(&format!("{nodes}; {FORMULA}"), PLAN);
        models.assert_operator_counts(&[("Gemm", 0), ("Split", 1)]);
        models.assert_same_outputs(&[case.generate_input("x", &[5, 6])], 1e-5);
    }
}
