//! Compiles `proto/onnx.proto`. The result is committed, since the compiler would be a third of every user's first build.

use std::{error::Error, fs};

use protox::prost_reflect::prost_types::{DescriptorProto, field_descriptor_proto::Type};

const GENERATED: &str = "src/graph/proto/generated.rs";

#[test]
fn the_committed_messages_are_those_of_the_schema() -> Result<(), Box<dyn Error>> {
    let mut files = protox::compile(["onnx.proto"], ["proto"])?;
    let messages = &mut files.file[0].message_type;
    messages.iter_mut().for_each(read_text_as_bytes);

    // `TensorProto` is a hand-written wrapper that leaves packed floats in the mapping; this is what it wraps.
    let mut fields = messages.iter().find(|message| message.name() == "TensorProto").ok_or("no TensorProto")?.clone();
    fields.name = Some("TensorFields".into());
    for field in fields.field.iter_mut().filter(|field| field.r#type() == Type::Enum) {
        field.type_name = Some(".onnx.TensorFields.DataLocation".into());
    }
    messages.push(fields);
    files.file[0].source_code_info = None;

    let folder = tempfile::tempdir()?;
    prost_build::Config::new()
        .out_dir(folder.path())
        .bytes(["."])
        .boxed(".onnx.AttributeProto.t")
        .boxed(".onnx.AttributeProto.g")
        .boxed(".onnx.AttributeProto.tp")
        .boxed(".onnx.AttributeProto.sparse_tensor")
        .extern_path(".onnx.TensorProto", "crate::graph::proto::TensorProto")
        .compile_fds(files)?;
    let messages = fs::read_to_string(folder.path().join("onnx.rs"))?;
    if std::env::var_os("UPDATE_GOLDEN").is_some() {
        fs::write(GENERATED, &messages)?;
    }
    assert!(fs::read_to_string(GENERATED)?.lines().eq(messages.lines()), "run the tests with UPDATE_GOLDEN=1");
    Ok(())
}

/// ONNX Runtime accepts names that are not UTF-8, and bytes also decode without a copy.
fn read_text_as_bytes(message: &mut DescriptorProto) {
    for field in message.field.iter_mut().filter(|field| field.r#type() == Type::String) {
        field.set_type(Type::Bytes);
    }
    message.nested_type.iter_mut().for_each(read_text_as_bytes);
}
