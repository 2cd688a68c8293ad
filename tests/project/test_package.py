"""The distribution, away from the checkout."""

import json
import os
import re
import subprocess
import sys
import tomllib
import venv
import zipfile
from dataclasses import asdict

import numpy as np
import pytest

import mxu
from mxu.spec.boards import preset_named
from tests.support.cores import SMALL
from tests.support.paths import ROOT


def run(*command, folder):
    outside = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    done = subprocess.run(
        command, cwd=folder, env=outside, capture_output=True, text=True, timeout=7200
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    folder = tmp_path_factory.mktemp("dist")
    run(sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", folder, folder=ROOT)
    (path,) = folder.glob("*.whl")
    return path


def test_the_wheel_holds_every_file_of_the_packages(wheel):
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())
    packages = [ROOT / name for name in project["tool"]["mypy"]["mypy_path"].split(":")]
    expected = {
        path.relative_to(folder).as_posix()
        for folder in packages
        for path in folder.rglob("[!.]*")
        if path.is_file() and "__pycache__" not in path.parts
    }
    assert {"mxu_sim/verilated/core.cpp", "mxu_hw/export/mxu_driver.c", "mxu/py.typed"} < expected
    with zipfile.ZipFile(wheel) as archive:
        assert {name for name in archive.namelist() if ".dist-info/" not in name} == expected


@pytest.fixture(scope="module", params=["wheel", "git"])
def installed(request, wheel, tmp_path_factory):
    """A new environment's programs. The git URL gives the last commit, with no later changes."""
    folder = tmp_path_factory.mktemp(request.param)
    venv.create(folder, with_pip=True)
    source = wheel if request.param == "wheel" else f"git+{ROOT.as_uri()}"
    run(folder / "bin/pip", "install", "--no-compile", source, folder=folder)
    return folder / "bin"


@pytest.mark.long
def test_it_is_a_copy_of_its_own_with_no_extras(installed, tmp_path):
    where = run(installed / "python", "-c", "import mxu; print(mxu.__file__)", folder=tmp_path)
    assert where.startswith(str(installed.parent))
    packages = run(installed / "pip", "freeze", folder=tmp_path)
    assert not any(f"\n{extra}==" in packages for extra in ("jax", "onnx", "torch", "matplotlib"))


@pytest.mark.long
def test_a_product_on_rtl(installed, tmp_path):
    (tmp_path / "a.csv").write_text("1,2\n3,4\n")
    line = f"matmul a.csv a.csv --device rtl --rows {SMALL.rows} --cols {SMALL.cols} -o y.npy"
    report = json.loads(run(installed / "mxu", *line.split(), "--json", folder=tmp_path))
    assert report["source"] == "simulated"
    assert np.load(tmp_path / "y.npy").tolist() == [[7, 10], [15, 22]]


@pytest.mark.long
def test_a_model_on_a_modelled_board(installed, tmp_path):
    """It is compiled here, since running it needs no extra. Small integers are exact in bf16."""
    from tests.support.onnx_cases import declared, model_of, node, written

    x, w, b = np.random.default_rng(0).integers(-8, 8, (3, 20, 20)).astype(np.float32)
    nodes = [node("Gemm", "x,w,b", "sums"), node("Relu", "sums")]
    model = written(
        tmp_path, model_of(nodes, [declared("x", shape=x.shape)], None, {"w": w, "b": b})
    )
    with mxu.open("model") as device:
        mxu.load_onnx(model, device).save(tmp_path / "model.mxu")
    np.save(tmp_path / "x.npy", x)
    line = "run model.mxu --input x=x.npy --device model:ecpix5-85f -o y.npy --json"
    report = json.loads(run(installed / "mxu", *line.split(), folder=tmp_path))
    assert report["config"] == asdict(preset_named("ecpix5-85f").config)
    assert report["seconds"] > 0 and not report["on_host"]
    np.testing.assert_array_equal(np.load(tmp_path / "y.npy"), np.maximum(x @ w + b, 0))


@pytest.mark.long
def test_synthesis(installed, tmp_path):
    report = run(installed / "mxu", "synth", "--block=pe", folder=tmp_path)
    assert int(re.search(r"LUTs per PE +(\d+)", report)[1]) > 0


@pytest.mark.long
def test_the_export(installed, tmp_path):
    run(
        installed / "mxu",
        "verilog",
        "--block=core",
        "--rows=1",
        "--cols=1",
        "-o",
        "rtl",
        folder=tmp_path,
    )
    assert "module mxu_core(" in (tmp_path / "rtl/mxu_core.v").read_text()
    assert "mxu_load" in (tmp_path / "rtl/mxu_driver.c").read_text()
