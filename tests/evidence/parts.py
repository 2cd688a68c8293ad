"""The parts of the hardware whose tests `make mutate` and `make coverage` measure."""

import contextlib
import re
from collections.abc import Callable
from dataclasses import dataclass, field
from unittest import mock

import pytest

from mxu.spec.sdram import SDRAM_32MB
from mxu_hw.array.pairs import PairedArray
from mxu_hw.core.axi import AxiCore
from mxu_hw.memory.controllers import sdram_controller
from tests.evidence import suite
from tests.support import array_rig, link_rig, memory_rig
from tests.support.cores import SMALL

_LINK_BUS_BITS = 64
_CONTROLLER = sdram_controller(SDRAM_32MB, 100e6, 32)


@dataclass(frozen=True)
class Part:
    """A design under Verilator, with its tests.

    Attributes:
        build: Makes a program of Verilog that stands in for `top`'s, with more flags if given.
        rig: Of such a program and the most cycles to allow. While it is open, tests run that
            program. It has their fixtures as attributes, and counts their `cycles`.
        mutants: How many `make mutate` plants.
        blocks: A pattern for the blocks that count.
        short: A test of more cycles than this is tried first only on the blocks that it is about.
        subjects: Patterns for such tests, and for their blocks.
        benches: The cocotb benches that hold its blocks, the smallest first.
    """

    top: Callable
    build: Callable
    checks: Callable
    rig: Callable
    mutants: int
    blocks: str = ""
    short: float = float("inf")
    subjects: dict[str, str] = field(default_factory=dict)
    benches: tuple[str, ...] = ()

    def is_about(self, check, block):
        patterns = self.subjects.items()
        return any(re.search(t, check.name) and re.search(b, block) for t, b in patterns)


class Elsewhere(BaseException):
    """The test is of another configuration than the part's."""


class _Rig(contextlib.ExitStack):
    def __init__(self, program, most=float("inf")):
        super().__init__()
        self.cycles, self._program, self._most = 0, program, most
        self.monkeypatch = self.enter_context(pytest.MonkeyPatch.context())

    def _patch(self, owner, name, value):
        self.enter_context(mock.patch.object(owner, name, value))

    def _count(self, cycles):
        self.cycles += cycles
        if self.cycles > self._most:
            raise suite.Overrun(f"still running after {self.cycles:,} cycles")

    def _only_if(self, same):
        if not same:
            raise Elsewhere
        return self._program


class _ArrayRig(_Rig):
    def __init__(self, *arguments):
        super().__init__(*arguments)
        run = array_rig.run

        def counted(slots):
            self._count(len(feet := run(slots)))
            return feet

        self._patch(array_rig, "build", lambda: self._program)
        self._patch(array_rig, "run", counted)


class _LinkRig(_Rig):
    def __init__(self, *arguments):
        super().__init__(*arguments)
        exchange = link_rig.SimulatedBoard._exchange

        def counted(board, *arguments, **options):
            before, data = board._cycle, exchange(board, *arguments, **options)
            self._count(board._cycle - before)
            return data

        self._patch(link_rig, "build", lambda bits: self._only_if(bits == _LINK_BUS_BITS))
        self._patch(link_rig.SimulatedBoard, "_exchange", counted)

    def switch_on(self, **options):
        board = link_rig.SimulatedBoard(**options)
        self.callback(board.switch_off)
        return board

    @property
    def board(self):
        return self.switch_on()


class _SdramRig(_Rig):
    _START_CYCLES = 20_000  # A run counts only the cycles after the chip has started.

    def __init__(self, *arguments):
        super().__init__(*arguments)
        run = memory_rig.run

        def counted(memory, **settings):
            self._only_if(repr(memory) == repr(_CONTROLLER))
            self._count(self._START_CYCLES)
            outcome = run(memory, **settings)
            self._count(outcome.cycles)
            return outcome

        self._patch(memory_rig, "program_of", lambda _: self._program)
        self._patch(memory_rig, "run", counted)
        self.memory = memory_rig.sdram()


_ARITHMETIC = r"adder|round|normaliser|multiplier|_pe|array|grid|weight|accumulator|delay"
_VECTOR = r"lane|row_|vector(?!_feed)|rom"
_ADDRESSES = (
    r"operands|job_memory|bursts|loader|storer|matrix|tiler|vector_feed|transposer|scratchpad|bank"
)
_CORE_SUBJECTS = {
    "random_programs": ".",
    "every_kind|products_reach": _ARITHMETIC,
    "vector_operations": _VECTOR,
    "large_counts": f"{_ADDRESSES}|row_total|counters|unit|fifo",
    "every_byte|odd_rows": "widener|bursts|loader",
    "ranges_are|fault_is_precise|each_bit_of_each": "operands|sequencer",
    "only_the_ticket|its_own_queue|overtaken": "queues|job_memory",
    "an_index|plus_its_register": "index|operands|sequencer",
    "a_later_row": "gate|hazard_guard",
    "operand|transfers_end|each_mode_of|matmuls_size|judged_alone": "operands|sequencer",
    "fetched_on|beat_of_a_line": "fetch|sequencer|engine|port",
    "loop": "sequencer|fetch|counters",
    "window_of_any": "operands|fetch|port|core|registers",
    "watchdog": "core|registers|counters",
    "counters_add_up": "counters|engine|core|matrix|vector_feed|transposer",
    "cut_short|endless|cycles_are_predicted": f"^(?!{_VECTOR}|fp32|normaliser)",
}

PARTS = {
    "core": Part(
        top=lambda: AxiCore(SMALL),
        build=lambda verilog, flags=(): suite.build({"design.v": verilog}, flags),
        checks=suite.checks,
        rig=suite.Devices,
        mutants=360,
        short=12_000,
        subjects=_CORE_SUBJECTS,
        benches=("vector", "mxu", "core"),
    ),
    "pairs": Part(
        top=lambda: PairedArray(array_rig.CONFIG),
        build=array_rig.build_around,
        checks=suite.array_checks,
        rig=_ArrayRig,
        mutants=60,
        blocks="_pe$|pair|multiplier|term_adder",
    ),
    "link": Part(
        top=lambda: link_rig.SerialLink(_LINK_BUS_BITS),
        build=lambda *sources: link_rig.build_around(_LINK_BUS_BITS, *sources),
        checks=suite.link_checks,
        rig=_LinkRig,
        mutants=60,
        short=1_000_000,
    ),
    "sdram": Part(
        top=lambda: memory_rig.SharedMemory(_CONTROLLER),
        build=lambda *sources: memory_rig.build_around(_CONTROLLER, *sources),
        checks=suite.sdram_checks,
        rig=_SdramRig,
        mutants=60,
        blocks="^(?!arbiter)",
    ),
}
