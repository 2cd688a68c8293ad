"""The matrix unit's flow control: its gate, its accumulators and its queue of results."""

from amaranth import Mux, Signal
from amaranth.utils import ceil_log2

from mxu import Config
from mxu_hw.arithmetic.adder import Fp32Adder
from mxu_hw.arithmetic.formats import Bf16, Exponent, width
from mxu_hw.array.weights import ShadowWeights
from mxu_hw.delay import Delay
from mxu_hw.streams import fires
from mxu_hw.unit.accumulators import Accumulators
from mxu_hw.unit.gate import Gate
from mxu_hw.unit.mxu import Mxu
from mxu_hw.unit.results import ResultQueue
from tests.formal.checker import Induction
from tests.formal.netlist import Stuck
from tests.formal.protocols import COUNTED, ORDERED, PROMPT, STEADY, check_queue, ring_lemmas
from tests.formal.stand_ins import chain, exclusive_or

SPACED = "a row reads an accumulator no sooner than `spacing` cycles after one that writes it"
NEEDED = "a row is held back only after a recent write"
SUPPLIED = "a row is admitted only with its command, its C and room for its result"
LOADED = "tiles are loaded whole and in order, one before each swap"
PLAYED = "after a swap, the weight buses carry the tile that was loaded last"
FRESH = "a row adds to what was last stored at its address"
_ROOM_CYCLES = 2  # From `room` to the `action` that it allows.


def _since(b, name, happens, most):
    """The cycles since something last happened, up to `most`."""
    cycles = Signal(range(most + 1), name=name, init=most)
    b.m.d.sync += cycles.eq(Mux(happens, 1, cycles + (cycles != most)))
    return cycles


def _loads_in_order(b, slot):
    """Each swap follows one whole tile, loaded in order from the slot of the swap before."""
    rows = len(slot.load)
    loaded = Signal(range(rows + 1))
    row = b.wire("row", Mux(slot.swap, 0, loaded))
    with b.m.If(b.past(1)):  # The slot that follows a reset is unknown.
        b.m.d.sync += loaded.eq(row + slot.load.any())
    return (~slot.swap | (loaded == rows)) & ((slot.load == 0) | (slot.load == 1 << row))


def weights(rows, cols, start):
    """Watches one bit of any row's weight in the last column."""

    def describe(b):
        block = b.add(ShadowWeights(Config(rows, cols), Exponent, width(Exponent), start))
        b.assume(_loads_in_order(b, block), when=b.past(1))
        swap, row = block.swap & b.past(1), b.constant("watched_row", ceil_log2(rows))
        b.assume(row < rows)
        loaded = Signal()
        with b.m.If(block.load.bit_select(row, 1)):
            b.m.d.sync += loaded.eq(Bf16(block.weights[-1]).exponent[0])
        for n in range(rows):
            wait = block.latency + start + cols - 1 + n
            due, played = b.past(swap, wait) & (row == n), Exponent(block.buses[-1]).exponent[0]
            b.check(PLAYED, played == b.past(loaded, wait), when=due)
        b.cover("tiles back to back", due & b.past(swap, wait - rows))

    return Induction(describe, {PLAYED: Stuck("bank", 0)}, {Delay: chain})


def gate(depth):
    config = Config(2, 1, accumulator_depth=depth)

    def describe(b):
        spacing = Mxu(config).spacing
        block = b.add(Gate(config, spacing, 4))
        tag, action, admitted = block.tag, block.action, block.activity.admitted
        here = tag.address == b.constant("address", len(tag.address))
        age = _since(b, "age", action.store & here, spacing + 1)
        reads = admitted & tag.add_stored & here
        b.check(SPACED, age >= spacing, when=reads)
        b.check(
            NEEDED,
            _since(b, "any_age", action.store, spacing) < spacing,
            when=block.activity.hazard,
        )
        b.cover("a read follows a write as closely as it may", reads & (age == spacing))
        b.cover("a row a cycle", b.lasted(admitted & tag.add_stored & action.store, 2))

        ends = fires(block.activations) & block.activations.payload.last
        commands = b.count("commands", 1, up=fires(block.decoded), down=ends)
        c = b.count("c", 2, up=b.past(fires(block.initial)), down=admitted & tag.add_initial)
        b.check(COUNTED, admitted == b.past(fires(block.activations)))
        b.check(COUNTED, admitted, when=action.as_value())
        b.check(SUPPLIED, commands == 1, when=block.activations.ready)
        b.check(SUPPLIED, c.any(), when=admitted & tag.add_initial)
        b.check(SUPPLIED, b.past(block.room, _ROOM_CYCLES), when=action.emit)

        # What `weights` and the arrays' proofs assume of a slot.
        b.check(LOADED, _loads_in_order(b, block.slot), when=b.past(1))

    faults = {
        LOADED: Stuck("next_row", 1),
        SPACED: Stuck("guard_writes", 0),
        NEEDED: Stuck("guard_writes", 1),
        COUNTED: Stuck("admit", 1),
        SUPPLIED: Stuck("one_c", 1),
    }
    return Induction(describe, faults)


def accumulators(cols, depth):
    """Watches the lowest bit of the last column."""

    def describe(b):
        block = b.add(Accumulators(Config(1, cols, accumulator_depth=depth), lead=4))
        tag, store, col = block.tag, block.action.store, cols - 1
        b.m.d.comb += [tag.to_bf16.eq(0), tag.add_initial.eq(0)]
        here = tag.address == b.constant("address", len(tag.address))
        b.assume(
            _since(b, "age", store & here, block.spacing) == block.spacing,
            when=here & tag.add_stored,
        )

        # The model takes each row whole, in the cycle when its sum comes.
        wait = block.lead + col
        stored, known = Signal(), Signal()
        adds, mine, stores = (b.past(x, wait) for x in (tag.add_stored, here, store))
        total = b.wire("total", (adds & stored) ^ block.sums[col].as_value()[0])
        with b.m.If(mine & stores):
            b.m.d.sync += [stored.eq(total), known.eq(known | ~adds)]
        later = block.latency - block.lead
        due = b.past(mine & (known | ~adds), later)
        b.check(FRESH, block.results[col].as_value()[0] == b.past(total, later), when=due)
        b.cover("a stored one comes back", b.past(mine & known & adds & stored, later))

    faults = {FRESH: Stuck("stored_write", 1)}
    return Induction(describe, faults, {Fp32Adder: exclusive_or, Delay: chain})


def results(cols, lead):
    """Watches the lowest bit of the last column. Rows may take any time to fill their places."""

    def describe(b):
        block = b.add(ResultQueue(cols, lead, backlog=0))
        sink, ram = block.results, f"ram_{cols - 1}"
        promised = b.count("promised", block.depth, up=block.reserve, down=block.push)
        allowed = b.past(block.room, _ROOM_CYCLES)
        b.m.d.comb += block.reserve.eq(b.free("reserves") & allowed)
        b.m.d.comb += block.push.eq(b.free("pushes") & promised.any())
        pushes = [block.push]
        for _ in range(cols - 1):
            pushes.append(b.past(pushes[-1]))
        rows = check_queue(
            b,
            "rows",
            sink,
            enters=pushes[-1],
            sent=block.columns[-1].as_value()[0],
            received=sink.payload.data[-1][0],
            most=block.depth + 2,
            latency=block.latency - (cols - 1),
        )
        eager = (block.reserve == allowed) & (block.push == promised.any())
        full = rows.inside >= block.depth - 1
        b.cover("full", full & ~block.room & b.throughout(eager & ~sink.ready))

        head, advance = b.inner("head"), sink.ready | ~sink.valid
        fetched = Signal()
        with b.m.If(advance):
            b.m.d.sync += fetched.eq(b.inner("tail") != b.inner("complete"))
        read = b.wire("read", fetched + sink.valid)
        ring_lemmas(b, rows, ram, read=read, bit=int(cols == 1), settled=b.past(1, cols - 1))
        pushed = rows.entered + sum(pushes[1:])
        b.lemma("first head", head == pushed[: len(head)])
        b.lemma("complete", b.inner("complete") == rows.entered[: len(head)])
        owed = promised + sum(pushes[1:]) + rows.inside + b.inner("popped")
        b.lemma("count", b.inner("reserved") + read == owed)
        on_its_way = fetched & rows.following & (rows.ahead == sink.valid)
        b.lemma(
            "fetched",
            b.inner(f"{ram}.ram.ram_read_data")[int(cols == 1)] == rows.value,
            when=on_its_way,
        )

    faults = {
        STEADY: Stuck(r"ram_\d+_advance", 1),
        COUNTED: Stuck("tail", 0),
        ORDERED: Stuck(r"ram_\d+_write_address", 0, bit=0),
        PROMPT: Stuck("complete", 0, bit=1),
    }
    return Induction(describe, faults, steps=4)
