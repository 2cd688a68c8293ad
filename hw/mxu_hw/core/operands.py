"""Working out an instruction's addresses, and whether all that it touches is in range."""

import enum
from functools import reduce
from operator import or_
from typing import Any, NamedTuple

from amaranth import Cat, Const, Module, Mux, Signal, Value
from amaranth.lib import data
from amaranth.lib.wiring import In, Out

from mxu import Config
from mxu._config import bank_words
from mxu._isa.instructions import (
    BANK_SHIFT,
    BINARY,
    MEMORY_ADDRESS_BITS,
    OPCODE_BITS,
    REDUCTIONS,
    REGISTERS,
    Finish,
    Format,
    Instruction,
    Load,
    Matmul,
    Set,
    Spread,
    Start,
    Store,
    Transpose,
    Vector,
)
from mxu._isa.registers import Cause
from mxu_hw.arithmetic.integers import quotient
from mxu_hw.block import Block, add
from mxu_hw.core.layouts import INSTRUCTION_BITS, PAGE_SHIFT, PAGES, among, place, view
from mxu_hw.delay import taps
from mxu_hw.layout import pack
from mxu_hw.pipeline import Pipeline
from mxu_hw.ram import Ram

_PLACES = "scratchpad", "y", "a", "b", "w", "c"


class _Space(enum.Enum):
    UNUSED = 0
    MEMORY = 1
    SCRATCHPAD = 2
    ACCUMULATORS = 3


class _Term(data.Struct):
    """A region ends at `offset + register + words + (rows - 1) × stride`.

    A term that `extends` adds another `(rows - 1) × stride` to the one before.
    """

    space: _Space
    offset: MEMORY_ADDRESS_BITS
    register: range(REGISTERS)
    words: 17
    rows: 16
    stride: MEMORY_ADDRESS_BITS
    extends: 1


class _Step(NamedTuple):
    name: str  # The address that it works out, if any.
    term: Any


class Operands(Block):
    """Holds the address registers. After `start`, takes the instruction's operands one a cycle.

    When `done` pulses, `addresses` and `fault` are ready, or a `set` has taken effect. Hold
    `instruction` until then. Nothing wraps: a region's end is worked out in full.
    """

    def __init__(self, config: Config) -> None:
        self.config = config
        addresses = {"memory": MEMORY_ADDRESS_BITS} | dict.fromkeys(_PLACES, place(config))
        super().__init__(
            {
                "instruction": In(INSTRUCTION_BITS),
                "start": In(1),
                "pages": In(PAGES),
                "done": Out(1),
                "fault": Out(Cause),
                "addresses": Out(data.StructLayout(addresses)),
            }
        )

    def build(self, m: Module) -> None:
        # A one-hot token walks along the steps of the instruction's kind.
        steps, tokens, final = [], [], []
        for kinds, own in self._steps(m).items():
            begins = self.start & self.instruction[:OPCODE_BITS].matches(*(k.opcode for k in kinds))
            tokens += taps(m, kinds[0].__name__.lower(), begins, len(own), reset=True)[1:]
            steps += own
            final.append(tokens[-1])

        def working_out(name: str, stage: int) -> Value:
            mine = Cat(t for t, step in zip(tokens, steps, strict=True) if step.name == name)
            return taps(m, f"{name}_turn", mine.any(), stage, reset=True)[-1]

        p = Pipeline()
        terms = (Mux(token, step.term, 0) for token, step in zip(tokens, steps, strict=True))
        p.stage(term=_Term(reduce(or_, terms)))

        registers = add(m, "registers", Ram(MEMORY_ADDRESS_BITS, REGISTERS))
        written = Signal(REGISTERS)
        m.d.comb += [registers.read.eq(1), registers.read_address.eq(p.term.register)]
        p.stage(written=written.bit_select(p.term.register, 1), more=(p.term.rows - 1)[:16])

        address = p.term.offset + Mux(p.written, registers.read_data, 0)
        p.stage(
            address=address[:MEMORY_ADDRESS_BITS],
            low=p.more * p.term.stride[:16],
            high=p.more * p.term.stride[16:],
        )

        setting, i = working_out("value", p.depth), view(Set, self.instruction)
        m.d.comb += [
            registers.write.eq(setting),
            registers.write_address.eq(i.register),
            registers.write_data.eq(p.address & ~i.clear),
        ]
        with m.If(setting):
            m.d.sync += written.bit_select(i.register, 1).eq(1)
        with m.If(working_out("memory", p.depth)):
            m.d.sync += self.addresses.memory.eq(p.address)
        word = pack(place(self.config), offset=p.address, bank=p.address[BANK_SHIFT:])
        for name in _PLACES:
            with m.If(working_out(name, p.depth)):
                m.d.sync += self.addresses[name].eq(word)

        self._check(m, p)
        checked = taps(m, "checked", Cat(final[1:]).any(), p.depth + 1, reset=True)[-1]
        m.d.comb += [self.done.eq(setting | checked), *p.comb]
        m.d.sync += p.sync

    def _check(self, m: Module, p: Pipeline) -> None:
        """Add the stages that sum a region's terms, and keep the first fault."""
        bits = MEMORY_ADDRESS_BITS
        first = Mux(p.term.space == _Space.MEMORY, p.address, p.address[:BANK_SHIFT])
        p.stage(
            base=first + p.term.words,
            extent=p.low + p.high[:16].shift_left(16),
            huge=p.high[16:].any(),
        )

        end = Signal(bits + 3, reset_less=True)
        m.d.sync += end.eq(Mux(p.term.extends, end, p.base) + p.extent)
        p.stage()

        limits = {
            _Space.MEMORY: (self.pages.shift_left(PAGE_SHIFT - 1), Cause.MEMORY_RANGE),
            _Space.SCRATCHPAD: (bank_words(self.config), Cause.SCRATCHPAD_RANGE),
            _Space.ACCUMULATORS: (self.config.accumulator_depth, Cause.ACCUMULATOR_RANGE),
        }
        armed = taps(m, "armed", Const(1), p.depth, reset=True)[-1]  # No term predates the reset.
        for space, (limit, cause) in limits.items():
            with m.If(armed & (self.fault == Cause.NONE) & (p.term.space == space)):
                with m.If(p.huge | (end > limit)):
                    m.d.sync += self.fault.eq(cause)

    def _steps(self, m: Module) -> dict[tuple[type[Instruction], ...], list[_Step]]:
        """`regions_of` as wires, in the order in which faults are reported. `set` comes first."""
        t, mm, v, tr = (view(k, self.instruction) for k in (Load, Matmul, Vector, Transpose))

        def matrix(i: Any, name: str, rows: Value, words: Value, used: Any = 1) -> _Step:
            space = _Space.MEMORY if name == "memory" else _Space.SCRATCHPAD
            address = {"offset": i[name].offset, "register": i[name].register}
            sizes = {"words": words, "rows": rows, "stride": i[f"{name}_stride"]}
            return _Step(name, pack(_Term, space=Mux(used, space, 0), **address, **sizes))

        def planes(space: _Space, stride: Value) -> _Step:
            return _Step("", pack(_Term, space=space, rows=t.planes, stride=stride, extends=1))

        def elements(name: str, wide: Value, used: Any) -> _Step:
            count = Mux(wide, v.cols, 1)
            words = Mux(v[f"{name}_format"][0] == Format.FP32, count.shift_left(1), count)
            return matrix(v, name, v.rows, words, used)

        def source(name: str, used: Any = 1) -> _Step:
            spread = v[f"{name}_spread"]
            return elements(name, spread == Spread.FULL, used & (spread != Spread.IMMEDIATE))

        cols = self.config.cols
        rounded_up = taps(m, "rounded_up", mm.n + (cols - 1), 1)[1]
        tiles = taps(m, "tiles", quotient(rounded_up, cols)[: len(mm.n)], 1)[1]
        sums = {"offset": mm.accumulator, "words": mm.m, "rows": tiles, "stride": mm.m}
        y_words = Mux(mm.finish == Finish.FP32, mm.n.shift_left(1), mm.n)
        value = view(Set, self.instruction).value
        return {
            (Set,): [_Step("value", pack(_Term, offset=value.offset, register=value.register))],
            (Load, Store): [
                matrix(t, "memory", t.rows, t.words),
                planes(_Space.MEMORY, t.memory_plane_stride),
                matrix(t, "scratchpad", t.rows, t.words),
                planes(_Space.SCRATCHPAD, t.scratchpad_plane_stride),
            ],
            (Matmul,): [
                matrix(mm, "a", mm.m, mm.k),
                matrix(mm, "w", mm.k, mm.n),
                matrix(mm, "c", mm.m, mm.n.shift_left(1), mm.start == Start.INITIAL),
                matrix(mm, "y", mm.m, y_words, mm.finish != Finish.ACCUMULATOR),
                _Step("", pack(_Term, space=_Space.ACCUMULATORS, **sums)),
            ],
            (Vector,): [
                source("a"),
                source("b", among(v.operation, BINARY)),
                elements("y", ~among(v.operation, REDUCTIONS), 1),
            ],
            (Transpose,): [matrix(tr, "a", tr.rows, tr.cols), matrix(tr, "y", tr.cols, tr.rows)],
        }
