//! The text of a plan. Users commit these files, so a later release must read every version of it.

use std::fmt;

use super::{Line, Plan, Range, Ranges, rewrites};
use crate::{
    Result,
    error::{Context, quoted},
};

const FIRST_LINE: &str = "onnx-lift plan";
const VERSION: u32 = 1;
/// How the path of the model itself is written.
const MODEL: &str = "(model)";
const CUDA_OPTION: &str = "cuda-option";
/// The options that only select kernels. Others take addresses or select a device, which a plan must not do.
const CUDA_OPTION_KEYS: [&str; 7] = [
    "cudnn_conv1d_pad_to_nc1d",
    "cudnn_conv_algo_search",
    "cudnn_conv_use_max_workspace",
    "fuse_conv_bias",
    "prefer_nhwc",
    "sdpa_kernel",
    "use_tf32",
];

impl Plan {
    /// Whether a file is a plan, of whatever version.
    pub(crate) fn starts(contents: &[u8]) -> bool {
        contents.starts_with(FIRST_LINE.as_bytes())
    }
}

pub(super) fn parse(text: &str, name: String) -> Result<Plan> {
    let text = text.trim_start_matches('\u{feff}').replace("\r\n", "\n");
    let lines = (1..).zip(text.split(['\n', '\r']).map(str::trim));
    let mut lines = lines.filter(|(_, line)| !line.is_empty() && !line.starts_with('#'));
    match lines
        .next()
        .and_then(|(_, first)| first.strip_prefix(FIRST_LINE)?.split('#').next()?.trim().parse::<u32>().ok())
    {
        Some(VERSION) => {}
        Some(other) if other > VERSION => {
            bail!(Usage, "{name}: this plan has version {other}, and this release reads {VERSION}; upgrade onnx-lift")
        }
        _ => bail!(Usage, "{name}: a plan starts with `{FIRST_LINE} {VERSION}`; `onnx-lift tune` writes one"),
    }
    let mut plan = Plan { name, ..Plan::default() };
    for (number, line) in lines {
        let mut add = || match first_word(line) {
            (key @ "weights", rest) => parse_hash(key, first_word(rest).0).map(|hash| plan.weights = Some(hash)),
            (CUDA_OPTION, rest) => parse_cuda_option(rest).map(|option| plan.cuda_options.extend([option])),
            (rewrite, rest) => parse_line(rewrite, rest).map(|line| plan.lines.push(Line { number, ..line })),
        };
        add().context(|| format!("{}:{number}", plan.name))?;
    }
    match plan.lines.iter().find(|line| !line.ranges.is_empty() && plan.weights.is_none()) {
        Some(line) => bail!(
            Usage,
            "{}:{}: ranges hold only for some weights, and the `weights` line is missing; tune again",
            plan.name,
            line.number
        ),
        None => Ok(plan),
    }
}

fn first_word(text: &str) -> (&str, &str) {
    text.split_once(char::is_whitespace).map_or((text, ""), |(word, rest)| (word, rest.trim_start()))
}

fn parse_hash(key: &str, digits: &str) -> Result<u64> {
    u64::from_str_radix(digits, 16).map_err(|_| error!(Usage, "`{key}` takes the hash that `tune` has written"))
}

fn parse_cuda_option(text: &str) -> Result<(String, String)> {
    let (option, rest) = first_word(text);
    match option.split_once('=') {
        Some((key, _)) if !CUDA_OPTION_KEYS.contains(&key) => {
            bail!(Usage, "a plan cannot set the option {}; it can set {}", quoted(key), CUDA_OPTION_KEYS.join(", "))
        }
        Some((key, value)) if !value.is_empty() && (rest.is_empty() || rest.starts_with('#')) => {
            Ok((key.into(), value.into()))
        }
        _ => bail!(Usage, "`{CUDA_OPTION}` takes one `KEY=VALUE`"),
    }
}

fn parse_line(name: &str, rest: &str) -> Result<Line> {
    let Some(rewrite) = rewrites::ALL.iter().copied().find(|rewrite| rewrite.name == name) else {
        let names: Vec<&str> = rewrites::ALL.iter().map(|rewrite| rewrite.name).collect();
        bail!(Usage, "there is no rewrite {}; this release has {}", quoted(name), names.join(", "));
    };
    let (module, settings) = parse_module(rest)?;
    let mut line = Line::new(rewrite, &module, Some(rewrite.values[0]));
    for word in settings.split_whitespace().take_while(|word| !word.starts_with('#')) {
        match word.split_once('=') {
            None if word == "off" => line.setting = None,
            Some((key, value)) if key == rewrite.key && !key.is_empty() => {
                let value = value.parse().ok().filter(|value| rewrite.values.contains(value));
                let value = value.ok_or_else(|| error!(Usage, "`{key}` of `{name}` is one of {:?}", rewrite.values))?;
                line.setting = line.setting.and(Some(value));
            }
            Some(("ranges", list)) if rewrite.is_calibrated => {
                let ranges = list.split(',').map(parse_entry).collect::<Option<_>>();
                line.ranges =
                    ranges.ok_or_else(|| error!(Usage, "write `ranges=LOW..HIGH>LOW..HIGH`, each with 0 in it"))?;
            }
            Some((key @ "upstream", hash)) if rewrite.is_calibrated => {
                line.upstream_hash = Some(parse_hash(key, hash)?)
            }
            Some((key @ "origin", hash)) if rewrite.is_calibrated => line.origin_hash = Some(parse_hash(key, hash)?),
            _ => bail!(Usage, "`{name}` has no setting {}", quoted(word)),
        }
    }
    if rewrite.is_calibrated && line.setting.is_some() && line.ranges.is_empty() {
        bail!(Usage, "`{name}` needs `ranges`, which `onnx-lift tune` measures");
    }
    Ok(line)
}

/// A path that is not plain stands as a JSON string.
fn parse_module(text: &str) -> Result<(String, &str)> {
    if text.starts_with('"') {
        let mut strings = serde_json::Deserializer::from_str(text).into_iter::<String>();
        let path =
            strings.next().and_then(Result::ok).ok_or_else(|| error!(Usage, "the module's quotes are not closed"))?;
        return Ok((path, &text[strings.byte_offset()..]));
    }
    match first_word(text) {
        (MODEL, rest) => Ok((String::new(), rest)),
        (path, _) if path.is_empty() || path.contains('=') || path.starts_with('#') => {
            bail!(Usage, "a module's path follows the rewrite, or `{MODEL}` for all of them")
        }
        (path, rest) => Ok((path.into(), rest)),
    }
}

/// Parses one operator's entry in `ranges`, which may be `off`. Returns `None` if the entry is invalid.
fn parse_entry(text: &str) -> Option<Option<Ranges>> {
    if text == "off" { Some(None) } else { parse_ranges(text).map(Some) }
}

fn parse_ranges(text: &str) -> Option<Ranges> {
    let range = |text: &str| {
        let (low, high) = text.split_once("..")?;
        let (low, high): (f32, f32) = (low.parse().ok()?, high.parse().ok()?);
        (low <= 0.0 && high >= 0.0 && ((high - low) / 255.0).is_normal()).then_some(Range { low, high })
    };
    let (input, output) = text.split_once('>')?;
    Some(Ranges { input: range(input)?, output: range(output)? })
}

/// The text that [`str::parse`] reads.
impl fmt::Display for Plan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "{FIRST_LINE} {VERSION}")?;
        if let Some(hash) = self.weights {
            writeln!(f, "weights {hash:016x}")?;
        }
        for (key, value) in &self.cuda_options {
            writeln!(f, "{CUDA_OPTION} {key}={value}")?;
        }
        self.lines.iter().try_for_each(|line| writeln!(f, "{line}"))
    }
}

impl fmt::Display for Line {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let is_plain = self.module.chars().all(|c| c.is_ascii_alphanumeric() || "._-*/:".contains(c));
        match &*self.module {
            "" => write!(f, "{} {MODEL}", self.rewrite.name)?,
            path if is_plain => write!(f, "{} {path}", self.rewrite.name)?,
            path => write!(f, "{} {}", self.rewrite.name, serde_json::Value::from(path))?,
        }
        match self.setting {
            None => f.write_str(" off")?,
            Some(value) if !self.rewrite.key.is_empty() => write!(f, " {}={value}", self.rewrite.key)?,
            Some(_) => {}
        }
        for (index, ranges) in self.ranges.iter().enumerate() {
            f.write_str(if index == 0 { " ranges=" } else { "," })?;
            match ranges {
                Some(Ranges { input, output }) => {
                    write!(f, "{}..{}>{}..{}", input.low, input.high, output.low, output.high)?
                }
                None => f.write_str("off")?,
            }
        }
        for (key, hash) in [("upstream", self.upstream_hash), ("origin", self.origin_hash)] {
            if let Some(hash) = hash {
                write!(f, " {key}={hash:016x}")?;
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const TEXT: &str = "onnx-lift plan 1\nweights 00000000000000ff\nfold-scales (model)\nint8-matmul layer.* bits=7\n\
        int8-matmul \"a b\\n#\" off\nint8-conv stem bits=7 ranges=-2.5..2>0..6,off,0..1>-1..0 \
        upstream=00000000000000a1 origin=00000000000000b2\n";

    #[test]
    fn a_plan_reads_as_it_is_written_whatever_an_editor_does_to_it() {
        let saved = format!("\u{feff}# Mine.\r\n{}", TEXT.replace('\n', " # Why.\r\n\r\n").replacen(" # Why.", "", 1));
        for text in [TEXT, &saved, &saved.replace("\r\n", "\r")] {
            assert_eq!(text.parse::<Plan>().unwrap().to_string(), TEXT);
        }
    }

    #[test]
    fn a_plan_sets_only_cuda_options_that_select_kernels() {
        let parse = |option: &str| format!("onnx-lift plan 1\ncuda-option {option}\n").parse::<Plan>();
        assert_eq!(parse("prefer_nhwc=1 # Why.").unwrap().to_string(), "onnx-lift plan 1\ncuda-option prefer_nhwc=1\n");
        for (option, expected) in [
            ("user_compute_stream=1", ":2: a plan cannot set the option `user_compute_stream`"),
            ("prefer_nhwc", "takes one `KEY=VALUE`"),
            ("prefer_nhwc=1 use_tf32=0", "takes one `KEY=VALUE`"),
        ] {
            let message = parse(option).unwrap_err().to_string();
            assert!(message.contains(expected), "{message}");
        }
    }

    #[test]
    fn a_mistake_names_its_line() {
        let cases = [
            ("plan 1", "plan 2", "version 2"),
            ("onnx-lift ", "", "a plan starts with"),
            ("fold-scales", "fold", ":3: there is no rewrite `fold`"),
            ("layer.* ", "", ":4: a module's path"),
            ("* bits=7", "* bits=5", ":4: `bits` of `int8-matmul` is one of"),
            ("off", "of", ":5: `int8-matmul` has no setting `of`"),
            ("0..6", "1..6", ":6: write `ranges="),
            ("0..6", "0..inf", ":6: write `ranges="),
            ("a1", "x", ":6: `upstream` takes the hash"),
            ("weights 00000000000000ff", "", ":6: ranges hold only"),
        ];
        for (old, new, expected) in cases {
            let message = TEXT.replace(old, new).parse::<Plan>().unwrap_err().to_string();
            assert!(message.contains(expected), "{message}");
        }
    }
}
