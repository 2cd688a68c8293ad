"""The router. nextpnr, which reads the same chip database with its own code, is the judge."""

import re

import pytest

from mxu import Config, ToolError
from mxu_fpga import routing
from mxu_fpga.families import ECP5
from mxu_fpga.harness import Harness
from mxu_fpga.router import negotiation, route
from mxu_fpga.synthesis import synthesize
from mxu_hw.unit.axi import AxiMxu
from test_placer import SMALL, cell, mesh, place


def module_of(cells):
    nets = {net for each in cells.values() for (net,) in each["connections"].values()}
    return {"cells": cells, "netnames": {net: {"bits": [net], "attributes": {}} for net in nets}}


@pytest.mark.long
def test_nextpnr_accepts_the_wires_and_finds_the_same_clock(tmp_path, monkeypatch):
    periods, real = [], route.route
    monkeypatch.setattr(route, "route", lambda *arguments: periods.append(real(*arguments)))
    synthesize(Harness(AxiMxu(Config(2, 1))), ECP5, tmp_path, flatten=True)
    routing.pack(tmp_path, SMALL)
    packed = routing.read_packed(tmp_path)
    report = routing.place_and_route(packed, tmp_path, SMALL, megahertz=100, seed=1)

    (clock,) = report["fmax"].values()
    assert clock["achieved"] == pytest.approx(1000 / periods[0], rel=0.01)
    assert clock["achieved"] > 150
    (left,) = re.findall(r"Routing (\d+) arcs", (tmp_path / "nextpnr-ecp5.log").read_text())
    assert int(left) < 10  # Those of the harness's pads, which have no sites until then.


def test_a_pin_that_no_wire_reaches_is_reported():
    cells = {"q": cell("TRELLIS_FF", Q=1), "d": cell("TRELLIS_FF", DI=1)}  # Only a LUT drives DI.
    cells["q"]["attributes"]["BEL"] = "X10/Y10/SLICEA.FF0"
    cells["d"]["attributes"]["BEL"] = "X12/Y10/SLICEA.FF0"
    with pytest.raises(ToolError, match="no wire leads to 1 of"):
        route.route(module_of(cells), SMALL.device, SMALL.speed)


def test_wires_that_stay_shared_are_reported(monkeypatch):
    monkeypatch.setattr(negotiation, "_MOST_ROUNDS", 1)
    cells = mesh(30)
    place(cells, SMALL.device, 1)
    with pytest.raises(ToolError, match="still wanted by two nets; try another seed"):
        route.route(module_of(cells), SMALL.device, SMALL.speed)
