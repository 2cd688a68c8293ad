"""Build a board's bitstream. It fails, and leaves none, if timing is missed or a check fails.

examples:
  mxu bitstream --board ecpix5-85f
  mxu bitstream --board colorlight-5a-75b --address 192.168.1.77
  mxu bitstream --board ulx3s-12f --baud 1000000 --seed 2
  mxu bitstream --board ulx3s-45f --rows 8 --lanes 2
"""

import argparse
import json
from dataclasses import asdict, replace

from mxu import InputError
from mxu.devices.link import keys
from mxu_cli import board_options, options
from mxu_fpga import bitstream
from mxu_fpga.families import ECP5


def add_arguments(parser: argparse.ArgumentParser) -> None:
    board_options.add_board(parser)
    board_options.add_folder(parser)
    parser.add_argument(
        "--baud", type=options.whole_number(300, 12_000_000), help="of the link (3000000)"
    )
    parser.add_argument("--address", metavar="IP", help="on Ethernet (169.254.77.1)")
    parser.add_argument("--seed", type=options.seed, help="of the placer (the board's)")
    options.add_inferred(parser)
    options.add_json(parser)
    board_options.add_core(parser)


def run(args: argparse.Namespace) -> int:
    board, folder = board_options.board_from(args), board_options.folder_from(args)
    if args.baud and not board.preset.baud:
        raise InputError(f"the {board.name} has no UART, so it takes no baud rate")
    preset = replace(board.preset, baud=args.baud or board.preset.baud)
    board = replace(board, preset=preset, seed=board.seed if args.seed is None else args.seed)
    family = ECP5.inferred if args.inferred else ECP5
    summary = bitstream.build(board, folder, family, args.address)
    path = folder / bitstream.BITSTREAM
    if args.json:
        more = {"config": asdict(preset.config), "stage": "routed", "bitstream": str(path)}
        print(json.dumps(asdict(summary) | more, indent=2))
        return 0
    print(f"{board.name} with a {preset.config} core, routed on {board.platform.device}")
    lines = {name: f"{used:,} of {total:,}" for name, (used, total) in summary.area.items()}
    for name, (megahertz, fmax) in summary.clocks.items():
        lines[f"{name} clock"] = f"{megahertz:g} MHz, met with {fmax:.1f}"
    lines |= {"peak": f"{preset.peak_gflops:.2f} GFLOP/s", "build": summary.build}
    lines |= {"bitstream": str(path)}
    if summary.address:
        lines["device"] = f"udp:{summary.address}"
    width = max(map(len, lines))
    for name, value in lines.items():
        print(f"  {name:<{width}}  {value}")
    if summary.address:
        print(keys.NOTICE)
    return 0
