"""Flags that several commands share."""

import argparse
import re
from collections.abc import Callable, Mapping
from dataclasses import fields, replace
from typing import Any

from mxu import Config, InputError
from mxu.files import load_matrix
from mxu.spec.boards import preset_named
from mxu.spec.operands import Operands, prepare
from mxu.spec.pod import MOST_CORES, Torus

DEVICES = "model, model:BOARD, rtl, serial:PORT or udp:HOST"
_MEANINGS = {
    "rows": "rows of PEs, along K",
    "cols": "columns of PEs, along N",
    "arithmetic": "fused or ieee",
    "accumulator_depth": "rows of accumulators",
    "lanes": "of the core's vector unit",
    "bus_bits": "width of the core's AXI4 bus",
    "scratchpad_kib": "size of the core's scratchpad",
    "ports": "for links to other cores of a pod: 0, 2, 4 or 6",
}


def add_config(parser: argparse.ArgumentParser, default: str | None = None) -> None:
    """`default` says where a flag that is left out comes from, if not from `Config`."""
    group = parser.add_argument_group("hardware")
    for field in fields(Config):
        number = field.name != "arithmetic"
        usual = 0 if field.name == "ports" else field.default or "to suit the array"
        group.add_argument(
            f"--{field.name.replace('_', '-')}",
            type=int if number else str,
            metavar="N" if number else "KIND",
            help=f"{_MEANINGS[field.name]} ({default or usual})",
        )


def torus(text: str) -> Torus:
    """A pod's shape, such as 2x2."""
    try:
        return Torus(tuple(map(int, text.lower().split("x"))))
    except ValueError:
        wanted = f"must be one to three sizes such as 2x2, of at most {MOST_CORES:,} cores"
        raise argparse.ArgumentTypeError(f"{wanted}, not {text[:20]!r}") from None


def config_flags(args: argparse.Namespace) -> dict[str, Any]:
    """The fields of `Config` that the user gave."""
    return {name: value for name in _MEANINGS if (value := getattr(args, name)) is not None}


def config_from(args: argparse.Namespace, defaults: Mapping[str, Any] | None = None) -> Config:
    return Config(**{**(defaults or {}), **config_flags(args)})


def config_if_given(args: argparse.Namespace) -> Config | None:
    """The flags, on top of a modelled board's core. None leaves it to the device."""
    flags = config_flags(args)
    kind, _, board = args.device.partition(":")
    if kind == "model" and board:
        return replace(preset_named(board).config, **flags)
    return Config(**flags) if flags else None


def own_matrices(args: argparse.Namespace) -> Operands | None:
    """What --a and --w name, if they were given."""
    if (args.a is None) != (args.w is None):
        raise InputError("A and W go together; give both or neither")
    if args.a is None:
        return None
    return prepare(load_matrix(args.a), load_matrix(args.w), None, "float32")


def add_inferred(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--inferred",
        action="store_true",
        help="instantiate no arithmetic or RAM cells; let yosys map the portable Verilog",
    )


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


def megahertz(text: str) -> float:
    """An argparse type."""
    if not re.fullmatch(r"[0-9]+(\.[0-9]+)?", text) or not 1 <= float(text) <= 500:
        raise argparse.ArgumentTypeError(f"must be a number from 1 to 500, not {text!r}")
    return float(text)


def slug(config: Config) -> str:
    """The configuration, as part of a folder's name."""
    usual = Config(config.rows, config.cols)
    sizes = [name for name in list(_MEANINGS)[3:] if getattr(config, name) != getattr(usual, name)]
    unusual = "".join(f"-{name}{getattr(config, name)}" for name in sizes)
    return f"{config.rows}x{config.cols}-{config.arithmetic}{unusual}"
