//! NumPy's `.npy` format.

use std::io::Write;

use serde_json::Value as Json;

use super::{swap_bytes, transposed};
use crate::{AnyTensor, ElementType, Result, Tensor, tensor::utf8, types::element_count};

/// NumPy's own limit on the header.
pub(super) const LONGEST_HEADER: usize = 10_000;

const CODES: [(ElementType, &str); 14] = [
    (ElementType::Bool, "b1"),
    (ElementType::I8, "i1"),
    (ElementType::I16, "i2"),
    (ElementType::I32, "i4"),
    (ElementType::I64, "i8"),
    (ElementType::U8, "u1"),
    (ElementType::U16, "u2"),
    (ElementType::U32, "u4"),
    (ElementType::U64, "u8"),
    (ElementType::F16, "f2"),
    (ElementType::F32, "f4"),
    (ElementType::F64, "f8"),
    (ElementType::Complex64, "c8"),
    (ElementType::Complex128, "c16"),
];

/// What the header says of the data after it.
pub(super) struct Layout {
    element: ElementType,
    shape: Vec<usize>,
    /// The bytes of one element, and of each number or character in it.
    widths: (usize, usize),
    big_endian: bool,
    fortran: bool,
    header_size: usize,
    pub file_size: usize,
}

pub(super) fn layout(start: &[u8]) -> Result<Layout> {
    let (prefix, length) = match start.strip_prefix(b"\x93NUMPY") {
        Some(&[1, _, a, b, ..]) => (10, u16::from_le_bytes([a, b]).into()),
        Some(&[2 | 3, _, a, b, c, d, ..]) => (12, u32::from_le_bytes([a, b, c, d]) as usize),
        _ => bail!(Tensor, "not a .npy file"),
    };
    let header = start[prefix..].get(..length).filter(|_| prefix + length <= LONGEST_HEADER);
    let Some(Header { descr, fortran, shape }) = header.and_then(parse_header) else {
        bail!(Tensor, "its header is cut short or damaged, or describes records and not a plain array");
    };
    let code = descr.trim_start_matches(['<', '>', '|', '=']);
    let size = code.get(1..).and_then(|digits| digits.parse::<u32>().ok()).map_or(0, |size| size as usize);
    let (element, widths) = match CODES.iter().find(|(_, known)| *known == code) {
        Some((element, _)) => (*element, (size, if code.starts_with('c') { size / 2 } else { size })),
        None if code.starts_with('U') && size > 0 => (ElementType::String, (4 * size, 4)),
        None if code.starts_with('S') && size > 0 => (ElementType::String, (size, 1)),
        None => bail!(Tensor, "NumPy's type {descr:?} has no ONNX counterpart; convert it with `astype`"),
    };
    let header_size = prefix + length;
    let Some(file_size) = element_count(&shape).and_then(|count| count.checked_mul(widths.0)?.checked_add(header_size))
    else {
        bail!(Tensor, "the size of its shape {shape:?} overflows");
    };
    Ok(Layout { element, shape, widths, big_endian: descr.starts_with('>'), fortran, header_size, file_size })
}

/// The dictionary at the start of a file.
struct Header {
    descr: String,
    fortran: bool,
    shape: Vec<usize>,
}

/// The header of a plain array is a Python literal that differs from JSON only in its spelling.
fn parse_header(header: &[u8]) -> Option<Header> {
    const SPELLINGS: [(&str, &str); 7] =
        [("'", "\""), ("(", "["), (")", "]"), (",]", "]"), (",}", "}"), ("True", "true"), ("False", "false")];
    let text: String = str::from_utf8(header).ok()?.split_whitespace().collect();
    let json = SPELLINGS.iter().fold(text, |text, (python, json)| text.replace(python, json));
    let fields: Json = serde_json::from_str(&json).ok()?;
    let shape = fields["shape"].as_array()?.iter().map(|dim| dim.as_u64()?.try_into().ok());
    Some(Header {
        descr: fields["descr"].as_str()?.into(),
        fortran: fields["fortran_order"].as_bool()?,
        shape: shape.collect::<Option<_>>()?,
    })
}

pub(super) fn decode(bytes: &[u8]) -> Result<AnyTensor<'static>> {
    let Layout { element, shape, widths: (width, part), big_endian, fortran, header_size, file_size } = layout(bytes)?;
    if bytes.len() != file_size {
        bail!(Tensor, "its header promises {element}{shape:?} in {file_size} bytes, and it has {}", bytes.len());
    }
    let mut data = std::borrow::Cow::Borrowed(&bytes[header_size..]);
    if fortran {
        let (stored, order): (Vec<_>, Vec<_>) = shape.iter().copied().zip(0..shape.len()).rev().unzip();
        data = transposed(&data, width, &stored, &order).into();
    }
    if big_endian {
        swap_bytes(data.to_mut(), part);
    }
    if element != ElementType::String {
        return Ok(AnyTensor::from_bytes(element, shape, &data)?.into_owned());
    }
    let string = |cell: &[u8]| {
        let padded = if part == 1 {
            utf8(cell.to_vec())?
        } else {
            let characters = cell.as_chunks().0.iter().map(|&code| char::from_u32(u32::from_le_bytes(code)));
            characters.collect::<Option<String>>().ok_or_else(|| error!(Tensor, "a string in it is not Unicode"))?
        };
        Ok(padded.trim_end_matches('\0').to_owned())
    };
    Ok(Tensor::new(shape, data.chunks(width).map(string).collect::<Result<_>>()?)?.into_any())
}

pub(super) fn encode(out: &mut dyn Write, tensor: &AnyTensor<'_>) -> Result<()> {
    let longest = tensor.strings().map(|strings| strings.iter().map(|s| s.chars().count()).max().unwrap_or(0).max(1));
    let code = match (longest, CODES.iter().find(|(element, _)| *element == tensor.element_type())) {
        (Some(longest), _) => format!("U{longest}"),
        (None, Some((_, code))) => (*code).into(),
        (None, None) => bail!(Tensor, "NumPy has no type for {}; use .pb or .safetensors", tensor.element_type()),
    };
    let shape: String = tensor.shape().iter().map(|dim| format!("{dim}, ")).collect();
    let header = format!("{{'descr': '<{code}', 'fortran_order': False, 'shape': ({shape}), }}");
    let padded = (10 + header.len() + 1).next_multiple_of(64) - 10;
    out.write_all(b"\x93NUMPY\x01\x00")?;
    out.write_all(&u16::try_from(padded).map_err(|_| error!(Tensor, "the rank is too high for .npy"))?.to_le_bytes())?;
    writeln!(out, "{header:<0$}", padded - 1)?;
    let (Some(strings), Some(longest)) = (tensor.strings(), longest) else {
        return Ok(out.write_all(tensor.bytes()?)?);
    };
    for string in strings {
        if string.ends_with('\0') {
            bail!(Tensor, "NumPy would drop the NUL at the end of a string; use .pb or .safetensors");
        }
        let cell = string.chars().map(u32::from).chain(std::iter::repeat(0)).take(longest);
        out.write_all(&cell.flat_map(u32::to_le_bytes).collect::<Vec<_>>())?;
    }
    Ok(())
}
