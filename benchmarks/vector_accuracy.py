"""Print the error table of docs/reference/vector.md: `python benchmarks/vector_accuracy.py`."""

import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

from tests.support.vector_errors import REFERENCES, errors, sweep


def main() -> None:
    print("| Function | Arguments tried | Worst error, ulps | At | Correctly rounded |")
    print("|---|--:|--:|--:|--:|")
    for function in REFERENCES:
        tried, nearest, worst = 0, 0, (0.0, 0.0)
        for x in sweep(function):
            error = errors(function, x)
            tried += len(x)
            nearest += int((error <= 0.5).sum())
            worst = max(worst, (float(error.max()), float(x[error.argmax()])))
        print(
            f"| `{function.name.lower()}` | {tried:,} | {worst[0]:.2f} | {worst[1]:.9g} "
            f"| {nearest / tried:.0%} |",
            flush=True,
        )


if __name__ == "__main__":
    main()
