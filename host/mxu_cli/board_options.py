"""Flags of the commands that concern a board."""

import argparse
from pathlib import Path

from mxu_fpga.boards import all_boards


def add_board(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--board", required=True, help=f"one of {', '.join(all_boards())}")


def add_folder(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--folder", type=Path, metavar="DIR", help="of the build (build/bitstream/BOARD)"
    )


def folder_from(args: argparse.Namespace) -> Path:
    folder: Path = args.folder or Path("build", "bitstream", args.board)
    return folder
