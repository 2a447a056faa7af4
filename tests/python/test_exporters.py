"""Holds the lifts of real exports from PyTorch to their golden files, which `UPDATE_GOLDEN=1` rewrites."""

import os
import shutil
import subprocess

import pytest

from conftest import ROOT

NAMES = [
    f"{model}_{exporter}" for model in ("encoder", "decoder", "conv_net") for exporter in ("torchscript", "dynamo")
]

pytestmark = pytest.mark.skipif(
    not shutil.which("micromamba") and "CI" not in os.environ, reason="PyTorch is installed with micromamba"
)


@pytest.fixture(scope="module")
def exports(tmp_path_factory):
    folder = tmp_path_factory.mktemp("exports")
    # The golden files come from other weights than they are checked with, so a source that depends on them fails.
    seed = "0" if "UPDATE_GOLDEN" in os.environ else "1"
    command = [ROOT / "scripts/torch-python", ROOT / "tests/python/torch_models/export.py", folder, seed]
    done = subprocess.run(command, capture_output=True, text=True, timeout=3600)
    assert done.returncode == 0, done.stdout + done.stderr
    return folder


@pytest.fixture(params=NAMES)
def name(request, exports, tmp_path):
    """Puts an export and its inputs into the test's folder."""
    shutil.copytree(exports / request.param, tmp_path, dirs_exist_ok=True)
    return request.param


def test_an_export_lifts_to_its_golden_file(name, onnx_lift):
    source, golden = onnx_lift("model.onnx"), ROOT / f"tests/golden/exporters/{name}.rs"
    if "UPDATE_GOLDEN" in os.environ:
        golden.write_text(source)
    assert source == golden.read_text(), "if the change is meant, set UPDATE_GOLDEN=1"


def test_the_source_of_an_export_computes_what_the_export_does(name, onnx_lift, tmp_path):
    inputs = " ".join(f"-i {file.stem}={file.name}" for file in tmp_path.glob("*.npy"))
    assert "1 passed" in onnx_lift(f"verify model.onnx {inputs}")
