"""The Ethernet link under Verilator, with hosts that run in simulated time."""

import functools
import math
import mmap
import random
import struct
import tempfile
from collections import Counter, deque
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

import pytest

from mxu.devices.link.udp_connection import UdpConnection
from mxu.spec.protocol import Identity
from mxu_hw.ethernet.firmware import firmware
from mxu_hw.ethernet.link import EthernetLink
from mxu_hw.verilog import to_verilog
from mxu_sim.tools import verilator
from mxu_sim.verilated.firmware import LOADED_FIRMWARE, firmware_plusarg
from mxu_sim.verilated.sources import read_source
from tests.support import packets
from tests.support.harness import RunningHarness, harness_source
from tests.support.packets import HOST_IP, STATION

IDENTITY = Identity(
    board="test-board", build="0123456789abcdef", clock_hz=100_000_000, memory_bytes=1 << 25
)
BAD_REGISTER, BAD_BEAT = 0xBAC, 0x180000
"""The harness answers these addresses with SLVERR."""
LEASE_CYCLES = 1 << 17

_REQUEST = struct.Struct("<Q8I")
_REPLY = struct.Struct("<QQ4I")
_PICO = 1e12


@functools.cache
def build(bus_bits):
    link = EthernetLink(bus_bits, IDENTITY)
    sources = {
        "design.v": to_verilog(link, LOADED_FIRMWARE),
        "firmware.v": read_source("firmware.v"),
        "ethernet.cpp": harness_source("ethernet.cpp"),
    }
    macros = {"BUS_BITS": bus_bits, "MEMORY_BYTES": IDENTITY.memory_bytes}
    return verilator.build_harness(link.module_name, sources, macros, optimise="-O2")


class SimulatedBoard:
    """Its `memory` is the harness's own. `delay` is the network's, each way, in seconds.

    Time in which nothing moves is skipped, and does not run a lease down, unless it is `awake`.
    """

    def __init__(self, *, bus_bits=64, megahertz=100, delay=20e-6, stall_percent=0):
        self.megabits, self.status, self.awake, self.listening = 1000, 0, False, True
        self.now = self.bytes_written = 0
        self.register_writes, self.frames, self.line = [], deque(), b""
        self._unsent, self._line_unsent = [], b""
        self._folder = tempfile.TemporaryDirectory()
        folder = Path(self._folder.name)
        with (folder / "memory").open("w+b") as file:
            file.truncate(IDENTITY.memory_bytes)
            self.memory = mmap.mmap(file.fileno(), 0)
        self.identity = replace(IDENTITY, clock_hz=round(megahertz * 1e6))
        words = firmware(STATION, self.identity, lease_cycles=LEASE_CYCLES)
        settings = folder / "memory", round(1e6 / megahertz), round(delay * _PICO), stall_percent
        self._harness = RunningHarness(build(bus_bits), *settings, firmware_plusarg(words, folder))
        self.reset()

    def connect(self, *, key=STATION.key, patience=1.0, **network):
        host = Host(self, **network)
        connection = UdpConnection(host, lambda: (key, "ours"), patience=patience)
        connection.host = host
        return connection

    def push(self, frame, error=-1):
        self._unsent.append(struct.pack("<Ii", len(frame), error) + frame)

    def push_line(self, data):
        self._line_unsent += data

    def answers(self, *frames, seconds=0.003):
        """Every frame that comes back in this time."""
        for frame in frames:
            self.push(frame)
        end = self.now + seconds
        while self.now < end:
            self.wait(end - self.now)
        answers = list(self.frames)
        self.frames.clear()
        return answers

    def reset(self):
        self.wait(0, reset=True)
        self.wait(1e-6)

    def wait(self, seconds, *, reset=False, stall=0):
        """Or until something comes back."""
        harness, picoseconds = self._harness, math.ceil(seconds * _PICO) + 1
        counts = len(self._unsent), len(self._line_unsent)
        settings = self.status, reset, stall, self.megabits, self.awake, self.listening
        request = _REQUEST.pack(picoseconds, *counts, *settings)
        request += b"".join(self._unsent) + self._line_unsent
        self._unsent, self._line_unsent = [], b""
        now, self.bytes_written, frames, line_bytes, writes, _ = harness.ask(request, _REPLY)
        self.now = now / _PICO
        for _ in range(frames):
            self.frames.append(harness.read(int.from_bytes(harness.read(4), "little")))
        self.line += harness.read(line_bytes)
        self.register_writes += struct.iter_unpack("<II", harness.read(8 * writes))

    def switch_off(self):
        with self._folder:
            self._harness.close()


@pytest.fixture
def switch_on():
    with ExitStack() as stack:

        def switch_on(**settings):
            board = SimulatedBoard(**settings)
            stack.callback(board.switch_off)
            return board

        yield switch_on


class Faults:
    """Drops, doubles, delays and corrupts each that share of what passes in one direction."""

    KINDS = "dropped", "doubled", "reordered", "corrupted"

    def __init__(self, share, seed):
        self.share, self.counts = share, Counter()
        self.dice, self._held = random.Random(seed), []

    def __call__(self, packet):
        """What arrives now, in its place."""
        due = [held for wait, held in self._held if not wait]
        self._held = [(wait - 1, held) for wait, held in self._held if wait]
        number = int(self.dice.random() / self.share) if self.share else len(self.KINDS)
        if number >= len(self.KINDS):
            return [packet, *due]
        self.counts[kind := self.KINDS[number]] += 1
        if kind in ("doubled", "reordered"):
            self._held.append((self.dice.choice([0, 0, 1, 5, 100]), packet))
        if kind == "corrupted":
            packet = self.flipped(packet)
        return [packet, *due] if kind in ("doubled", "corrupted") else due

    def flipped(self, packet):
        spoiled = bytearray(packet)
        spoiled[self.dice.randrange(len(packet))] ^= self.dice.randrange(1, 256)
        return bytes(spoiled)


class Host:
    """A datagram channel. Datagrams are corrupted under a right CRC, as by a faulty switch."""

    name = "the simulation"

    def __init__(self, board, *, address=HOST_IP, faults=0.0, seed=1):
        self.board, self.address, self.renewal = board, address, None
        self.outward, self.inward = Faults(faults, seed), Faults(faults, -seed - 1)
        self.sent, self.longest = [], 0
        self._arrived = deque()

    def send(self, data):
        self.sent.append(data[:64])
        self.longest = max(self.longest, len(data))
        for datagram in self.outward(data):
            self.board.push(packets.datagram(datagram, self.address))

    def receive(self, timeout):
        if not self._arrived and not self.board.frames:
            self.board.wait(timeout)
        while self.board.frames:
            frame = self.board.frames.popleft()
            if frame[30:34] == self.address.packed:
                self._arrived += self.inward(packets.datagram_in(frame, self.address))
        return self._arrived.popleft() if self._arrived else b""

    def exchange(self, datagrams, timeout):
        for datagram in datagrams:
            self.send(datagram)
        return [self.receive(timeout)]

    def now(self):
        return self.board.now

    def repeat(self, datagram, seconds):
        self.renewal = datagram

    def advice(self):
        return "check the cable"

    def close(self):
        self.board.wait(0)


class SerialHost:
    """A channel to the same link's serial side."""

    name = "the simulated line"

    def __init__(self, board):
        self.board, self.send = board, board.push_line

    def receive(self, timeout):
        if not self.board.line:
            self.board.wait(timeout)
        data, self.board.line = self.board.line, b""
        return data

    def now(self):
        return self.board.now

    def close(self):
        pass
