"""Holds the shapes that `inspect --json` infers against those that ONNX Runtime computes."""

import json
import re
import warnings

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx.backend.test.case.node import collect_testcases

FUNCTIONS = {"max": max, "min": min, "broadcast": lambda a, b: b if a == 1 else a}


def seen_shapes(model, feeds):
    """The shape of each tensor that a node of the main graph gives in a run."""
    model = onnx.ModelProto.FromString(model.SerializeToString())
    del model.graph.output[:]
    names = [name for node in model.graph.node for name in node.output if name]
    model.graph.output.extend(onnx.ValueInfoProto(name=name) for name in names)
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.log_severity_level = 4
    options.intra_op_num_threads = 1
    values = onnxruntime.InferenceSession(model.SerializeToString(), options).run(names, feeds)
    return {name: value.shape for name, value in zip(names, values, strict=True) if isinstance(value, np.ndarray)}


def open_sizes(model, feeds):
    sizes = {}
    for port in model.graph.input:
        if port.name in feeds:
            for axis, dim in enumerate(port.type.tensor_type.shape.dim):
                sizes[dim.dim_param or f"{port.name}.shape[{axis}]"] = np.shape(feeds[port.name])[axis]
    return sizes


def evaluate(size, sizes):
    if not isinstance(size, str):
        return size
    names = "|".join(rf"(?<!\w){re.escape(name)}(?!\w)" for name in sorted(sizes, key=len, reverse=True))
    return eval(re.sub(names, lambda name: str(sizes[name[0]]), size), FUNCTIONS)


def wrong_shapes(inferred, seen, sizes):
    wrong = []
    for name, shape in seen.items():
        if inferred[name] is not None:
            numbers = [evaluate(size, sizes) for size in inferred[name]]
            if len(numbers) != len(shape) or any(a not in (None, b) for a, b in zip(numbers, shape, strict=True)):
                wrong.append(f"{name}: {inferred[name]} is {numbers}, and the run gave {shape}")
    return wrong


def variants(case):
    """The case with its small inputs stored, so that their values are known; and that with every size open."""
    model = onnx.ModelProto.FromString(case.model.SerializeToString())
    feeds = {port.name: value for port, value in zip(model.graph.input, case.data_sets[0][0], strict=False)}
    if not all(isinstance(value, np.ndarray | np.generic) for value in feeds.values()):
        return
    feeds = {name: np.asarray(value) for name, value in feeds.items()}
    for port in list(model.graph.input)[1:]:
        if feeds[port.name].size <= 16 and feeds[port.name].ndim <= 1:
            model.graph.initializer.append(onnx.numpy_helper.from_array(feeds.pop(port.name), port.name))
            model.graph.input.remove(port)
    yield model, feeds
    for position, port in enumerate(model.graph.input):
        for axis, dim in enumerate(port.type.tensor_type.shape.dim):
            dim.dim_param = f"d{position}_{axis}"
    yield model, feeds


@pytest.fixture(scope="module")
def cases():
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return collect_testcases()


def test_no_size_in_the_operator_suite_is_inferred_wrongly(onnx_lift, tmp_path, cases):
    wrong, ranks, known = [], 0, 0
    for case in cases:
        for model, feeds in variants(case):
            try:
                seen = seen_shapes(model, feeds)
            except Exception:
                break
            onnx.save(model, tmp_path / "model.onnx")
            report = json.loads(onnx_lift("inspect model.onnx --json"))
            inferred = report["shapes"]
            faults = wrong_shapes(inferred, seen, open_sizes(model, feeds)) + report["conflicts"]
            wrong += [f"{case.name}: {fault}" for fault in faults]
            ranks += len(seen)
            known += sum(inferred[name] is not None for name in seen)
    assert not wrong, "\n".join(wrong)
    assert ranks > 10_000 and known > 0.9 * ranks, (known, ranks)
