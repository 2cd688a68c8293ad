"""Refusing programs that would halt, or whose results would depend on timing or on old state."""

from collections.abc import Iterator, Sequence
from numbers import Integral
from typing import Any

from mxu.spec.config import Config, require_config, shown
from mxu.spec.isa.encoding import mnemonic
from mxu.spec.isa.instructions import (
    REDUCTIONS,
    Begin,
    Finish,
    Get,
    Matmul,
    Message,
    Queued,
    Spread,
    Start,
    Store,
    Vector,
)
from mxu.spec.isa.lockstep import PodHalted, lockstep
from mxu.spec.isa.ordering import Order, Race, wait_field
from mxu.spec.isa.overlap import overlaps, overlaps_itself
from mxu.spec.isa.reach import Reach, name_of, reaches
from mxu.spec.isa.regions import Region, accumulator_rows
from mxu.spec.isa.registers import PROGRAM_ALIGNMENT
from mxu.spec.isa.walk import Drain, Step
from mxu.spec.pod import Torus
from mxu.support.errors import InputError
from mxu.support.integers import ceil_div


def verify(
    code: bytes, config: Config, window_words: int, *, program_word: int | None = None
) -> None:
    """Raise `InputError`, naming the instruction, unless the program is sound.

    A sound program starts with `begin` and reaches `end` without a halt, within 4,194,304 steps. It
    has no race, no instruction that overwrites its own operands, and reads no accumulator that it
    has not left defined. It may read what an earlier program left in the scratchpad. All this must
    hold for every index that a `get` accepts. One that sends or receives is for `verify_pod`.

    Args:
        window_words: The size of the memory window, in 16-bit words.
        program_word: Where the code lies in the window. If given, no store may touch it.
    """
    for step in _sound_steps(code, config, window_words, program_word):
        if isinstance(step.instruction, Message):
            raise InputError(f"{name_of(step)} needs a neighbour, so the program must run on a pod")


def verify_pod(
    codes: bytes | Sequence[bytes],
    torus: Torus,
    config: Config,
    window_words: int,
    program_words: Sequence[int] | None = None,
) -> None:
    """Raise `InputError`, naming the core and the instruction, unless a pod's programs are sound.

    Each must be sound as `verify` says. Every send must meet a receive of the same shape, and the
    programs must reach their ends even if each instruction held up all later ones while it waited,
    and no message finished before both of its ends had started.

    Args:
        codes: One for each core, or a single one that they all run.
        torus: The pod's shape, such as (2, 2).
        program_words: Where each lies in its window.
    """
    torus = torus if isinstance(torus, Torus) else Torus(torus)
    require_config(config)
    torus.require_fit(config)
    places: Sequence[int | None] = program_words or [None] * torus.cores
    if not isinstance(codes, list | tuple):
        programs = [(codes, places[0])]
    elif len(codes) == len(places) == torus.cores:
        programs = list(zip(codes, places, strict=True))
    else:
        raise InputError(f"the pod has {torus.cores} cores, and got {len(codes)} programs")
    if all(program == programs[0] for program in programs):
        del programs[1:]

    def steps(core: int, code: Any, program_word: int | None) -> Iterator[Step]:
        try:
            for step in _sound_steps(code, config, window_words, program_word):
                yield step._replace(instruction=Drain()) if type(step.instruction) is Get else step
        except InputError as error:
            raise InputError(f"core {core}: {error}") from None

    try:
        for _ in lockstep([steps(n, *program) for n, program in enumerate(programs)], torus):
            pass
    except PodHalted as halt:
        raise InputError(str(halt)) from None


def _sound_steps(
    code: bytes, config: Config, window_words: int, program_word: int | None
) -> Iterator[Step]:
    """Each step, once it has been checked."""
    require_config(config)
    if not isinstance(code, bytes | bytearray | memoryview):
        raise InputError(f"code must be bytes, not {type(code).__name__}")
    code = bytes(code)
    _require_words("window_words", window_words)
    own_code = None if program_word is None else _place(code, program_word, window_words)
    order = Order(config)
    lanes = bytearray(config.accumulator_depth)  # How many of each row's lanes are defined.
    version = 1
    for reach in reaches(code, config, window_words):
        step = reach.widest
        instruction = step.instruction
        if step.pc == 0 and not isinstance(instruction, Begin):
            raise InputError(f"a program must start with begin, not {mnemonic(type(instruction))}")
        if isinstance(instruction, Begin):
            version = instruction.version
        if instruction.since > version:
            raise InputError(f"{name_of(step)} needs begin version={instruction.since}")
        if not isinstance(instruction, Queued):
            order.control(reach)
            yield step
            continue
        _check_operands(reach)
        if isinstance(instruction, Matmul):
            _track_accumulators(step, instruction, config, lanes)
        if (
            own_code
            and isinstance(instruction, Store)
            and overlaps(step.regions["memory"], own_code)
        ):
            raise InputError(
                f"{name_of(step)} overwrites the program, which is in words "
                f"{own_code.start:,} to {own_code.end - 1:,}"
            )
        if race := order.dispatch(step, instruction.queue, instruction.waits):
            raise InputError(_describe(step, race))
        yield step


def _require_words(name: str, value: object) -> None:
    if not isinstance(value, Integral) or int(value) < 0:
        raise InputError(f"{name} must be a whole number, 0 or more, not {shown(value)}")


def _place(code: bytes, program_word: int, window_words: int) -> Region:
    """The words that the sequencer may fetch, which it does in whole blocks."""
    _require_words("program_word", program_word)
    block = PROGRAM_ALIGNMENT // 2
    if program_word % block:
        raise InputError(f"program_word must be a multiple of {block}, not {program_word}")
    if (end := program_word + len(code) // 2) > window_words:
        raise InputError(f"the program needs {end:,} words of window; there are {window_words:,}")
    return Region(True, False, program_word, ceil_div(len(code), PROGRAM_ALIGNMENT) * block)


def _check_operands(reach: Reach) -> None:
    step, i = reach.step, reach.step.instruction
    for name, written in step.regions.items():
        if not written.written:
            continue
        if overlaps_itself(written):
            raise InputError(f"{name_of(step)} writes a word of {name} twice: its rows overlap")
        for other in step.regions:
            # Operands that have the same register move together.
            apart = getattr(i, name).register != getattr(i, other).register
            regions = (reach.widest if apart else step).regions
            fixed = regions[name] == written and regions[other] == step.regions[other]
            meets = other != name and overlaps(regions[name], regions[other])
            if meets and not (fixed and _in_place(step, other)):
                raise InputError(f"{name_of(step)} writes {name} over {other}, which it reads")


def _in_place(step: Step, name: str) -> bool:
    """Whether each element of Y replaces just the element of this operand that it is made from."""
    i = step.instruction
    if step.regions[name]._replace(written=True) != step.regions["y"]:
        return False
    if isinstance(i, Vector):
        full = getattr(i, f"{name}_spread") is Spread.FULL
        return full and i.operation not in REDUCTIONS
    return name == "c"


def _track_accumulators(step: Step, i: Matmul, config: Config, lanes: bytearray) -> None:
    rows = accumulator_rows(i, config)
    in_last_tile = (i.n - 1) % config.cols + 1
    used = bytes([config.cols]) * (len(rows) - i.m) + bytes([in_last_tile]) * i.m
    defined = lanes[rows.start : rows.stop]
    if i.start is Start.ACCUMULATOR and defined != used:
        for row, has, needs in zip(rows, defined, used, strict=True):
            if has < needs:
                raise InputError(
                    f"{name_of(step)} adds to lane {has} of accumulator row {row}, "
                    "which no earlier matmul has left defined"
                )
    lanes[rows.start : rows.stop] = used if i.finish is Finish.ACCUMULATOR else bytes(len(rows))


def _describe(step: Step, race: Race) -> str:
    def access(by: Step, operand: str) -> str:
        return f"{name_of(by)} {'writes' if by.regions[operand].written else 'reads'} {operand}"

    cure = f"give instruction {step.pc} {wait_field(step.instruction, race.queue)}={race.wait}"
    if not race.operand:
        return f"race: {name_of(step)} may overtake a loop whose count depends on data; {cure}"
    return (
        f"race: {access(step, race.operand)} while {access(race.earlier, race.earlier_operand)}, "
        f"and they overlap; {cure}"
    )
