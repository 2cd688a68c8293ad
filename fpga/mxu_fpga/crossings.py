"""Finding every path from one clock to another in a packed netlist, and refusing the unsafe ones.

Two clock nets always count as unrelated, even if one is made from the other. nextpnr checks hold
times between such nets too, but adds their offset with the wrong sign, and so passes a path from
an early clock to a late one.
"""

import enum
import re
from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from mxu import ToolError
from mxu_fpga.clocks import CLOCK_PINS, Cell, clock_nets, drivers

_NO_CLOCK = -1  # In place of a clock's net, for a pad or a PLL's lock.
_LOGIC = "TRELLIS_COMB", "TRELLIS_RAMW"
_RAM_WRITE_PINS = "WRE", "WD", "WAD0", "WAD1", "WAD2", "WAD3"
_FIFO_RAM = re.compile(r"_crossing\b")  # As `mxu_hw.crossing` names them.
_DATA_PINS = "DI", "M"
_UNTIMED_PINS = {
    # These come from a pad, or from the strobe that came with its data.
    "IOLOGIC": re.compile(r"PADDI|DI|ECLK|DQS.*|(RD|WR)PNTR\d"),
    "SIOLOGIC": re.compile(r"PADDI|DI"),
    "DQSBUFM": re.compile(r"DQSI|ECLK|DDRDEL|PAUSE|RST"),
}


class Way(enum.Enum):
    """What makes a crossing safe."""

    SYNCHRONISER = "two flip-flops in a row"
    RESET_SYNCHRONISER = "an asynchronous reset that two flip-flops release"
    FIFO = "the RAM of a FIFO"
    BARE = "nothing"


class Crossing(NamedTuple):
    """From a cell of one clock, or of none, to a pin of a cell of another."""

    start: str
    end: str
    pin: str
    way: Way


def check_crossings(cells: dict[str, Cell]) -> list[Crossing]:
    """Returns them all. Raises `ToolError` if one is bare."""
    found = list(_Netlist(cells).crossings())
    if bare := [crossing for crossing in found if crossing.way == Way.BARE]:
        raise ToolError(
            f"{len(bare):,} of the design's paths change clock with no synchroniser or FIFO, "
            f"such as the one from {bare[0].start} to {bare[0].end}"
        )
    return found


class _Netlist:
    def __init__(self, cells: dict[str, Cell]) -> None:
        self._cells, self._drivers, self._clocks = cells, drivers(cells), clock_nets(cells)
        self._sinks: dict[int, list[tuple[str, str]]] = defaultdict(list)
        for name, cell in cells.items():
            for pin, nets in cell["connections"].items():
                if nets and cell["port_directions"][pin] == "input":
                    self._sinks[nets[0]].append((name, pin))

    def crossings(self) -> Iterator[Crossing]:
        # A FIFO's words are followed apart, so that they excuse no other path that joins them.
        starts: dict[tuple[int, bool], dict[int, str]] = defaultdict(dict)
        for net, (name, _) in self._drivers.items():
            if name in self._clocks or self._cells[name]["type"] not in _LOGIC:
                is_ram = self._cells[name]["type"] in _LOGIC
                of_fifo = is_ram and bool(_FIFO_RAM.search(name))
                starts[self._clocks.get(name, _NO_CLOCK), of_fifo][net] = name
        for (clock, of_fifo), origins in starts.items():
            for start, end, pin in self._ends(origins):
                if self._clocks[end] != clock:
                    way = Way.FIFO if of_fifo else self._way(start, end, pin)
                    yield Crossing(start, end, pin, way)

    def _ends(self, origins: dict[int, str]) -> Iterator[tuple[str, str, str]]:
        """The clocked pins that these nets reach through logic, each after where it began."""
        reached, waiting = dict(origins), list(origins)
        while waiting:
            net = waiting.pop()
            for name, pin in self._sinks[net]:
                cell = self._cells[name]
                if pin in CLOCK_PINS.get(cell["type"], ()):
                    continue
                if cell["type"] in _LOGIC and pin not in _RAM_WRITE_PINS:
                    onward = [output for output in _outputs(cell) if output not in reached]
                    reached |= dict.fromkeys(onward, reached[net])
                    waiting += onward
                elif name in self._clocks and _is_timed(cell, pin):
                    yield reached[net], name, pin

    def _way(self, start: str, end: str, pin: str) -> Way:
        cell = self._cells[end]
        if cell["type"] != "TRELLIS_FF":
            return Way.BARE
        if pin == "LSR" and cell["parameters"].get("SRMODE") == "ASYNC":
            return Way.RESET_SYNCHRONISER if self._releases_a_reset(end) else Way.BARE
        # Logic before the first flip-flop could glitch, and after it could read a half-made value.
        direct = self._driver(end, pin) == start and self._cells[start]["type"] not in _LOGIC
        return Way.SYNCHRONISER if pin in _DATA_PINS and direct and self._second(end) else Way.BARE

    def _second(self, first: str) -> str | None:
        """The flip-flop of the same clock that alone reads this one, if there is such a one."""
        sinks = [sink for net in _outputs(self._cells[first]) for sink in self._sinks[net]]
        if len(sinks) != 1:
            return None
        name, pin = sinks[0]
        follows = self._cells[name]["type"] == "TRELLIS_FF" and pin in _DATA_PINS
        return name if follows and self._clocks.get(name) == self._clocks[first] else None

    def _releases_a_reset(self, name: str) -> bool:
        """Whether it is one of two flip-flops through which a constant shifts."""
        before = self._data_source(name)
        if before is None:
            return self._second(name) is not None
        same_reset = self._driver(before, "LSR") == self._driver(name, "LSR")
        return same_reset and self._data_source(before) is None and self._second(before) == name

    def _data_source(self, name: str) -> str | None:
        return next(filter(None, (self._driver(name, pin) for pin in _DATA_PINS)), None)

    def _driver(self, name: str, pin: str) -> str | None:
        nets = self._cells[name]["connections"].get(pin)
        return self._drivers[nets[0]][0] if nets and nets[0] in self._drivers else None


def _outputs(cell: Cell) -> list[int]:
    pins, directions = cell["connections"], cell["port_directions"]
    return [net for pin, nets in pins.items() if directions[pin] == "output" for net in nets]


def _is_timed(cell: Cell, pin: str) -> bool:
    untimed = _UNTIMED_PINS.get(cell["type"])
    return not (untimed and untimed.fullmatch(pin))
