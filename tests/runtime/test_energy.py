"""Counted actions, the table of energies, and energy in reports."""

import json
import re
from dataclasses import asdict

import numpy as np
import pytest

import mxu
from mxu import Config, EnergyTable
from mxu.runtime.actions import actions_of
from mxu.runtime.energy import joules
from mxu.spec.isa.instructions import (
    Address,
    Element,
    Finish,
    Format,
    Load,
    Matmul,
    Operation,
    Send,
    Spread,
    Start,
    Vector,
)
from tests.support.commands import command
from tests.support.paths import ROOT

AT = Address()
FREE = dict.fromkeys(asdict(EnergyTable()), 0)


@pytest.mark.parametrize(
    ("instruction", "expected"),
    [
        (
            Matmul(a=AT, w=AT, m=10, k=9, n=5, start=Start.INITIAL, finish=Finish.BF16),
            # Three passes along K, two tiles across, and so 10 x 8 totals with the padding.
            {"mac": 450, "activation": 180, "activation_hop": 720, "weight": 96, "column_sum": 150}
            | {"accumulation": 240}
            | {"sum_hop": 600, "accumulator_read": 160, "accumulator_write": 160}
            | {"queue_read": 160, "queue_write": 160}
            | {"scratchpad_read": 360 + 90 + 20, "scratchpad_write": 100},
        ),
        (
            Vector(y=AT, rows=3, cols=5, operation=Operation.ADD, b_spread=Spread.PER_ROW),
            {"vector_operation": 15, "scratchpad_read": 60 + 12, "scratchpad_write": 60},
        ),
        (
            Vector(y=AT, rows=3, cols=5, operation=Operation.ROW_MAX, a_format=Format.BF16),
            {"vector_operation": 15, "scratchpad_read": 30, "scratchpad_write": 12},
        ),
        (Load(scratchpad=AT, memory=AT, words=7, element=Element.INT8), {"scratchpad_write": 14}),
        (Send(scratchpad=AT, port=0, words=7, rows=2), {"scratchpad_read": 28, "link_byte": 28}),
    ],
)
def test_actions(instruction, expected):
    assert dict(+actions_of(instruction, Config(4, 4))) == expected


@pytest.mark.parametrize(
    ("energy", "text"),
    [
        (0, "0 J"),
        (1.234e-13, "0.123 pJ"),
        (9.996e-7, "1.00 uJ"),
        (0.01, "10.0 mJ"),
        (1234, "1,230 J"),
    ],
)
def test_joules(energy, text):
    assert joules(energy) == text


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_table_changes_what_it_names(tmp_path, encoding):
    (file := tmp_path / "t.toml").write_bytes("# µJ? no\r\ndram_byte = 64\r\n".encode(encoding))
    assert EnergyTable.read(file) == EnergyTable(dram_byte=64) != EnergyTable()


@pytest.mark.parametrize("text", ["```toml\nmac = 1.25\n```\n", "mac\xa0=\xa01.25\u200b"])
def test_a_table_may_be_pasted_from_a_page(tmp_path, text):
    (file := tmp_path / "t.toml").write_bytes(text.encode())
    assert EnergyTable.read(file) == EnergyTable(mac=1.25)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("dram = 3", "'dram' is no action"),
        ("mac = -1", "mac must be picojoules"),
        ("mac = nan", "mac must be picojoules"),
        ("mac = '3 pJ'", "mac must be picojoules"),
        ("mac = 3,5", "line 1"),
        pytest.param("mac = " + "9" * 5000, "must have lines", id="huge"),
        ("", "gives no energy"),
        (None, "No such file"),
    ],
)
def test_a_bad_table_is_refused(tmp_path, text, message):
    if text is not None:
        (tmp_path / "t.toml").write_text(text)
    with pytest.raises(mxu.InputError, match=rf"t\.toml: .*{message}"):
        EnergyTable.read(tmp_path / "t.toml")


def test_the_manual_has_the_default_table():
    rows = re.findall(r"(?m)^\| `(\w+)` \| ([\d.]+) \|", (ROOT / "docs/use/energy.md").read_text())
    assert {name: float(value) for name, value in rows} == asdict(EnergyTable())


@pytest.mark.usefixtures("in_empty_folder")
def test_a_report_has_each_layers_energy(tmp_path):
    pytest.importorskip("onnx")
    pytest.importorskip("matplotlib")
    from tests.support.onnx_cases import classifier, sentences, written

    path = written(tmp_path, classifier())
    with mxu.open("model:ulx3s-85f") as device:
        report = mxu.load_onnx(path, device).profile(sentences())
        counters = device.stats.counters
    energy = report.energy
    assert sum(x.energy.total for x in report.layers) + energy.link == pytest.approx(energy.total)
    assert min(asdict(energy).values()) > 0 and f"modelled for a chip: {energy}" in str(report)

    each = dict.fromkeys(["mac", "core_cycle", "dram_byte", "link_byte"], 1e12)
    counted = report.priced(EnergyTable(**FREE | each))
    on_bus = pytest.approx(counters["bytes_read"] + counters["bytes_written"], rel=1e-3)
    assert counted.energy == mxu.Energy(report.macs, report.cycles, 0, on_bus, report.link_bytes)
    assert [x.energy.arithmetic for x in counted.layers] == [x.macs for x in report.layers]

    np.savez("in.npz", **sentences())
    (tmp_path / "t.toml").write_text("dram_byte = 0")
    inputs = " ".join(f"--input {name}=in.npz:{name}" for name in sentences())
    flags = "--report --json --energy-table t.toml --energy-plot e.svg"
    shown = json.loads(command(f"run {path} {inputs} {flags}")[1])["report"]["energy"]
    assert shown["dram"] == 0 < shown["arithmetic"]
    assert "on-chip memory" in (tmp_path / "e.svg").read_text()
