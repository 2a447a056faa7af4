//! What the body of a `Loop`, a `Scan` or a `SequenceMap` gets in each turn.

use super::masks::Checked;
use crate::{
    AnyTensor, Datum, ElementType, Tensor,
    graph::{Body, Node},
    numbers,
};

pub(super) struct Turns<'a> {
    node: &'a Node,
    body: &'a Body,
    /// The node's inputs. The states among them are those of the next turn.
    inputs: Vec<Option<Checked>>,
}

impl<'a> Turns<'a> {
    /// It is `None` for any other operator with a subgraph, and for the first `Scan`, which has a batch of its own.
    pub fn of(node: &'a Node, inputs: Vec<Option<Checked>>) -> Option<Self> {
        let is_scan = node.op.is("Scan") && node.op.schema()?.since > 8;
        (is_scan || node.op.is("Loop") || node.op.is("SequenceMap")).then_some(Self {
            node,
            body: node.bodies().next()?,
            inputs,
        })
    }

    pub fn body(&self) -> &'a Body {
        self.body
    }

    /// The body's parameters, or `None` after the last turn.
    pub fn params(&self, turn: usize) -> Option<Vec<Checked>> {
        match self.node.op.name() {
            "Loop" => self.of_loop(turn),
            "Scan" => self.of_scan(turn),
            _ => self.of_sequence_map(turn),
        }
    }

    /// Takes the states for the next turn from the body's results.
    pub fn carry(&mut self, results: Vec<Checked>) {
        let states = match self.node.op.name() {
            // The condition comes first among the results, and second among the inputs.
            "Loop" => 1..self.body.params.len(),
            "Scan" => 0..self.scan_states(),
            _ => return,
        };
        self.inputs.resize(self.inputs.len().max(states.end), None);
        self.inputs[states].iter_mut().zip(results).for_each(|(input, result)| *input = Some(result));
    }

    fn of_loop(&self, turn: usize) -> Option<Vec<Checked>> {
        let number = |slot: usize| match &self.inputs.get(slot)?.as_ref()?.datum {
            Datum::Tensor(tensor) => numbers::reals(tensor.element_type(), tensor.bytes().ok()?, tensor.len()).next(),
            _ => None,
        };
        if number(0).is_some_and(|most| turn as f64 >= most) || number(1) == Some(0.0) {
            return None;
        }
        // ONNX Runtime gives these two the rank that the body declares.
        let shape = |param: usize| {
            vec![1; self.body.shapes.params.get(&param).and_then(|own| own.dims()).map_or(0, <[_]>::len)]
        };
        let counter = Tensor::new(shape(0), vec![turn as i64]).ok()?.into();
        let condition = Tensor::new(shape(1), vec![true]).ok()?.into();
        let states = self.inputs.iter().skip(2).map(|state| state.clone().unwrap_or(Checked::of_input(Datum::Absent)));
        Some([counter, condition].map(Checked::of_input).into_iter().chain(states).collect())
    }

    fn scan_states(&self) -> usize {
        self.inputs.len().saturating_sub(self.node.int_attribute("num_scan_inputs").unwrap_or(0) as usize)
    }

    fn of_scan(&self, turn: usize) -> Option<Vec<Checked>> {
        let setting =
            |name: &str, place: usize| self.node.constant_attribute(name)?.stored.as_ints()?.get(place).copied();
        let (states, scanned) = self.inputs.split_at(self.scan_states());
        let mut params: Vec<Checked> = states.iter().cloned().collect::<Option<_>>()?;
        for (place, input) in scanned.iter().enumerate() {
            let input = input.as_ref()?;
            let Datum::Tensor(tensor) = &input.datum else { return None };
            let axis = setting("scan_input_axes", place).unwrap_or(0).checked_rem_euclid(tensor.shape().len() as i64)?
                as usize;
            let steps_left = tensor.shape()[axis].checked_sub(turn + 1)?;
            let index = if setting("scan_input_directions", place) == Some(1) { steps_left } else { turn };
            params.push(input.piece(slice(tensor, axis, index)?.into()));
        }
        Some(params).filter(|_| !scanned.is_empty())
    }

    fn of_sequence_map(&self, turn: usize) -> Option<Vec<Checked>> {
        let item = |input: &Option<Checked>| match &input.as_ref()?.datum {
            Datum::Sequence(items) => Some(input.as_ref()?.piece(items.get(turn)?.clone())),
            _ => input.clone(),
        };
        self.inputs.iter().map(item).collect()
    }
}

/// The tensor at one index of an axis, without that axis.
fn slice(tensor: &AnyTensor, axis: usize, index: usize) -> Option<AnyTensor<'static>> {
    let (size, inner) = (tensor.shape()[axis], tensor.shape()[axis + 1..].iter().product::<usize>());
    let shape = [&tensor.shape()[..axis], &tensor.shape()[axis + 1..]].concat();
    let rows = || (0..tensor.len() / (size * inner).max(1)).map(|outer| (outer * size + index) * inner);
    if let Some(strings) = tensor.strings() {
        let kept = rows().flat_map(|start| strings[start..start + inner].to_vec()).collect();
        return Some(Tensor::new(shape, kept).ok()?.into_any());
    }
    let (element, bytes): (ElementType, _) = (tensor.element_type(), tensor.bytes().ok()?);
    let width = element.bits() / 8;
    let kept: Vec<u8> = rows().flat_map(|start| &bytes[start * width..(start + inner) * width]).copied().collect();
    Some(AnyTensor::from_bytes(element, shape, &kept).ok()?.into_owned())
}

#[cfg(test)]
mod tests {
    use crate::Tensor;

    #[test]
    fn a_slice_drops_its_axis() {
        let tensor = Tensor::new([2, 3], vec![0_i64, 1, 2, 3, 4, 5]).unwrap().into_any();
        assert_eq!(super::slice(&tensor, 0, 1).unwrap().to_string(), "i64[3] [3, 4, 5]");
        assert_eq!(super::slice(&tensor, 1, 2).unwrap().to_string(), "i64[2] [2, 5]");
    }
}
