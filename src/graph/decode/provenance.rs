//! Tells where a constant of one element came from: from a parameter that training changes, or from the model's code.
//!
//! Fingerprints depend on these rules: changing one needs a new fingerprint version.

use rustc_hash::FxHashSet;

use crate::graph::proto::{GraphProto, LITERAL_MARK, ModelProto, StringStringEntryProto, ValueInfoProto};

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Provenance {
    /// The exporter says that it is a parameter, or it has a name that parameters have.
    Parameter,
    /// It is an initializer with a name that a person chose.
    Named,
    /// The exporter wrote it for a number in the code.
    Code,
    /// Its value is one that fills a mask, and that no training gives.
    Extreme,
}

/// How a model holds a constant.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Holder {
    Initializer,
    ConstantNode,
}

/// Words that mark a name as that of something learned.
const LEARNED_WORDS: &str = "weight weights bias kernel gamma beta alpha lambda gain gate temperature logit slope \
    variable readvariableop";
/// Words that mark a name as that of a number in the code, and win over the others.
const CODE_WORDS: &str = "const constant constants literal val value scalar tensor fill mask masked eps epsilon inf infinity \
    neg negative minus lowest highest min max zero one two three four half pi sqrt root ortshared";
/// These write the numbers of the code as `Constant` nodes, so a nameless initializer was folded from a parameter.
const TRACING_PRODUCERS: [&[u8]; 3] = [b"pytorch", b"optimum-onnx", b"onnx.quantize"];

/// What a model's exporter lets us know about its constants.
pub(super) enum Exporter<'a> {
    /// An export of ours names every literal as one.
    OnnxLift,
    /// PyTorch's newer exporter lists the parameters and buffers, and what it has folded each constant from.
    Listing {
        parameters: FxHashSet<&'a str>,
    },
    /// PyTorch's older exporter, and tools that keep its names.
    Tracing,
    Other,
}

impl<'a> Exporter<'a> {
    pub fn of(model: &'a ModelProto, main: &'a GraphProto) -> Self {
        if main.is_encoded_by_us() {
            return Self::OnnxLift;
        }
        if let Some(signature) = metadata(&main.metadata_props, "pkg.torch.export.ExportedProgram.graph_signature") {
            // A line is `p_logit_scale: PARAMETER target='logit_scale'`.
            let targets = |kind| {
                signature.lines().filter(move |line| line.contains(kind)).filter_map(|line| line.split('\'').nth(1))
            };
            let buffers = targets(": BUFFER ").filter(|name| !is_mask_or_epsilon(name));
            return Self::Listing { parameters: targets(": PARAMETER ").chain(buffers).collect() };
        }
        if TRACING_PRODUCERS.contains(&model.producer_name()) { Self::Tracing } else { Self::Other }
    }

    /// `info` is what the graph declares for the constant.
    pub fn provenance(&self, name: &str, holder: Holder, info: Option<&ValueInfoProto>) -> Provenance {
        let folded_from = info.and_then(|info| metadata(&info.metadata_props, "pkg.onnxscript.optimizer.folded_from"));
        match self {
            Self::OnnxLift if name.starts_with(LITERAL_MARK) => Provenance::Code,
            Self::OnnxLift => Provenance::Parameter,
            Self::Listing { parameters } => {
                let sources = folded_from.unwrap_or_default().split('\'').skip(1).step_by(2);
                let is_learned = |source: &str| parameters.contains(source);
                if sources.chain([name]).any(is_learned) { Provenance::Parameter } else { Provenance::Code }
            }
            Self::Tracing if holder == Holder::Initializer && name.starts_with("onnx::") => {
                // What fills a mask may be folded from a buffer.
                if name.starts_with("onnx::Where") { Provenance::Named } else { Provenance::Parameter }
            }
            Self::Tracing if holder == Holder::Initializer && is_plain(name) && !is_mask_or_epsilon(name) => {
                if is_counted(name) || name.starts_with("ortshared") {
                    by_name(name, holder)
                } else {
                    Provenance::Parameter
                }
            }
            _ => by_name(name, holder),
        }
    }
}

/// Models hide a position with -10,000 or less, or with a huge number that they subtract.
pub(super) fn is_extreme(value: f64) -> bool {
    value <= -1e4 || value >= 1e9
}

fn by_name(name: &str, holder: Holder) -> Provenance {
    // TensorFlow ends the name of a value in the number of its output.
    let path = name.split(':').next().unwrap_or(name);
    let last = path.rsplit(['.', '/']).next().unwrap_or(path);
    // Paddle keeps its parameters in `Constant` nodes, as `conv2d_1.w_0` and `conv2d_1.b_0`.
    let is_paddle_parameter = matches!(last.as_bytes(), [b'w' | b'b', b'_', b'0'..=b'9']) && last != path;
    if has_word(last, CODE_WORDS) || name.contains(".constant.") {
        Provenance::Code
    } else if is_paddle_parameter || has_word(last, LEARNED_WORDS) || path.ends_with("/ReadVariableOp/resource") {
        Provenance::Parameter
    } else if holder == Holder::ConstantNode || !is_plain(name) || is_counted(name) {
        Provenance::Code
    } else if name.contains('.') {
        Provenance::Parameter
    } else {
        Provenance::Named
    }
}

/// Modules keep these numbers of their code in buffers, which are exported like parameters.
fn is_mask_or_epsilon(name: &str) -> bool {
    has_word(name.rsplit('.').next().unwrap_or(name), "mask masked fill inf eps epsilon")
}

fn has_word(name: &str, words: &str) -> bool {
    let mut own = name.split(|character: char| !character.is_ascii_alphabetic());
    own.any(|word| words.split_whitespace().any(|known| known.eq_ignore_ascii_case(word)))
}

/// Whether it could be the path of an attribute in Python.
fn is_plain(name: &str) -> bool {
    name.chars().all(|character| character.is_alphanumeric() || "._".contains(character))
        && name.chars().any(char::is_alphabetic)
}

/// Whether it is a word and an exporter's counter, as in `val_12`, `_v_3` and `t204`.
fn is_counted(name: &str) -> bool {
    let stem = name.trim_end_matches(|character: char| character.is_ascii_digit());
    let digits = name.len() - stem.len();
    !name.contains('.') && (digits > 1 || digits == 1 && stem.ends_with('_'))
}

fn metadata<'a>(entries: &'a [StringStringEntryProto], key: &str) -> Option<&'a str> {
    str::from_utf8(entries.iter().find(|entry| entry.key() == key.as_bytes())?.value()).ok()
}

#[cfg(test)]
mod tests {
    use super::{Holder::*, Provenance::*, *};
    use crate::graph::proto::field;

    #[test]
    fn names_tell_parameters_from_numbers_in_the_code() {
        let cases = [
            ("logit_scale", Initializer, Parameter),
            ("blocks.0.mix", Initializer, Parameter),
            ("model/dense/BiasAdd/ReadVariableOp:0", Initializer, Parameter),
            ("conv2d_1.b_0", ConstantNode, Parameter),
            ("head.bias", ConstantNode, Parameter),
            ("b1", Initializer, Named),
            ("tau", Initializer, Named),
            ("tau", ConstantNode, Code),
            ("two", Initializer, Code),
            ("norm.eps", Initializer, Code),
            ("h.0.attn.masked_bias", Initializer, Code),
            ("val_12", Initializer, Code),
            ("207", Initializer, Code),
            ("onnx::Mul_7", Initializer, Code),
            ("/gate/Constant_output_0", Initializer, Code),
            ("model/dense/mul/y:0", Initializer, Code),
            ("p2o.helper.constant.2", ConstantNode, Code),
        ];
        for (name, holder, expected) in cases {
            assert_eq!(Exporter::Other.provenance(name, holder, None), expected, "{name}");
        }
    }

    #[test]
    fn pytorchs_older_exporter_keeps_only_parameters_in_initializers() {
        let cases = [
            ("value_scale", Initializer, Parameter),
            ("onnx::Clip_33", Initializer, Parameter),
            ("onnx::Mul_33", ConstantNode, Code),
            ("/Constant_output_0", Initializer, Code),
        ];
        for (name, holder, expected) in cases {
            assert_eq!(Exporter::Tracing.provenance(name, holder, None), expected, "{name}");
        }
    }

    #[test]
    fn pytorchs_newer_exporter_says_what_it_folded() {
        let exporter = Exporter::Listing { parameters: ["logit_scale"].into_iter().collect() };
        for (sources, expected) in [("['logit_scale', 'val_1']", Parameter), ("['lifted_tensor_0']", Code)] {
            let entry =
                StringStringEntryProto { key: field("pkg.onnxscript.optimizer.folded_from"), value: field(sources) };
            let info = ValueInfoProto { metadata_props: vec![entry], ..ValueInfoProto::default() };
            assert_eq!(exporter.provenance("exp", Initializer, Some(&info)), expected);
        }
    }
}
