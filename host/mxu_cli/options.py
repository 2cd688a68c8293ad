"""Flags that several commands share."""

import argparse
from collections.abc import Callable

from mxu import Config

_DEFAULT = Config()


def add_config(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("hardware")
    for flag, meaning in {
        "rows": "rows of PEs, along K",
        "cols": "columns of PEs, along N",
        "accumulator-depth": "rows of accumulators",
    }.items():
        default = getattr(_DEFAULT, flag.replace("-", "_"))
        group.add_argument(
            f"--{flag}", type=int, default=default, metavar="N", help=f"{meaning} ({default})"
        )
    group.add_argument(
        "--arithmetic",
        default=_DEFAULT.arithmetic,
        metavar="KIND",
        help=f"fused or ieee ({_DEFAULT.arithmetic})",
    )


def config_from(args: argparse.Namespace) -> Config:
    return Config(args.rows, args.cols, args.arithmetic, accumulator_depth=args.accumulator_depth)


def add_json(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="report as JSON")


def whole_number(low: int, high: int) -> Callable[[str], int]:
    """An argparse type."""

    def parse(text: str) -> int:
        if not text.isdecimal() or not low <= int(text) <= high:
            raise argparse.ArgumentTypeError(
                f"must be a whole number from {low} to {high}, not {text!r}"
            )
        return int(text)

    return parse


seed = whole_number(0, 2**31 - 1)


def slug(config: Config) -> str:
    """The configuration, as part of a folder's name."""
    return f"{config.rows}x{config.cols}-{config.arithmetic}-{config.accumulator_depth}"
