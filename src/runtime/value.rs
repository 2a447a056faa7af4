//! Converts between our data and ONNX Runtime's values, without copying numeric tensors.

use std::ptr;

use super::{
    api::{Owned, allocator, sys},
    transfer,
};
use crate::{
    AnyTensor, Datum, Device, ElementType, Entries, Result, Tensor, ValueType,
    tensor::{buffer::Buffer, plain_size, utf8},
};

pub(super) type Value = Owned<sys::OrtValue>;

/// The types past ONNX's id 23, in ONNX Runtime's order. Up to there, the two agree.
const REORDERED: [ElementType; 3] = [ElementType::U2, ElementType::I2, ElementType::F8E8M0];
const FIRST_REORDERED: i32 = 24;

fn element_code(element: ElementType) -> Result<sys::ONNXTensorElementDataType> {
    let code = match REORDERED.iter().position(|other| *other == element) {
        Some(position) => FIRST_REORDERED + position as i32,
        None if element.id() < FIRST_REORDERED => element.id(),
        None => bail!(Runtime, "ONNX Runtime has no tensors of {element}"),
    };
    // SAFETY: the enum is an `i32` with a variant for each of 0 to 26.
    Ok(unsafe { std::mem::transmute::<i32, sys::ONNXTensorElementDataType>(code) })
}

/// Whether ONNX Runtime has tensors of this type.
pub(super) fn has_tensors(element: ElementType) -> bool {
    element_code(element).is_ok()
}

fn element_of(code: i32) -> Result<ElementType> {
    let element = match usize::try_from(code - FIRST_REORDERED) {
        Ok(position) => REORDERED.get(position).copied(),
        Err(_) => ElementType::from_id(code.into()),
    };
    element.ok_or_else(|| error!(Runtime, "ONNX Runtime gave a tensor of the unknown element type {code}"))
}

pub(super) fn memory_info(device: Device) -> Result<Owned<sys::OrtMemoryInfo>> {
    let (name, index) = match device {
        Device::Cuda(index) => (c"Cuda", index.into()),
        Device::Cpu | Device::Provider(_) => (c"Cpu", 0),
    };
    let (allocator, memory) = (sys::OrtAllocatorType::OrtDeviceAllocator, sys::OrtMemType::OrtMemTypeDefault);
    // SAFETY: the name is static.
    unsafe { create!(CreateMemoryInfo(name.as_ptr(), allocator, index, memory)) }
}

/// Describes the page-locked host memory of a CUDA device.
pub(super) fn create_pinned_memory_info(device_index: u16) -> Result<Owned<sys::OrtMemoryInfo>> {
    let (allocator, memory) = (sys::OrtAllocatorType::OrtDeviceAllocator, sys::OrtMemType::OrtMemTypeCPUOutput);
    // SAFETY: the name is static.
    unsafe { create!(CreateMemoryInfo(c"CudaPinned".as_ptr(), allocator, device_index.into(), memory)) }
}

/// # Safety
/// `memory_info` must be live.
pub(super) unsafe fn is_host_memory(memory_info: *const sys::OrtMemoryInfo) -> bool {
    let mut device_type = sys::OrtMemoryInfoDeviceType::OrtMemoryInfoDeviceType_CPU;
    // SAFETY: the caller guarantees that `memory_info` is live.
    unsafe { (ort::api().MemoryInfoGetDeviceType)(memory_info, &raw mut device_type) };
    device_type == sys::OrtMemoryInfoDeviceType::OrtMemoryInfoDeviceType_CPU
}

/// Fails unless a session on `device` can read the value where it lies. ONNX Runtime itself would follow any pointer.
pub(super) fn check_device(datum: &Datum<'_>, device: Device) -> Result<()> {
    let place = device_of(datum)?;
    if place != Device::Cpu && place != device {
        bail!(Tensor, "it is on {place}, and the session on {device}; copy it with `to_device`");
    }
    Ok(())
}

fn device_of(datum: &Datum<'_>) -> Result<Device> {
    match datum {
        Datum::Tensor(tensor) => Ok(tensor.device()),
        Datum::Map(map) if [map.keys.device(), map.values.device()] != [Device::Cpu; 2] => {
            bail!(Tensor, "a map is read on the host; copy its keys and values with `to_device(Device::Cpu)`")
        }
        Datum::Map(_) | Datum::Absent => Ok(Device::Cpu),
        Datum::Sequence(items) => {
            let mut places = items.iter().map(device_of).collect::<Result<Vec<_>>>()?;
            places.dedup();
            match places[..] {
                [] => Ok(Device::Cpu),
                [only] => Ok(only),
                [a, b, ..] => {
                    bail!(Tensor, "its items are on {a} and on {b}; copy them to one device with `to_device`")
                }
            }
        }
    }
}

/// A value that points into `datum`, which must outlive it. An absent optional has none.
pub(super) fn lend(datum: &Datum<'_>, kind: Option<&ValueType>) -> Result<Option<Value>> {
    let inner = |kind: Option<&ValueType>| match kind {
        Some(ValueType::Sequence(item) | ValueType::Optional(item)) => Some(ValueType::clone(item)),
        _ => None,
    };
    let (parts, container) = match datum {
        Datum::Absent => return Ok(None),
        Datum::Tensor(tensor) => return lend_tensor(tensor).map(Some),
        _ if matches!(kind, Some(ValueType::Optional(_))) => return lend(datum, inner(kind).as_ref()),
        Datum::Sequence(items) if items.is_empty() => {
            let element = inner(kind).and_then(|item| item.tensor_element());
            let element =
                element.ok_or_else(|| error!(Runtime, "ONNX Runtime takes an empty sequence only of tensors"))?;
            return transfer::empty_sequence(element).map(Some);
        }
        Datum::Sequence(items) => {
            let items = items.iter().filter_map(|item| lend(item, inner(kind).as_ref()).transpose());
            (items.collect::<Result<_>>()?, sys::ONNXType::ONNX_TYPE_SEQUENCE)
        }
        Datum::Map(map) => (vec![lend_tensor(&map.keys)?, lend_tensor(&map.values)?], sys::ONNXType::ONNX_TYPE_MAP),
    };
    let pointers: Vec<*const sys::OrtValue> = parts.iter().map(|part| part.get().cast_const()).collect();
    // SAFETY: the parts are live, and the new value shares or copies what they hold.
    unsafe { create!(CreateValue(pointers.as_ptr(), pointers.len(), container)) }.map(Some)
}

pub(super) fn lend_tensor(tensor: &AnyTensor<'_>) -> Result<Value> {
    let dims: Vec<i64> = tensor.shape().iter().map(|&dim| dim as i64).collect();
    let (code, buffer) = (element_code(tensor.element_type())?, tensor.buffer());
    let Some(strings) = tensor.strings() else {
        let (memory, start) = (memory_info(buffer.device())?, buffer.start().cast());
        // SAFETY: the buffer is as long as the shape needs, and the caller keeps it alive.
        return unsafe {
            create!(CreateTensorWithDataAsOrtValue(memory.get(), start, buffer.len(), dims.as_ptr(), dims.len(), code))
        };
    };
    // SAFETY: each element is resized to the length that is then written. Unlike C strings, this keeps a NUL.
    unsafe {
        let value = create!(CreateTensorAsOrtValue(allocator()?, dims.as_ptr(), dims.len(), code))?;
        for (index, string) in strings.iter().enumerate() {
            let target = query!(GetResizedStringTensorElementBuffer(value.get(), index, string.len()))?;
            ptr::copy_nonoverlapping(string.as_ptr(), target.cast(), string.len());
        }
        Ok(value)
    }
}

/// A host tensor that points into `bytes`, which must outlive every read of it.
pub(super) fn borrow_bytes(element: ElementType, shape: &[usize], bytes: &[u8]) -> Result<Value> {
    let dims: Vec<i64> = shape.iter().map(|&dim| dim as i64).collect();
    let (code, memory, start) = (element_code(element)?, memory_info(Device::Cpu)?, bytes.as_ptr().cast_mut().cast());
    // SAFETY: the pointers are live, and ONNX Runtime checks the length against the shape.
    unsafe {
        create!(CreateTensorWithDataAsOrtValue(memory.get(), start, bytes.len(), dims.as_ptr(), dims.len(), code))
    }
}

/// Takes over a value. `device` is the session's GPU, and `lent` are the inputs, whose memory an output may share.
pub(super) fn adopt(value: Value, device: Device, lent: &[&Buffer<'_>]) -> Result<Datum<'static>> {
    // SAFETY: the value is live, each query suits the type that it has, and the indices are in range.
    unsafe {
        if value.get().is_null() || query!(HasValue(value.get()))? == 0 {
            return Ok(Datum::Absent);
        }
        let part = |index: usize| adopt(create!(GetValue(value.get(), index as i32, allocator()?))?, device, lent);
        match query!(GetValueType(value.get()))? {
            sys::ONNXType::ONNX_TYPE_TENSOR => adopt_tensor(value, device, lent).map(Datum::Tensor),
            sys::ONNXType::ONNX_TYPE_SEQUENCE => {
                (0..query!(GetValueCount(value.get()))?).map(part).collect::<Result<_>>().map(Datum::Sequence)
            }
            sys::ONNXType::ONNX_TYPE_MAP => {
                Ok(Datum::Map(Entries { keys: part(0)?.into_tensor()?, values: part(1)?.into_tensor()? }))
            }
            other => bail!(Runtime, "an output is an {other:?}, which cannot be read; make it dense in the graph"),
        }
    }
}

fn adopt_tensor(value: Value, gpu: Device, lent: &[&Buffer<'_>]) -> Result<AnyTensor<'static>> {
    // SAFETY: the value is a live tensor, and `dims` has its rank. The type is read as a number, since a newer library
    // may know more of them than the enum.
    let (element, shape) = unsafe {
        let (info, mut code) = (create!(GetTensorTypeAndShape(value.get()))?, 0_i32);
        call!(GetTensorElementType(info.get(), (&raw mut code).cast()))?;
        let mut dims = vec![0_i64; query!(GetDimensionsCount(info.get()))?];
        call!(GetDimensions(info.get(), dims.as_mut_ptr(), dims.len()))?;
        (element_of(code)?, dims.into_iter().map(|dim| dim as usize).collect::<Vec<_>>())
    };
    if element == ElementType::String {
        return Ok(Tensor::new(&shape, read_strings(&value, shape.iter().product())?)?.into_any());
    }
    let size = plain_size(element, &shape)?;
    // SAFETY: the value is a live tensor of `size` bytes, which it keeps alive or which an input does during this call.
    // Only memory that no input shares becomes the buffer of the result.
    let buffer = unsafe {
        let start: *mut u8 = query!(GetTensorMutableData(value.get()))?.cast();
        let device = if is_host_memory(query!(GetTensorMemoryInfo(value.get()))?) { Device::Cpu } else { gpu };
        match lent.iter().find(|input| input.device() == device && input.contains(start)) {
            Some(input) => match input.part((start.addr() - input.start().addr()) as u64, size)?.into_shared() {
                Some(shared) => shared,
                // Only host memory can be borrowed.
                None => Buffer::copy_of(std::slice::from_raw_parts(start, size)),
            },
            None => Buffer::owned_by(value, start, size, device, true),
        }
    };
    AnyTensor::from_raw(element, shape, buffer)
}

fn read_strings(value: &Value, count: usize) -> Result<Vec<String>> {
    if count == 0 {
        return Ok(Vec::new());
    }
    // SAFETY: the value is a live tensor of `count` strings, and both buffers have the lengths that are stated.
    let (bytes, mut offsets) = unsafe {
        let (mut bytes, mut offsets) = (vec![0_u8; query!(GetStringTensorDataLength(value.get()))?], vec![0; count]);
        call!(GetStringTensorContent(
            value.get(),
            bytes.as_mut_ptr().cast(),
            bytes.len(),
            offsets.as_mut_ptr(),
            count
        ))?;
        (bytes, offsets)
    };
    offsets.push(bytes.len());
    offsets.windows(2).map(|range| utf8(bytes[range[0]..range[1]].to_vec())).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn on(device: Device) -> AnyTensor<'static> {
        // SAFETY: the buffer has no bytes.
        let buffer = unsafe { Buffer::owned_by((), ptr::null_mut(), 0, device, false) };
        AnyTensor::from_raw(ElementType::F32, vec![0], buffer).unwrap()
    }

    #[test]
    fn no_session_is_given_memory_that_it_cannot_read() {
        let (cpu, gpu) = (Device::Cpu, Device::Cuda(0));
        let sequence = |devices: [Device; 2]| Datum::Sequence(devices.map(|device| on(device).into()).into());
        let cases = [
            (on(cpu).into(), gpu, true),
            (on(gpu).into(), gpu, true),
            (on(gpu).into(), cpu, false),
            (on(Device::Cuda(1)).into(), gpu, false),
            (sequence([gpu, gpu]), gpu, true),
            (sequence([gpu, gpu]), cpu, false),
            (sequence([cpu, gpu]), gpu, false),
            (Datum::Map(Entries { keys: on(cpu), values: on(gpu) }), gpu, false),
        ];
        for (datum, session, is_readable) in cases {
            assert_eq!(check_device(&datum, session).is_ok(), is_readable, "{datum} on {session}");
        }
    }
}
