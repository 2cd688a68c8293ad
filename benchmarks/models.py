"""Whole networks on the 16x16 RTL core by its own counters, or as modelled on a board.

usage: python benchmarks/models.py [--board BOARD [--weights int8]]
"""

import argparse
import json
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

import mxu
from mxu.spec.precision import WEIGHTS
from tests.support.networks import MACS, NETWORKS, on_both


def on_board(board: str, weights: str) -> Iterator[dict[str, Any]]:
    """Each network's second run. The first one also sends the weights."""
    for name, network in NETWORKS.items():
        with mxu.open(f"model:{board}") as device:
            run, seconds = network(device, weights), []
            for _ in range(2):
                run()
                seconds.append(device.stats.seconds + device.stats.link_seconds)
            stats = device.stats
        yield {
            "board": board,
            "network": name,
            "weights": weights,
            "cycles": stats.cycles,
            "gflops": 2 * MACS[name] / stats.seconds / 1e9,
            "bytes_moved": stats.counters["bytes_read"] + stats.counters["bytes_written"],
            "memory_bytes": stats.memory_bytes,
            "first_seconds": seconds[0],
            "later_seconds": seconds[1],
        }


def on_rtl() -> None:
    print("| Network | MACs | Cycles | Utilization | Model's error | Bits equal | On the host |")
    print("|---|--:|--:|--:|--:|---|---|")
    for name, network in NETWORKS.items():
        rtl, model, equal = on_both(network)
        print(
            f"| {name} | {rtl.macs:,} | {rtl.cycles:,} | {rtl.utilization:.1%} "
            f"| {model.cycles / rtl.cycles - 1:+.1%} | {'yes' if equal else 'NO'} "
            f"| {', '.join(rtl.on_host) or 'nothing'} |",
            flush=True,
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--board", help="such as ulx3s-85f")
    parser.add_argument("--weights", choices=WEIGHTS, default="bf16", help="on a board")
    args = parser.parse_args()
    if args.board:
        for run in on_board(args.board, args.weights):
            print(json.dumps(run, indent=1), flush=True)
    else:
        on_rtl()


if __name__ == "__main__":
    main()
