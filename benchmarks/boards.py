"""Each board's sustained rate on a large product, simulated at its pins.

The cycles are the core's own count on the virtual board. A and W are bf16 and Y is fp32. All stay
in the board's memory, which is left as it powers up, since no timing depends on the data. A board
whose memory is too small gets the largest product, in steps of 32, that fits.

usage: python benchmarks/boards.py [BOARD ...]
"""

import sys

import mxu
from mxu._device import session_of
from mxu._runtime.array import empty
from mxu_cli.virtual_board import simulator_of
from mxu_fpga.boards import all_boards, board_named
from mxu_sim.board import VirtualBoard

SIDE = 512
BYTES_PER_ELEMENT = 2 + 2 + 4


def main() -> None:
    print("| Board | Product | Cycles | Sustained GFLOP/s | Peak | Share |")
    print("|---|---|--:|--:|--:|--:|")
    for board in map(board_named, sys.argv[1:] or all_boards()):
        preset = board.preset
        side = max(
            n for n in range(32, SIDE + 1, 32) if BYTES_PER_ELEMENT * n * n < preset.memory_bytes
        )
        with (
            VirtualBoard(simulator_of(board), preset) as virtual,
            mxu.open(virtual.address) as device,
        ):
            a, w = (empty(session_of(device), (side, side), True, name) for name in "AW")
            device.matmul(a, w)
            cycles = device.stats.cycles
        sustained = 2 * side**3 * preset.clock_hz / cycles / 1e9
        print(
            f"| `{board.name}` | {side}×{side}×{side} | {cycles:,} | {sustained:.3f} "
            f"| {preset.peak_gflops:.3f} | {sustained / preset.peak_gflops:.1%} |",
            flush=True,
        )


if __name__ == "__main__":
    main()
