"""Write one HTML page that plays a small product through the array, cycle by cycle.

The values come from simulating the RTL, which needs no tools. The array may have up to 8 rows and
columns, and the matrices up to 16.

examples:
  mxu explain
  mxu explain --arithmetic ieee --rows 2 --cols 2 -o ieee.html
  mxu explain --a a.csv --w 'model.safetensors:dense.weight[:4,:8]'
"""

import argparse
from pathlib import Path

import numpy as np

from mxu import Config, InputError
from mxu.files import check_apart, check_writable, file_of, load_matrix, writing
from mxu.spec.operands import prepare
from mxu_cli import options
from mxu_sim.explain.page import Source, page
from mxu_sim.explain.trace import LARGEST_ARRAY, check_shape, record

_SIDE = 4
_EXAMPLE_VALUES = -3, -2, -1, -0.5, 0.5, 1, 1.5, 2, 3, 4, 5, 8


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add, side = parser.add_argument, options.whole_number(1, LARGEST_ARRAY)
    add("-o", "--output", type=Path, default="explain.html", metavar="FILE", help="(explain.html)")
    add("--a", metavar="FILE", help="your own A, rather than the example's")
    add("--w", metavar="FILE", help="the W that goes with --a")
    add("--rows", type=side, metavar="N", help=f"rows of PEs ({_SIDE}, or K if that is less)")
    add("--cols", type=side, metavar="N", help=f"columns of PEs ({_SIDE}, or N if that is less)")
    add("--arithmetic", default=Config.arithmetic, metavar="KIND", help="fused or ieee (fused)")


def run(args: argparse.Namespace) -> int:
    check_writable(args.output)
    source = _source(args)
    operands = prepare(source.a, source.w, None, "float32")
    check_shape(operands.shape)
    m, k, n = operands.shape
    config = Config(args.rows or min(k, _SIDE), args.cols or min(n, _SIDE), args.arithmetic)
    text = page(record(operands, config), source)
    with writing(args.output) as file:
        file.write(text.encode())
    print(f"simulated {m}x{k}x{n} on {config}; all {m * n} results equal the golden model's")
    print(f"wrote {args.output}; open it in a browser")
    return 0


def _source(args: argparse.Namespace) -> Source:
    """The matrices before they are rounded, so that the page can say which values were."""
    if args.a is None and args.w is None:
        return _example(args.rows or _SIDE, args.cols or _SIDE)
    if args.a is None or args.w is None:
        raise InputError("A and W go together; give both or neither")
    a, w = load_matrix(args.a), load_matrix(args.w)
    check_apart([args.output], [file_of(args.a), file_of(args.w)])
    return Source(f"{Path(args.a).name} and {Path(args.w).name}", a, w)


def _example(rows: int, cols: int) -> Source:
    """Two tiles side by side, of numbers that can be multiplied in the head."""
    random = np.random.default_rng(1)
    a, w = (random.choice(_EXAMPLE_VALUES, shape) for shape in [(rows + 2, rows), (rows, 2 * cols)])
    return Source("an example", a, w)
