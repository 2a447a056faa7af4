//! Evaluates values on concrete tensors, with the same calls that build a model.

use crate::{
    Kind, Options, Result, Value,
    graph::Site,
    runtime::Engine,
    trace::{capture_values, record_value},
};

/// Runs `scope`, in which [`Value::eval`](crate::Value::eval) computes any value. Tensors and weights are its operands.
///
/// Each `eval` starts a session for the calls that the value needs, so this suits tests and debugging.
///
/// ```
/// use onnx_lift::{opset21::*, prelude::*};
///
/// let data = Tensor::from(vec![-1.0_f32, 2.0]);
/// let result = eager(|| (relu(&data) * 10.0).eval())?;
/// assert_eq!(result.as_slice()?, [0.0, 20.0]);
/// # Ok::<(), onnx_lift::Error>(())
/// ```
pub fn eager<T>(scope: impl FnOnce() -> T) -> T {
    capture_values(scope)
}

impl<K: Kind> Value<K> {
    /// Computes this value, which must not depend on a model's inputs. See [`eager`].
    #[track_caller]
    pub fn eval(self) -> Result<K::Data<'static>> {
        let engine = Engine::start(record_value(self, Site::caller())?, &Options::new().threads(1))?;
        K::from_datum(engine.run(Vec::new(), Default::default())?.swap_remove(0).1)
    }
}
