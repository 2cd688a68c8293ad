"""The area and the timing of a routed design."""

import re
from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass, replace
from typing import Any

from mxu import ToolError
from mxu_fpga.blocks import DESIGN, HARNESS, part_of
from mxu_fpga.families import ECP5, Area


@dataclass(frozen=True)
class CriticalPath:
    start: str
    end: str
    logic_ns: float
    routing_ns: float


@dataclass(frozen=True)
class Timing:
    """Of one clock, as routed."""

    fmax_mhz: float
    """The lower of nextpnr's and ours, which charges the switches that leave LUT 5."""
    nextpnr_mhz: float
    target_mhz: float
    seed: int
    critical_path: CriticalPath


def placed_area(cells: dict[str, Any]) -> dict[str, Area]:
    """nextpnr adds cells at the ends of carry chains; each counts for the part that it serves."""
    owners: dict[int, str] = {}
    for name, cell in cells.items():
        if not name.startswith("$nextpnr"):
            owners |= dict.fromkeys(_carry_nets(cell), _part(name))
    added = [cell for name, cell in cells.items() if name.startswith("$nextpnr")]
    for _ in range(2):  # They come in pairs, of which only one touches the chain.
        for cell in added:
            nets = _carry_nets(cell)
            if known := [owners[net] for net in nets if net in owners]:
                owners |= {net: known[0] for net in nets if net not in owners}

    parts: dict[str, Area] = defaultdict(Area)
    for name, cell in cells.items():
        part = next((owners[net] for net in _carry_nets(cell) if net in owners), _part(name))
        parts[part] += ECP5.cost(cell["type"])
    return dict(parts)


def read_timing(
    report: dict[str, Any], net: str, ours: CriticalPath, target_mhz: float, seed: int
) -> Timing:
    """Of the clock on `net`: by nextpnr's report or the router's own path, if that is slower."""
    clock = report["fmax"].get(net)
    check_clocks([clock["constraint"]] if clock else [], [target_mhz])
    own_mhz = 1000 / (ours.logic_ns + ours.routing_ns)
    path = ours if own_mhz < clock["achieved"] else _critical_path(report, net)
    path = replace(path, start=_short(path.start), end=_short(path.end))
    return Timing(min(own_mhz, clock["achieved"]), clock["achieved"], target_mhz, seed, path)


def check_clocks(found: Collection[float], wanted: Collection[float]) -> None:
    """Each that is `wanted` must have been found. One that nextpnr knows nothing of has 12 MHz."""
    if not all(any(abs(f - megahertz) <= megahertz / 100 for f in found) for megahertz in wanted):
        aims, ours = (", ".join(f"{f:g} MHz" for f in sorted(each)) for each in (found, wanted))
        raise ToolError(
            f"nextpnr aimed at {aims or 'no clock'}, not {ours}; check the clock's source"
        )


def _critical_path(report: dict[str, Any], net: str) -> CriticalPath:
    def share_of_a_cycle(path: dict[str, Any]) -> float:
        """One from a falling edge to a rising edge has half the time."""
        delay: float = sum(step["delay"] for step in path["path"])
        return delay if path["from"] == path["to"] else 2 * delay

    edges = {f"posedge {net}", f"negedge {net}"}
    timed = (path for path in report["critical_paths"] if {path["from"], path["to"]} <= edges)
    steps = max(timed, key=share_of_a_cycle)["path"]
    wires = [step for step in steps if step["type"] == "routing"]
    routing = sum(step["delay"] for step in wires)
    logic = sum(step["delay"] for step in steps) - routing
    return CriticalPath(wires[0]["from"]["cell"], wires[-1]["to"]["cell"], logic, routing)


def _carry_nets(cell: dict[str, Any]) -> list[int]:
    return [net for port in ("FCI", "FCO") for net in cell["connections"].get(port, [])]


def _path(cell_name: str) -> str:
    return cell_name.removeprefix("$flatten").replace("\\", "")


def _part(cell_name: str) -> str:
    path = _path(cell_name)
    return part_of(path) if path.startswith(f"{DESIGN}.") else HARNESS


def _short(cell_name: str) -> str:
    """yosys names a cell after a signal and then every cell on the way to it; keep the signal."""
    path = _path(cell_name).removeprefix(f"{DESIGN}.")
    return re.split(r"_(?:TRELLIS|LUT4|CCU2C|MULT18|DP16)", path)[0]
