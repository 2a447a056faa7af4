import os
import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]


@pytest.fixture
def onnx_lift(tmp_path):
    """Runs the command that `cargo build` made, in the test's folder."""
    program = Path(os.environ.get("CARGO_TARGET_DIR", ROOT / "target")).resolve() / "debug/onnx-lift"

    def run(arguments):
        done = subprocess.run([program, *arguments.split()], cwd=tmp_path, capture_output=True, text=True, timeout=3600)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    return run
