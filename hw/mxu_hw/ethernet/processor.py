"""A 16-bit processor that reads and writes packet headers. It is smaller than logic for each."""

import hashlib
from collections.abc import Sequence

from amaranth import Cat, Module, Mux, Signal
from amaranth.lib.memory import Memory
from amaranth.lib.wiring import In, Out

from mxu_hw.block import Block, add
from mxu_hw.ethernet.microcode import (
    DEPTH,
    REGISTERS,
    Action,
    Condition,
    Flag,
    Instruction,
    Kind,
    Operation,
)

_FLAGS = 1 << Condition["flag"].width

PLACEHOLDER = tuple(
    int.from_bytes(hashlib.sha256(b"firmware %d" % n).digest()) % (1 << Instruction.size)
    for n in range(DEPTH)
)
"""What a netlist's ROM holds. Synthesis can make nothing of noise, and stamping can find it."""


class FirmwareRom(Block):
    """`word` is the instruction at the `address` of two cycles before."""

    def __init__(self, contents: Sequence[int] = PLACEHOLDER) -> None:
        self.contents = contents
        super().__init__({"address": In(range(DEPTH)), "word": Out(Instruction.size)})

    def build(self, m: Module) -> None:
        m.submodules.cells = cells = Memory(shape=len(self.word), depth=DEPTH, init=self.contents)
        reader = cells.read_port()
        word = Signal.like(self.word, reset_less=True)
        m.d.sync += word.eq(reader.data)
        m.d.comb += [reader.addr.eq(self.address), self.word.eq(word)]


class Processor(Block):
    """A 16-bit processor that reads and writes packet headers. It never stalls.

    An instruction takes three cycles: operands, result, effects. A jump takes three more. `take`,
    `put` and `action` last for the third, and `result` goes with them.
    """

    def __init__(self) -> None:
        super().__init__(
            {
                "half": In(16),
                "flags": In(_FLAGS),
                "result": Out(16),
                "take": Out(1),
                "put": Out(1),
                "action": Out(Action),
            }
        )

    def build(self, m: Module) -> None:
        rom = add(m, "rom", FirmwareRom())
        m.submodules.registers = registers = Memory(shape=16, depth=REGISTERS, init=[])
        reader, writer = registers.read_port(domain="comb"), registers.write_port()
        fetched, current = Instruction(rom.word), Signal(Instruction, reset_less=True)
        accumulator, left, right, result = (
            Signal(16, name=name, reset_less=True)
            for name in ("accumulator", "left", "right", "result")
        )
        target = Signal(range(DEPTH))
        fetching, computing, acting = Signal(init=1), Signal(), Signal()
        m.d.sync += [computing.eq(fetching), acting.eq(computing), fetching.eq(acting)]

        # The instruction after a jump has been fetched already, and does nothing. A reset is a jump
        # to address 0.
        jumping, live = Signal(init=1), Signal()
        m.d.comb += reader.addr.eq(fetched.operand.register)
        m.d.sync += [
            current.eq(fetched),
            left.eq(Mux(fetched.takes, self.half, accumulator)),
            right.eq(Mux(fetched.from_register, reader.data, fetched.literal)),
            live.eq(fetching & ~jumping),
        ]
        with m.If(fetching):
            m.d.sync += rom.address.eq(Mux(jumping, target, rom.address + 1))

        effects, keeps = current.then.effects, live & (current.kind == Kind.KEEP)
        carry, carried, flagged = Signal(), Signal(reset_less=True), Signal(reset_less=True)
        m.d.sync += carried.eq(
            carry & fetched.then.effects.with_carry & (fetched.kind == Kind.KEEP)
        )
        total = (Cat(carried, left) + Cat(1, right))[1:]
        with m.Switch(current.operation):
            for operation, value in (
                (Operation.LOAD, right),
                (Operation.XOR, left ^ right),
                (Operation.AND, left & right),
                (Operation.ADD, total),
            ):
                with m.Case(operation):
                    m.d.sync += result.eq(value)
        with m.If(live & (current.operation == Operation.ADD)):
            m.d.sync += carry.eq(total[-1])

        flags, condition = Signal(_FLAGS), current.operand.condition
        m.d.comb += [flags.eq(self.flags), flags[Flag.ALWAYS].eq(1), flags[Flag.CARRY].eq(carry)]
        kept, stores, on_flag, if_zero, unless_zero = (
            Signal(name=name) for name in ("kept", "stores", "on_flag", "if_zero", "unless_zero")
        )
        m.d.sync += [
            flagged.eq(flags.bit_select(condition.flag, 1)),
            on_flag.eq(live & (current.kind == Kind.JUMP_ON_FLAG)),
            if_zero.eq(live & (current.kind == Kind.JUMP_IF_ZERO)),
            unless_zero.eq(live & (current.kind == Kind.JUMP_UNLESS_ZERO)),
            kept.eq(keeps),
            stores.eq(keeps & effects.store),
            self.take.eq(live & current.takes),
            self.put.eq(keeps & effects.put),
            self.action.as_value().eq(Mux(keeps, effects.action, Action.NONE)),
        ]

        m.d.comb += [
            self.result.eq(result),
            writer.en.eq(stores),
            writer.addr.eq(current.operand.register),
            writer.data.eq(result),
        ]
        with m.If(kept):
            m.d.sync += accumulator.eq(result)
        m.d.sync += [
            target.eq(current.then.target),
            jumping.eq(
                on_flag & (flagged ^ condition.inverted) | Mux(result == 0, if_zero, unless_zero)
            ),
        ]
