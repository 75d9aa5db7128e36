"""The package as users get it: installed in a fresh environment, far from the checkout."""

import subprocess
import sys
import venv
import zipfile
from pathlib import Path

import onnx
import pytest

from support import normal
from support.models import Model

ROOT = Path(__file__).parent.parent

PROGRAM = """
import numpy as np, onnx, tensmith as ts
assert "site-packages" in ts.__file__
x = np.ones((3, 40), np.float32)
weights = onnx.numpy_helper.to_array(onnx.load("model.onnx").graph.initializer[0])
np.testing.assert_allclose(ts.compile("model.onnx")(x), np.maximum(x @ weights, 0), atol=1e-4)
"""


def build_wheel(folder):
    command = [sys.executable, "-m", "pip", "wheel", "-q", "--no-deps", "-w", folder, ROOT]
    subprocess.run(command, check=True)
    (wheel,) = folder.glob("tensmith-*-py3-none-any.whl")
    files = [Path(name) for name in zipfile.ZipFile(wheel).namelist() if ".dist-info/" not in name]
    assert {file.suffix for file in files} == {".py", ".typed", ".html", ".css"}
    return wheel


@pytest.mark.wheel
@pytest.mark.parametrize("source", ["wheel", "git"])
def test_an_installed_package_runs_a_model_with_no_compiler(tmp_path, source):
    requirement = build_wheel(tmp_path) if source == "wheel" else f"git+{ROOT.as_uri()}"
    venv.create(tmp_path / "env", with_pip=True)
    python = tmp_path / "env/bin/python"
    subprocess.run([python, "-m", "pip", "install", "-q", "--no-compile", requirement], check=True)

    m = Model()
    y = m.Relu(m.MatMul(m.input("x", ["n", 40]), normal(40, 50)))
    onnx.save(m.finish(y), tmp_path / "model.onnx")
    subprocess.run([python, "-c", PROGRAM], check=True, cwd=tmp_path, env={"PATH": ""})
    command = [tmp_path / "env/bin/tensmith", "explain", "model.onnx", "-o", "report.html"]
    subprocess.run(command, check=True, cwd=tmp_path, env={"PATH": "", "TENSMITH_CACHE_MB": "0"})
    assert "MatMul + Relu" in (tmp_path / "report.html").read_text()


def test_importing_loads_no_front_end():
    heavy = {"onnx", "torch", "ml_dtypes", "jinja2", "rich", "typer"}
    program = f"import sys, tensmith; assert not {heavy} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", program], check=True)
