"""The per-layer report, and the generated page of operators."""

import json
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest

import mxu
from mxu.compiler.stages import compile_graph
from mxu.frontends import tables
from mxu.ir import accuracy, functions
from mxu.ir.primitives import constant, matmul, placeholder
from mxu.ir.tensor import layer
from mxu.runtime.device import session_of
from mxu.runtime.profiling import _shares, profiled
from mxu.runtime.runner import Runner
from mxu.spec.formats import BFLOAT16
from tests.support.paths import ROOT

SIDE = 64
NAMES = ["first", r"$\second$", "rows", "thin\n"]


def report_on(device):
    x, w = placeholder((SIDE, SIDE), BFLOAT16), constant(np.eye(SIDE))
    with layer(NAMES[0]):
        y = matmul(x, w)
    with layer(NAMES[1]):
        y = matmul(y, w)
    with layer(NAMES[2]):
        y = functions.softmax(functions.gelu(y.transpose([1, 0])))
    with layer(NAMES[3]):
        y = matmul(y.slice(0, 0, 1), constant(np.ones((SIDE, 512))))
    runner = Runner(session_of(device), compile_graph([x], [y], device.config, device.memory))
    return profiled(device, runner, [device.array(np.ones((SIDE, SIDE))).T])[1]


@pytest.fixture(scope="module")
def report():
    with mxu.open("model", memory=mxu.Memory(bytes_per_cycle=8)) as device:
        return report_on(device)


def test_layers_add_up_and_name_their_limits(report):
    assert [x.name for x in report.layers] == [*NAMES[:3], r"thin\n"]
    assert sum(x.cycles for x in report.layers) == report.cycles
    assert [x.macs for x in report.layers] == [SIDE**3, SIDE**3, 0, SIDE * 512]
    assert [x.limit for x in report.layers[2:]] == ["vector", "memory"]
    assert report.layers[0].limit == "array"
    assert all(x.utilization <= 1 for x in report.layers)
    assert 4 * 512 <= report.layers[3].bytes_stored < 8 * 512
    assert report.layers[3].bytes_moved > 2 * SIDE * 512


def test_a_cycle_goes_to_the_strongest_claim_or_to_whoever_is_next():
    load, vector, matrix = (2, 10, 0), (4, 8, 1), (6, 7, 2)
    assert dict(_shares([load, (15, 18, 3), vector, matrix], 20)) == {0: 6, 1: 3, 2: 1, 3: 10}


def test_simulated_layers_add_up_too(rtl):
    report = report_on(rtl(mxu.Config()))
    assert report.source == "simulated"
    assert sum(x.cycles for x in report.layers) == report.cycles
    assert all(x.utilization <= 1 for x in report.layers)


def test_table_and_json(report):
    *_, total, where, _ = str(report).splitlines()
    assert total.split()[:2] == ["total", f"{report.cycles:,}"]
    assert "modelled" in where
    assert json.loads(report.to_json())["layers"][2]["cycles"] == report.layers[2].cycles


def test_plot(report, tmp_path, monkeypatch):
    pytest.importorskip("matplotlib")
    report.plot(tmp_path / "a.svg")
    assert NAMES[1] in (tmp_path / "a.svg").read_text()
    with pytest.raises(mxu.InputError, match="unknown extension"):
        report.plot(tmp_path / "a.txt")
    monkeypatch.setitem(sys.modules, "matplotlib.figure", None)
    with pytest.raises(mxu.ToolError, match=r'pip install "\.\[plot\]"'):
        report.plot(tmp_path / "a.png")


def test_plot_of_a_layer_that_its_links_limit(report, tmp_path):
    pytest.importorskip("matplotlib")
    first, *others = report.layers
    on_pod = replace(report, layers=(replace(first, limit="links"), *others))
    on_pod.plot(tmp_path / "a.svg")
    assert "limited by links" in (tmp_path / "a.svg").read_text()


def test_the_page_of_operators_is_fresh_and_needs_no_framework(tmp_path):
    script = (
        "import runpy, sys; sys.modules.update(onnx=None, jax=None, jaxlib=None, torch=None); "
        "runpy.run_module('mxu.frontends.tables', run_name='__main__')"
    )
    subprocess.run([sys.executable, "-c", script, tmp_path], check=True, timeout=120)
    page = ROOT / "docs" / tables.FILE
    fresh = page.read_bytes() == (tmp_path / tables.FILE).read_bytes()
    assert fresh, f"docs/{tables.FILE} is stale; run `{tables.COMMAND}`"


@pytest.mark.parametrize("name", accuracy.FUNCTIONS)
def test_functions_stay_close_to_float64(name):
    errors = accuracy.errors_of(name)
    relative = {"quick_gelu": 0.03, "tanh": 2**-14, "erf": 2**-14}.get(name, 2**-18)
    assert errors.absolute <= (3.3e-5 if name == "quick_gelu" else 1e-6)
    assert errors.relative <= relative
