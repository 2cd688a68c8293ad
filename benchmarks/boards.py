"""Each board's sustained rate on a large product, simulated at its pins.

The cycles are the core's own count on the virtual board. A and W are bf16 and Y is fp32. All stay
in the board's memory, which is left as it powers up, since no timing depends on the data. A board
whose memory is too small gets the largest product, in steps of 32, that fits.

usage: python benchmarks/boards.py [--side N] [BOARD ...]
"""

import argparse
import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

from mxu.tools.sweep.workloads import ProductPart
from mxu_fpga.board import Board
from mxu_fpga.boards import all_boards, board_named
from tests.support.board_timing import on_board_and_model

SIDE = 512
BYTES_PER_ELEMENT = 2 + 2 + 4


def cycles_of(board: Board, side: int) -> tuple[int, int]:
    """Counted and modelled. The first call for a board compiles its simulator."""
    counted, modelled = on_board_and_model(board, ProductPart(side, side, side).run)
    return counted.cycles, modelled.cycles


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--side", type=int, default=SIDE)
    parser.add_argument("boards", nargs="*", default=list(all_boards()))
    args = parser.parse_args()
    print("| Board | Product | Cycles | Sustained GFLOP/s | Peak | Share | Model's error |")
    print("|---|---|--:|--:|--:|--:|--:|")
    for board in map(board_named, args.boards):
        preset, side = board.preset, args.side
        while BYTES_PER_ELEMENT * side * side >= preset.memory_bytes:
            side -= 32
        cycles, modelled = cycles_of(board, side)
        gflops, peak = 2 * side**3 * preset.clock_hz / cycles / 1e9, preset.peak_gflops
        print(
            f"| `{board.name}` | {side}×{side}×{side} | {cycles:,} | {gflops:.3f} | {peak:.3f} "
            f"| {gflops / peak:.1%} | {modelled / cycles - 1:+.1%} |",
            flush=True,
        )


if __name__ == "__main__":
    main()
