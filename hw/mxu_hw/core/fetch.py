"""The instruction cache."""

from amaranth import Cat, Module, Signal
from amaranth.lib import data
from amaranth.lib.wiring import In, Out
from amaranth.utils import exact_log2

from mxu.spec.isa.instructions import INSTRUCTION_BYTES
from mxu.spec.isa.registers import PAGE_BYTES, PROGRAM_ALIGNMENT, Cause
from mxu.spec.isa.sizes import CACHE_LINES
from mxu_hw.arithmetic.chains import sum_or_load
from mxu_hw.arithmetic.integers import exceeds
from mxu_hw.block import Block, add
from mxu_hw.bus.axi import channel, failed, reads
from mxu_hw.core.layouts import CAUSE, INSTRUCTION_BITS, PAGES, PC_BITS
from mxu_hw.delay import past
from mxu_hw.ram import Ram
from mxu_hw.streams import fires, offer

_SLOTS = PROGRAM_ALIGNMENT // INSTRUCTION_BYTES
_PC = data.StructLayout({"slot": range(_SLOTS), "line": PC_BITS - exact_log2(_SLOTS)})
_RING_BITS = exact_log2(CACHE_LINES)


class Fetch(Block):
    """Offers the instructions from `entry` on, or from the last `jump`, at best one in 3 cycles.

    The cache is a ring of the lines that lead up to the newest one fetched. It needs no tags, since
    only loops jump: a loop that has left the ring runs through a whole new ring before any jump
    further back. A line is read from memory only once the sequencer is waiting for it, so nothing
    is fetched past a program's last line. An instruction that cannot be had comes with the `fault`
    that says why. `pc` counts from `entry`, and is valid at all times.
    """

    def __init__(self, bus_bits: int) -> None:
        self.bus_bits = bus_bits
        super().__init__(
            {
                "entry": In(PC_BITS),
                "jump": In(1),
                "target": In(PC_BITS),
                "pages": In(PAGES),
                "instructions": Out(channel(bits=INSTRUCTION_BITS, pc=PC_BITS, fault=CAUSE)),
                "bus": Out(reads(bus_bits)),
                "waiting": Out(1),
            }
        )

    def build(self, m: Module) -> None:
        pc, fault = Signal(_PC), Signal(CAUSE)
        beats = 8 * PROGRAM_ALIGNMENT // self.bus_bits
        beat = Signal(range(beats))
        newest = Signal(len(pc.line) + 1, init=-1)
        behind = past(m, "behind", (newest - pc.line)[: len(newest)])
        line = past(m, "line", _PC(self.entry).line + pc.line)
        page = line[exact_log2(PAGE_BYTES // PROGRAM_ALIGNMENT) :]
        inside = past(m, "inside", exceeds(self.pages, page))

        following = sum_or_load(m, "following", pc.as_value(), 1, load=self.jump, value=self.target)
        with m.If(self.jump | fires(self.instructions)):
            m.d.sync += pc.eq(following)

        def follow_jump() -> None:
            with m.If(self.jump):
                m.next = "read"

        requesting = Signal()
        with m.FSM() as fsm:
            with m.State("read"):
                m.next = "compare"
                follow_jump()
            with m.State("compare"):
                with m.If(behind[_RING_BITS:].any()):
                    m.next = "missed"
                with m.Else():
                    m.next = "offer"
                follow_jump()
            with m.State("offer"):
                with m.If(self.instructions.ready):
                    m.next = "read"
                follow_jump()
            with m.State("missed"):
                with m.If(self.instructions.ready & inside):
                    m.d.sync += requesting.eq(1)
                    m.next = "request"
                with m.Elif(self.instructions.ready):
                    m.d.sync += fault.eq(Cause.MEMORY_RANGE)
                    m.next = "offer"
                follow_jump()
            with m.State("request"), m.If(self.bus.ar.ready):
                m.d.sync += requesting.eq(0)
                m.next = "fill"
            with m.State("fill"), m.If(self.bus.r.valid):
                m.d.sync += [beat.eq(beat + 1), newest.eq(pc.line)]
                with m.If(failed(self.bus.r.p.resp)):
                    m.d.sync += fault.eq(Cause.BUS_ERROR)
                with m.If(self.bus.r.p.last):
                    m.next = "read"

        address = line.shift_left(exact_log2(PROGRAM_ALIGNMENT))
        offer(m, self.bus.ar, requesting, addr=address, len=beats - 1)
        bits = self._storage(m, pc, beat)
        offer(m, self.instructions, fsm.ongoing("offer"), bits=bits, pc=pc, fault=fault)
        m.d.comb += [
            self.bus.r.ready.eq(1),
            self.waiting.eq(requesting | fsm.ongoing("fill")),
        ]

    def _storage(self, m: Module, pc: data.View, beat: Signal) -> Cat:
        """RAMs as wide as a beat: several side by side for a narrow bus, or one for a wide bus."""
        parts = max(1, INSTRUCTION_BITS // self.bus_bits)
        part_bits = exact_log2(parts)
        within = exact_log2(max(1, self.bus_bits // INSTRUCTION_BITS))
        rams = [
            add(m, f"ram_{part}", Ram(self.bus_bits, CACHE_LINES * _SLOTS >> within))
            for part in range(parts)
        ]
        for part, ram in enumerate(rams):
            m.d.comb += [
                ram.write.eq(self.bus.r.valid & (beat[:part_bits] == part)),
                ram.write_address.eq(Cat(beat[part_bits:], pc.line[:_RING_BITS])),
                ram.write_data.eq(self.bus.r.p.data),
                ram.read.eq(1),
                ram.read_address.eq(Cat(pc.slot[within:], pc.line[:_RING_BITS])),
            ]
        return Cat(ram.read_data for ram in rams).word_select(pc.slot[:within], INSTRUCTION_BITS)
