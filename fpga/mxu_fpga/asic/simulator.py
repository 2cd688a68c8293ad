"""Simulating a netlist cycle by cycle, with each gate's delay, and counting every transition."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from mxu_fpga.asic.choice import BUFFER, Choice
from mxu_fpga.asic.library import EDGES
from mxu_fpga.asic.netlist import ONE, ZERO, Instances, Netlist, Nets, Sram
from mxu_fpga.asic.power import Activity
from mxu_fpga.asic.timing import Timing
from mxu_fpga.asic.waves import settle

_WIDEST = 5
_LEAST_DELAY = 1e-4


class _Gates(NamedTuple):
    inputs: Nets
    widths: Nets
    outputs: Nets
    truths: NDArray[np.int64]
    delays: NDArray[np.float32]


class SramModel:
    """It starts as noise, and gives noise for a word that is read as it is written."""

    def __init__(self, sram: Sram, noise: np.random.Generator) -> None:
        self.sram, self.reads, self.writes = sram, 0, 0
        self.pins = {pin: np.array(nets) for pin, nets in sram.pins.items()}
        places = 1 << len(sram.pins["read_address"])
        self._words = noise.integers(2, size=(places, sram.width), dtype=np.uint8)

    def clock(self, before: NDArray[np.uint8], after: NDArray[np.uint8]) -> None:
        pins, written = self.pins, None
        if before[pins["write"][0]]:
            written = _number(before[pins["write_address"]])
            self._words[written] = before[pins["write_data"]]
            self.writes += 1
        if before[pins["read"][0]]:
            address = _number(before[pins["read_address"]])
            after[pins["read_data"]] = self._words[address] ^ (address == written)
            self.reads += 1


class Simulator:
    """Flip-flops start as noise. Inputs keep their last values, and are 0 at first.

    Clocks are ideal, and every cycle is long enough for the gates to settle.
    """

    def __init__(self, netlist: Netlist, timing: Timing, choice: Choice) -> None:
        self._netlist, noise = netlist, np.random.default_rng(0)
        self._ports = {k: np.array(v) for k, v in (netlist.inputs | netlist.outputs).items()}
        self._gates, levels = _in_order(_gates(netlist, timing, choice), netlist.size)
        self.srams = [SramModel(sram, noise) for sram in netlist.srams]

        role = choice.flip_flop
        flip_flops = next(group for group in netlist.groups if group.cell is role.cell)
        self._d, clocks, self._q = (flip_flops.pins[pin] for pin in role.pins)
        self._inverts = np.uint8(role.inverts)
        self._enables = np.array([netlist.clocks[net] for net in clocks.tolist()])
        self._launch = np.zeros((netlist.size, len(EDGES)), np.float32)
        self._launch[self._q] = _delays(flip_flops, role.pins[1], role.pins[2], timing)

        self._values = values = np.zeros(netlist.size, np.uint8)
        values[ONE], values[self._q] = 1, noise.integers(2, size=len(self._q))
        for level in np.split(np.arange(len(levels)), np.flatnonzero(np.diff(levels)) + 1):
            rows = values[self._gates.inputs[level]] @ (1 << np.arange(_WIDEST))
            values[self._gates.outputs[level]] = self._gates.truths[level] >> rows & 1
        self._first = np.zeros(netlist.size, np.int32)
        self._times = np.zeros(2 * netlist.size, np.float32)
        self.restart_counts()

    def restart_counts(self) -> None:
        self.cycles = 0
        self._transitions, self._ones = np.zeros((2, self._netlist.size), np.int32)
        for sram in self.srams:
            sram.reads = sram.writes = 0

    def step(self, inputs: Mapping[str, int]) -> None:
        """One cycle: the clock's edge, and with it new values at these inputs."""
        before, after = self._values, self._values.copy()
        taken = before[self._d] ^ self._inverts
        after[self._q] = np.where(before[self._enables], taken, before[self._q])
        for sram in self.srams:
            sram.clock(before, after)
        for port, value in inputs.items():
            after[self._ports[port]] = _bits(value, len(self._ports[port]))

        changed = np.flatnonzero(before != after)
        self._first[changed] = np.arange(len(changed))
        while True:
            counts = (before != after).astype(np.int32)
            self._times[: len(changed)] = self._launch[changed, after[changed]]
            if settle(*self._gates, before, self._first, counts, self._times, len(changed)):
                break
            self._times = np.zeros(2 * len(self._times), np.float32)
        self._values = before ^ (counts.astype(np.uint8) & 1)
        self._transitions += counts
        self._ones += before
        self.cycles += 1

    def read(self, port: str) -> int:
        """Its value at the end of the last cycle."""
        return _number(self._values[self._ports[port]])

    @property
    def activity(self) -> Activity:
        transitions, ones = self._transitions.astype(float), self._ones / self.cycles
        clocks, enables = map(list, zip(*self._netlist.clocks.items(), strict=True))
        transitions[clocks], ones[clocks] = 2 * self._ones[enables], ones[enables] / 2
        return Activity(self.cycles, transitions, ones)


def _gates(netlist: Netlist, timing: Timing, choice: Choice) -> _Gates:
    """One for each output that is neither a clock nor a flip-flop's."""
    found: list[list[Any]] = []
    is_clock = netlist.is_clock
    for group in netlist.groups:
        cell, pins, _ = group
        jobs = [(pin, x.variables, x.bits) for pin, x in cell.outputs.items() if x]
        if cell is choice.flip_flop.cell:
            continue
        if choice.latch and cell is choice.latch.cell:
            # A clock gate's latch is open before the edge, so it counts as a buffer.
            jobs = [(choice.latch.pins[-1], choice.latch.pins[:1], BUFFER)]
        for output, sources, truth in jobs:
            if not (kept := ~is_clock[pins[output]]).any():
                continue
            inputs = np.full((len(kept), _WIDEST), ZERO, np.int32)
            delays = np.zeros((len(kept), _WIDEST, len(EDGES)), np.float32)
            for n, source in enumerate(sources):
                inputs[:, n], delays[:, n] = pins[source], _delays(group, source, output, timing)
            widths = np.full(len(kept), len(sources), np.int32)
            gates = inputs, widths, pins[output], np.full(len(kept), truth), delays
            found.append([column[kept] for column in gates])
    return _Gates(*map(np.concatenate, zip(*found, strict=True)))


def _delays(group: Instances, source: str, output: str, timing: Timing) -> Any:
    """For each instance and each edge of the output."""
    cell, pins, _ = group
    delays = np.full((len(pins[output]), len(EDGES)), _LEAST_DELAY)
    for arc in cell.arcs:
        if (arc.source, arc.output) == (source, output):
            delay = arc.delay(timing.slews[pins[source], arc.cause], timing.loads[pins[output]])
            delays[:, arc.edge] = np.maximum(delays[:, arc.edge], delay)
    return delays


def _in_order(gates: _Gates, nets: int) -> tuple[_Gates, Nets]:
    """By their depth in the logic, which is also returned."""
    depths = np.zeros(nets, np.int32)
    while ((levels := depths[gates.inputs].max(axis=1) + 1) != depths[gates.outputs]).any():
        depths[gates.outputs] = levels
    order = np.lexsort((gates.outputs, levels))
    return _Gates._make(column[order] for column in gates), levels[order]


def _bits(value: int, count: int) -> NDArray[np.uint8]:
    data = np.frombuffer(value.to_bytes(count // 8 + 1, "little"), np.uint8)
    return np.unpackbits(data, count=count, bitorder="little")


def _number(bits: Sequence[int] | NDArray[np.uint8]) -> int:
    return int.from_bytes(np.packbits(bits, bitorder="little").tobytes(), "little")
