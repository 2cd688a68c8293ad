"""Following a program as the core's sequencer does: loops, registers, and range checks."""

from collections.abc import Callable, Iterator
from operator import itemgetter
from typing import NamedTuple

from mxu.spec.config import Config, bank_words
from mxu.spec.isa.encoding import decode, mnemonic
from mxu.spec.isa.instructions import (
    BANK_SHIFT,
    INSTRUCTION_BYTES,
    LOOP_DEPTH,
    MEMORY_ADDRESS_BITS,
    MOST_TURNS,
    REGISTERS,
    Address,
    End,
    Get,
    Instruction,
    Loop,
    Matmul,
    Next,
    Queued,
    Set,
)
from mxu.spec.isa.regions import Region, accumulator_rows, index_region, regions_of
from mxu.spec.isa.registers import Cause
from mxu.support.errors import InputError, MxuError

_STEPS_KEPT = 1 << 14


class Halted(MxuError, RuntimeError):
    """A program stopped before its `end`.

    Attributes:
        cause: Why, as a `Cause`.
        pc: At which instruction, counted from the program's first.
    """

    def __init__(self, cause: Cause, pc: int, detail: str = "") -> None:
        super().__init__(cause, pc, detail)
        self.cause, self.pc = cause, pc

    def __str__(self) -> str:
        summary = f"{self.cause.name.lower().replace('_', ' ')} at instruction {self.pc}"
        return f"{summary}: {self.args[2]}" if self.args[2] else summary


class Step(NamedTuple):
    """One execution of an instruction. Only a queued one has regions."""

    pc: int
    instruction: Instruction
    regions: dict[str, Region]


class Drain(Instruction):
    """Stands before a `get`, for a caller who must finish messages before the index is read."""


def walk(
    code: bytes | memoryview,
    config: Config,
    window_words: int,
    number_at: Callable[[int], float] | None = None,
    *,
    registers: list[int] | None = None,
    loops: list[list[int]] | None = None,
    pc: int = 0,
    drains: bool = False,
) -> Iterator[Step]:
    """Every step in program order, the final `end` included.

    `code` runs from the program's first byte to the end of the window. Where the core would fault,
    this raises `Halted` in place of the step: all earlier steps take effect, and no later one.

    Args:
        number_at: The fp32 number at an address of the scratchpad, after the steps so far. Without
            it, each `get` finds the index that makes its register greatest.
        registers: Zeros, which are kept up to date for the caller to watch.
        loops: Likewise, for each that is open, where its body starts and its turns left.
        pc: Where to go on from, if `registers` and `loops` are as an earlier walk had them there.
        drains: Give each `get` a step of `Drain` before it.
    """
    registers = registers or [0] * REGISTERS
    loops = [] if loops is None else loops

    def queued_step(pc: int, instruction: Queued) -> Step:
        if instruction.ports_needed > config.ports:
            lack = f"it needs more ports than the core has, which is {config.ports}"
            raise Halted(Cause.ILLEGAL_INSTRUCTION, pc, lack)
        step = Step(pc, instruction, regions_of(instruction, registers))
        check_ranges(step, config, window_words)
        return step

    # In a loop, an instruction is decoded once, and placed once for each value of its registers.
    bodies: dict[int, tuple[Instruction, Callable[[list[int]], object]]] = {}
    steps: dict[tuple[int, object], Step] = {}
    while True:
        if loops and pc not in bodies:
            instruction = _fetch(code, pc)
            bodies[pc] = instruction, _registers_of(instruction)
        instruction = bodies[pc][0] if loops else _fetch(code, pc)
        if isinstance(instruction, Queued):
            if not loops:
                yield queued_step(pc, instruction)
            elif step := steps.get(key := (pc, bodies[pc][1](registers))):
                yield step
            else:
                if len(steps) == _STEPS_KEPT:
                    steps.clear()
                yield steps.setdefault(key, queued_step(pc, instruction))
            pc += 1
            continue
        following = pc + 1
        if isinstance(instruction, Set):
            total = instruction.value.offset + registers[instruction.value.register]
            registers[instruction.register] = (
                total % (1 << MEMORY_ADDRESS_BITS) & ~instruction.clear
            )
        elif isinstance(instruction, Get):
            region = index_region(instruction, registers)
            check_ranges(Step(pc, instruction, {"index": region}), config, window_words)
            if drains:
                yield Step(pc, Drain(), {})
            index = _index(pc, instruction, number_at(region.start) if number_at else None)
            total = instruction.value.offset + registers[instruction.value.register]
            total += instruction.stride * index
            registers[instruction.register] = total % (1 << MEMORY_ADDRESS_BITS)
        elif isinstance(instruction, Loop):
            if len(loops) == LOOP_DEPTH:
                raise Halted(Cause.ILLEGAL_INSTRUCTION, pc, f"loops nest only {LOOP_DEPTH} deep")
            if not 1 <= (turns := instruction.turns(registers)) <= MOST_TURNS:
                allowed = f"a loop has 1 to {MOST_TURNS:,} turns"
                raise Halted(Cause.INDEX_RANGE, pc, f"{allowed}, not {signed(turns):,}")
            loops.append([following, turns])
        elif isinstance(instruction, Next):
            if not loops:
                raise Halted(Cause.ILLEGAL_INSTRUCTION, pc, "next has no loop to close")
            loops[-1][1] -= 1
            if loops[-1][1]:
                following = loops[-1][0]
            else:
                loops.pop()
        yield Step(pc, instruction, {})
        if isinstance(instruction, End):
            return
        pc = following


def signed(value: int) -> int:
    """A register's value, or a stride, as two's complement."""
    modulus = 1 << MEMORY_ADDRESS_BITS
    return value - modulus if value >= modulus // 2 else value


def _index(pc: int, i: Get, number: float | None) -> int:
    if number is None:
        return i.bound - 1 if signed(i.stride) > 0 else 0
    if 0 <= number < i.bound and number.is_integer():
        return int(number)
    allowed = f"an index must be a whole number from 0 to {i.bound - 1:,}"
    raise Halted(Cause.INDEX_RANGE, pc, f"{allowed}, not {number:.9g}")


def _registers_of(instruction: Instruction) -> Callable[[list[int]], object]:
    """Picks the registers that its addresses use."""
    addresses = (field for field in vars(instruction).values() if isinstance(field, Address))
    return itemgetter(0, *(address.register for address in addresses))


def _fetch(code: bytes | memoryview, pc: int) -> Instruction:
    word = bytes(code[pc * INSTRUCTION_BYTES : (pc + 1) * INSTRUCTION_BYTES])
    if len(word) < INSTRUCTION_BYTES:
        raise Halted(Cause.MEMORY_RANGE, pc, "the program runs out before an end instruction")
    try:
        return decode(word)
    except InputError as error:
        raise Halted(Cause.ILLEGAL_INSTRUCTION, pc, str(error)) from None


def check_ranges(step: Step, config: Config, window_words: int) -> None:
    def fault(cause: Cause, what: str, end: int, limit: int, place: str) -> Halted:
        name = mnemonic(type(step.instruction))
        return Halted(cause, step.pc, f"{name}'s {what} needs {end:,} {place}; there are {limit:,}")

    size = bank_words(config)
    for name, region in step.regions.items():  # A transfer's memory comes first.
        if region.in_memory:
            if (end := region.end_word) > window_words:
                raise fault(Cause.MEMORY_RANGE, name, end, window_words, "words of window")
        elif (end := region.end - (region.start >> BANK_SHIFT << BANK_SHIFT)) > size:
            raise fault(Cause.SCRATCHPAD_RANGE, name, end, size, "words of its bank")
    if isinstance(step.instruction, Matmul):
        end, depth = accumulator_rows(step.instruction, config).stop, config.accumulator_depth
        if end > depth:
            raise fault(Cause.ACCUMULATOR_RANGE, "product", end, depth, "accumulator rows")
