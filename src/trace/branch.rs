//! An `If` whose branches each give a whole struct of ports.

use super::{
    Draft,
    operand::Operand,
    ports::{self, Listed, Signature, Traced},
    recorder::{self, Handle},
    value::Value,
};
use crate::{Port, Result, Untyped, error::quoted, graph::Site};

/// Records one `If` whose results are the ports of a struct, in the model's order. It works at every opset.
///
/// ```
/// # use onnx_lift::{opset21::*, prelude::*};
/// ports! {
///     pub struct Outputs {
///         y: f32 ["n"],
///         size: i64 [],
///     }
/// }
///
/// fn either(x: Value<f32>, is_doubled: Value<bool>) -> Outputs {
///     branch(is_doubled, || Outputs { y: x * 2.0, size: size(x) }, || Outputs { y: x, size: size(x) })
/// }
/// ```
#[track_caller]
pub fn branch<T: Signature<Traced>>(
    condition: impl Operand<bool>,
    then_branch: impl FnOnce() -> T,
    else_branch: impl FnOnce() -> T,
) -> T {
    let site = Site::caller();
    let (mut then_ports, mut else_ports) = (Vec::new(), Vec::new());
    let draft = Draft::floating("If")
        .input(0, condition.handle())
        .graph("then_branch", || results(then_branch(), &mut then_ports))
        .graph("else_branch", || results(else_branch(), &mut else_ports));
    or_default(check_alike(&then_ports, &else_ports, site));
    let handles = draft.record_outputs(then_ports.iter().map(|port| Some(port.kind.clone())).collect());
    or_default(ports::fill(then_ports.into_iter().map(|port| port.name).zip(handles).collect()))
}

/// The values in a struct. Their ports are added to `given`.
fn results(mut fields: impl Signature<Traced>, given: &mut Vec<Port>) -> Vec<Value<Untyped>> {
    let listed: Vec<Listed<Handle>> = or_default(ports::take(&mut fields));
    let values = listed.iter().map(|listed| Value::from_handle(listed.contents)).collect();
    given.extend(listed.into_iter().map(|listed| listed.port));
    values
}

/// The branches give the same struct, but its lists may differ in length.
fn check_alike(then_ports: &[Port], else_ports: &[Port], site: Site) -> Result<()> {
    if then_ports == else_ports {
        return Ok(());
    }
    let common = then_ports.iter().zip(else_ports).take_while(|(a, b)| a == b).count();
    let next = |ports: &[Port]| ports.get(common).map_or("nothing".into(), |port| quoted(&port.name));
    bail!(Source, "{site}: the first branch gives {} where the second gives {}", next(then_ports), next(else_ports))
}

/// Recording never fails, so an error is kept for when the graph is built.
fn or_default<T: Default>(result: Result<T>) -> T {
    result.unwrap_or_else(|error| {
        recorder::with(|recorder| recorder.fail(error));
        T::default()
    })
}
