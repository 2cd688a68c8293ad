"""A sweep's rows as CSV, and as a table to read."""

import csv
import io
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from mxu.files import writing
from mxu.runtime.energy import joules
from mxu.tools.sweep.grid import PARAMETERS, POD_PARAMETERS
from mxu.tools.sweep.run import Record

AREA = {"luts": "LUTs", "flip_flops": "flip-flops", "multipliers": "multipliers", "rams": "RAMs"}
_FORMULA_STARTS = "=", "+", "-", "@", "\t", "\r"
_SHOWN = {
    "cycles": ("cycles", ","),
    "seconds": ("seconds", ".4f"),
    "gflops": ("GFLOP/s", ".2f"),
    "utilization": ("utilization", ".1%"),
    "bytes_read": ("bytes read", ","),
    "bytes_written": ("bytes written", ","),
    "bytes_sent": ("bytes sent", ","),
    "memory_reuse": ("memory reuse", ".1f"),
    "array_reuse": ("array reuse", ".1f"),
    "joules": ("energy", ""),
    **{name: (heading, ",") for name, heading in AREA.items()},
}


def write_csv(path: Path, records: Sequence[Record]) -> None:
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerow(records[0])
    writer.writerows(map(_no_formula, record.values()) for record in records)
    with writing(path) as file:
        file.write(text.getvalue().encode(errors="replace"))


def setting(record: Record, name: str) -> str:
    """The value of a parameter, which may be "array"."""
    if name == "array":
        return f"{setting(record, 'rows')}x{setting(record, 'cols')}"
    value = record[name]
    return "-" if value is None else f"{value:g}" if isinstance(value, float) else str(value)


def as_text(records: Sequence[Record], swept: Sequence[str]) -> str:
    """It shows the parameters that were `swept`, and always the array and its memories."""
    always = "scratchpad_kib", "bandwidth"
    names = [
        "array",
        *(name for name in (*PARAMETERS[2:], *POD_PARAMETERS) if name in (*swept, *always)),
    ]
    figures = {name: form for name, form in _SHOWN.items() if name in records[0]}
    rows = [[*names, *(heading for heading, _ in figures.values())]]
    for record in records:
        values = (_shown(name, record[name]) for name in figures)
        rows.append([*(setting(record, name) for name in names), *values])
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    errors = ["", *(record["error"] or "" for record in records)]
    return "\n".join(
        "  ".join([*map(str.rjust, row, widths), error]).rstrip()
        for row, error in zip(rows, errors, strict=True)
    )


def _shown(name: str, value: Any) -> str:
    if value is None:
        return "-"
    return joules(value) if name == "joules" else format(value, _SHOWN[name][1])


def _no_formula(value: Any) -> Any:
    """A spreadsheet would evaluate a layer's name that starts like one."""
    return f"'{value}" if isinstance(value, str) and value.startswith(_FORMULA_STARTS) else value
