"""A call keeps its meaning when another call raises the graph's opset, or it is refused."""

import re

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import TensorProto, defs, helper, numpy_helper
from onnx.reference import ReferenceEvaluator

from conftest import ROOT

ML = {"LabelEncoder", "TreeEnsembleClassifier", "TreeEnsembleRegressor"}
X = np.random.default_rng(0).standard_normal((2, 3, 4, 4)).astype(np.float32)
ONES = np.ones(3, np.float32)
BATCH = [X, ONES, ONES, ONES, ONES]
RECURRENT = [X[0], X[:1, 0, :3], X[:1, 0, :3, :1]]
FNUZ = TensorProto.FLOAT8E4M3FNUZ
STEP = helper.make_graph(
    [helper.make_node("Neg", ["row"], ["out"])],
    "step",
    [helper.make_tensor_value_info("row", TensorProto.FLOAT, None)],
    [helper.make_tensor_value_info("out", TensorProto.FLOAT, None)],
)
REFUSED = None


def softmax(x):
    rows = np.exp(x.reshape(len(x), -1))
    return (rows / rows.sum(1, keepdims=True)).reshape(x.shape)


def hardmax(x):
    rows = x.reshape(len(x), -1)
    return (rows == rows.max(1, keepdims=True)).astype(x.dtype).reshape(x.shape)


def as_before(model, feed):
    return run(model, feed)


def as_at(opset):
    """For a version that nothing runs: the same node at the next one that ONNX Runtime has."""

    def expected(model, feed):
        model.opset_import[0].version = opset
        return run(model, feed)

    return expected


# The operator, the version that changed it, its inputs, attributes and number of outputs, and what it must give.
CASES = [
    ("BatchNormalization", 7, BATCH, {"is_test": 1}, 1, (X - 1) / np.sqrt(1 + 1e-5) + 1),
    ("BatchNormalization", 7, BATCH, {}, 1, REFUSED),
    ("BatchNormalization", 14, BATCH, {}, 1, as_before),
    ("BatchNormalization", 14, BATCH, {}, 3, REFUSED),
    ("Cast", 6, [X], {"to": "FLOAT"}, 1, REFUSED),
    ("Cast", 24, [X], {"to": TensorProto.INT32}, 1, as_before),
    ("Cast", 24, [X], {"to": FNUZ}, 1, REFUSED),
    ("CastLike", 24, [X, np.zeros(1, helper.tensor_dtype_to_np_dtype(FNUZ))], {}, 1, REFUSED),
    ("Concat", 4, [X, X], {}, 1, np.concatenate([X, X], 1)),
    ("Dropout", 7, [X], {"is_test": 1}, 1, X),
    ("Dropout", 7, [X], {}, 1, REFUSED),
    ("Dropout", 10, [X], {}, 2, REFUSED),
    ("GlobalLpPool", 2, [X], {}, 1, REFUSED),
    ("GridSample", 20, [X, X[..., :2]], {}, 1, REFUSED),
    ("GroupNormalization", 21, [X, ONES[:1], ONES[:1]], {"num_groups": 1}, 1, REFUSED),
    ("GRU", 3, RECURRENT, {"hidden_size": 1}, 2, as_at(7)),
    ("HammingWindow", 29, [np.array(10)], {}, 1, as_before),
    ("Hardmax", 13, [X], {}, 1, hardmax(X)),
    ("LabelEncoder", 2, [np.array([0])], {"classes_strings": ["a"]}, 1, REFUSED),
    ("LogSoftmax", 13, [X], {}, 1, np.log(softmax(X))),
    ("LpPool", 2, [X], {"kernel_shape": [2, 2]}, 1, REFUSED),
    ("Pad", 2, [X], {"paddings": [0] * 8}, 1, REFUSED),
    ("PRelu", 7, [X, ONES], {}, 1, REFUSED),
    ("Resize", 11, [X, np.float32([1, 1, 0.7, 1.2])], {}, 1, as_before),
    ("Resize", 11, [X, np.float32([1, 1, 0.7, 2.5])], {"mode": "linear"}, 1, as_before),
    ("RoiAlign", 16, [X, np.float32([[0, 0, 2, 3]]), np.array([1])], {"output_height": 2}, 1, as_before),
    ("Scan", 9, [None, X], {"num_scan_inputs": 1, "body": STEP}, 1, REFUSED),
    ("Scatter", 11, [ONES, np.array([0]), 2 * ONES[:1]], {}, 1, as_before),
    ("Softmax", 13, [X], {}, 1, softmax(X)),
    ("Softmax", 13, [X[:, :, :0]], {}, 1, X[:, :, :0]),
    ("Softmax", 13, [X[:, :0]], {"axis": 2}, 1, X[:, :0]),
    ("Split", 2, [ONES, ONES[:2]], {}, 2, REFUSED),
    ("Split", 18, [X], {}, 2, as_before),
    ("Split", 18, [ONES, np.array([1, 2])], {}, 2, as_before),
    ("Tile", 6, [X, ONES[:1], ONES[:1]], {}, 1, REFUSED),
    ("TreeEnsembleClassifier", 5, [X[0, 0]], {"classlabels_int64s": [0]}, 2, REFUSED),
    ("TreeEnsembleRegressor", 5, [X[0, 0]], {}, 1, REFUSED),
    ("Upsample", 7, [X], {"height_scale": 2.0, "width_scale": 2.0}, 1, REFUSED),
    ("Upsample", 10, [X, np.float32([1, 1, 1.5, 2])], {}, 1, as_before),
]


def run(model, feed):
    """The first output. ONNX Runtime does not run the newest opset, so the reference stands in there."""
    if model.opset_import[0].version == defs.onnx_opset_version():
        return ReferenceEvaluator(model).run(None, feed)[0]
    return onnxruntime.InferenceSession(model.SerializeToString()).run(None, feed)[0]


def one_node(name, version, inputs, attributes, outputs):
    feed = {f"in_{slot}x": value for slot, value in enumerate(inputs) if value is not None}
    names = ["" if value is None else f"in_{slot}x" for slot, value in enumerate(inputs)]
    results = [f"out_{slot}x" for slot in range(outputs)]
    domain = "ai.onnx.ml" if name in ML else ""
    node = helper.make_node(name, names, results, domain=domain, **attributes)
    kinds = {key: numpy_helper.from_array(value).data_type for key, value in feed.items()}
    ports = [helper.make_tensor_value_info(key, kinds[key], value.shape) for key, value in feed.items()]
    graph = helper.make_graph([node], "graph", ports, [onnx.ValueInfoProto(name=result) for result in results])
    return helper.make_model(graph, opset_imports=[helper.make_opsetid(domain, version)], ir_version=10), feed


@pytest.mark.parametrize("case", CASES, ids=lambda case: f"{case[0]}-{case[1]}")
def test_a_row_keeps_the_meaning_or_refuses(onnx_lift, tmp_path, case):
    name, since, inputs, attributes, outputs, expected = case
    model, feed = one_node(name, since - 1, inputs, attributes, outputs)
    onnx.save(model, tmp_path / "model.onnx")
    domain = "ai.onnx.ml" if name in ML else "ai.onnx"
    source, opset = onnx_lift("model.onnx"), f'("{domain}", {since - 1})'
    assert opset in source
    (tmp_path / "model.rs").write_text(source.replace(opset, f'("{domain}", {max(since, 1 if name in ML else 7)})'))
    if expected is REFUSED:
        with pytest.raises(AssertionError, match=rf"model.rs:\d+:\d+: {name}: .* means something else"):
            onnx_lift("export model.rs -o newer.onnx")
        return
    onnx_lift("export model.rs -o newer.onnx")
    found = run(onnx.load(tmp_path / "newer.onnx"), feed)
    np.testing.assert_allclose(
        found, expected(model, feed) if callable(expected) else expected, 1e-5, 1e-6, strict=False
    )


def test_every_row_is_a_version_of_onnx_and_has_a_case():
    source = (ROOT / "src/trace/upgrade.rs").read_text()
    rows = {(name, int(since)) for name, since in re.findall(r'\("(\w+)", (\d+), Change::', source)}
    schemas = defs.get_all_schemas_with_history()
    assert rows == {case[:2] for case in CASES}
    assert rows <= {(schema.name, schema.since_version) for schema in schemas}
    assert rows >= {(schema.name, schema.since_version) for schema in schemas if schema.deprecated} - {
        ("GroupNormalization", 18)  # It is deprecated as a whole, and its row is the version that replaces it.
    }
    # A newer ONNX needs its changelog read, and then this sentence changed.
    assert f"up to opset {defs.onnx_opset_version()} and `ai.onnx.ml` {defs.onnx_ml_opset_version()}." in source
