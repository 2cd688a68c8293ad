"""Programs as text. docs/reference/assembly.md gives the syntax."""

import difflib
import re
import textwrap
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import MISSING
from typing import Any

import numpy as np

from mxu.spec.config import BANKS, shown
from mxu.spec.isa.encoding import Field, decode, encode, fields_of, mnemonic, version_needed
from mxu.spec.isa.instructions import (
    BANK_SHIFT,
    INSTRUCTION_BYTES,
    INSTRUCTIONS,
    LOOP_DEPTH,
    MEMORY_ADDRESS_BITS,
    REGISTER_BITS,
    REGISTERS,
    Address,
    Begin,
    Instruction,
    Loop,
    Next,
    bank,
)
from mxu.support.errors import InputError

_KINDS: dict[str, type] = {mnemonic(kind): kind for kind in INSTRUCTIONS}
_REGISTERS = {f"r{number}": number for number in range(REGISTERS)}
_BANKS = {f"bank{number}": bank(number) for number in range(BANKS)}
_RAW = "raw"
_LINE_WIDTH = 100
_INDENT = "    "

_Word = tuple[int, str]  # With the number of its line.


def assemble(text: str) -> bytes:
    """The code for a program's text. Raises `InputError`, with the line's number, if it is bad.

    This checks each instruction by itself. `verify` checks the program.
    """
    if not isinstance(text, str):
        raise InputError(f"text must be a str, not {type(text).__name__}")
    statements = [(words, _assemble_one(words)) for words in _statements(text)]
    plain = encode([Begin()])
    stamped = encode([Begin(version=version_needed(b"".join(code for _, code in statements)))])
    return b"".join(
        stamped if code == plain and len(words) == 1 else code for words, code in statements
    )


def disassemble(code: bytes) -> str:
    """Text that assembles to the same bytes. An illegal instruction becomes `raw`."""
    if not isinstance(code, bytes | bytearray | memoryview):
        raise InputError(f"code must be bytes, not {type(code).__name__}")
    code = bytes(code)
    count, rest = divmod(len(code), INSTRUCTION_BYTES)
    if rest:
        raise InputError(f"code is {len(code):,} bytes, not a multiple of {INSTRUCTION_BYTES}")
    lines, depth, needed = [], 0, version_needed(code)
    for pc in range(count):
        label = f"{pc:{len(str(count - 1))}}: "
        bits = code[pc * INSTRUCTION_BYTES : (pc + 1) * INSTRUCTION_BYTES]
        try:
            instruction = decode(bits)
        except InputError as error:
            lines.append(f"{label}{_RAW} {int.from_bytes(bits, 'little'):#x}  # {error}")
            continue
        if isinstance(instruction, Next) and depth:
            depth -= 1
        label += _INDENT * min(depth, LOOP_DEPTH)
        lines += textwrap.wrap(
            _statement(instruction, needed),
            _LINE_WIDTH,
            initial_indent=label,
            subsequent_indent=" " * len(label) + _INDENT,
            break_on_hyphens=False,
            break_long_words=False,
        )
        if isinstance(instruction, Loop):
            depth += 1
    return "".join(f"{line}\n" for line in lines)


def spelled(field: Field, value: Any) -> str:
    """A field's value as it is written in assembly."""
    if field.type is Address:
        return _spelled_address(field, value)
    if field.type is not int:
        return str(value.name.lower())
    if field.name == "immediate":
        decimal = str(np.uint32(value).view(np.float32))
        return decimal if _immediate(decimal) == value else f"{value:#010x}"
    return {"register": f"r{value}", "clear": f"{value:#x}"}.get(field.name, str(value))


def _statement(instruction: Instruction, needed: int) -> str:
    if isinstance(instruction, Begin):
        return "begin" if instruction.version == needed else f"begin version={instruction.version}"
    kind: type = type(instruction)
    # What it does comes first, and when it may start comes last.
    order = sorted(
        fields_of(kind), key=lambda f: (f.name.startswith("wait"), f.name != "operation")
    )
    values = [(field, getattr(instruction, field.name)) for field in order]
    words = [f"{f.name}={spelled(f, value)}" for f, value in values if value != f.default]
    return " ".join([mnemonic(kind), *words])


def _spelled_address(field: Field, address: Address) -> str:
    offset, size = address.offset, 1 << field.bits - REGISTER_BITS
    text = ""
    if size < 1 << MEMORY_ADDRESS_BITS:
        # A register may bring an address up into its bank from just below.
        margin = 1 << BANK_SHIFT - 1 if address.register else 0
        number, offset = divmod((offset + margin) % size, 1 << BANK_SHIFT)
        text, offset = f"bank{number}", offset - margin
    elif address.register and offset >= size // 2:
        offset -= size
    text += f"+r{address.register}" if address.register else ""
    text += f"{offset:+}" if offset or not text else ""
    return text.removeprefix("+")


def _statements(text: str) -> Iterator[list[_Word]]:
    statement: list[_Word] = []
    for number, line in enumerate(re.split(r"\r\n|\r|\n", text.removeprefix("\ufeff")), 1):
        words = re.sub(r"^\s*[0-9]+:", "", line.partition("#")[0]).split()
        if statement and words and "=" not in words[0]:
            yield statement
            statement = []
        statement += [(number, word) for word in words]
    if statement:
        yield statement


@contextmanager
def _on_line(number: int) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(f"line {number}: {error}") from None


def _assemble_one(words: list[_Word]) -> bytes:
    (first_line, name), *operands = words
    with _on_line(first_line):
        if _one_of([*_KINDS, _RAW], name, "an instruction") == _RAW:
            return _raw([word for _, word in operands])
    kind = _KINDS[name.lower()]
    fields = {field.name: field for field in fields_of(kind)}
    values: dict[str, Any] = {}
    for line, word in operands:
        with _on_line(line):
            key, equals, text = word.partition("=")
            if not (key and equals and text):
                raise InputError(f"expected field=value with no spaces, not {shown(word)}")
            key = _one_of(fields, key, f"a field of {mnemonic(kind)}")
            if key in values:
                raise InputError(f"{key} is given twice")
            values[key] = _value(fields[key], text.lower())
    with _on_line(first_line):
        missing = [key for key, f in fields.items() if f.default is MISSING and key not in values]
        if missing:
            raise InputError(f"{mnemonic(kind)} needs {', '.join(missing)}")
        return encode([kind(**values)])


def _raw(operands: list[str]) -> bytes:
    if len(operands) != 1 or not re.fullmatch(r"0x[0-9a-f]{1,64}", operands[0].lower()):
        raise InputError(f"{_RAW} takes one hexadecimal number of up to 256 bits, such as 0x3f")
    return int(operands[0], 16).to_bytes(INSTRUCTION_BYTES, "little")


def _one_of(names: Iterable[str], text: str, what: str) -> str:
    names = list(names)
    if text.lower() in names:
        return text.lower()
    close = difflib.get_close_matches(text[:40].lower(), names, 1)
    raise InputError(f"{shown(text)} is not {what}" + (f"; try {close[0]}" if close else ""))


def _value(field: Field, text: str) -> Any:
    if field.type is Address:
        return _address(field, text)
    if field.type is not int:
        names = [member.name.lower() for member in field.type]
        return field.type[_one_of(names, text, f"a value of {field.name}").upper()]
    if field.name == "register":
        return _REGISTERS[_one_of(_REGISTERS, text, f"a register, r1 to r{REGISTERS - 1}")]
    return _immediate(text) if field.name == "immediate" else _number(text)


def _address(field: Field, text: str) -> Address:
    in_scratchpad = field.bits - REGISTER_BITS < MEMORY_ADDRESS_BITS
    offset = 0
    registers: list[int] = []
    parts = re.split(r"([+-])", text if text[0] in "+-" else f"+{text}")
    for sign, term in zip(parts[1::2], parts[2::2], strict=True):
        if term in _REGISTERS:
            if sign == "-" or registers:
                raise InputError(f"{field.name} can add one register, and subtract none")
            registers.append(_REGISTERS[term])
        elif term in _BANKS and (in_scratchpad or field.name == "value"):
            offset += _BANKS[term] if sign == "+" else -_BANKS[term]
        elif term[:1].isdigit():
            offset += _number(term) if sign == "+" else -_number(term)
        else:
            example = f"bank{BANKS - 1}+r1+64" if in_scratchpad else "r1+64"
            raise InputError(f"{field.name} must be a sum such as {example}, not {shown(text)}")
    return Address(offset, *registers)


def _number(text: str) -> int:
    if not re.fullmatch(r"-?([0-9](_?[0-9]){0,30}|0x(_?[0-9a-f]){1,30})", text):
        raise InputError(f"{shown(text)} is not a whole number")
    return int(text, 16 if "x" in text else 10)


def _immediate(text: str) -> int:
    if text.startswith("0x"):
        return _number(text)
    try:
        with np.errstate(all="ignore"):
            value = np.float32(float(text))
    except ValueError:
        raise InputError(f"{shown(text)} is not a number") from None
    if np.isinf(value) and "inf" not in text:
        raise InputError(f"{shown(text)} is too large for fp32")
    return int(value.view(np.uint32))
