"""Reading a list of layers in either of SCALE-Sim's CSV formats, as matrix products."""

import re
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from mxu.files.messages import about, naming, quote, shorten
from mxu.files.numbers import COMMA, POINT, Row
from mxu.files.read import check_input
from mxu.files.table import TOTAL
from mxu.files.text import read_lines, split_cells
from mxu.spec.operands import MAX_ELEMENTS
from mxu.support.errors import InputError
from mxu.support.integers import ceil_div

EXTENSIONS = ".csv", ".tsv", ".txt"
MOST_LAYERS = 10_000
_MOST_BYTES = 4 << 20
_SEPARATORS = ",;\t| "
_COMMENT = re.compile(r"#(?!(N/A|NV|[A-Z/0]+[!?]|#+)$)")  # Not a spreadsheet's bad value.
_GEMM = {"m": 1, "n": 1, "k": 1}
# What each column's heading starts with, and how many there are.
_CONVOLUTION = {"ifmap": 2, "filter[hwxy]": 2, "channel": 1, "numfilter": 1, "stride": 2}
_LONE = r"(?:\b|_|strides?|ifmap|filter)[{}](?![a-z])"  # The W of "Stride W" or "StrideW".
_HEIGHT = re.compile("height|row|vertical|down|" + _LONE.format("hy"), re.IGNORECASE)
_WIDTH = re.compile("width|col|horizontal|across|" + _LONE.format("wx"), re.IGNORECASE)
_BATCH = re.compile("batch(es|size)?")
# Columns that would change the product, each with the value at which it does not.
_NEUTRAL = {r"pad(s|ding)?": 0, r"dilations?": 1, r"(num)?groups?": 1, r"repeats?|count": 1}


class Gemm(NamedTuple):
    """A layer: an M × K matrix times a K × N one, `repeats` times."""

    name: str
    m: int
    n: int
    k: int
    repeats: int = 1


class _Header(NamedTuple):
    row: Row
    sizes: list[int]
    """The columns of M, N and K, or of a convolution's eight sizes, and then of any batch."""
    name: int | None
    batched: bool


def read_shapes(path: Path) -> list[Gemm]:
    """Whatever is left out is named on standard error."""
    with naming(path, "read"):
        check_input(path, EXTENSIONS)
        if path.stat().st_size > _MOST_BYTES:
            raise InputError(f"the limit for a list of shapes is {_MOST_BYTES >> 20} MiB")
        header, below = _find_header(read_lines(path))
        rows = [row for row in below if _is_layer(row, header)]
        if not 0 < len(rows) <= MOST_LAYERS:
            raise InputError(f"has {len(rows):,} layers; it must have from 1 to {MOST_LAYERS:,}")
        _check_neutral(rows, header)
        pairs = zip(rows, _sizes(rows, header), strict=True)
        layers = [_layer(row, sizes, header) for row, sizes in pairs]

    notes, kept = [], {row.line for row in rows}
    if skipped := [str(row.line) for row in below if row.line not in kept]:
        notes.append(f"skipped line {shorten(', '.join(skipped), 60)} as no layer")
    used = header.name, *header.sizes
    if others := [cell for n, cell in enumerate(header.row.cells) if cell and n not in used]:
        notes.append(f"ignored the column {quote(', '.join(others))}")
    if notes:
        print(about(path, "; ".join(notes)), file=sys.stderr)
    return layers


def _find_header(lines: list[str]) -> tuple[_Header, list[Row]]:
    """The header shows the separator too, which layers' names would only obscure."""
    for separator in _SEPARATORS:
        rows = [row for row in split_cells(lines, separator) if row.cells]
        for n, row in enumerate(rows):
            if separator == " ":  # "Layer name" and numpy's "# M N K" have a word too many.
                row = row._replace(cells=_joined(row.cells))
            if header := _as_header(row):
                return header, rows[n + 1 :]
    raise InputError(
        "has no header that names M, N and K, so their order is unknown; "
        "start it with a line such as 'Layer, M, N, K,'"
    )


def _joined(words: list[str]) -> list[str]:
    return re.sub(r"(?i)^# |(?<=layer) (?=name)", "", " ".join(words)).split()


def _as_header(row: Row) -> _Header | None:
    keys = list(map(_key, row.cells))
    for kind, ending in (_GEMM, "$"), (_CONVOLUTION, ""):
        found = [[n for n, key in enumerate(keys) if re.match(x + ending, key)] for x in kind]
        if not all(found):
            continue
        sizes = []
        for (heading, count), columns in zip(kind.items(), found, strict=True):
            if heading == "stride" and len(columns) == 1 and not _axis(row.cells[columns[0]]):
                columns = columns * 2
            if len(columns) != count:
                like = quote(row.cells[columns[0]])
                raise InputError(
                    f"line {row.line} must have {count} like {like}, and has {len(columns)}"
                )
            sizes += sorted(columns, key=lambda n: _axis(row.cells[n]))
        batch = [n for n, key in enumerate(keys) if _BATCH.fullmatch(key)][:1]
        others = [n for n in range(len(keys)) if n not in sizes + batch]
        named = [n for n in others if re.search("layer|name", keys[n])]
        before = [n for n in others if n == min(sizes) - 1]
        return _Header(row, sizes + batch, next(iter(named + before), None), bool(batch))
    return None


def _key(heading: str) -> str:
    """Its letters and digits, without a remark such as that of "M (rows)"."""
    return re.sub(r"\(.*\)|[\W_]", "", heading).lower()


def _axis(heading: str) -> int:
    """Sorts a height before a width. Headings that name neither keep that order, SCALE-Sim's."""
    return bool(_WIDTH.search(heading)) - bool(_HEIGHT.search(heading))


def _check_neutral(rows: Sequence[Row], header: _Header) -> None:
    for n, heading in enumerate(header.row.cells):
        for name, neutral in _NEUTRAL.items():
            if not re.fullmatch(f"({name})([hwxy]|height|width)?", _key(heading)):
                continue
            for row in rows:
                if not re.fullmatch(rf"({neutral}([.,]0*)?)?", _cell(row, n)):
                    raise InputError(
                        f"line {row.line}: {quote(heading)} must be {neutral}; "
                        "work it into the sizes or the layers, and remove the column"
                    )


def _is_layer(row: Row, header: _Header) -> bool:
    """Comments, titles of sections, totals and further headers are not. A damaged layer is."""
    first = next(cell for cell in row.cells if cell)
    if _COMMENT.match(first) or row.cells == header.row.cells:
        return False
    if TOTAL.fullmatch(first):
        return False
    if any(cell for n, cell in enumerate(row.cells) if n in header.sizes and n):
        return True
    words = re.split(r"[,;|\s]+", " ".join(row.cells))
    return words[0].isdecimal() or sum(word.isdecimal() for word in words[-4:]) >= 3


def _sizes(rows: Sequence[Row], header: _Header) -> list[list[int]]:
    """One decimal mark must make whole numbers of all, so 1,024 settles what 2,000 means."""
    cells = [cell for row in rows for cell in _size_cells(row, header)]
    sound, furthest = [], 0
    for mark in POINT, COMMA:
        values = [float(x.translate(mark.plain)) if mark.matches(x) else 0 for _, x in cells]
        wrong = (n for n, x in enumerate(values) if not (0 < x <= MAX_ELEMENTS and x % 1 == 0))
        if (first := next(wrong, None)) is None:
            sound.append([int(x) for x in values])
        else:
            furthest = max(furthest, first)
    if not sound:
        where, text = cells[furthest]
        found = f"not {quote(text)}" if text else "and is empty"
        raise InputError(f"{where} must be a whole number from 1 to {MAX_ELEMENTS:,}, {found}")
    for (where, text), one, other in zip(cells, sound[0], sound[-1], strict=True):
        if one != other:
            raise InputError(f"{where}, {quote(text)}, may be {one} or {other}; write only digits")
    width = len(header.sizes)
    return [sound[0][start : start + width] for start in range(0, len(cells), width)]


def _size_cells(row: Row, header: _Header) -> Iterator[tuple[str, str]]:
    """Each size's place in the file, and its text."""
    headings = header.row.cells
    beyond = row.cells[len(headings) :]
    if beyond and not beyond[0].startswith("#"):
        raise InputError(
            f"line {row.line} has {len(row.cells)} cells, and the header {len(headings)}; "
            "look for a separator inside a name or a number"
        )
    for n in header.sizes:
        yield f"line {row.line}: {quote(headings[n])}", _cell(row, n)


def _cell(row: Row, column: int) -> str:
    """A row lacks the empty cells at its end."""
    return row.cells[column] if column < len(row.cells) else ""


def _layer(row: Row, sizes: list[int], header: _Header) -> Gemm:
    name = "" if header.name is None else _cell(row, header.name)
    name = name or f"line {row.line}"
    batch = sizes.pop() if header.batched else 1
    if len(sizes) == len(_GEMM):
        m, n, k = sizes
        return Gemm(name, batch * m, n, k)

    # SCALE-Sim's rules: no padding, a last window that may overhang, and "DP" for depthwise.
    height, width, window_height, window_width, channels, filters, down, across = sizes
    if window_height > height or window_width > width:
        raise InputError(f"line {row.line}: the filter is larger than the IFMAP")
    places_down = 1 + ceil_div(height - window_height, down)
    places_across = 1 + ceil_div(width - window_width, across)
    m = batch * places_down * places_across
    window = window_height * window_width
    if "DP" in name:
        return Gemm(name, m, filters, window, channels)
    return Gemm(name, m, filters, window * channels)
