"""That the core keeps to its window of memory, whatever a program makes its engine do."""

from amaranth import Cat, Signal
from amaranth.utils import exact_log2

from mxu import Config
from mxu.spec.isa.registers import PAGE_BYTES
from mxu.spec.isa.sizes import BURST_BEATS
from mxu_hw.core.bursts import Bursts
from mxu_hw.core.core import Core
from mxu_hw.core.counters import Counters
from mxu_hw.core.engine import Engine
from mxu_hw.core.layouts import PAGE_SHIFT
from mxu_hw.core.port import Port
from mxu_hw.streams import BlockRamFifo, Fifo
from tests.formal.checker import Induction
from tests.formal.circuit import bits
from tests.formal.netlist import Stuck
from tests.formal.solver import Equivalence
from tests.formal.stand_ins import anything

INSIDE = "every burst starts inside the window"
ONE_PAGE = "a burst is aligned, and stays in its page"
SETTLED = "the window moves only once the port has closed and gone quiet"
CLAMPED = "the port's window is the registers', cut off at the end of the bus's addresses"
_DRAIN_CYCLES = 6
_CLOSED_CYCLES = 2


def port(channel):
    """By induction on "if the port were left to drain, all that came out would be inside"."""
    room = Signal(name="room")

    def queue(block, m):
        anything(block, m)
        m.d.comb += block.incoming.ready.eq(room)

    def describe(q):
        design = q.add(block := Port(32), room)
        source, sink = getattr(block.inner, channel), getattr(block.outer, channel)
        window = (block.base, q.any("base", 20)), (block.pages, q.any("pages", 21))

        def inside(circuit, cycle):
            page = bits(circuit.at(sink.payload, cycle, "addr"), PAGE_SHIFT, 20)
            offered = f"(= #b1 {circuit.at(sink.valid, cycle)})"
            return f"(=> {offered} (bvult (concat #b0 (bvsub {page} base)) pages))"

        def drains_inside(name, trunk, cycle):
            """A refused burst blocks the one behind it, until the port closes for a cycle."""
            holds = []
            for first in "01":
                copy = trunk.branch(f"{name}{first}", cycle)
                draining = [(high, "#b1") for high in (sink.ready, block.open, room)]
                for signal, term in *window, *draining, (source.valid, "#b0"), ("rst", "#b0"):
                    copy.hold(signal, term)
                copy.drive(block.open, 0, f"#b{first}")
                holds += [inside(copy, n) for n in range(_DRAIN_CYCLES)]
            return f"(and {' '.join(holds)})"

        for signal, term in window:
            design.hold(signal, term)
        # The step goes from cycle 1 to 2, since some states of cycle 0 can never come about.
        design.drive("rst", 0, q.any("reset_before", 1))
        design.drive("rst", 1, q.any("resets", 1))
        before, after = drains_inside("before", design, 1), drains_inside("after", design, 2)
        q.claim(INSIDE, f"(=> (or (= resets #b1) {before}) {after})")
        q.claim(INSIDE, f"(=> {before} {inside(design, 1)})")

        # A new window starts the induction afresh, if the port was closed and idle before it.
        closed = design.branch("closed", 1)
        closed.hold(block.open, "#b0")
        idle = " ".join(closed.at(sink.valid, cycle) for cycle in range(_CLOSED_CYCLES + 1))
        afresh = drains_inside("afresh", closed, _CLOSED_CYCLES)
        q.claim(INSIDE, f"(=> (= #b0 {idle}) {afresh})")
        q.cover("a burst is on offer", f"(and {before} (= #b1 {design.at(sink.valid, 1)}))")

    fault = Stuck(f"{channel}_incoming_payload", 1, bit=31)
    return Equivalence(describe, {INSIDE: fault}, {Fifo: queue})


def bursts(queue, bus_bits):
    def describe(b):
        block = b.add(Bursts(queue, Config(1, 1, bus_bits=bus_bits)))
        b.assume(block.jobs.p.words.any())  # The sequencer refuses an empty transfer.
        burst, size = block.bursts.p, bus_bits // 8
        # A page holds a whole number of these blocks.
        assert PAGE_BYTES % (size * BURST_BEATS) == 0
        aligned = burst.addr[: exact_log2(size)] == 0
        first_beat = burst.addr[exact_log2(size) : exact_log2(size * BURST_BEATS)]
        b.check(ONE_PAGE, aligned & (first_beat + burst.len < BURST_BEATS), when=block.bursts.valid)
        b.cover("the longest burst", block.bursts.valid & (burst.len == BURST_BEATS - 1))

    stand_ins = dict.fromkeys([Fifo, BlockRamFifo], anything)
    return Induction(describe, {ONE_PAGE: Stuck("blocks_block_first", 1)}, stand_ins)


def core():
    """What `port` asks of the rest of the core, whatever the host writes and when."""

    def describe(b):
        block = b.add(Core(Config(1, 1)))
        base, pages, is_open, quiet = (
            b.inner(f"port_{name}") for name in ("base", "pages", "open", "quiet")
        )
        moves = b.past(1) & (Cat(base, pages) != b.past(Cat(base, pages)))
        b.check(SETTLED, block.busy, when=is_open)
        b.check(SETTLED, b.past(quiet & ~is_open), when=b.past(block.busy) & ~block.busy)
        recently = [is_open, *(b.past(is_open, n + 1) for n in range(_CLOSED_CYCLES))]
        b.check(SETTLED, ~Cat(block.busy, *recently).any(), when=moves)

        start, size = b.inner("registers_window_base"), b.inner("registers_window_pages")
        fits = (pages <= size) & (pages <= (1 << len(base)) - base)
        b.check(CLAMPED, (base == start[PAGE_SHIFT:]) & fits, when=block.busy)
        b.cover("a program runs in a window", is_open & pages.any())

    faults = {SETTLED: Stuck("registers_busy", 0), CLAMPED: Stuck("pages", 1, bit=0)}
    stand_ins = dict.fromkeys([Engine, Counters, Port], anything)
    return Induction(describe, faults, stand_ins, steps=6)
