//! The ways in which ONNX Runtime is known not to give the outputs that ONNX's reference records.
//!
//! Only one of these excuses an output that both the source and the original miss. It must come straight from the
//! operator, and every element that differs must differ in the way that is known.

use super::compare::Tolerance;
use crate::{
    AnyTensor, Datum, ElementType,
    graph::{Graph, Node, Operand},
    numbers,
    runner::made_up::DataSet,
};

struct Deviation {
    operators: &'static [&'static str],
    explains: fn(&Node, &Miss) -> bool,
    reason: &'static str,
}

/// How a result misses its record.
enum Miss {
    Shape,
    Element(Element),
}

struct Element {
    kind: ElementType,
    found: f64,
    expected: f64,
    /// The largest finite magnitude in the record.
    peak: f64,
    /// The element at the same position of the node's first input, if that is an input of the model.
    input: Option<f64>,
    /// Whether it is the last along an axis after those of the batch and the channels.
    is_at_far_edge: bool,
}

impl Element {
    fn is_within(&self, share_of_peak: f64) -> bool {
        (self.found - self.expected).abs() <= share_of_peak * self.peak
    }
}

const DEVIATIONS: &[Deviation] = &[
    Deviation {
        operators: &[
            "Bernoulli",
            "Multinomial",
            "RandomNormal",
            "RandomNormalLike",
            "RandomUniform",
            "RandomUniformLike",
        ],
        explains: |node, miss| node.attribute("seed").is_some() && matches!(miss, Miss::Element(_)),
        reason: "it draws other random numbers from a seed",
    },
    Deviation {
        operators: &["Dropout"],
        // One side has dropped the element, and the other has kept it.
        explains: |node, miss| {
            node.attribute("seed").is_some()
                && matches!(miss, Miss::Element(at) if at.found == 0.0 || at.expected == 0.0)
        },
        reason: "it draws other random numbers from a seed",
    },
    Deviation {
        operators: &["Cast", "CastLike"],
        explains: |_, miss| matches!(miss, Miss::Element(at) if at.input.is_some_and(|input| is_out_of_range(input, at.kind))),
        reason: "it wraps floats that are out of range for a 4-bit or 2-bit integer, where the standard leaves them open",
    },
    Deviation {
        operators: &["DFT", "STFT"],
        explains: |_, miss| matches!(miss, Miss::Element(at) if at.is_within(1e-6)),
        reason: "its Fourier transform rounds more than the reference",
    },
    Deviation {
        operators: &["AveragePool"],
        explains: |node, miss| {
            let has = |name: &str| node.attribute(name).is_some();
            has("dilations")
                && match miss {
                    Miss::Shape => has("auto_pad"),
                    Miss::Element(at) => has("ceil_mode") && has("count_include_pad") && at.is_at_far_edge,
                }
        },
        reason: "it pads a dilated AveragePool in its own way",
    },
    Deviation {
        operators: &["Attention"],
        explains: |node, miss| {
            let is_masked = |at: &Element| at.expected == f64::NEG_INFINITY && at.found == f64::from(f32::MIN);
            let is_rounded = |at: &Element| at.kind == ElementType::F16 && at.is_within(1e-3);
            node.attribute("is_causal").is_some()
                && matches!(miss, Miss::Element(at) if is_masked(at) || is_rounded(at))
        },
        reason: "its causal Attention masks with the lowest float and rounds f16 in its own way",
    },
];

fn is_out_of_range(value: f64, kind: ElementType) -> bool {
    let range = match kind {
        ElementType::U2 => 0.0..=3.0,
        ElementType::I2 => -2.0..=1.0,
        ElementType::U4 => 0.0..=15.0,
        ElementType::I4 => -8.0..=7.0,
        _ => return false,
    };
    !range.contains(&value)
}

/// Why the output at this position is `found` and not what the set records, if that is known.
pub(super) fn explain(
    graph: &Graph,
    set: &DataSet,
    position: usize,
    found: &Datum,
    tolerance: Tolerance,
) -> Option<&'static str> {
    let value = graph.body.results[position].value()?;
    let node = graph.body.nodes.iter().find(|node| node.outputs.contains(&Some(value)))?;
    let deviation = DEVIATIONS.iter().find(|deviation| deviation.operators.iter().any(|name| node.op.is(name)))?;
    let (Datum::Tensor(found), Datum::Tensor(expected)) = (found, &set.expected[position].1) else { return None };
    if found.element_type() != expected.element_type() {
        return None;
    }
    if found.shape() != expected.shape() {
        return (deviation.explains)(node, &Miss::Shape).then_some(deviation.reason);
    }
    let source = node.inputs.first().and_then(|input| input.as_ref().and_then(Operand::value));
    let input =
        match graph.body.params.iter().position(|param| Some(*param) == source).map(|input| &set.inputs[input].1) {
            Some(Datum::Tensor(input)) if input.len() == found.len() => Some(input),
            _ => None,
        };
    let magnitudes = (0..expected.len()).filter_map(|index| Some(number(expected, index)?.as_f64().abs()));
    let peak = magnitudes.filter(|magnitude| magnitude.is_finite()).fold(0.0, f64::max);
    for index in 0..found.len() {
        let (own, recorded) = (number(found, index)?, number(expected, index)?);
        let element = Element {
            kind: found.element_type(),
            found: own.as_f64(),
            expected: recorded.as_f64(),
            peak,
            input: input.and_then(|input| number(input, index)).map(numbers::Number::as_f64),
            is_at_far_edge: is_at_far_edge(index, found.shape()),
        };
        if tolerance.excess(own, recorded).is_some() && !(deviation.explains)(node, &Miss::Element(element)) {
            return None;
        }
    }
    Some(deviation.reason)
}

fn number(tensor: &AnyTensor, index: usize) -> Option<numbers::Number> {
    Some(numbers::read(tensor.element_type(), tensor.bytes().ok()?, index))
}

fn is_at_far_edge(mut index: usize, shape: &[usize]) -> bool {
    for &size in shape.iter().skip(2).rev() {
        if index % size == size - 1 {
            return true;
        }
        index /= size;
    }
    false
}
