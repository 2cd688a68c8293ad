"""The link of a board with Ethernet, from the PHY and a serial line to the two buses."""

from typing import Any

from amaranth import Cat, Module, Mux, Signal
from amaranth.lib.wiring import In, Out, connect, flipped

from mxu import ConfigError
from mxu.spec.protocol import REGISTER_ADDRESS_BITS, STATUS_BITS, Identity
from mxu_hw.block import Block, add
from mxu_hw.bus.axi import Response, axi, axi_lite
from mxu_hw.crossing import Crossing
from mxu_hw.ethernet.buffers import ReceiveBuffer, SendBuffer
from mxu_hw.ethernet.mac import ARRIVING, LEAVING, Receiver, Transmitter
from mxu_hw.ethernet.microcode import TICK_BITS, Action, Flag
from mxu_hw.ethernet.mover import CLIENT, Mover
from mxu_hw.ethernet.processor import Processor
from mxu_hw.link.frames import BYTES
from mxu_hw.link.link import Link
from mxu_hw.streams import forward

SLOWEST_CLOCK_HZ = 40_000_000
"""The PHY brings and wants 31.25 million words a second, and cannot wait."""


class EthernetLink(Block):
    """A `Link` that also serves a host on Ethernet, as `mxu.spec.datagrams` defines.

        RGMII <--> MAC <--> FIFOs <--> buffers <--> processor
                                          '-------> mover <--> memory, registers
        received, transmit <--> Link <----------------'

    The RGMII ports and the MAC are on `phy_clock`, which may stop. The processor's ROM holds a
    placeholder, until `mxu_hw.ethernet.firmware` is stamped into it. It looks at no frame while
    `listening` is low.
    """

    def __init__(self, bus_bits: int, identity: Identity) -> None:
        if identity.clock_hz < SLOWEST_CLOCK_HZ:
            raise ConfigError(
                f"Gigabit Ethernet needs a clock of at least {SLOWEST_CLOCK_HZ / 1e6:g} MHz, "
                f"not {identity.clock_hz / 1e6:g}"
            )
        self._mover, self.identity = Mover(bus_bits), identity
        super().__init__(
            {
                "received": In(BYTES),
                "transmit": Out(BYTES),
                "memory": Out(axi(bus_bits)),
                "registers": Out(axi_lite(REGISTER_ADDRESS_BITS)),
                "status": In(STATUS_BITS),
                "listening": In(1),
                "phy_clock": In(1),
                "rx_data": In(8),
                "rx_control": In(2),
                "tx_data": Out(8),
                "tx_control": Out(2),
            }
        )

    def build(self, m: Module) -> None:
        far = Crossing(m, "ethernet", self.phy_clock)
        receiver = add(m, "receiver", Receiver(), domain="ethernet")
        transmitter = add(m, "transmitter", Transmitter(), domain="ethernet")
        endpoint = add(m, "endpoint", Endpoint())
        line = add(m, "line", Link(32, self.identity))
        mover = add(m, "mover", self._mover)
        m.d.comb += [
            receiver.data.eq(self.rx_data),
            receiver.control.eq(self.rx_control),
            self.tx_data.eq(transmitter.data),
            self.tx_control.eq(transmitter.control),
            transmitter.slow.eq(receiver.slow),
            endpoint.status.eq(self.status),
            line.status.eq(self.status),
        ]
        forward(m, far.inward("arriving", receiver.words), endpoint.arriving)
        m.d.comb += endpoint.listening.eq(self.listening)
        forward(m, far.outward("leaving", endpoint.leaving), transmitter.words)
        connect(m, flipped(self.received), line.received)
        connect(m, line.transmit, flipped(self.transmit))
        connect(m, endpoint.client, mover.frequent)
        _serve(m, line, mover.rare)
        connect(m, mover.memory, flipped(self.memory))
        connect(m, mover.registers, flipped(self.registers))


class Endpoint(Block):
    """Answers ARP, ping and the link's requests: the processor, its buffers and a timer for leases.

    `arriving` never stalls: a frame that finds no room is dropped. Data moves through `client`.
    """

    def __init__(self) -> None:
        super().__init__(
            {
                "arriving": In(ARRIVING),
                "leaving": Out(LEAVING),
                "listening": In(1),
                "client": Out(CLIENT),
                "status": In(STATUS_BITS),
            }
        )

    def build(self, m: Module) -> None:
        requests = add(m, "requests", ReceiveBuffer())
        replies = add(m, "replies", SendBuffer())
        processor = add(m, "processor", Processor())
        client, action, result = self.client, processor.action, processor.result
        forward(m, self.arriving, requests.arriving)
        forward(m, replies.leaving, self.leaving)
        forward(m, requests.words, client.words)
        m.d.comb += [
            processor.half.eq(requests.half),
            requests.take.eq(processor.take),
            requests.seek.eq(action == Action.SEEK),
            replies.half.eq(result),
            replies.put.eq(processor.put),
            replies.seal.eq(action == Action.SEAL),
            replies.finish.eq(action == Action.FINISH),
            replies.word.eq(client.word),
            replies.put_word.eq(client.fetched),
            client.strobes.eq(-1),
        ]

        burst, failed = Signal.like(client.burst, reset_less=True), Signal()
        m.d.comb += client.burst.eq(burst)
        with m.If(client.done):
            m.d.sync += [client.asks.eq(0), failed.eq(failed | client.failed)]
        cycles, wrapped, tick = Signal(TICK_BITS), Signal(), Signal()
        m.d.sync += [Cat(cycles, wrapped).eq(cycles + 1), tick.eq(tick | wrapped)]
        with m.Switch(action):
            with m.Case(Action.SEEK):
                m.d.sync += failed.eq(0)
            with m.Case(Action.CLEAR_TICK):
                m.d.sync += tick.eq(0)
            with m.Case(Action.ADDRESS_LOW):
                m.d.sync += burst.first[:16].eq(result)
            with m.Case(Action.ADDRESS_HIGH):
                m.d.sync += burst.first[16:].eq(result)
            with m.Case("1---"):
                kind = Cat(burst.writes, burst.to_registers)
                m.d.sync += [client.asks.eq(1), burst.last.eq(result), kind.eq(action)]

        for flag, value in (
            (Flag.TICK, tick),
            (Flag.ARRIVED, requests.arrived & self.listening),
            (Flag.ROOM, replies.room),
            (Flag.MOVING, client.asks),
            (Flag.FAILED, failed),
            (Flag.STATUS, self.status),
        ):
            m.d.comb += processor.flags[flag : flag + len(value)].eq(value)


def _serve(m: Module, line: Link, client: Any) -> None:
    """A `Link` offers one word at a time, with the same address and data on all its channels."""
    memory, registers = line.memory, line.registers
    address = memory.aw.payload.addr
    writes = memory.aw.valid | registers.aw.valid
    m.d.comb += [
        client.asks.eq(writes | memory.ar.valid | registers.ar.valid),
        client.burst.first.eq(address),
        client.burst.last.eq(address | 3),
        client.burst.writes.eq(writes),
        client.burst.to_registers.eq(registers.ar.valid | registers.aw.valid),
        client.words.valid.eq(1),
        client.words.payload.eq(memory.w.payload.data),
        client.strobes.eq(memory.w.payload.strb),
    ]
    response = Mux(client.failed, Response.SLVERR, Response.OKAY)
    for bus in memory, registers:
        m.d.comb += [channel.ready.eq(client.done) for channel in (bus.ar, bus.aw, bus.w)]
        m.d.comb += [
            bus.r.valid.eq(client.done & bus.ar.valid),
            bus.b.valid.eq(client.done & bus.aw.valid),
            bus.r.payload.data.eq(client.word),
            bus.r.payload.resp.eq(response),
            bus.b.payload.resp.eq(response),
        ]
