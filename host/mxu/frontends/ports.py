"""Naming a function's inputs and outputs, by its parameters and the paths into their pytrees."""

import inspect
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from typing import Any

from mxu.runtime.interface import Interface, Port

Path = Sequence[Any]
"""The keys that lead to a leaf, as JAX and PyTorch both give them."""


def input_names(function: Callable[..., Any], paths: Iterable[Path]) -> list[str]:
    """As in `x` and `params.layers.0.w`. The paths start from `(args, kwargs)`."""
    parameters = {}
    with suppress(ValueError):  # Not everything has a signature.
        found = enumerate(inspect.signature(function).parameters.values())
        parameters = {str(n): x.name for n, x in found if x.kind < x.VAR_POSITIONAL}
    names = []
    for kind, first, *rest in map(_keys, paths):
        is_positional = kind == "0"
        argument = parameters.get(first, f"input.{first}") if is_positional else first
        names.append(".".join([argument, *rest]))
    return _distinct(names)


def output_names(paths: Iterable[Path]) -> list[str]:
    """As in `logits` for a key or a field, `output.1` for an item, and `output` if it is all."""
    named = (x if x and not x[0].isdecimal() else ["output", *x] for x in map(_keys, paths))
    return _distinct(map(".".join, named))


def interface_from(
    inputs: Iterable[tuple[str, Any]], outputs: Iterable[tuple[str, Any]]
) -> Interface:
    """From names, each with something that has a shape and one of numpy's dtypes."""
    first, last = (
        tuple(Port(name, x.dtype, tuple(x.shape)) for name, x in end) for end in (inputs, outputs)
    )
    return Interface(first, last, {})


def _keys(path: Path) -> list[str]:
    return [str(key).strip(".[]'") for key in path]


def _distinct(names: Iterable[str]) -> list[str]:
    found: dict[str, None] = {}
    for name in names:
        while name in found:
            name += "_"
        found[name] = None
    return list(found)
