//! Propagates NaN and infinity around quantized operators, which would turn them into finite values.
//!
//! A NaN term has one element for each row or sample of a tensor: 0 if all its elements are finite, and NaN otherwise.
//! Adding the term to the dequantized result leaves finite rows unchanged.

use crate::{
    Result,
    graph::Operand,
    plan::builder::{Builder, float, ints},
};

/// The NaN term of `input`, which has size 1 on `axes`. All consumers of `input` in one rewrite must pass the same `axes`.
pub(super) fn compute_nan_term(builder: &mut Builder, input: &Operand, axes: &[i64]) -> Result<Operand> {
    if let Some(term) = input.value().and_then(|value| builder.nan_terms.get(&value)) {
        return Ok(term.clone());
    }
    // `ReduceMax` would not do: whether it returns a NaN depends on the NaN's index.
    let sum = builder.call_with("ReduceSum", &[input], [("axes", ints(axes))])?;
    let term = builder.call("Mul", &[&sum, &float(0.0)])?;
    builder.nan_terms.extend(input.value().map(|value| (value, term.clone())));
    Ok(term)
}

#[cfg(all(test, feature = "runtime"))]
mod tests {
    use super::super::testing::*;

    const NON_FINITE_VALUES: [f32; 3] = [f32::NAN, f32::INFINITY, f32::NEG_INFINITY];

    /// Sets each element of the second of three samples to each non-finite value. That sample's outputs must all be
    /// non-finite, and the outputs of the other samples must not change.
    #[track_caller]
    fn assert_propagates(nodes: &str, line: &str, sample_shape: &[usize]) {
        let mut case = Case::with_seed(0);
        let models = case.apply_plan(nodes, line);
        let (shape, sample_length) = ([&[3], sample_shape].concat(), sample_shape.iter().product::<usize>());
        let finite_input = case.floats(3 * sample_length);
        let finite_output = models.run(&shape, &finite_input);
        let output_length = finite_output.len() / 3;
        for index in 0..sample_length {
            for value in NON_FINITE_VALUES {
                let mut input = finite_input.clone();
                input[sample_length + index] = value;
                let output = models.run(&shape, &input);
                for (position, (actual, finite)) in output.iter().zip(&finite_output).enumerate() {
                    let is_expected =
                        if position / output_length == 1 { !actual.is_finite() } else { actual == finite };
                    assert!(is_expected, "{line}: {value} at index {index} gives {actual} at index {position}");
                }
            }
        }
    }

    #[test]
    fn quantized_matmuls_propagate_non_finite_inputs() {
        for rewrite in ["int8-matmul", "block-matmul"] {
            for bits in [8, if rewrite == "int8-matmul" { 7 } else { 4 }] {
                let line = format!("{rewrite} (model) bits={bits}");
                assert_propagates("x: [n, 1, 77]; y = MatMul(x, w[77, 9])", &line, &[1, 77]);
                assert_propagates("x: [n, 3]; y = Gemm(x, w[9, 3], b[9], transB=1)", &line, &[3]);
            }
        }
    }

    #[test]
    fn quantized_matmuls_propagate_non_finite_weights() {
        for line in
            ["int8-matmul (model)", "int8-matmul (model) bits=7", "block-matmul (model)", "block-matmul (model) bits=4"]
        {
            for value in NON_FINITE_VALUES {
                let mut case = Case::with_seed(0);
                let models =
                    case.apply_plan_with("x: [n, 40]; y = MatMul(x, w[40, 3])", line, |weight| weight[7] = value);
                let output = models.run(&[1, 40], &case.floats(40));
                let is_finite: Vec<bool> = output.iter().map(|element| element.is_finite()).collect();
                assert_eq!(is_finite, [true, false, true], "{line}: {value} gives {output:?}");
            }
        }
    }

    #[test]
    fn quantized_convolutions_propagate_non_finite_inputs() {
        let block = "x: [n, 2, 3, 3]; a = Conv(x, u[4, 2, 1, 1]); r = Relu(a); p = MaxPool(r, kernel_shape=[2, 2]); \
            c = Conv(p, v[4, 4, 1, 1]); s = Add(c, p); y = Conv(s, w[3, 4, 1, 1])";
        // Only the second operand of the sum depends on the elements of `x`.
        let branches = "x: [n, 2, 5]; shape = Shape(x); z = Expand(0.5, shape); a = Conv(z, u[4, 2, 1]); \
            c = Conv(x, v[4, 2, 1]); s = Add(a, c); y = Conv(s, w[3, 4, 1])";
        for bits in [8, 7] {
            let line = |ranges: &str| format!("int8-conv (model) bits={bits} ranges={ranges},-9..9>-20..20");
            assert_propagates(block, &line("-1..1>0..2,0..2>-6..6"), &[2, 3, 3]);
            assert_propagates(branches, &line("0..1>-2..2,-1..1>-2..2"), &[2, 5]);
        }
    }
}
