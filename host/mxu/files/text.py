"""Reading CSV: from bytes to rows of cells."""

import csv
import json
import re
import sys
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from mxu.files.messages import about, quote
from mxu.files.numbers import Row, parse_numbers
from mxu.files.selector import parse_selection, select
from mxu.files.table import LETTER, find_table
from mxu.support.errors import InputError

MAX_TEXT_BYTES = 64 << 20
"""The largest CSV that is read. Its cells take many times as much memory."""

_PLAIN = str.maketrans(
    dict.fromkeys("\N{MINUS SIGN}\N{EN DASH}\N{HYPHEN}\N{NON-BREAKING HYPHEN}", "-")
    | dict.fromkeys("\N{ZERO WIDTH SPACE}\N{BYTE ORDER MARK}\N{SUBSTITUTE}", "")
    | {chr(code + 0xFEE0): chr(code) for code in range(0x21, 0x7F)}  # Full-width ASCII.
)
# A spreadsheet's #N/A or #DIV/0! is a bad value; as a comment it would drop a row unseen.
_COMMENT = re.compile(r"(?<!\S)#(?!N/A|NV\b|[A-Z/0]+[!?]|#*[,;\t][-+.\d]).*")
_FENCE = re.compile(r"```[a-z]*")
_PACKED = re.compile(r"(?m)^# type: (.*(?:diagonal|permutation|sparse).* matrix|(?:\w+_)?range)$")
_WORD = re.compile(LETTER * 2)
_NAN_INF = re.compile("nan|inf(?:inity)?", re.IGNORECASE)


def read_text(path: Path, rest: str) -> NDArray[np.float64]:
    """The part of the file's table that `rest`, the text after the path, selects."""
    steps = parse_selection(rest)
    if path.stat().st_size > MAX_TEXT_BYTES:
        raise InputError(f"the limit for CSV is {MAX_TEXT_BYTES >> 20} MiB; save it as .npy")
    lines = read_lines(path)
    comments = "\n".join(line for line in lines if line.startswith("#"))
    if comments.count("# name: ") > 1:
        raise InputError("holds several of Octave's variables; save one to a file")
    if packed := _PACKED.search(comments):
        raise InputError(f"Octave has packed it as a {quote(packed[1])}; write it with csvwrite")
    lines = [_COMMENT.sub("", line) if "#" in line else line for line in lines]
    separator = _find_separator(lines)
    rows, notes = find_table(split_cells(lines, separator), separator)
    x = select(parse_numbers(rows, separator), steps)
    if notes:
        print(about(path, "; ".join(notes)), file=sys.stderr)
    return x


def read_lines(path: Path) -> list[str]:
    if "\0" in (text := decode(path.read_bytes())):
        raise InputError("is binary or corrupt, not CSV text")
    return plain_lines(text)


def plain_lines(text: str) -> list[str]:
    """As if typed and not pasted: typographic signs are plain, and Markdown's fences blank."""
    lines = text.translate(_PLAIN).splitlines()
    return ["" if _FENCE.fullmatch(line) else line for line in lines]


def decode(data: bytes) -> str:
    """UTF-8, -16 or -32. Of a legacy code page, the ASCII survives."""
    return data.decode(json.detect_encoding(data), errors="replace")


def _find_separator(lines: list[str]) -> str:
    """Judge by the lines of numbers, as a title may hold any punctuation.

    csv.Sniffer goes by frequency, and so takes decimal commas for separators.
    """
    filled = [line for line in lines if re.search(r"[^\s,;|]", line)]
    numeric = [x for x in filled if re.search(r"\d", x) and not _WORD.search(_NAN_INF.sub("", x))]
    sample = re.sub(r'"[^"\n]*"', "0", "\n".join(numeric[-100:] or filled[-1:]))
    for separator, between_values in (
        (";", r";[ \t]*[^\s;]"),
        ("|", r"\|"),
        ("\t", r"[^\s,] *\t+ *[^\s,]"),
        (" ", r"[^\s,] +[^\s,]"),
    ):
        if re.search(between_values, sample):
            return separator
    return ";" if ";" in sample and "," not in sample else ","


def split_cells(lines: list[str], separator: str) -> list[Row]:
    """Every line that is not blank, without the empty cells at its end."""
    reader = csv.reader((f"{x}\n" for x in lines), delimiter=separator, skipinitialspace=True)
    rows = []
    try:
        for fields in reader:
            cells = [field.strip() for field in fields]
            while cells and not cells[-1]:
                cells.pop()
            if cells or lines[reader.line_num - 1].strip():
                open_ended = len(cells) < len(fields) and separator != " "
                rows.append(Row(reader.line_num, cells, open_ended))
    except csv.Error:
        raise InputError(f"line {reader.line_num}: a cell never ends; check the quotes") from None
    return rows
