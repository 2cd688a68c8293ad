"""Writing a program's lines as the core's instructions."""

from collections.abc import Iterator
from functools import lru_cache

from mxu.compiler.code import Op
from mxu.compiler.placement import Places
from mxu.compiler.registers import IndexRead, Line, Lines, Repeat
from mxu.spec.isa.encoding import encode, fields_of
from mxu.spec.isa.instructions import (
    INSTRUCTION_BYTES,
    REGISTER_BITS,
    Address,
    Begin,
    End,
    Instruction,
    Loop,
    Next,
    Queued,
    Set,
)
from mxu.spec.isa.ordering import with_waits


def emit(lines: Lines, places: Places) -> tuple[bytes, list[Op | IndexRead | None]]:
    """The code, and what is behind each instruction that works for some layer."""
    words = [*_words(lines, places), (_word(End()), None)]
    version = max((source.instruction.since for _, source in words if source), default=1)
    words.insert(0, (_word(Begin(version=version)), None))
    code = b"".join(word.to_bytes(INSTRUCTION_BYTES, "little") for word, _ in words)
    return code, [source for _, source in words]


def _words(lines: Lines, places: Places) -> Iterator[tuple[int, Op | IndexRead | None]]:
    for line in lines:
        if isinstance(line, Set):
            yield _word(line), None
        elif isinstance(line, IndexRead):
            yield _word(line.instruction), line
        elif isinstance(line, Repeat):
            count = 1 if line.register else line.turns  # The core adds the register to it.
            yield _word(Loop(count=count, register=line.register)), None
            yield from _words(line.body, places)
            yield _word(Next()), None
        else:
            yield _finished(line, places), line.op


def _finished(line: Line, places: Places) -> int:
    """Most instructions differ from some other only in their waits and addresses."""
    op = line.op
    word = _waiting_word(op.instruction, tuple(line.waits))
    for field in fields_of(type(op.instruction)):
        if field.type is Address and field.name in line.addresses:
            (more, register), bits = line.addresses[field.name], field.bits - REGISTER_BITS
            start = getattr(op.instruction, field.name).offset
            if op.buffer and field.name == "memory":
                start += places[op.buffer].address * (2 if op.buffer.in_bytes else 1)
            word &= ~((1 << field.bits) - 1 << field.offset)
            word |= (register << bits | (start + more) % (1 << bits)) << field.offset
    return word


@lru_cache(maxsize=1 << 12)
def _waiting_word(instruction: Queued, waits: tuple[int, ...]) -> int:
    return _word(with_waits(instruction, waits))


@lru_cache(maxsize=1 << 12)
def _word(instruction: Instruction) -> int:
    return int.from_bytes(encode([instruction]), "little")
