"""The host's end of the pipe to core.cpp or pod.cpp, which run Verilated cores."""

import contextlib
import copy
import enum
import os
import select
import struct
import subprocess
import threading
import weakref
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np

from mxu import Config, ToolError
from mxu.spec.controllers import Controller
from mxu.spec.isa.instructions import queues_of
from mxu.spec.isa.registers import Register
from mxu_hw.bus.axi import Response
from mxu_hw.core.axi import AxiCore
from mxu_sim.tools import verilator
from mxu_sim.verilated.sources import read_sources

_REQUEST = struct.Struct("<3I")
_REPLY = struct.Struct("<2I2Q")
_SETTINGS = struct.Struct("<d6I2Q3d")
_CORE_SHIFT = 8
_NO_ANSWER = 4
_REPLY_SECONDS = 600.0


class Kind(enum.IntEnum):
    READ = 0
    WRITE = 1
    RUN = 2
    SETTINGS = 3
    RESET = 4
    # Only pod.cpp knows the rest.
    ARM = 5
    CONNECT = 6
    CABLE = 7
    CLOCK = 8


class Trouble(NamedTuple):
    """Ways for the memory to misbehave. `bad` is the bytes that are answered with `error`."""

    stall_percent: int = 0
    bad: range = range(0)
    silent: bool = False
    error: Response = Response.SLVERR


def trace_bits(config: Config) -> int:
    return 2 * len(queues_of(config))


def core_macros(config: Config) -> dict[str, int]:
    """What core_rig.h needs to know."""
    return {"BUS_BITS": config.bus_bits, "TRACE_BITS": trace_bits(config)}


def build_simulator(config: Config) -> Path:
    return build_around({"design.v": verilator.verilog_of(AxiCore(config))}, config)


def build_around(sources: Mapping[str, str], config: Config, flags: Sequence[str] = ()) -> Path:
    """The harness around any Verilog that has the core's ports."""
    sources = {**sources, **read_sources("core.cpp", "core_rig.h", "axi_memory.h")}
    return verilator.build_harness(AxiCore.module_name, sources, core_macros(config), flags)


class Simulator:
    """A running simulation, which is reset once and keeps its state from program to program.

    Attributes:
        cycle: Cycles since the simulation began.
        started: The `cycle` at which `CONTROL` was last written.
        events: The trace so far, in the harness's form.
    """

    def __init__(self, program: Path, descriptor: int, size: int, *more: int) -> None:
        self.cycle = self.started = self._core = 0
        self._lock = threading.Lock()
        self.events: list[int] = []
        # Its own process group keeps Ctrl-C from it; it ends when its input closes.
        self.process = subprocess.Popen(
            [program, str(descriptor), str(size), *map(str, more)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            pass_fds=[descriptor],
            process_group=0,
            bufsize=0,
        )
        self.stop = weakref.finalize(self, _end, self.process)

    def of_core(self, number: int) -> Self:
        """The same simulation, for asking about another of a pod's cores. Keep this one alive."""
        other = copy.copy(self)
        other._core, other.events = number, []
        return other

    def read(self, address: int) -> int:
        return self.ask(Kind.READ, address)

    def write(self, address: int, value: int) -> None:
        self.ask(Kind.WRITE, address, value)
        if address == Register.CONTROL.address:
            self.started = self.cycle

    def run(self, cycles: int, *, traced: bool) -> None:
        """Or fewer, if `irq` rises. Tracing stays as it is set here."""
        self.ask(Kind.RUN, cycles, traced)

    def reset(self) -> None:
        """One cycle of `aresetn`, for the core and its memory. `cycle` counts on."""
        self.ask(Kind.RESET)

    def set_memory(
        self,
        bytes_per_cycle: float,
        latency: int,
        trouble: Trouble,
        shared: Controller | None = None,
    ) -> None:
        """With a controller, the memory is half duplex."""
        stalls, bad, silent, error = trouble
        settings = bytes_per_cycle, latency, stalls, bad.start, bad.stop, silent, error.value
        costs = shared or Controller()
        least = costs.burst_cycles, costs.opening_cycles, costs.page_cycles
        turn = round(shared.turn_cycles) if shared else 0
        packed = _SETTINGS.pack(*settings, turn, costs.page_bytes, *least)
        self.ask(Kind.SETTINGS, more=packed)

    def ask(self, kind: Kind, first: int = 0, second: int = 0, more: bytes = b"") -> int:
        assert self.process.stdin
        if not self.stop.alive:
            raise ToolError("the simulator has been stopped")
        try:
            with self._lock:
                with contextlib.suppress(BrokenPipeError):  # Reading will say more.
                    request = _REQUEST.pack(kind | self._core << _CORE_SHIFT, first, second)
                    self.process.stdin.write(request + more)
                response, value, self.cycle, events = _REPLY.unpack(self._receive(_REPLY.size))
                self.events += np.frombuffer(self._receive(8 * events), "<u8").tolist()
        except BaseException:
            self.stop()  # Half a reply may be in the pipe.
            raise
        if response == _NO_ANSWER:
            raise ToolError("the core does not answer")
        if response:
            raise ToolError(f"the core refused to {kind.name.lower()} register {first:#05x}")
        return int(value)

    def _receive(self, size: int) -> bytearray:
        assert self.process.stdout and self.process.stderr
        data, pipe = bytearray(), self.process.stdout.fileno()
        poller = select.poll()
        poller.register(pipe, select.POLLIN)
        while len(data) < size:
            if not poller.poll(1000 * _REPLY_SECONDS):
                raise ToolError(f"the simulator gave no answer in {_REPLY_SECONDS:g} s")
            if not (piece := os.read(pipe, size - len(data))):
                complaint = self.process.stderr.read().decode(errors="replace").strip()
                raise ToolError(complaint.partition("\n")[0] or "the simulator ended unexpectedly")
            data += piece
        return data


def _end(process: subprocess.Popen[bytes]) -> None:
    process.kill()
    with contextlib.suppress(BrokenPipeError), process:  # Leaving closes the pipes, and reaps.
        pass
