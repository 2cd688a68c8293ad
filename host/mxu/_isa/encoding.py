"""Instructions to bits and back."""

import dataclasses
import enum
from collections.abc import Iterable
from functools import cache, lru_cache
from numbers import Integral
from typing import Any, NamedTuple

from mxu._config import shown
from mxu._errors import InputError
from mxu._isa.instructions import (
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


class Field(NamedTuple):
    """An `Address` has its offset in the lower bits, and its register in the top four."""

    name: str
    type: Any
    offset: int
    bits: int
    least: int
    default: Any
    doc: str


@cache
def fields_of(kind: type[Instruction]) -> tuple[Field, ...]:
    offset, found = OPCODE_BITS, []
    for field in dataclasses.fields(kind):
        bits, least, doc = (field.metadata[key] for key in ("bits", "least", "doc"))
        found.append(Field(field.name, field.type, offset, bits, least, field.default, doc))
        offset += bits
    return tuple(found)


def mnemonic(kind: type[Instruction]) -> str:
    return kind.__name__.lower()


def encode(instructions: Iterable[Instruction]) -> bytes:
    return b"".join(map(_encode_one, instructions))


@lru_cache(maxsize=1 << 14)
def decode(code: bytes) -> Instruction:
    """One instruction. Raises `InputError`, with the reason, for any that the core refuses."""
    word = int.from_bytes(code, "little")
    opcode = word % (1 << OPCODE_BITS)
    kind = next((kind for kind in INSTRUCTIONS if kind.opcode == opcode), None)
    if kind is None:
        raise InputError(f"opcode {opcode} is unknown")
    values = {field.name: _decode_field(kind, field, word) for field in fields_of(kind)}
    if word >> OPCODE_BITS + sum(field.bits for field in fields_of(kind)):
        raise InputError(f"{mnemonic(kind)} has reserved bits set")
    instruction = kind(**values)
    if isinstance(instruction, Begin) and instruction.version != VERSION:
        raise InputError(
            f"the program is for version {instruction.version} of the instruction set, "
            f"not {VERSION}"
        )
    return instruction


def _decode_field(kind: type[Instruction], field: Field, word: int) -> Any:
    value = word >> field.offset & (1 << field.bits) - 1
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
    for field in fields_of(kind):
        value = getattr(instruction, field.name)
        what = f"{mnemonic(kind)} {field.name}"
        if field.type is not int and not isinstance(value, field.type):
            raise InputError(f"{what} must be of type {field.type.__name__}, not {shown(value)}")
        if field.type is Address:
            size = 1 << field.bits - REGISTER_BITS
            register = _whole(f"{what}'s register", value.register, 0, REGISTERS)
            value = register * size + _whole(what, value.offset, -size, size) % size
        elif field.type is int:
            value = _whole(what, value, field.least, 1 << field.bits)
        else:
            value = value.value
        word |= value << field.offset
    return word.to_bytes(INSTRUCTION_BYTES, "little")


def _whole(what: str, value: object, least: int, beyond: int) -> int:
    if not isinstance(value, Integral) or not least <= int(value) < beyond:
        raise InputError(f"{what} must be from {least} to {beyond - 1}, not {shown(value)}")
    return int(value)
