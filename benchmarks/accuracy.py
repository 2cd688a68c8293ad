"""Print the accuracy table of docs/reference/numerics.md: `python benchmarks/accuracy.py`."""

import sys
from pathlib import Path

import pytest

from mxu import Config

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

from tests.support.accuracy import DATA, ROWS, measure


def main() -> None:
    print("| Data | `rows` | fused rms | ieee rms | fused / ieee | fused bias | ieee bias |")
    print("|---|--:|--:|--:|--:|--:|--:|")
    for name, operands in DATA.items():
        try:
            a, w = operands()
        except pytest.skip.Exception as reason:
            print(f"{name} left out: {reason}", file=sys.stderr)
            continue
        for rows in ROWS:
            fused, ieee = (measure(a, w, Config(rows, arithmetic=x)) for x in ("fused", "ieee"))
            print(
                f"| {name} | {rows} | {fused.rms:.3f} | {ieee.rms:.3f} "
                f"| {fused.rms / ieee.rms:.2f} | {fused.bias:+z.3f} | {ieee.bias:+z.3f} |"
            )


if __name__ == "__main__":
    main()
