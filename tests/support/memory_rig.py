"""A memory behind the arbiter, under Verilator, with two masters that check what it does."""

import functools
import json
import subprocess
from types import SimpleNamespace

from amaranth.lib import wiring
from amaranth.lib.wiring import In

from mxu.spec.sdram import SDRAM_32MB
from mxu_hw.block import Block, add
from mxu_hw.bus.arbiter import Arbiter
from mxu_hw.bus.axi import axi
from mxu_hw.memory.block_memory import BlockMemory
from mxu_hw.memory.controllers import sdram_controller
from mxu_hw.memory.sdram import SdramController
from mxu_hw.verilog import to_verilog
from mxu_sim.tools import verilator
from tests.support.harness import harness_source

SCATTERED = {"core_reads": 600, "core_writes": 600, "link_reads": 200, "link_writes": 200}


class Breach(Exception):
    """What the masters or the chip objected to."""


class SharedMemory(Block):
    def __init__(self, memory):
        self._memory = memory.copy()
        self._pins = {name: pin for name, pin in memory.signature.members.items() if name != "bus"}
        bus = In(axi(memory.bus_bits))
        super().__init__({"core": bus, "link": bus, **self._pins})

    def build(self, m):
        arbiter = add(m, "arbiter", Arbiter(self._memory.bus_bits))
        memory = add(m, "memory", self._memory)
        wiring.connect(m, wiring.flipped(self.core), arbiter.core)
        wiring.connect(m, wiring.flipped(self.link), arbiter.link)
        wiring.connect(m, arbiter.memory, memory.bus)
        for name, pin in self._pins.items():
            outer, inner = getattr(self, name), getattr(memory, name)
            m.d.comb += inner.eq(outer) if pin.flow == In else outer.eq(inner)


def build_around(memory, verilog, flags=()):
    macros = {"BUS_BITS": memory.bus_bits, "SIZE_BYTES": f"{memory.size_bytes}u"}
    if isinstance(memory, SdramController):
        macros |= {"CLOCK_HZ": memory.clock_hz, "FALLING_EDGE": int(memory.pads.falling_edge)}
        if not memory.part.has_masks:
            macros["WIDE"] = None
    sources = {"design.v": verilog, "memory.cpp": harness_source("memory.cpp")}
    name = SharedMemory(memory).module_name
    return verilator.build_harness(name, sources, macros, flags, optimise="-O0")


@functools.cache
def program_of(memory):
    return build_around(memory, to_verilog(SharedMemory(memory)))


def run(memory, **settings):
    command = [program_of(memory), *(f"{name}={value}" for name, value in settings.items())]
    done = subprocess.run(command, capture_output=True, text=True, timeout=600)
    if done.returncode:
        raise Breach(done.stderr.strip())
    return SimpleNamespace(**json.loads(done.stdout))


def build(memory):
    """Returns a function that runs the harness with its keywords as settings."""
    return lambda **settings: run(memory, **settings)


@functools.cache
def sdram(megahertz=100, bus_bits=32, part=SDRAM_32MB):
    return build(sdram_controller(part, megahertz * 1e6, bus_bits))


@functools.cache
def block_memory(bus_bits=64):
    return build(BlockMemory(20 * 1024, bus_bits))
