"""A damaged cache, or none, costs the FPGA flow only time. The tools are mocks."""

import json
from pathlib import Path
from types import SimpleNamespace

import pytest

from mxu import Config, ToolError
from mxu_fpga import bitstream, flow, netlist, yowasp
from mxu_fpga.families import ECP5
from mxu_fpga.routing import PACKED
from mxu_fpga.synthesis import NETLIST
from mxu_hw.array.fused_pe import ScalePE
from tests.support.board_rig import TINY

SETTINGS = dict.fromkeys(["seed", "target_freq", "placer", "router"])
WIRE = {"type": "TRELLIS_FF", "attributes": {}, "connections": {}, "port_directions": {}}
MODULE = {
    "ports": dict.fromkeys(TINY.pins()),
    "settings": SETTINGS,
    "cells": {"register": WIRE},
    "netnames": {},
}
CELLS = "module cells;\nendmodule\n"


@pytest.fixture(autouse=True)
def runs(tmp_path, monkeypatch):
    """Counts the syntheses."""
    folders = []

    def synthesize(top, family, folder, **_):
        folders.append(folder)
        (folder / NETLIST).touch()
        (folder / PACKED).write_text(json.dumps({"modules": {"top": MODULE}}))
        (folder / "cells.v").write_text(CELLS)

    monkeypatch.setenv("MXU_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setattr(yowasp, "run", lambda *_, **__: None)
    for module in bitstream, flow, netlist:
        monkeypatch.setattr(module, "synthesize", synthesize)
    for module in bitstream, flow:
        monkeypatch.setattr(module, "pack", lambda *_: [50])
    monkeypatch.setattr(flow, "area_by_part", lambda *_: {})
    monkeypatch.setattr(flow, "place_and_route", lambda *_, **__: ({"core": None}, None))
    monkeypatch.setattr(bitstream, "Top", lambda *_: SimpleNamespace(foreign_verilog=str))
    monkeypatch.setattr(bitstream, "family_for", lambda _, family: family)
    return folders


def route(folder):
    return flow.pnr(Config(1, 1), "pe", ECP5, folder, target_mhz=50, seed=1).harness


def prepare(folder):
    return bitstream.prepare(TINY, "identity", folder)


def map_to_cells(_):
    return netlist.mapped_verilog(ScalePE())


@pytest.mark.parametrize("left", [None, 0, 20], ids=["missing", "empty", "cut"])
@pytest.mark.parametrize(
    "use, name", [(route, PACKED), (prepare, PACKED), (map_to_cells, "cells.v")]
)
def test_a_damaged_netlist_is_made_again(runs, tmp_path, use, name, left):
    first = use(tmp_path / "build")
    assert use(tmp_path / "build") == first and len(runs) == 1
    (file,) = tmp_path.rglob(name)
    if left is None:
        file.unlink()
    else:
        file.write_bytes(file.read_bytes()[:left])
    assert use(tmp_path / "build") == first and len(runs) == 2


def test_a_netlist_that_lacks_a_pin_is_not_kept(runs, tmp_path, monkeypatch):
    monkeypatch.delitem(MODULE["ports"], "sdram_dqm")
    for _ in range(2):
        with pytest.raises(ToolError, match=r"no port for the pins sdram_dqm$"):
            prepare(tmp_path / "build")
    assert len(runs) == 2


def test_the_tools_are_given_a_cache_that_they_can_write(tmp_path, monkeypatch):
    monkeypatch.setenv("YOWASP_CACHE_DIR", str(tmp_path / "theirs"))
    assert yowasp.environment()["YOWASP_CACHE_DIR"] == str(tmp_path / "theirs")
    (tmp_path / "file").touch()
    monkeypatch.setenv("YOWASP_CACHE_DIR", str(tmp_path / "file" / "theirs"))
    place = Path(yowasp.environment()["YOWASP_CACHE_DIR"])
    assert place.is_dir() and place.is_relative_to(tmp_path / "cache")
