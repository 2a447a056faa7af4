//! The inputs and outputs of a session, and the checks on what a caller gives for them.

use std::ffi::CString;

use rustc_hash::FxHashMap;

use super::{api::c_string, loaded::Feed, value};
use crate::{
    Datum, Device, Dim, Error, Port, Result, ValueType,
    error::{Context, quoted},
};

pub(super) struct Interface {
    /// The inputs that a caller must give come first, and then the weights that it may override.
    pub inputs: Vec<Port>,
    pub required: usize,
    input_names: FxHashMap<String, (usize, CString)>,
    /// The declared ones, then one for each probe.
    pub outputs: Vec<Port>,
    /// The distinct outputs, and for each output its position among them.
    pub fetched: Vec<Fetched>,
    pub fetch_positions: Vec<usize>,
}

pub(super) struct Fetched {
    pub name: CString,
    /// The host reads and builds strings, sequences and maps, so only tensors of numbers may stay on a device.
    pub can_lie_on_device: bool,
    /// ONNX Runtime hands back an input that is also an output, and leaves a buffer for it as it was.
    pub is_input: bool,
}

/// The C API takes names as C strings.
pub(super) fn without_nul(name: &str) -> String {
    name.replace('\0', "@nul@")
}

impl Interface {
    pub fn new(required: Vec<Port>, overridable: Vec<Port>, outputs: Vec<Port>) -> Result<Self> {
        let (required, inputs) = (required.len(), [required, overridable].concat());
        let named =
            |(index, port): (usize, &Port)| Ok((port.name.clone(), (index, c_string(without_nul(&port.name))?)));
        let input_names: FxHashMap<_, _> = inputs.iter().enumerate().map(named).collect::<Result<_>>()?;
        let (mut fetched, mut fetch_positions, mut seen) = (Vec::new(), Vec::new(), FxHashMap::default());
        for output in &outputs {
            fetch_positions.push(*seen.entry(&output.name).or_insert(fetched.len()));
            if seen.len() > fetched.len() {
                fetched.push(Fetched {
                    name: c_string(without_nul(&output.name))?,
                    can_lie_on_device: output.kind.as_ref().is_some_and(holds_numbers),
                    is_input: input_names.contains_key(&output.name),
                });
            }
        }
        Ok(Self { inputs, required, input_names, outputs, fetched, fetch_positions })
    }

    pub fn input(&self, name: &str) -> Option<&Port> {
        self.find_input_index(name).map(|index| &self.inputs[index])
    }

    pub fn find_input_index(&self, name: &str) -> Option<usize> {
        self.input_names.get(name).map(|(index, _)| *index)
    }

    /// The values point into `inputs`. `memory` is where the session reads them besides the host.
    pub fn feeds(&self, inputs: &[(String, Datum<'_>)], memory: Device) -> Result<Vec<Feed>> {
        let (mut feeds, mut given) = (Vec::with_capacity(inputs.len()), vec![false; self.inputs.len()]);
        let required = &self.inputs[..self.required];
        for (name, datum) in inputs {
            let Some((index, c_name)) = self.input_names.get(name) else {
                let known: Vec<String> = required.iter().take(12).map(|port| quoted(&port.name)).collect();
                bail!(Tensor, "the model has no input {}; it takes {}", quoted(name), known.join(", "));
            };
            if std::mem::replace(&mut given[*index], true) {
                bail!(Tensor, "input {} is given twice", quoted(name));
            }
            datum.check_against(&self.inputs[*index])?;
            value::check_device(datum, memory).context(|| format!("input {}", quoted(name)))?;
            feeds.extend(value::lend(datum, self.inputs[*index].kind.as_ref())?.map(|value| (c_name.as_ptr(), value)));
        }
        let is_missing = |(port, given): &(&Port, bool)| !given && !matches!(port.kind, Some(ValueType::Optional(_)));
        match required.iter().zip(given).find(is_missing) {
            Some((port, _)) => bail!(Tensor, "input {} is missing; it takes {port}", quoted(&port.name)),
            None => Ok(feeds),
        }
    }

    pub fn with_disagreement(&self, error: Error, inputs: &[(String, Datum<'_>)]) -> Error {
        self.find_disagreement(inputs).map_or(error.clone(), |cause| error!(Tensor, "{cause}; {error}"))
    }

    /// Two inputs that give one named size different values. Exporters reuse names, so that alone is no error.
    pub fn find_disagreement(&self, inputs: &[(String, Datum<'_>)]) -> Option<String> {
        let mut first_seen: FxHashMap<&str, (&str, usize)> = FxHashMap::default();
        for (input, datum) in inputs {
            let Datum::Tensor(tensor) = datum else { continue };
            let declared = self.input(input)?.shape.dims().unwrap_or_default();
            for (dim, &size) in declared.iter().zip(tensor.shape()) {
                let Dim::Named(name) = dim else { continue };
                let (other, other_size) = *first_seen.entry(name).or_insert((input, size));
                if other_size != size {
                    let (name, other, input) = (quoted(name), quoted(other), quoted(input));
                    return Some(format!(
                        "the size {name} is {other_size} in input {other} and {size} in input {input}"
                    ));
                }
            }
        }
        None
    }
}

/// An output of unknown type may turn out to be anything.
pub(super) fn holds_numbers(kind: &ValueType) -> bool {
    matches!(kind, ValueType::Tensor(element) if *element != crate::ElementType::String)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Shape;

    #[test]
    fn only_tensors_of_numbers_may_stay_on_a_device() -> Result<()> {
        let kinds = ["f32", "bool", "string", "seq(f32)", "seq(map(string,f32))", "optional(f32)"];
        let port =
            |kind: &str| Port { name: kind.into(), kind: Some(ValueType::parse(kind).unwrap()), shape: Shape::ANY };
        let interface = Interface::new(Vec::new(), Vec::new(), kinds.map(port).into())?;
        let may_stay: Vec<bool> = interface.fetched.iter().map(|output| output.can_lie_on_device).collect();
        assert_eq!(may_stay, [true, true, false, false, false, false]);
        Ok(())
    }
}
