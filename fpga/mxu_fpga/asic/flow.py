"""From a `Config` and a library to gates, their area and period, and their energy on a product."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from mxu import Config, InputError
from mxu.files.messages import naming, quote
from mxu.runtime.actions import Actions
from mxu.spec.operands import Operands, prepare
from mxu.support.integers import ceil_div
from mxu.support.progress import counting
from mxu_fpga import blocks
from mxu_fpga.asic import drivers
from mxu_fpga.asic.assembly import assemble
from mxu_fpga.asic.choice import Choice
from mxu_fpga.asic.library import Library, read_library
from mxu_fpga.asic.mapping import mapped
from mxu_fpga.asic.netlist import WIRE, Netlist
from mxu_fpga.asic.power import Energy, energy_by_part
from mxu_fpga.asic.simulator import Simulator
from mxu_fpga.asic.timing import Timing, analyse
from mxu_hw.array.arrays import make_array
from mxu_hw.array.grid import Array
from mxu_hw.block import Block, SideBySide
from mxu_hw.low_power import LOW_POWER
from mxu_hw.low_power.arrays import make_gated_array
from mxu_hw.low_power.pes import GatedIeeePE, GatedScalePE, GatedSumPE
from mxu_hw.unit.axi import AxiMxu
from mxu_hw.unit.tiling import schedule
from mxu_hw.verilog import to_verilog

POWERED = "array", "mxu"
"""The blocks that a product can be put through."""
MOST_PE_CYCLES = 1 << 21
_SAMPLE_ROWS, _SAMPLE_PASSES, _SAMPLE_TILES_ACROSS = 64, 4, 2


@dataclass(frozen=True)
class Process:
    """A library, the cells chosen from it, and the wire for each pin that a net drives, in pF."""

    library: Library
    choice: Choice
    wire: float

    @classmethod
    def read(cls, paths: Sequence[Path], wire: float = WIRE, *, power: bool = False) -> "Process":
        library = read_library(paths)
        with naming(paths[0], "use"):
            choice = Choice(library, wire)
            if power and (lacking := [cell.name for cell in choice.cells if not cell.internals]):
                raise InputError(f"has no internal_power tables for {quote(lacking[0])}")
        return cls(library, choice, wire)


@dataclass(frozen=True)
class Chip:
    """A block as gates. If it is `plain`, it is the FPGA's design with no clock gated."""

    block: Block
    process: Process
    plain: bool
    verilog: str
    netlist: Netlist
    timing: Timing


@dataclass(frozen=True)
class Run:
    """One product. `srams` counts the 32-bit words that the SRAM macros read and wrote."""

    shape: tuple[int, int, int]
    zeros: float
    cycles: int
    parts: dict[str, Energy]
    srams: Actions

    @property
    def macs(self) -> int:
        return int(np.prod(self.shape))

    @property
    def total(self) -> Energy:
        return Energy(*map(sum, zip(*self.parts.values(), strict=True)))


def make_block(name: str, config: Config, *, plain: bool = False) -> Block:
    if name == "array":
        return make_array(config) if plain else make_gated_array(config)
    if name != "pe" or plain:
        return blocks.make_block(name, config)[0]
    if config.arithmetic == "ieee":
        return SideBySide(whole_pe=GatedIeeePE())
    return SideBySide(scale_half=GatedScalePE(), sum_half=GatedSumPE(config.rows))


def synthesize(block: Block, process: Process, *, plain: bool = False) -> Chip:
    verilog = to_verilog(block, {} if plain else LOW_POWER)
    top, choice = block.module_name, process.choice
    modules = mapped(verilog, top, choice, gate_clocks=choice.can_gate_clocks and not plain)
    # An array gets the path that it has in the unit, since parts are told by their paths.
    path = "array." if isinstance(block, Array) else ""
    netlist = assemble(modules, top, path, choice, process.wire)
    return Chip(block, process, plain, verilog, netlist, analyse(netlist))


def gaussian(
    config: Config, shape: tuple[int, int, int] | None = None, zeros: float = 0.0, seed: int = 0
) -> Operands:
    """Normal operands of a `shape` M, K, N, or else eight tiles. A share of A is `zeros`."""
    usual = _SAMPLE_ROWS, _SAMPLE_PASSES * config.rows, _SAMPLE_TILES_ACROSS * config.cols
    (m, k, n), random = shape or usual, np.random.default_rng(seed)
    a, w = random.standard_normal((m, k)), random.standard_normal((k, n))
    return prepare(np.where(random.random((m, k)) < zeros, 0, a), w, None, "float32")


def check_size(operands: Operands, config: Config) -> None:
    """Refuse now, before synthesis, a product that is empty or would take too long."""
    m, k, n = operands.shape
    if not m * k * n:
        raise InputError(f"a product of {m}x{k}x{n} has no multiply-accumulate to measure")
    cycles = max(m, config.rows) * ceil_div(k, config.rows) * ceil_div(n, config.cols)
    if cycles > (most := MOST_PE_CYCLES // (config.rows * config.cols)):
        raise InputError(
            f"{m}x{k}x{n} takes {cycles:,} cycles, and the limit for gates of {config} is "
            f"{most:,}; give a part, as in 'a.npy[0:64]'"
        )


def measure(chip: Chip, operands: Operands) -> Run:
    """At the chip's shortest period, which matters only to leakage."""
    block = chip.block
    gates = Simulator(chip.netlist, chip.timing, chip.process.choice)
    if isinstance(block, AxiMxu):
        tiles = list(schedule(operands, block.unit.config, block.unit.spacing))
    else:
        tiles = list(schedule(operands, block.config, spacing=1))
    rows = sum(len(tile.activations) for tile in tiles)
    with counting("simulating the gates", rows, "rows") as advance:
        if isinstance(block, Array):
            drivers.run_array(gates, block, tiles, advance)
        else:
            drivers.run_unit(gates, block, operands, tiles, advance)

    srams: Actions = Counter()
    for model in gates.srams:
        kind = "accumulator" if model.sram.is_accumulator else "queue"
        srams[f"{kind}_read"] += model.reads * model.sram.width // 32
        srams[f"{kind}_write"] += model.writes * model.sram.width // 32
    return Run(
        operands.shape, float(np.mean(operands.a == 0)), gates.cycles, spent(chip, gates), srams
    )


def spent(chip: Chip, gates: Simulator) -> dict[str, Energy]:
    """By part, since the simulator's counts were restarted."""
    volts, timing = chip.process.library.volts, chip.timing
    parts = energy_by_part(chip.netlist, timing, gates.activity, volts, timing.period)
    return {part: parts[part] for part in blocks.PART_ORDER if part in parts}
