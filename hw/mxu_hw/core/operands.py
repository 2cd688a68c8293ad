"""Working out an instruction's addresses, and whether all that it touches is in range."""

from collections import defaultdict
from functools import reduce
from operator import or_

from amaranth import Cat, Const, Module, Mux, Signal, Value
from amaranth.lib import data
from amaranth.lib.wiring import In, Out

from mxu import Config
from mxu.spec.config import bank_words
from mxu.spec.isa.instructions import (
    BANK_SHIFT,
    INDEX_BITS,
    MEMORY_ADDRESS_BITS,
    OPCODE_BITS,
    REGISTERS,
    Element,
    Load,
    Set,
)
from mxu.spec.isa.registers import Cause
from mxu_hw.arithmetic.integers import at_least, exceeds, multiplied
from mxu_hw.block import Block, add
from mxu_hw.core.layouts import CAUSE, INSTRUCTION_BITS, PAGE_SHIFT, PAGES, place, view
from mxu_hw.core.terms import (
    COUNT_BITS,
    Operand,
    Space,
    Step,
    Term,
    place_of,
    product_steps,
    steps_of,
)
from mxu_hw.delay import past, taps
from mxu_hw.layout import pack
from mxu_hw.multiplier import Multiplier
from mxu_hw.pipeline import Pipeline
from mxu_hw.ram import Ram

OPERAND_LATENCY = 2 + Multiplier.latency
_GATED = "offset", "count", "stride"  # The wide fields whose stage has time for an OR.


class Operands(Block):
    """Holds the address registers. After `start`, takes the instruction's terms one a cycle.

    The first is on `operand` after `OPERAND_LATENCY` cycles. When `done` pulses, `fault` is ready,
    or a `set` takes effect, or a loop's turns are the address on `operand`. A `get` is `done`
    twice: with its `index_place`, and after `resume`, as it sets its register from `index`.

    Hold `instruction` until `done`. Nothing wraps: a region's end is worked out in full.
    """

    def __init__(self, config: Config) -> None:
        self.config = config
        super().__init__(
            {
                "instruction": In(INSTRUCTION_BITS),
                "start": In(1),
                "pages": In(PAGES),
                "operand": Out(Operand),
                "done": Out(1),
                "fault": Out(CAUSE),
                "index_place": Out(place(config)),
                "index": In(INDEX_BITS),
                "resume": In(1),
            }
        )

    def build(self, m: Module) -> None:
        opcode = self.instruction[:OPCODE_BITS]
        walks = {
            kinds[0].__name__.lower(): (self.start & opcode.matches(*(k.opcode for k in kinds)), s)
            for kinds, s in steps_of(m, self.config, self.instruction).items()
        }
        walks["product"] = self.resume, product_steps(self.instruction, self.index)

        # A one-hot token walks along the steps of the instruction's kind, two ahead of the terms.
        steps, coming, tokens, last_checks = [], [], [], []
        for name, (begins, own) in walks.items():
            walk = taps(m, name, begins, len(own) + 1, reset=True)
            steps += own
            coming += walk[:-2]
            tokens += walk[2:]
            last_checks += [t for t, s in zip(walk[2:], own, strict=True) if "space" in s.term][-1:]

        def reaches(name: str, stage: int) -> Value:
            (token,) = (t for t, step in zip(tokens, steps, strict=True) if step.name == name)
            return past(m, f"{name}_turn", token, stage, reset=True)

        fields = {name: _chosen(m, name, steps, coming) for name, _ in data.Layout.cast(Term)}
        term = Signal(Term)
        m.d.comb += term.eq(pack(Term, **fields))
        p = Pipeline(term=term)

        registers = add(m, "registers", Ram(MEMORY_ADDRESS_BITS, REGISTERS))
        written = Signal(REGISTERS)
        m.d.comb += [registers.read.eq(1), registers.read_address.eq(p.term.register)]
        more = p.wire("more", (p.term.rows + (~p.term.from_zero).as_signed())[:COUNT_BITS])
        count = Mux(p.term.single, 1, p.term.count)
        low = multiplied(p, "low", more, p.term.stride[:COUNT_BITS])
        high = multiplied(p, "high", more, p.term.stride[COUNT_BITS:])
        p.stage(
            written=written.bit_select(p.term.register, 1),
            words=Mux(p.term.wide, count.shift_left(1), count),
        )

        address = p.term.offset + Mux(p.written, registers.read_data, 0)
        p.stage(address=address[:MEMORY_ADDRESS_BITS])
        p.wait_until(Multiplier.latency)

        kept = {name: p.term[name] for name in ("count", "rows", "stride", "mode")}
        p.drive(self.operand, pack(Operand, address=p.address, **kept))
        with m.If(reaches("index", p.depth)):
            m.d.sync += self.index_place.eq(place_of(self.config, p.address))
        setting, looping = reaches("value", p.depth), reaches("turns", p.depth)

        end = self._sum(m, p, low, high)
        self._check(m, p, end)
        checked = past(m, "checked", Cat(last_checks).any(), p.depth + 1, reset=True)

        getting, i = reaches("product", p.depth), view(Set, self.instruction)
        m.d.comb += [
            registers.write.eq(setting | getting),
            registers.write_address.eq(i.register),
            registers.write_data.eq(Mux(getting, end, self.operand.address & ~i.clear)),
            self.done.eq(setting | looping | getting | checked),
        ]
        with m.If(registers.write):
            m.d.sync += written.bit_select(i.register, 1).eq(1)
        p.build(m)

    def _sum(self, m: Module, p: Pipeline, low: Value, high: Value) -> Signal:
        """Add the stages that sum a region's terms. Returns its end, unless that is `huge`."""
        first = Mux(p.term.space == Space.SCRATCHPAD, p.address[:BANK_SHIFT], p.address)
        p.stage(
            base=first + p.words,
            extent=low + high[:COUNT_BITS].shift_left(COUNT_BITS),
            huge=high[COUNT_BITS:].any(),
        )
        end = Signal(MEMORY_ADDRESS_BITS + 3, reset_less=True)
        m.d.sync += end.eq(Mux(p.term.extends, end, p.base) + p.extent)
        p.stage()
        return end

    def _check(self, m: Module, p: Pipeline, end: Value) -> None:
        """Keep the first fault."""
        in_words = view(Load, self.instruction).element == Element.WORD
        window_bytes = self.pages.shift_left(PAGE_SHIFT)
        window = past(m, "window", Mux(in_words, window_bytes[1:], window_bytes))
        words, depth = bank_words(self.config), self.config.accumulator_depth
        overruns = {
            Space.MEMORY: (exceeds(end, window), Cause.MEMORY_RANGE),
            Space.SCRATCHPAD: (at_least(end, words + 1), Cause.SCRATCHPAD_RANGE),
            Space.ACCUMULATORS: (at_least(end, depth + 1), Cause.ACCUMULATOR_RANGE),
        }
        # No term from before the reset may be judged.
        armed = past(m, "armed", Const(1), p.depth + 1, reset=True)
        for space, (overruns_it, cause) in overruns.items():
            with m.If(armed & (self.fault == Cause.NONE) & (p.term.space == space)):
                with m.If(p.huge | overruns_it):
                    m.d.sync += self.fault.eq(cause)


def _chosen(m: Module, field: str, steps: list[Step], coming: list[Value]) -> Value:
    """This field of the step whose token was `coming` two cycles ago.

    Steps that take it from the same bits of the instruction share an input of the multiplexer.
    """
    sources, users = {}, defaultdict(list)
    for step, token in zip(steps, coming, strict=True):
        if field in step.term:
            source = Value.cast(step.term[field])
            sources[repr(source)] = source
            users[repr(source)].append(token)
    unwanted = Signal(len(sources), name=f"{field}_unwanted", init=-1)
    m.d.sync += unwanted.eq(~Cat(Cat(tokens).any() for tokens in users.values()))
    gated = [Mux(off, 0, x) for off, x in zip(unwanted, sources.values(), strict=True)]
    if field in _GATED:  # A flip-flop's reset does the gating, which halves the LUTs.
        return reduce(or_, (past(m, f"{field}_{n}", x) for n, x in enumerate(gated)))
    return past(m, field, reduce(or_, gated))
