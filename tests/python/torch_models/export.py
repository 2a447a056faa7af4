"""Exports each model with both of PyTorch's exporters: `export.py FOLDER SEED`.

It writes `FOLDER/MODEL_EXPORTER/model.onnx`, with an `.npy` file for each input. A model's `example` gives each input
with its open axes, and the open axes of each output. A model's sizes all differ, so that a lift cannot confuse two.
"""

import inspect
import sys
from pathlib import Path

import numpy as np
import torch

from conv_net import ConvNet
from decoder import Decoder
from encoder import Encoder

MODELS = {"encoder": Encoder, "decoder": Decoder, "conv_net": ConvNet}


def randomised(model):
    """Exporters merge equal weights and drop zeros and ones, and a trained model has none of those."""
    for tensor in model.state_dict().values():
        if tensor.is_floating_point() and tensor.ndim == 1:
            tensor += 0.1 * torch.rand_like(tensor)
    return model.eval()


def export(model, folder, dynamo):
    inputs, outputs = model.example()
    tensors, axes = zip(*inputs.values(), strict=True)
    if dynamo:
        # The axes of a `*cache` parameter are one entry.
        named = inspect.getfullargspec(model.forward).args[1:]
        rest = axes[len(named) :]
        options = {"dynamic_shapes": (*axes[: len(named)], *([rest] if rest else []))}
    else:
        options = {"dynamic_axes": dict(zip(inputs, axes, strict=True)) | outputs}
    folder.mkdir()
    names = {"input_names": list(inputs), "output_names": list(outputs)}
    torch.onnx.export(model, tensors, folder / "model.onnx", dynamo=dynamo, verbose=False, **names, **options)
    for name, tensor in zip(inputs, tensors, strict=True):
        np.save(folder / f"{name}.npy", tensor.numpy())


if __name__ == "__main__":
    torch.manual_seed(int(sys.argv[2]))
    for name, model in MODELS.items():
        for exporter in ("torchscript", "dynamo"):
            export(randomised(model()), Path(sys.argv[1], f"{name}_{exporter}"), dynamo=exporter == "dynamo")
