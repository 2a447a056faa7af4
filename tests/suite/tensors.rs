//! Tensors, data streams and tensor files. The Python tests hold the files against NumPy and `safetensors`.

use std::fs;

use onnx_lift::{
    AnyTensor, DataStream, Shape,
    prelude::*,
    tensor_file::{self, vespa},
};

use crate::support::{Scratch, assert_fails};

#[test]
fn counts_types_and_indices_are_checked() -> Result<()> {
    assert_fails(Tensor::new([2, 2], vec![1, 2, 3]), &["needs 4 elements", "3 were given"]);
    assert_fails(Tensor::full([usize::MAX, 2], 0_u8), &["too large"]);
    assert_fails(AnyTensor::from_bytes(ElementType::I4, [3], &[0]), &["needs 2 bytes"]);
    assert_fails(AnyTensor::from_bytes(ElementType::Bool, [1], &[2]), &["0 or 1"]);
    let tensor = AnyTensor::from_bytes(ElementType::F16, [1, 1], &[0, 0x3C])?;
    assert_fails(tensor.clone().into_typed::<f32>(), &["expected f32", "f16[1, 1]"]);
    let tensor = tensor.into_typed::<f16>()?;
    assert_eq!(*tensor.get([0, 0])?, f16::ONE);
    assert_fails(tensor.get([0, 1]), &["outside the shape"]);
    assert_fails(tensor.view_at::<f32>(0, [1]), &["4 bytes", "2 bytes"]);
    assert_fails(Tensor::from(vec![0.0_f32; 2]).view_at::<f32>(1, [1]), &["not aligned"]);
    Ok(())
}

#[test]
fn every_element_type_is_found_by_id_and_name() {
    for &element in ElementType::ALL {
        assert_eq!(
            [ElementType::from_id(element.id().into()), ElementType::from_name(element.name())],
            [Some(element); 2]
        );
    }
    assert_eq!([ElementType::from_id(0), ElementType::from_id(99), ElementType::from_name("float128")], [None; 3]);
}

#[test]
fn writing_never_shows_through_a_clone_or_a_borrow() -> Result<()> {
    let data = [1, 2];
    let borrowed = Tensor::from(&data[..]);
    let mut written = borrowed.clone();
    *written.get_mut([0])? = 9;
    let shared = written.clone();
    *written.get_mut([1])? = 8;
    assert_eq!([borrowed.as_slice()?, shared.as_slice()?, written.as_slice()?], [[1, 2], [9, 2], [9, 8]]);
    Ok(())
}

#[test]
fn a_large_tensor_displays_short() {
    assert_eq!(
        Tensor::from((0..1000).collect::<Vec<i32>>()).to_string(),
        "i32[1000] [0, 1, 2, 3, ..., 996, 997, 998, 999]"
    );
}

#[cfg(feature = "ndarray")]
#[test]
fn ndarray_converts_both_ways_without_a_copy() -> Result<()> {
    let array = ndarray::array![[1, 2, 3], [4, 5, 6]];
    let start = array.as_ptr();
    assert_eq!(Tensor::from(array.view()).as_slice()?.as_ptr(), start);
    assert_eq!(Tensor::from(array.t()).as_slice()?, [1, 4, 2, 5, 3, 6]);
    let mut tensor = Tensor::from(array);
    tensor.array_view_mut()?.slice_mut(ndarray::s![.., 1]).fill(0);
    let back = tensor.into_array()?;
    assert_eq!((back.as_ptr(), back.as_slice()), (start, Some(&[1, 0, 3, 4, 0, 6][..])));
    Ok(())
}

#[test]
fn a_stream_reads_in_order_and_gives_both_sizes_at_its_end() -> Result<()> {
    let bytes = [&[7][..], &1.5_f32.to_le_bytes(), &[0; 3]].concat();
    let mut stream = DataStream::new(&bytes);
    assert_eq!((stream.read::<u8>([])?.into_vec()?, stream.read::<f32>([1])?.into_vec()?), (vec![7], vec![1.5]));
    assert_fails(stream.read::<f64>([2]), &["16 bytes at offset 5", "has 8 bytes"]);
    assert_eq!(stream.position(), 5);
    Ok(())
}

#[test]
fn vespa_files_match_the_format_byte_for_byte() -> Result<()> {
    let hex = |text: &str| {
        text.replace(' ', "")
            .as_bytes()
            .chunks(2)
            .map(|pair| u8::from_str_radix(str::from_utf8(pair).unwrap(), 16).unwrap())
            .collect::<Vec<_>>()
    };
    let cases = [
        (Tensor::new([2, 1], vec![2.0_f32, 3.0])?.into_any(), "06 01 02 02 78 79 02 01 7A 01 40000000 40400000"),
        (
            Tensor::new([2, 1], vec![2.0_f64, 3.0])?.into_any(),
            "02 02 02 78 79 02 01 7A 01 4000000000000000 4008000000000000",
        ),
        (
            Tensor::new([2, 1], vec![bf16::from_f32(2.0), bf16::from_f32(3.0)])?.into_any(),
            "06 02 02 02 78 79 02 01 7A 01 4000 4040",
        ),
        (Tensor::new([2, 1], vec![2_i8, -3])?.into_any(), "06 03 02 02 78 79 02 01 7A 01 02 FD"),
    ];
    for (tensor, bytes) in cases {
        assert_eq!(vespa::encode(&tensor, &["xy", "z"].into())?, hex(bytes));
        assert_eq!(vespa::decode(&hex(bytes), &Shape::ANY)?.to_string(), tensor.to_string());
    }
    // The cells follow the dimensions sorted by name.
    let (tensor, shape) = (Tensor::new([2, 3], vec![1_i8, 2, 3, 4, 5, 6])?.into_any(), Shape::from(["d2", "d10"]));
    let encoded = vespa::encode(&tensor, &shape)?;
    assert!(encoded.ends_with(&[1, 4, 2, 5, 3, 6]));
    assert_eq!(vespa::decode(&encoded, &shape)?.to_string(), tensor.to_string());
    Ok(())
}

#[test]
fn damaged_tensor_files_never_panic_and_a_claimed_size_is_checked() -> Result<()> {
    let (scratch, mut random) = (Scratch::new(), fastrand::Rng::with_seed(0));
    for ending in ["npy", "npz", "safetensors", "pb", "vespa"] {
        let name = format!("x.{ending}");
        scratch.put(&name, &Tensor::full([3, 200], 1.0_f32)?);
        let whole = fs::read(scratch.path(&name))?;
        scratch.write(&name, &whole[..whole.len() - 30]);
        assert_fails(tensor_file::read_all(scratch.path(&name)), &[&name]);
        for _ in 0..400 {
            let mut bytes = whole.clone();
            bytes[random.usize(..whole.len().min(140))] = [random.u8(..), b'9'][random.usize(..2)];
            scratch.write(&name, bytes);
            let read = tensor_file::read_all(scratch.path(&name)).unwrap_or_default();
            assert!(read.iter().all(|(_, tensor)| tensor.bytes().map_or(0, <[u8]>::len) <= 2400));
        }
    }
    Ok(())
}

#[test]
fn safetensors_four_bit_floats_are_read() {
    let (scratch, header) = (Scratch::new(), r#"{"w":{"dtype":"F4","shape":[2,2],"data_offsets":[0,2]}}"#);
    scratch.write("w.safetensors", [&(header.len() as u64).to_le_bytes(), header.as_bytes(), &[0x21, 0xF7]].concat());
    assert_eq!(scratch.get::<F4E2M1>("w.safetensors").to_string(), "F4E2M1[2, 2] [[0.5, 1.0], [6.0, -6.0]]");
}
