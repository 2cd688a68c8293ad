"""The UART and the link under Verilator, as a channel that runs in simulated time."""

import functools
import math
import random
import struct

from amaranth.lib.wiring import In, Out, connect, flipped

from mxu.spec.protocol import Identity
from mxu_hw.block import Block, add
from mxu_hw.link.link import Link
from mxu_hw.link.uart import Uart
from mxu_hw.verilog import to_verilog
from mxu_sim.tools import verilator
from tests.support.harness import RunningHarness, harness_source

BAUD = 3_000_000
IDENTITY = Identity(
    board="test-board", build="0123456789abcdef", clock_hz=25_000_000, memory_bytes=1 << 21
)
BAD_REGISTER, BAD_BEAT = 0xBAC, 0x180000
"""The harness answers these addresses with SLVERR."""

_REQUEST = struct.Struct("<Q5I4x")
_REPLY = struct.Struct("<QQII")


class SerialLink(Block):
    def __init__(self, bus_bits):
        self._link = Link(bus_bits, IDENTITY)
        shown = {n: self._link.signature.members[n] for n in ("memory", "registers", "status")}
        super().__init__({"rx": In(1), "tx": Out(1), **shown})

    def build(self, m):
        uart = add(m, "uart", Uart(IDENTITY.clock_hz, BAUD))
        link = add(m, "link", self._link)
        connect(m, uart.received, link.received)
        connect(m, link.transmit, uart.transmit)
        connect(m, link.memory, flipped(self.memory))
        connect(m, link.registers, flipped(self.registers))
        m.d.comb += [uart.rx.eq(self.rx), self.tx.eq(uart.tx), link.status.eq(self.status)]


@functools.cache
def build(bus_bits):
    return build_around(bus_bits, to_verilog(SerialLink(bus_bits)))


def build_around(bus_bits, verilog, flags=()):
    sources = {"design.v": verilog, "link.cpp": harness_source("link.cpp")}
    macros = {
        "BUS_BITS": bus_bits,
        "CLOCK_HZ": IDENTITY.clock_hz,
        "MEMORY_BYTES": IDENTITY.memory_bytes,
    }
    name = SerialLink(bus_bits).module_name
    return verilator.build_harness(name, sources, macros, flags, optimise="-O2")


class SimulatedBoard:
    """A channel. `noise` is the share of bytes that are corrupted or dropped, in each direction."""

    name = "the simulation"

    def __init__(self, *, bus_bits=64, baud=BAUD, latency=0.0, noise=0.0, seed=1):
        self.noise = noise
        self.status = 0
        self.deaf_host = False
        self.sent = self.faults = self.beats_written = 0
        self.register_writes = []
        self._dice = random.Random(seed)
        self._unsent = b""
        self._cycle = 0
        self._harness = RunningHarness(build(bus_bits), baud, self._cycles(latency))
        self.reset()

    def send(self, data):
        self.sent += len(data)
        self._unsent += self._spoil(data)

    def receive(self, timeout):
        data = self._spoil(self._exchange(self._cycles(timeout) + 1))
        return b"" if self.deaf_host else data

    def now(self):
        return self._cycle / IDENTITY.clock_hz

    def close(self):
        """The board runs on when a host closes its port."""

    def reset(self):
        self._exchange(0, reset=True)

    def stall_buses(self, seconds):
        self._exchange(0, stall=self._cycles(seconds))

    def send_break(self, seconds):
        """Holds the board's input low for this long."""
        self._exchange(self._cycles(seconds), low=self._cycles(seconds))

    def listen(self, seconds):
        """All that arrives in this time."""
        data, end = b"", self.now() + seconds
        while self.now() < end:
            data += self.receive(end - self.now())
        return data

    def switch_off(self):
        self._harness.close()

    def _cycles(self, seconds):
        return math.ceil(seconds * IDENTITY.clock_hz)

    def _spoil(self, data):
        if not self.noise:
            return data
        spoiled = bytearray()
        for byte in data:
            if self._dice.random() >= self.noise:
                spoiled.append(byte)
                continue
            self.faults += 1
            if self._dice.random() < 0.5:
                spoiled.append(byte ^ self._dice.randrange(1, 256))
        return bytes(spoiled)

    def _exchange(self, cycles, *, reset=False, stall=0, low=0):
        request = _REQUEST.pack(cycles, len(self._unsent), self.status, reset, stall, low)
        request += self._unsent
        self._unsent = b""
        self._cycle, self.beats_written, size, writes = self._harness.ask(request, _REPLY)
        data = self._harness.read(size)
        self.register_writes += struct.iter_unpack("<II", self._harness.read(8 * writes))
        return data
