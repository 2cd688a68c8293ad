"""Telling a CSV's values from the titles, headers and row labels around them."""

import re
from itertools import takewhile

from mxu.files.messages import quote
from mxu.files.numbers import Row, is_number
from mxu.support.errors import InputError

LETTER = r"(?:[^\W\d]|\N{REPLACEMENT CHARACTER})"
"""A pattern. A legacy code page's own letters decode to the replacement character."""
TOTAL = re.compile(r"(grand |sub)?totals?:?", re.IGNORECASE)
_WORD = re.compile(LETTER * 3)
_MISSING = re.compile(r"|n/?a|null|none|true|false|[-?.]{1,2}|#[A-Z/0]+[!?]?", re.IGNORECASE)
_NO_NAME = re.compile(r"(Unnamed: [\d.]+)?")  # What pandas writes above its index.
_INDEX_NAME = re.compile(r"index|id|row|level_0", re.IGNORECASE)
_INDEX_OR_VALUES = "the first column may be row numbers; remove it, or name it and write 1 as 1.0"


def find_table(rows: list[Row], separator: str) -> tuple[list[Row], list[str]]:
    """The rows of values, and notes for the user on what was left out or is in doubt."""
    empty, rows = [row for row in rows if not row.cells], [row for row in rows if row.cells]
    last = next((row for row in reversed(rows) if any(map(is_number, row.cells))), None)
    if last is None:
        example = f"; line {rows[-1].line} has {quote(rows[-1].cells[-1])}" if rows else ""
        raise InputError(f"holds no numbers{example}")
    start = next(i for i, row in enumerate(rows) if not _is_heading(row.cells, len(last.cells)))
    if _is_numbered_header(rows[start].cells, rows[start + 1 :]):
        start += 1
    headings, rows = rows[:start], rows[start:]

    open_ended, width = all(row.open_ended for row in rows), len(rows[0].cells)
    if open_ended and headings and len(headings[-1].cells) > width:
        raise InputError(f"line {rows[0].line}, column {width + 1} is empty; write 0 or nan")
    one_heading = headings and len(headings[-1].cells) == 1 and width == 2 and separator == ","
    if one_heading and all(re.fullmatch(r"-?\d+,\d+", ",".join(row.cells)) for row in rows):
        raise InputError(f"line {rows[0].line} may be one number or two; write 1.5 or 1.0,5.0")
    # A table need not start in a spreadsheet's first column.
    margin = min(next(i for i, cell in enumerate(row.cells) if cell) for row in rows)
    rows = [Row(r.line, r.cells[margin:], columns=range(margin + 1, width + 1)) for r in rows]

    notes = [f"skipped {_lines(headings)} as a header"] if headings else []
    if all(len(row.cells) == width - margin for row in rows):  # Else parse_numbers has the error.
        if headers := [row.cells[margin:] for row in headings if len(row.cells) == width]:
            rows, skipped = _without_labels(headers[-1], rows)
            notes += skipped
        elif headings and len(headings[-1].cells) == width - 1 > 1:  # As R's write.table has it.
            _check_first_column(rows)
        elif len(rows) > 1:
            notes += _check_numbering(rows)
    # pandas writes NaN as an empty cell, so no row or column of them may vanish unannounced.
    if margin or open_ended:
        notes.append("skipped empty columns at the edge")
    if empty:
        notes.append(f"skipped {_lines(empty)} with only empty cells")
    return rows, notes


def _is_heading(cells: list[str], width: int) -> bool:
    """Words are a heading; a row of values with a typo in it, such as O.5, is not."""
    numbers, labels = sum(map(is_number, cells)), sum(map(_is_label, cells))
    if numbers:
        # A title such as "Layer 3" is told from values by its length.
        return len(cells) != width and labels >= numbers and bool(_WORD.match(cells[0]))
    return labels > 0 and not (len(cells) == 1 and re.match(r"[OolI][.,\d]", cells[0]))


def _is_label(cell: str) -> bool:
    if is_number(cell) or _MISSING.fullmatch(cell):
        return False
    return not re.match(r"\W*\d", cell) or bool(_WORD.search(cell))


def _is_numbered_header(cells: list[str], below: list[Row]) -> bool:
    """`DataFrame(x).to_csv()` leaves the corner empty and numbers the columns."""
    corner = len(list(takewhile(_NO_NAME.fullmatch, cells)))
    labelled = bool(below) and all(any(row.cells[:corner]) for row in below)
    if not (labelled and all(map(str.isdecimal, cells[corner:]))):
        return False
    apart = all(_is_float(cell) for row in below for cell in row.cells[corner:])
    return apart or _counts(cells[corner:], 0) or _counts([row.cells[0] for row in below], 0)


def _without_labels(header: list[str], rows: list[Row]) -> tuple[list[Row], list[str]]:
    """pandas and R mark their row labels by leaving those columns' names empty."""
    columns = list(zip(*(row.cells for row in rows), strict=True))
    corner = len(list(takewhile(_NO_NAME.fullmatch, header[:-1])))
    if any(_is_float(cell) for cells in columns[:corner] for cell in cells):
        raise InputError(f"line {rows[0].line}: {_INDEX_OR_VALUES}")
    worded = [n for n in range(corner, len(columns)) if len(rows) > 1 and _is_text(columns[n])]
    worded = worded if corner + len(worded) < len(columns) else []  # Some must be values.
    skipped = {*range(corner), *worded}
    if total := next((r for r in rows if any(TOTAL.fullmatch(r.cells[n]) for n in skipped)), None):
        raise InputError(f"line {total.line} may be a total or values; remove or rename it")
    kept = [n for n in range(len(columns)) if n not in skipped]
    places = [rows[0].columns[n] for n in kept]
    rows = [Row(row.line, [row.cells[n] for n in kept], columns=places) for row in rows]
    # R calls its row labels X when it reads them back.
    named = bool(_INDEX_NAME.fullmatch(header[corner]) or (corner and header[corner] == "X"))
    if len(rows[0].cells) > 1 and corner not in worded and (named or not corner):
        _check_first_column(rows, named)
    first = f"{corner} columns" if corner > 1 else "column"
    notes = [f"skipped the first {first} as row labels"] if corner else []
    if worded:
        notes.append(f"skipped the column {quote(', '.join(header[n] for n in worded))} as text")
    return rows, notes


def _is_text(column: tuple[str, ...]) -> bool:
    """A word among numbers is a mistake, and so is a column of values such as $5 or 3kg."""
    has_values = any(is_number(cell) or _MISSING.fullmatch(cell) for cell in column)
    return not has_values and any(re.match(LETTER, cell) and _is_label(cell) for cell in column)


def _check_first_column(rows: list[Row], named_as_index: bool = False) -> None:
    """Under a header, an index may have any name, and its rows may be filtered or shuffled."""
    column, others = [row.cells[0] for row in rows], (x for row in rows for x in row.cells[1:])
    distinct = all(map(str.isdecimal, column)) and len(set(column)) == len(column)
    counts = len(rows) > 1 and (_counts(column, 0) or _counts(column, 1))
    apart = distinct and (len(rows) > 1 or column == ["0"]) and all(map(_is_float, others))
    if counts or apart or (distinct and named_as_index):
        raise InputError(f"line {rows[0].line}: {_INDEX_OR_VALUES}")


def _check_numbering(rows: list[Row]) -> list[str]:
    """Look for the 0, 1, 2, ... that pandas puts along one edge when told to omit the other."""
    line, top, column = rows[0].line, rows[0].cells, [row.cells[0] for row in rows]
    edges = [(top, (x for row in rows[1:] for x in row.cells), f"line {line} counts like a header")]
    if len(top) > 1:
        edges += [(column, (x for r in rows for x in r.cells[1:]), "column 1 counts like an index")]
    for edge, others, doubt in edges:
        counts = _counts(edge, 0) or (len(edge) > 1 and _counts(edge, 1))
        rises = all(map(str.isdecimal, edge)) and edge == sorted(set(edge), key=float)
        # Among other integers it is an ordinary matrix, such as arange(6).reshape(2, 3).
        if (counts or (rises and len(edge) > 2)) and all(map(_is_float, others)):
            raise InputError(f"{doubt}; remove it, or write {edge[0]}.0 if it holds values")
        if counts and not _counts(top + rows[1].cells, 1):
            return [f"{doubt}, but was read as values"]
    return []


def _is_float(cell: str) -> bool:
    return is_number(cell) and not cell.lstrip("+-").isdecimal()


def _counts(cells: list[str], start: int) -> bool:
    return bool(cells) and all(cell == str(i) for i, cell in enumerate(cells, start))


def _lines(rows: list[Row]) -> str:
    first, last = rows[0].line, rows[-1].line
    return f"line {first}" if first == last else f"{len(rows)} lines ({first} to {last})"
