"""Running the host's requests on the two buses, and composing the replies."""

from amaranth import Array, Cat, Const, Module, Mux, Signal, Value
from amaranth.hdl import ValueLike
from amaranth.lib import data
from amaranth.lib.wiring import In, Out

from mxu.spec import protocol
from mxu.spec.isa.registers import ADDRESS_BITS
from mxu.spec.protocol import Command, Greeting, Identity, ReplyCode
from mxu_hw.block import Block
from mxu_hw.bus.axi import LITE_BITS, Response, axi, axi_lite
from mxu_hw.link.frames import FRAMES
from mxu_hw.memory.geometry import offset_bits

Header = data.StructLayout({name: 8 * size for name, size in protocol.HEADER_FIELDS.items()})


class Executor(Block):
    """Answers each request in turn, as `mxu.spec.protocol` defines.

    It has one beat in flight on either bus, and takes every response at once, so a slow line
    never holds up a bus. A request must be at least a header long. After a write has had a bus
    error, later writes are refused until the next greeting.
    """

    def __init__(self, bus_bits: int, identity: Identity) -> None:
        self.bus_bits, self.identity = bus_bits, identity
        super().__init__(
            {
                "requests": In(FRAMES),
                "replies": Out(FRAMES),
                "memory": Out(axi(bus_bits)),
                "registers": Out(axi_lite(ADDRESS_BITS)),
                "status": In(protocol.STATUS_BITS),
            }
        )

    def build(self, m: Module) -> None:
        requests, replies = self.requests, self.replies
        header = Signal(Header, reset_less=True)
        port = _Port(m, self, header.address)
        greeting = self._greeting()
        index = Signal(range(len(greeting)))
        outcome = Signal(range(len(ReplyCode)), reset_less=True)
        next_write = Signal(range(protocol.SEQUENCES))
        greeted, write_failed, ended = Signal(), Signal(), Signal()

        free = ~replies.valid
        with m.If(replies.ready):
            m.d.sync += replies.valid.eq(0)
        with m.If(requests.valid & requests.ready):
            m.d.sync += ended.eq(requests.payload.last)

        def reply(byte: ValueLike, *, when: ValueLike = 1, last: bool = False) -> None:
            with m.If(free):
                m.d.sync += [
                    replies.valid.eq(when),
                    replies.payload.byte.eq(byte),
                    replies.payload.last.eq(last),
                ]

        def refuse(reason: ReplyCode) -> None:
            m.d.sync += outcome.eq(reason)
            m.next = "drain"

        # What the header asks for, a cycle after it is complete.
        command, size = header.command, header.argument
        greets, reads, writes, in_turn, empty = (
            Signal(name=name, reset_less=True)
            for name in ("greets", "reads", "writes", "in_turn", "empty")
        )
        m.d.sync += [
            greets.eq(command == Command.GREET),
            reads.eq(
                command.matches(Command.READ_MEMORY, Command.READ_REGISTERS)
                & (size <= protocol.MOST_DATA)
            ),
            writes.eq(command.matches(Command.WRITE_MEMORY, Command.WRITE_REGISTER) & ~ended),
            in_turn.eq(header.argument == next_write),
            empty.eq(size == 0),
            port.to_registers.eq(command.matches(Command.READ_REGISTERS, Command.WRITE_REGISTER)),
        ]
        step = header.address.eq(header.address + 1)

        with m.FSM():
            with m.State("header"):
                m.d.comb += requests.ready.eq(free)
                reply(requests.payload.byte, when=requests.valid)
                with m.If(requests.valid & free):
                    m.d.sync += [
                        header.eq(Cat(header.as_value()[8:], requests.payload.byte)),
                        index.eq(index + 1),
                    ]
                    with m.If(index == protocol.HEADER_BYTES - 1):
                        m.next = "decode"
            with m.State("decode"):
                m.d.sync += [index.eq(0), outcome.eq(ReplyCode.DONE)]
                m.next = "dispatch"
            with m.State("dispatch"):
                with m.If(greets):
                    m.d.sync += [greeted.eq(1), write_failed.eq(0), next_write.eq(0)]
                    m.next = "greet"
                with m.Elif(~greeted):
                    refuse(ReplyCode.NOT_GREETED)
                with m.Elif(reads & empty):
                    m.next = "drain"
                with m.Elif(reads):
                    m.d.comb += port.read.eq(1)
                    m.next = "load"
                with m.Elif(~writes):
                    refuse(ReplyCode.MALFORMED)
                with m.Elif(write_failed):
                    refuse(ReplyCode.BUS_ERROR)
                with m.Elif(~in_turn):
                    refuse(ReplyCode.OUT_OF_TURN)
                with m.Else():
                    m.d.sync += next_write.eq(next_write + 1)
                    m.next = "gather"

            with m.State("greet"):
                reply(greeting[index])
                with m.If(free):
                    m.d.sync += index.eq(index + 1)
                    with m.If(index == len(greeting) - 1):
                        m.next = "drain"

            with m.State("gather"):
                m.d.comb += [requests.ready.eq(1), port.put.eq(requests.valid)]
                with m.If(requests.valid):
                    m.next = "gathered"
            with m.State("gathered"):
                with m.If(ended | port.ends_beat):
                    m.d.comb += port.write.eq(1)
                    m.next = "store"
                with m.Else():
                    m.next = "stored"
            with m.State("store"), m.If(port.done):
                with m.If(port.failed):
                    m.d.sync += write_failed.eq(1)
                    refuse(ReplyCode.BUS_ERROR)
                with m.Else():
                    m.next = "stored"
            with m.State("stored"):
                m.d.sync += step
                m.next = "gather"
                with m.If(ended):
                    m.next = "drain"

            with m.State("load"), m.If(port.done):
                with m.If(port.failed):
                    refuse(ReplyCode.BUS_ERROR)
                with m.Else():
                    m.next = "scatter"
            with m.State("scatter"):
                reply(port.byte)
                with m.If(free):
                    m.next = "scattered"
            with m.State("scattered"):
                m.d.sync += [step, size.eq(size - 1)]
                with m.If(size == 1):
                    m.next = "drain"
                with m.Elif(port.ends_beat):
                    m.d.comb += port.read.eq(1)
                    m.next = "load"
                with m.Else():
                    m.next = "scatter"

            with m.State("drain"):
                m.d.comb += requests.ready.eq(~ended)
                m.d.sync += index.eq(0)
                with m.If(ended):
                    m.next = "outcome"
            with m.State("outcome"):
                reply(outcome)
                with m.If(free):
                    m.next = "next write"
            with m.State("next write"):
                reply(next_write, last=True)
                with m.If(free):
                    m.next = "header"

    def _greeting(self) -> Array:
        text = [Const(byte, 8) for byte in Greeting(protocol.VERSION, 0, self.identity).pack()]
        text[protocol.STATUS_OFFSET] = self.status
        return Array(text)


class _Port:
    """Both buses as one port for bytes, at `address`.

    `put` adds the request's byte to a beat, and `write` sends that. `read` fetches the beat that
    holds `byte`. `done` pulses when either has been answered.
    """

    def __init__(self, m: Module, executor: Executor, address: Value) -> None:
        memory, registers = executor.memory, executor.registers
        self.to_registers = Signal(name="to_registers", reset_less=True)
        self.put, self.write, self.read, self.done, self.failed = (
            Signal(name=name) for name in ("put", "write", "read", "done", "failed")
        )
        wide, narrow = address[: offset_bits(executor.bus_bits)], address[: offset_bits(LITE_BITS)]
        self.ends_beat = Mux(self.to_registers, narrow.all(), wide.all())

        beat = Signal(executor.bus_bits, reset_less=True)
        strobes = Signal(executor.bus_bits // 8)
        lane = Mux(self.to_registers, narrow, wide)
        for n, strobe in enumerate(strobes):
            with m.If(self.put & (lane == n)):
                m.d.sync += [
                    beat.word_select(n, 8).eq(executor.requests.payload.byte),
                    strobe.eq(1),
                ]
        with m.If(self.done):
            m.d.sync += strobes.eq(0)
        m.d.comb += memory.w.payload.last.eq(1)

        fetched = []
        m.d.sync += self.done.eq(0)
        for name, bus, offset, chosen in (
            ("memory", memory, wide, ~self.to_registers),
            ("register", registers, narrow, self.to_registers),
        ):
            aligned = Cat(Const(0, len(offset)), address[len(offset) :])
            m.d.comb += [
                bus.ar.payload.addr.eq(aligned),
                bus.aw.payload.addr.eq(aligned),
                bus.w.payload.data.eq(beat),
                bus.w.payload.strb.eq(strobes),
            ]
            for channel, start in (bus.ar, self.read), (bus.aw, self.write), (bus.w, self.write):
                m.d.sync += channel.valid.eq(start & chosen | channel.valid & ~channel.ready)
            for channel in bus.r, bus.b:
                m.d.comb += channel.ready.eq(1)
                with m.If(channel.valid):
                    failed = channel.payload.resp != Response.OKAY
                    m.d.sync += [self.done.eq(1), self.failed.eq(failed)]
            word = Signal(len(bus.r.payload.data), name=f"{name}_word", reset_less=True)
            with m.If(bus.r.valid):
                m.d.sync += word.eq(bus.r.payload.data)
            fetched.append(word.word_select(offset, 8))
        self.byte = Mux(self.to_registers, fetched[1], fetched[0])
