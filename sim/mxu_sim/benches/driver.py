"""Driving the matrix unit's AXI4-Stream ports with cocotbext-axi, and watching their rules."""

import logging
from collections.abc import Iterable, Sequence
from typing import Any

import cocotb
import numpy as np
from cocotb.triggers import ClockCycles, RisingEdge
from cocotbext.axi import AxiStreamBus, AxiStreamSink, AxiStreamSource
from numpy.typing import NDArray

from mxu import golden
from mxu.spec.operands import Operands
from mxu_hw import Mxu
from mxu_hw.unit.axi import AXI_STREAMS
from mxu_hw.unit.tiling import Tile, schedule, store
from mxu_sim.benches.common import (
    CONFIG,
    check,
    compare,
    dot_operands,
    known,
    now,
    pauses,
    start_clock,
)

UNIT = Mxu(CONFIG)
_PATIENCE = 2 * UNIT.latency + 1000
_PACKETS_AHEAD = 8


class Driver:
    """A source or a sink on each stream.

    To cocotbext-axi a whole beat is one "byte", so that a packet is a list of rows.
    """

    def __init__(self, dut: Any) -> None:
        self.dut = dut
        self.beats = dict.fromkeys(AXI_STREAMS, 0)
        """Transfers so far on each stream."""
        self.last_transfer = dict.fromkeys(AXI_STREAMS, 0)
        logging.getLogger(f"cocotb.{dut._name}").setLevel(logging.WARNING)
        self.streams = {
            name: (AxiStreamSink if name == "results" else AxiStreamSource)(
                AxiStreamBus.from_prefix(dut, prefix),
                dut.aclk,
                dut.aresetn,
                reset_active_level=False,
                byte_lanes=1,
            )
            for name, prefix in AXI_STREAMS.items()
        }

    @classmethod
    async def start(cls, dut: Any) -> "Driver":
        dut.aresetn.value = 0
        start_clock(dut.aclk)
        await ClockCycles(dut.aclk, 1)
        self = cls(dut)
        await self.reset()
        cocotb.start_soon(self._watch())
        return self

    async def reset(self) -> None:
        """One cycle of reset, which is all that the unit needs."""
        await RisingEdge(self.dut.aclk)
        self.dut.aresetn.value = 0
        await RisingEdge(self.dut.aclk)
        for stream in self.streams.values():
            stream.clear()
        self.dut.aresetn.value = 1
        await RisingEdge(self.dut.aclk)

    def stall(self, rng: np.random.Generator, **shares: float) -> None:
        """Stall each named stream for about this share of the cycles, and the others never."""
        for name, stream in self.streams.items():
            share = shares.get(name)
            stream.set_pause_generator(pauses(rng.spawn(1)[0], share) if share else None)
            stream.pause = False

    def send(self, tile: Tile) -> None:
        self.streams["commands"].send_nowait([tile.command])
        self.send_data(tile)

    def send_data(self, tile: Tile) -> None:
        for name in "weights", "activations", "initial":
            if (packet := getattr(tile, name)) is not None:
                self.send_packet(name, packet)

    def send_packet(self, name: str, rows: NDArray[Any]) -> None:
        self.streams[name].send_nowait([int.from_bytes(row.tobytes(), "little") for row in rows])

    async def finish(self) -> list[NDArray[np.uint32]]:
        """Wait for `idle`, and return the packets of results that had arrived by then."""
        await RisingEdge(self.dut.aclk)
        while not (self.streams["commands"].idle() and known(self.dut.idle) and self._settled):
            await RisingEdge(self.dut.aclk)
        sink, size = self.streams["results"], 4 * CONFIG.cols
        packets = [sink.recv_nowait().tdata for _ in range(sink.count())]
        return [
            np.array([np.frombuffer(beat.to_bytes(size, "little"), "<u4") for beat in packet])
            for packet in packets
        ]

    async def multiply(self, jobs: Sequence[Operands], what: str) -> int:
        """Run the jobs with no gap between them and check every bit. Returns the cycles taken."""
        await RisingEdge(self.dut.aclk)
        started = now() + 1  # A source offers its first beat a cycle after it is told to.
        results = [np.zeros((job.shape[0], job.shape[2]), np.uint32) for job in jobs]
        places = []
        for job, y in zip(jobs, results, strict=True):
            for tile in schedule(job, CONFIG, UNIT.spacing):
                while self.streams["commands"].count() > _PACKETS_AHEAD:
                    await RisingEdge(self.dut.aclk)
                self.send(tile)
                if tile.place:
                    places.append((y, tile.place))
        packets = await self.finish()
        self.expect_packets(what, packets, (len(y[place]) for y, place in places))
        for (y, place), packet in zip(places, packets, strict=True):
            store(y, place, packet)

        for job, y in zip(jobs, results, strict=True):
            out_dtype = "bfloat16" if job.bf16_result else "float32"
            expected = golden.matmul(job.a, job.w, CONFIG, job.c, out_dtype=out_dtype)
            title = "{}, {}x{}x{}".format(what, *job.shape)
            compare(title, y, expected.astype(np.float32), dot_operands(job.a, job.w, job.c))
        self.expect_errors(0)
        return self.last_transfer["results"] - started if places else 0

    def expect_packets(self, what: str, packets: list[Any], lengths: Iterable[int]) -> None:
        got, expected = [len(packet) for packet in packets], list(lengths)
        check(got == expected, f"{what}: result packets of {got} rows, expected {expected}")

    def expect_errors(self, expected: int) -> None:
        got = known(self.dut.errors)
        check(got == expected, f"errors is {got:#06b}, expected {expected:#06b}")

    @property
    def _settled(self) -> bool:
        """`idle` answers for a command from the cycle after its transfer."""
        return now() > self.last_transfer["commands"] and not known(self.dut.s_axis_cmd_tvalid)

    async def _watch(self) -> None:
        dut, stalled, moved = self.dut, None, now()
        buses = {name: stream.bus for name, stream in self.streams.items()}
        while True:
            await RisingEdge(dut.aclk)
            if not known(dut.aresetn):
                stalled = None
                continue
            for name, bus in buses.items():
                if known(bus.tready) & known(bus.tvalid):
                    self.beats[name] += 1
                    moved = self.last_transfer[name] = now()
            y = buses["results"]
            offered = (known(y.tdata), known(y.tlast)) if known(y.tvalid) else None
            check(stalled in (None, offered), f"a stalled result changed in cycle {now()}")
            check(not (offered and known(dut.idle)), f"idle with a result waiting in cycle {now()}")
            check(now() - moved < _PATIENCE, f"no transfer since cycle {moved}")
            stalled = None if known(y.tready) else offered
