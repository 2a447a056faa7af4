//! Where a model runs and a tensor lies.

use std::{fmt, str::FromStr};

use crate::Error;

/// The CPU, a GPU, or any other execution provider. It parses from a name with an optional index, such as `cuda:1`.
///
/// ```
/// use onnx_lift::Device;
///
/// assert_eq!("cuda:1".parse::<Device>()?, Device::Cuda(1));
/// assert_eq!("OpenVINO".parse::<Device>()?.to_string(), "openvino");
/// # Ok::<(), onnx_lift::Error>(())
/// ```
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Device {
    /// The host.
    #[default]
    Cpu,
    /// The NVIDIA GPU with this index.
    Cuda(u16),
    /// Another execution provider.
    Provider(Provider),
}

/// An execution provider besides those for the CPU and CUDA. Parse a [`Device`] to get one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Provider {
    pub(crate) row: &'static ProviderRow,
    pub(crate) index: Option<u16>,
}

#[derive(Debug, PartialEq, Eq, Hash)]
pub(crate) struct ProviderRow {
    pub name: &'static str,
    /// ONNX Runtime's name, less its ending.
    pub official_name: &'static str,
    /// The option that takes an index, and the text before the index in its value.
    pub index_option: Option<(&'static str, &'static str)>,
    /// The package on PyPI whose library has the provider.
    pub wheel: Option<&'static str>,
}

/// ONNX Runtime's names of providers end in this.
pub(crate) const PROVIDER_ENDING: &str = "ExecutionProvider";

const BY_ID: Option<(&str, &str)> = Some(("device_id", ""));

const fn row(
    name: &'static str,
    official_name: &'static str,
    index_option: Option<(&'static str, &'static str)>,
    wheel: Option<&'static str>,
) -> ProviderRow {
    ProviderRow { name, official_name, index_option, wheel }
}

static CPU: ProviderRow = row("cpu", "CPU", None, Some("onnxruntime"));
static CUDA: ProviderRow = row("cuda", "CUDA", BY_ID, Some("onnxruntime-gpu"));
static OTHERS: [ProviderRow; 13] = [
    row("azure", "Azure", None, None),
    row("cann", "CANN", BY_ID, None),
    row("coreml", "CoreML", None, None),
    row("directml", "Dml", BY_ID, Some("onnxruntime-directml")),
    row("migraphx", "MIGraphX", BY_ID, None),
    row("onednn", "Dnnl", None, None),
    row("openvino", "OpenVINO", Some(("device_type", "GPU.")), Some("onnxruntime-openvino")),
    row("qnn", "QNN", BY_ID, None),
    row("tensorrt", "Tensorrt", BY_ID, Some("onnxruntime-gpu")),
    row("tensorrt-rtx", "NvTensorRTRTX", BY_ID, None),
    row("vitisai", "VitisAI", None, None),
    row("webgpu", "WebGpu", None, None),
    row("xnnpack", "Xnnpack", None, None),
];

impl Device {
    pub(crate) fn row(self) -> &'static ProviderRow {
        match self {
            Self::Cpu => &CPU,
            Self::Cuda(_) => &CUDA,
            Self::Provider(provider) => provider.row,
        }
    }

    pub(crate) fn index(self) -> Option<u16> {
        match self {
            Self::Cpu => None,
            Self::Cuda(index) => Some(index),
            Self::Provider(provider) => provider.index,
        }
    }

    /// Where the tensors of a session on this device lie. Most providers take and give them on the host.
    pub(crate) fn memory(self) -> Self {
        match self.row().name {
            "cuda" | "tensorrt" => Self::Cuda(self.index().unwrap_or(0)),
            _ => Self::Cpu,
        }
    }
}

impl FromStr for Device {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let (name, index) = text.split_once(':').map_or((text, None), |(name, index)| (name, Some(index)));
        let name = name.strip_suffix(PROVIDER_ENDING).unwrap_or(name);
        let rows = || [&CPU, &CUDA].into_iter().chain(&OTHERS);
        let is_named =
            |row: &&ProviderRow| [row.name, row.official_name].iter().any(|own| own.eq_ignore_ascii_case(name));
        let Some(row) = rows().find(is_named) else {
            let names: Vec<&str> = rows().map(|row| row.name).collect();
            bail!(Usage, "{text:?} is not a device; use one of {}, with `:N` for an index", names.join(", "));
        };
        let index = match index.map(str::parse) {
            Some(_) if row.index_option.is_none() => {
                bail!(Usage, "{text:?} is not a device; {} takes no index", row.name)
            }
            Some(Err(_)) => bail!(Usage, "{text:?} is not a device; its index is a number, as in {}:0", row.name),
            index => index.and_then(Result::ok),
        };
        Ok(match row.name {
            "cpu" => Self::Cpu,
            "cuda" => Self::Cuda(index.unwrap_or(0)),
            _ => Self::Provider(Provider { row, index }),
        })
    }
}

impl fmt::Display for Device {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.row().name)?;
        self.index().map_or(Ok(()), |index| write!(f, ":{index}"))
    }
}

#[cfg(test)]
mod tests {
    use super::Device;

    #[test]
    fn a_device_parses_from_our_name_or_the_official_one() {
        let cases = [
            ("cpu", Some("cpu")),
            ("cuda", Some("cuda:0")),
            ("DmlExecutionProvider:2", Some("directml:2")),
            ("CoreML", Some("coreml")),
            ("coreml:1", None),
            ("cuda:x", None),
            ("tpu", None),
        ];
        for (text, shown) in cases {
            assert_eq!(text.parse::<Device>().ok().map(|device| device.to_string()).as_deref(), shown, "{text}");
        }
    }
}
