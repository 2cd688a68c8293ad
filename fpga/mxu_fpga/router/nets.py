"""What there is to route: the wires at the pins of each net, once every cell has its site.

Clocks, strobes, the private wires between a pad and its registers, the controls of a DDR memory's
clock cells, and pads that have no site yet are left to nextpnr.
"""

import re
from collections.abc import Iterator
from functools import cache
from typing import NamedTuple

import numpy as np

from mxu_fpga.placer.delays import Cell
from mxu_fpga.placer.die import BLOCK_RAM, MULTIPLIER, Integers
from mxu_fpga.router.database import Database

_SITE = re.compile(r"X(\d+)/Y(\d+)/(.*)")
_STRAYING = {"LOGIC": 0b11, "CCU2": 0b01}  # In a carry chain, A swaps with B, and C with D.
_HARD = {MULTIPLIER: "MULT18", BLOCK_RAM: "EBR"}
_INNER = "TRELLIS_COMB", "TRELLIS_FF", "TRELLIS_RAMW", *_HARD
_PAD_WIRES = {"I": "PADDO", "T": "PADDT", "O": "JPADDI"}
_STROBE_CONTROL = re.compile(
    r"READ.*|DYNDELAY.|(RD|WR)(LOADN|MOVE|DIRECTION)|PAUSE|RST|DATAVALID|BURSTDET"
)


class Nets(NamedTuple):
    """The wire at each net's `source`, and at each `sink`.

    A net's sinks go from `first[net]` up to the next net's.
    """

    source: Integers
    first: Integers
    sink: Integers
    straying: Integers
    """Which bits of the number of a LUT's input may change. nextpnr rewrites its table to match."""


def read(
    cells: dict[str, Cell], database: Database
) -> tuple[Nets, list[int], list[tuple[str, str]]]:
    """The nets to route, each one's number in the netlist, and each sink's cell and pin."""
    sources: dict[int, int] = {}
    sinks: dict[int, list[tuple[int, int, tuple[str, str]]]] = {}
    for name, cell in cells.items():
        is_lut = cell["type"] == "TRELLIS_COMB"
        straying = _STRAYING.get(cell["parameters"].get("MODE", "LOGIC"), 0) * is_lut
        for pin, net, wire in _pins(cell, database):
            if cell["port_directions"][pin] == "output":
                sources[net] = wire
            else:
                sinks.setdefault(net, []).append((wire, straying, (name, pin)))
    numbers = [net for net in sources if net in sinks]
    ends = [end for net in numbers for end in sinks[net]]
    columns = (
        [sources[net] for net in numbers],
        np.cumsum([0, *(len(sinks[net]) for net in numbers)]),
        [end[0] for end in ends],
        [end[1] for end in ends],
    )
    return Nets(*(np.array(each, np.int32) for each in columns)), numbers, [end[2] for end in ends]


def _pins(cell: Cell, database: Database) -> Iterator[tuple[str, int, int]]:
    """Each connected pin, with its net and its wire."""
    place = _SITE.fullmatch(cell["attributes"].get("BEL", ""))
    if not place:
        return
    kind, wires = cell["type"], database.pins(int(place[1]), int(place[2]), place[3])
    for pin, nets in cell["connections"].items():
        if nets and kind in _INNER:
            yield pin, nets[0], wires[_inner_wire(kind, place[3], pin)]
        elif nets and (name := _outer_wire(kind, place[3], pin)) in wires:
            yield pin, nets[0], wires[name]


def _outer_wire(kind: str, site: str, pin: str) -> str:
    """The name that it has if tracks can reach the pin."""
    if kind == "TRELLIS_IO":
        return f"{_PAD_WIRES.get(pin)}{site[-1]}_PIO"
    if kind == "DQSBUFM":
        return f"J{pin}_DQS" if _STROBE_CONTROL.fullmatch(pin) else ""
    return f"J{pin}_PLL" if kind == "EHXPLLL" else f"J{pin}{site[-1]}_{kind}"


@cache
def _inner_wire(kind: str, site: str, pin: str) -> str:
    if kind in _HARD:
        return f"J{pin}_{_HARD[kind]}"
    letter = site[len("SLICE")]
    pair = "ABCD".index(letter)
    if kind == "TRELLIS_RAMW":
        return f"{pin}C_SLICE" if pin[0] == "W" else f"{pin[0]}{4 + int(pin[1])}_SLICE"
    second = site.endswith("1")
    if pin in ("FCI", "FCO") and second == (pin == "FCI"):
        return f"FCI{letter}1_SLICE"  # Between the two LUTs of a slice.
    if pin in ("FCI", "FCO"):
        return f"{pin}_SLICE" if pin + letter in ("FCIA", "FCOD") else f"{pin}{letter}_SLICE"
    if pin == "WD":
        return f"WD{second:d}{letter}_SLICE"
    if pin.startswith("WAD"):
        return f"{pin}{letter}_SLICE"
    shared = pin in ("CLK", "CE", "LSR", "WRE", "WCK")
    return f"{pin}{pair if shared else 2 * pair + second}_SLICE"
