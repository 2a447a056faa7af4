//! Checks the input shapes of each run against the graph's constraints.

use super::interface::Interface;
use crate::{
    AnyTensor, Datum, Result,
    graph::constraints::checks::{InputAxis, RunInputs, ShapeCheck},
};

/// The tensors of a run, by the index of their input.
struct InputTensors<'a, 'data>(Vec<Option<&'a AnyTensor<'data>>>);

impl RunInputs for InputTensors<'_, '_> {
    fn get_dimension(&self, axis: InputAxis) -> Option<usize> {
        self.0[axis.input]?.shape().get(axis.axis).copied()
    }

    fn get_flag(&self, input: usize) -> Option<bool> {
        Some(*self.0[input]?.bytes().ok()?.first()? != 0)
    }
}

pub(super) fn check_input_shapes(
    checks: &[ShapeCheck],
    interface: &Interface,
    inputs: &[(String, Datum<'_>)],
) -> Result<()> {
    if checks.is_empty() {
        return Ok(());
    }
    let mut tensors = InputTensors(vec![None; interface.inputs.len()]);
    for (name, datum) in inputs {
        if let (Some(index), Datum::Tensor(tensor)) = (interface.find_input_index(name), datum) {
            // A tensor of the wrong rank has its dimensions on other axes.
            datum.check_against(&interface.inputs[index])?;
            tensors.0[index] = Some(tensor);
        }
    }
    checks.iter().try_for_each(|check| check.evaluate(&interface.inputs, &tensors))
}
