"""NumPy, `safetensors` and `onnx` read what onnx-lift writes, and the other way round."""

import numpy as np
import onnx
import onnxruntime
import pytest
import safetensors.numpy
from onnx import TensorProto, helper, numpy_helper

NUMBERS = [
    "bool",
    "int8",
    "uint8",
    "int16",
    "uint16",
    "int32",
    "uint32",
    "int64",
    "uint64",
    "float16",
    "float32",
    "float64",
]


def save_model(path, nodes, inputs, outputs, weights=(), opset=21):
    graph = helper.make_graph(nodes, "graph", inputs, outputs, weights, doc_string="About the graph.")
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", opset)], ir_version=10)
    onnx.save(model, path)


@pytest.fixture
def arrays(tmp_path, onnx_lift):
    """An array of each type, and a lifted model that returns each one's copy under its name and `_out`."""
    made = {name: (np.arange(24).reshape(2, 3, 4) * 37 % 101).astype(name) for name in NUMBERS}
    made |= {
        "scalar": np.array(1.5, np.float32),
        "empty": np.zeros((0, 2), np.int64),
        "text": np.array([["é", ""], ["two words", "x"]]),
    }

    def ports(suffix):
        kind = {
            name: TensorProto.STRING if name == "text" else helper.np_dtype_to_tensor_dtype(a.dtype)
            for name, a in made.items()
        }
        return [helper.make_tensor_value_info(name + suffix, kind[name], array.shape) for name, array in made.items()]

    save_model(
        tmp_path / "model.onnx",
        [helper.make_node("Identity", [n], [f"{n}_out"]) for n in made],
        ports(""),
        ports("_out"),
    )
    onnx_lift("model.onnx -o model.rs")
    (tmp_path / "in").mkdir()
    return made


def assert_same(found, expected):
    assert (found.shape, found.dtype.kind, found.tolist()) == (expected.shape, expected.dtype.kind, expected.tolist())
    assert expected.dtype.kind == "U" or found.dtype == expected.dtype


@pytest.mark.parametrize(("order", "byte_order"), [("C", "<"), ("F", "<"), ("C", ">"), ("F", ">")])
def test_npy_in_either_order_and_byte_order(tmp_path, onnx_lift, arrays, order, byte_order):
    for name, array in arrays.items():
        np.save(tmp_path / "in" / name, array.astype(array.dtype.newbyteorder(byte_order), order=order))
    onnx_lift("run model.rs --inputs in --outputs out")
    for name, array in arrays.items():
        assert_same(np.load(tmp_path / f"out/{name}_out.npy"), array)


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
def test_npz(tmp_path, onnx_lift, arrays, save):
    save(tmp_path / "in.npz", **arrays)
    onnx_lift("run model.rs --inputs in.npz --outputs out --format npz")
    for name, array in arrays.items():
        assert_same(np.load(tmp_path / f"out/{name}_out.npz")[f"{name}_out"], array)


def test_safetensors(tmp_path, onnx_lift, arrays):
    np.save(tmp_path / "in/text", arrays.pop("text"))
    safetensors.numpy.save_file(arrays, tmp_path / "in/rest.safetensors")
    onnx_lift("run model.rs --inputs in --outputs out --format safetensors")
    for name, array in arrays.items():
        assert_same(safetensors.numpy.load_file(tmp_path / f"out/{name}_out.safetensors")[f"{name}_out"], array)


def test_weights_tuned_in_python_load_and_the_export_passes_the_checker(tmp_path, onnx_lift):
    x, y = (helper.make_tensor_value_info(name, TensorProto.FLOAT, ["batch", 32]) for name in "xy")
    weight = numpy_helper.from_array(np.eye(32, dtype=np.float32), "onnx::MatMul_7")
    save_model(
        tmp_path / "model.onnx",
        [helper.make_node("MatMul", ["x", weight.name], ["y"], "/dense/MatMul")],
        [x],
        [y],
        [weight],
    )
    onnx_lift("model.onnx -o model.rs --weights model.safetensors")
    (tmp_path / "model.onnx").unlink()
    weights = safetensors.numpy.load_file(tmp_path / "model.safetensors")
    safetensors.numpy.save_file({name: 3 * array for name, array in weights.items()}, tmp_path / "tuned.safetensors")

    for flag in ("--model", "--override"):
        onnx_lift(f"export model.rs -o export.onnx {flag} tuned.safetensors")
        onnx.checker.check_model(tmp_path / "export.onnx", full_check=True)
        ones = np.ones((2, 32), np.float32)
        assert_same(onnxruntime.InferenceSession(tmp_path / "export.onnx").run(None, {"x": ones})[0], 3 * ones)
    assert onnx.load(tmp_path / "export.onnx").graph.doc_string == "About the graph."


@pytest.mark.parametrize("raw", [True, False])
def test_weights_of_every_element_type_survive_safetensors_and_an_export(tmp_path, onnx_lift, raw):
    weights = []
    for name, kind in TensorProto.DataType.items():
        if kind not in (TensorProto.UNDEFINED, TensorProto.STRING):
            array = (np.arange(21) % 2 + (name == "FLOAT8E8M0")).astype(helper.tensor_dtype_to_np_dtype(kind))
            weights.append(numpy_helper.from_array(array, name) if raw else helper.make_tensor(name, kind, [21], array))
    weights.append(helper.make_tensor("STRING", TensorProto.STRING, [21], [b"a\0b"] * 21))
    outputs = [helper.make_tensor_value_info(weight.name, weight.data_type, [21]) for weight in weights]
    save_model(tmp_path / "model.onnx", [], [], outputs, weights)
    onnx_lift("model.onnx -o model.rs --weights model.safetensors")
    onnx_lift("export model.rs -o export.onnx")
    exported = {weight.name: weight for weight in onnx.load(tmp_path / "export.onnx").graph.initializer}
    for weight in weights:
        assert numpy_helper.to_array(exported[weight.name]).tolist() == numpy_helper.to_array(weight).tolist(), (
            weight.name
        )
