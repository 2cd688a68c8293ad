"""The `rtl` device: the core's generated Verilog, compiled by Verilator."""

import os
import tempfile
from collections.abc import Sequence
from typing import BinaryIO

import numpy as np

from mxu import Config, InputError, Memory
from mxu.runtime.driver import Driver
from mxu.runtime.target import Job, Words
from mxu.spec.isa.instructions import queues_of
from mxu.spec.isa.registers import Register
from mxu.spec.memory import HalfDuplexMemory, bytes_per_cycle, settled
from mxu.spec.timing.outcome import Outcome, Spans
from mxu_sim.verilated.pipe import Simulator, Trouble, build_simulator, trace_bits

_PE_CYCLES_PER_POLL = 1 << 22  # A fraction of a second, whatever the array's size.
_CYCLES_PER_POLL = 1 << 16
_CYCLES_IN_FIRST_POLL = 1024  # Each poll after it runs for twice as long, up to those limits.
_TRACE_DELAY = 1


class RtlTarget(Driver):
    """The core against `memory`. If the simulator dies, the next call starts another."""

    source = "simulated"
    _offset = 0  # Of its memory in the file.
    _traced = False
    _trouble = Trouble()

    def __init__(self, address: str, config: Config | None, memory: Memory | None) -> None:
        if address:
            raise InputError("the rtl device takes no address")
        self.config = config or Config()
        self.memory = settled(memory, self.config)
        self._program = build_simulator(self.config)
        self._file = unnamed_file()
        self._file.truncate(self.memory.size)
        self._running: Simulator | None = None
        self.identify(self.config)

    @property
    def simulator(self) -> Simulator:
        if not (self._running and self._running.stop.alive):
            self._running = Simulator(self._program, self._file.fileno(), self.memory.size)
            self.power_on()
        return self._running

    def power_on(self) -> None:
        """Set up a simulator that has just been started."""
        self.simulator.write(Register.INTERRUPT_ENABLE.address, 1)
        self.make_trouble(self._trouble)

    def make_trouble(self, trouble: Trouble) -> None:
        self._trouble = trouble
        rate = bytes_per_cycle(self.memory, self.config)
        shared = self.memory.controller if isinstance(self.memory, HalfDuplexMemory) else None
        self.simulator.set_memory(rate, self.memory.latency, trouble, shared)

    def read(self, address: int, words: int) -> Words:
        return np.array(self._mapped(address, words))

    def write(self, address: int, words: Words) -> None:
        self._mapped(address, len(words))[:] = words

    def read_registers(self, address: int, count: int) -> list[int]:
        return [self.simulator.read(address + 4 * n) for n in range(count)]

    def write_registers(self, pairs: Sequence[tuple[int, int]]) -> None:
        for address, value in pairs:
            self.simulator.write(address, value)

    def pause(self, polls: int) -> None:
        most = min(_CYCLES_PER_POLL, _PE_CYCLES_PER_POLL // (self.config.rows * self.config.cols))
        doubled = _CYCLES_IN_FIRST_POLL << min(polls, most.bit_length())
        self.simulator.run(min(most, doubled), traced=self._traced)

    def set_up(self, job: Job) -> list[tuple[int, int]]:
        self._traced = job.traced
        self.simulator.events.clear()
        return super().set_up(job)

    def outcome(self) -> Outcome:
        return Outcome(self.counters(), self._spans() if self._traced else None)

    def close(self) -> None:
        if self._running:
            self._running.stop()
        self._file.close()

    def _mapped(self, address: int, words: int) -> Words:
        """Only these, since all of the memory may be more than this process has addresses for."""
        if not words:
            return np.zeros(0, "<u2")
        return np.memmap(self._file, "<u2", "r+", self._offset + 2 * address, words)

    def _spans(self) -> Spans:
        events = np.array(self.simulator.events, np.int64)
        cycles = (events >> trace_bits(self.config)) - self.simulator.started - _TRACE_DELAY
        queues = queues_of(self.config)
        bits = [cycles[events >> bit & 1 == 1].tolist() for bit in range(2 * len(queues))]
        return {q: list(zip(bits[q], bits[len(queues) + q], strict=True)) for q in queues}


def unnamed_file() -> BinaryIO:
    """In RAM where the system allows, so that nothing is ever written to a disk."""
    if hasattr(os, "memfd_create"):
        return os.fdopen(os.memfd_create("mxu-memory"), "r+b")
    return tempfile.TemporaryFile()
