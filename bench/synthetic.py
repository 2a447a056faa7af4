"""Models that are made to measure how lifting scales."""

import random
from pathlib import Path

import numpy as np
import onnx
from onnx import NodeProto, TensorProto, helper, numpy_helper


def save(path: Path, nodes: list[NodeProto], weights: list[TensorProto], shape: list[int]) -> Path:
    ends = [helper.make_tensor_value_info(name, TensorProto.FLOAT, shape) for name in ("v0", nodes[-1].output[0])]
    graph = helper.make_graph(nodes, "graph", ends[:1], ends[1:], weights)
    onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 18)], ir_version=8), path)
    return path


def irregular(path: Path, count: int) -> Path:
    """A chain of random operators that also read earlier values and weights. Nothing in it folds into a loop."""
    choose = random.Random(0)
    nodes, weights = [], []
    for index in range(count):
        operator = choose.choice(["Add", "Sub", "Mul", "Max", "Relu", "Tanh", "MatMul"])
        inputs = [f"v{index}"]
        if operator == "MatMul":
            weights.append(numpy_helper.from_array(np.eye(2, dtype=np.float32), f"weight_{index}"))
            inputs.append(weights[-1].name)
        elif operator not in ("Relu", "Tanh"):
            inputs.append(f"v{max(0, index - choose.randrange(1, 5))}")
        nodes.append(helper.make_node(operator, inputs, [f"v{index + 1}"]))
    return save(path, nodes, weights, [2, 2])


def external(path: Path, size: int) -> Path:
    """Twelve weights that fill a sparse data file of this many bytes."""
    data, each = path.with_suffix(".data"), size // 12
    with data.open("wb") as file:
        file.truncate(size)
    weights = []
    for index in range(12):
        weight = TensorProto(name=f"layers.{index}.bias", data_type=TensorProto.FLOAT, dims=[each // 4])
        weight.data_location = TensorProto.EXTERNAL
        weight.external_data.add(key="location", value=data.name)
        weight.external_data.add(key="offset", value=str(index * each))
        weights.append(weight)
    nodes = [helper.make_node("Add", [f"v{index}", w.name], [f"v{index + 1}"]) for index, w in enumerate(weights)]
    return save(path, nodes, weights, [each // 4])
