"""Reading area and timing from what nextpnr writes."""

import re
from collections import defaultdict
from dataclasses import dataclass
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
    fmax_mhz: float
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
    for cell in added * 2:  # They come in pairs, of which one touches the chain.
        nets = _carry_nets(cell)
        if known := [owners[net] for net in nets if net in owners]:
            owners |= {net: known[0] for net in nets if net not in owners}

    parts: dict[str, Area] = defaultdict(Area)
    for name, cell in cells.items():
        part = next((owners[net] for net in _carry_nets(cell) if net in owners), _part(name))
        parts[part] += ECP5.cost(cell["type"])
    return dict(parts)


def read_timing(report: dict[str, Any], target_mhz: float, seed: int) -> Timing:
    (clock,) = report["fmax"].values()
    if abs(clock["constraint"] - target_mhz) > target_mhz / 100:
        raise ToolError(f"nextpnr aimed at {clock['constraint']:g} MHz, not {target_mhz:g}")
    (steps,) = (
        path["path"]
        for path in report["critical_paths"]
        if "<async>" not in (path["from"], path["to"])
    )
    routing = sum(step["delay"] for step in steps if step["type"] == "routing")
    logic = sum(step["delay"] for step in steps) - routing
    wires = [step for step in steps if step["type"] == "routing"]
    path = CriticalPath(
        _short(wires[0]["from"]["cell"]), _short(wires[-1]["to"]["cell"]), logic, routing
    )
    return Timing(clock["achieved"], target_mhz, seed, path)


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
