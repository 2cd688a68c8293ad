"""Instructions to bits and back."""

import dataclasses
import enum
from collections.abc import Hashable, Iterable
from contextlib import suppress
from functools import cache, lru_cache
from numbers import Integral
from typing import Any, NamedTuple, cast

from mxu.spec.config import shown
from mxu.spec.isa.instructions import (
    INSTRUCTION_BYTES,
    INSTRUCTIONS,
    OPCODE_BITS,
    REGISTER_BITS,
    REGISTERS,
    VERSION,
    Address,
    Begin,
    Instruction,
)
from mxu.support.errors import InputError


class Field(NamedTuple):
    """An `Address` has its offset in the lower bits, and its register in the top four.

    A `link_wait` is stored with its bits inverted.
    """

    name: str
    type: Any
    offset: int
    bits: int
    least: int
    default: Any
    doc: str
    link_wait: bool = False


def fields_of(kind: type[Instruction], *, ports: bool = True) -> tuple[Field, ...]:
    """From the lowest bits up. Without `ports`, those that a core with none knows."""
    return _fields_of(cast(Hashable, kind), ports)


@cache
def _fields_of(kind: Any, ports: bool) -> tuple[Field, ...]:
    offset, found, at_the_top = OPCODE_BITS, [], []
    for field in dataclasses.fields(kind):
        bits, least, doc = (field.metadata[key] for key in ("bits", "least", "doc"))
        if at := field.metadata.get("link_wait"):
            at_the_top.append(Field(field.name, int, at, bits, least, field.default, doc, True))
            continue
        offset += field.metadata["gap"]
        found.append(Field(field.name, field.type, offset, bits, least, field.default, doc))
        offset += bits
    return tuple(found + at_the_top if ports else found)


def reserved_bits(kind: type[Instruction], *, ports: bool = True) -> int:
    """A mask of the bits that must be zero."""
    used = sum((1 << field.bits) - 1 << field.offset for field in fields_of(kind, ports=ports))
    return (1 << 8 * INSTRUCTION_BYTES) - (1 << OPCODE_BITS) - used


def mnemonic(kind: type[Instruction]) -> str:
    return kind.__name__.lower()


def encode(instructions: Iterable[Instruction]) -> bytes:
    """The code for a list of instructions, as `Device.run` takes it.

    A plain `Begin()` gets the lowest version that has all of the instructions.
    """
    program = as_program(instructions)
    plain, stamped = Begin(), Begin(version=max((i.since for i in program), default=1))
    return b"".join(_encode_one(stamped if i == plain else i) for i in program)


def version_needed(code: bytes) -> int:
    """The lowest version of the instruction set that has every legal instruction in `code`."""
    needed = 1
    for start in range(0, len(code), INSTRUCTION_BYTES):
        with suppress(InputError):
            needed = max(needed, decode(code[start : start + INSTRUCTION_BYTES]).since)
    return needed


def as_program(instructions: Iterable[Instruction]) -> list[Instruction]:
    """Refuse anything but some instructions."""
    if isinstance(instructions, str | bytes) or not isinstance(instructions, Iterable):
        raise InputError(f"a program is a list of instructions, not {shown(instructions)}")
    program = list(instructions)
    for pc, item in enumerate(program):
        if not isinstance(item, INSTRUCTIONS):
            raise InputError(f"item {pc} of the program is no instruction: {shown(item)}")
    return program


@lru_cache(maxsize=1 << 14)
def decode(code: bytes) -> Instruction:
    """One instruction. Raises `InputError`, with the reason, for any that the core refuses."""
    word = int.from_bytes(code, "little")
    opcode = word % (1 << OPCODE_BITS)
    kind = next((kind for kind in INSTRUCTIONS if kind.opcode == opcode), None)
    if kind is None:
        raise InputError(f"opcode {opcode} is unknown")
    values = {field.name: _decode_field(kind, field, word) for field in fields_of(kind)}
    if word & reserved_bits(kind):
        raise InputError(f"{mnemonic(kind)} has reserved bits set")
    instruction = kind(**values)
    if isinstance(instruction, Begin) and not 1 <= instruction.version <= VERSION:
        raise InputError(
            f"the program is for version {instruction.version} of the instruction set, "
            f"not 1 to {VERSION}"
        )
    return instruction


def instruction_at(code: bytes, pc: int) -> Instruction:
    return decode(code[pc * INSTRUCTION_BYTES : (pc + 1) * INSTRUCTION_BYTES])


def _decode_field(kind: type[Instruction], field: Field, word: int) -> Any:
    value = (~word if field.link_wait else word) >> field.offset & (1 << field.bits) - 1
    if field.type is Address:
        register, offset = divmod(value, 1 << field.bits - REGISTER_BITS)
        return Address(offset, register)
    if issubclass(field.type, enum.Enum):
        if value in (member.value for member in field.type):
            return field.type(value)
    elif value >= field.least:
        return value
    raise InputError(f"{mnemonic(kind)} cannot have {field.name}={value}")


def _encode_one(instruction: Instruction) -> bytes:
    kind: type = type(instruction)
    word = instruction.opcode
    for name, expected, offset, bits, least, _, _, inverted in fields_of(kind):
        value = getattr(instruction, name)
        if expected is int:
            value = _whole(kind, name, value, least, 1 << bits)
        elif not isinstance(value, expected):
            wanted = f"{mnemonic(kind)} {name} must be of type {expected.__name__}"
            raise InputError(f"{wanted}, not {shown(value)}")
        elif expected is Address:
            size = 1 << bits - REGISTER_BITS
            register = _whole(kind, name + "'s register", value.register, 0, REGISTERS)
            value = register * size + _whole(kind, name, value.offset, -size, size) % size
        else:
            value = value.value
        word |= (~value % (1 << bits) if inverted else value) << offset
    return word.to_bytes(INSTRUCTION_BYTES, "little")


def _whole(kind: type[Instruction], name: str, value: object, least: int, beyond: int) -> int:
    # The test for `int` comes first, since it is ten times as quick.
    if isinstance(value, (int, Integral)) and least <= int(value) < beyond:
        return int(value)
    what = f"{mnemonic(kind)} {name}"
    raise InputError(f"{what} must be from {least} to {beyond - 1}, not {shown(value)}")
