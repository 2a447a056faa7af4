//! Vespa's binary format for dense tensors, with cells of `f64`, `f32`, `bf16` or `i8`.
//!
//! Vespa names its dimensions and stores them sorted by name. A [`Shape`] gives the names of the axes: a symbolic
//! dimension keeps its name, and any other is `d` and its position.
//!
//! ```
//! use onnx_lift::{Shape, Tensor, tensor_file::vespa};
//!
//! let shape = Shape::from(["xy", "z"]);
//! let bytes = vespa::encode(&Tensor::new([2, 1], vec![2.0_f32, 3.0])?, &shape)?;
//! assert_eq!(vespa::decode(&bytes, &shape)?.to_string(), "f32[2, 1] [[2.0], [3.0]]");
//! # Ok::<(), onnx_lift::Error>(())
//! ```

use std::collections::HashSet;

use bytes::Buf;

use super::{swap_bytes, transposed};
use crate::{AnyTensor, Dim, ElementType, Error, Result, Shape, Tensor, tensor::plain_size};

const DENSE_F64: u8 = 2;
const DENSE_WITH_CELL_TYPE: u8 = 6;
/// Each type stands at its number in the format.
const CELL_TYPES: [ElementType; 4] = [ElementType::F64, ElementType::F32, ElementType::Bf16, ElementType::I8];
const HIGHEST_RANK: usize = 64;

/// Encodes a tensor whose axes `shape` names.
pub fn encode<T>(tensor: &Tensor<'_, T>, shape: &Shape) -> Result<Vec<u8>> {
    let mut out = match CELL_TYPES.iter().position(|cells| *cells == tensor.element_type()) {
        Some(0) => vec![DENSE_F64],
        Some(cell_type) => vec![DENSE_WITH_CELL_TYPE, cell_type as u8],
        None => {
            bail!(Tensor, "Vespa's cells are f64, f32, bf16 or i8, not {}; use another format", tensor.element_type())
        }
    };
    let names = axis_names(shape, tensor.shape().len());
    let mut order: Vec<usize> = (0..names.len()).collect();
    order.sort_by_key(|&axis| &names[axis]);
    put_count(&mut out, order.len())?;
    for &axis in &order {
        put_count(&mut out, names[axis].len())?;
        out.extend(names[axis].bytes());
        put_count(&mut out, tensor.shape()[axis])?;
    }
    let width = tensor.element_type().bits() / 8;
    let mut cells = transposed(tensor.bytes()?, width, tensor.shape(), &order);
    swap_bytes(&mut cells, width);
    out.append(&mut cells);
    Ok(out)
}

/// Decodes a tensor, with its axes in the order of `shape`.
///
/// If the names differ from those of `shape`, then `d0`, `d1` and so on go by their number, and any others stay sorted.
pub fn decode(mut bytes: &[u8], shape: &Shape) -> Result<AnyTensor<'static>> {
    let element = match bytes.try_get_u8().map_err(cut_short)? {
        DENSE_F64 => ElementType::F64,
        DENSE_WITH_CELL_TYPE => {
            let cell_type = bytes.try_get_u8().map_err(cut_short)?;
            *CELL_TYPES
                .get(usize::from(cell_type))
                .ok_or_else(|| error!(Tensor, "{cell_type} is not a Vespa cell type"))?
        }
        1 | 5 => bail!(Tensor, "this is a sparse Vespa tensor; only dense ones can be read"),
        3 | 7 => bail!(Tensor, "this is a mixed (partly sparse) Vespa tensor; only dense ones can be read"),
        _ => bail!(Tensor, "not a Vespa tensor"),
    };
    let rank = take_count(&mut bytes)?;
    if rank > HIGHEST_RANK {
        bail!(Tensor, "it claims {rank} dimensions, and the limit is {HIGHEST_RANK}");
    }
    let (mut names, mut sizes) = (Vec::new(), Vec::new());
    for _ in 0..rank {
        let length = take_count(&mut bytes)?;
        names.push(bytes.split_off(..length).ok_or_else(|| cut_short(()))?);
        sizes.push(take_count(&mut bytes)?);
    }
    let size = plain_size(element, &sizes)?;
    if size != bytes.len() {
        bail!(Tensor, "{element}{sizes:?} needs {size} bytes of cells, and it has {}", bytes.len());
    }
    let order_of = |shape: &Shape| -> Option<Vec<usize>> {
        axis_names(shape, rank).iter().map(|wanted| names.iter().position(|name| *name == wanted.as_bytes())).collect()
    };
    let order = order_of(shape).or_else(|| order_of(&Shape::ANY)).unwrap_or_else(|| (0..rank).collect());
    let mut cells = transposed(bytes, element.bits() / 8, &sizes, &order);
    swap_bytes(&mut cells, element.bits() / 8);
    let sizes: Vec<usize> = order.iter().map(|&axis| sizes[axis]).collect();
    Ok(AnyTensor::from_bytes(element, sizes, &cells)?.into_owned())
}

fn axis_names(shape: &Shape, rank: usize) -> Vec<String> {
    let is_identifier = |name: &str| name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_');
    let name = |axis: usize| match shape.dims().filter(|dims| dims.len() == rank).map(|dims| &dims[axis]) {
        Some(Dim::Named(name)) if is_identifier(name) => name.clone(),
        _ => format!("d{axis}"),
    };
    let names: Vec<String> = (0..rank).map(name).collect();
    // A model may give two axes one name, and Vespa may not.
    if names.iter().collect::<HashSet<_>>().len() == rank { names } else { axis_names(&Shape::ANY, rank) }
}

fn put_count(out: &mut Vec<u8>, count: usize) -> Result<()> {
    match i32::try_from(count) {
        Ok(0..128) => out.push(count as u8),
        Ok(count) => out.extend((count | i32::MIN).to_be_bytes()),
        Err(_) => bail!(Tensor, "a dimension of {count} is too large for Vespa"),
    }
    Ok(())
}

fn take_count(bytes: &mut &[u8]) -> Result<usize> {
    match bytes.first() {
        Some(0..128) => Ok(bytes.get_u8().into()),
        _ => Ok((bytes.try_get_i32().map_err(cut_short)? & i32::MAX) as usize),
    }
}

fn cut_short<E>(_: E) -> Error {
    error!(Tensor, "the Vespa tensor is cut short")
}
