"""The notation `PATH:TENSOR[0:128].T`. A literal file or tensor name wins over its other parts."""

import difflib
import os
import re
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from mxu.files.messages import first_few, quote
from mxu.support.errors import InputError

Subscript = tuple[int | slice, ...] | Literal[".T"]
"""One part of a selection: an index, or a transpose."""

_SUBSCRIPT = re.compile(r"\.T|\[[^\[\]]*\]")
_selects = re.compile(f"(?:{_SUBSCRIPT.pattern})*").fullmatch
_NAMES_SHOWN = 3


def split_path(spec: str, extensions: Collection[str]) -> tuple[Path, str]:
    """The file that `spec` names and the text after it. The longest existing path wins."""
    ends = [i for i in range(len(spec), 0, -1) if spec[i : i + 1] == ":" or _selects(spec[i:])]
    existing = [i for i in ends if os.path.lexists(spec[:i])]
    # With no such file, guess which was meant so that the error names it.
    likely = [i for i in ends if Path(spec[:i]).suffix.lower() in extensions]
    end = (existing or likely or [len(spec)])[0]
    return Path(spec[:end]), spec[end:]


def split_name(rest: str, names: Collection[str]) -> tuple[str, list[Subscript]]:
    """Which of a container's arrays the text after its path asks for, and what part of it."""
    if not names:
        raise InputError("holds no arrays")
    if rest.startswith(":"):
        rest = rest[1:]
        ends = [i for i in range(len(rest), -1, -1) if _selects(rest[i:])]
        for end in ends:
            if rest[:end] in names:
                return rest[:end], parse_selection(rest[end:])
        if wanted := rest[: ends[-1]]:
            close = difflib.get_close_matches(wanted, names, _NAMES_SHOWN)
            hint = f"did you mean {_some(close)}?" if close else f"it holds {_some(sorted(names))}"
            raise InputError(f"no array named {quote(wanted)}; {hint}")
    if len(names) > 1:
        raise InputError(f"holds {len(names)} arrays; add :NAME, one of {_some(sorted(names))}")
    return next(iter(names)), parse_selection(rest)


def parse_selection(text: str) -> list[Subscript]:
    """The steps in a text such as `[0:128,0:64].T`."""
    if text.startswith(":"):
        raise InputError(f"holds one array with no name; remove {quote(text)}")
    return [".T" if step == ".T" else _parse_index(step) for step in _SUBSCRIPT.findall(text)]


def select(x: NDArray[Any], steps: Sequence[Subscript]) -> NDArray[Any]:
    """Take the steps in order, as numpy would."""
    for step in steps:
        try:
            x = x.T if step == ".T" else np.asarray(x[step])
        except (IndexError, OverflowError):
            raise InputError(f"the selection does not fit the shape {x.shape}") from None
    return x


def _parse_index(text: str) -> tuple[int | slice, ...]:
    try:
        return tuple(_parse_axis(axis) for axis in text[1:-1].split(","))
    except ValueError:
        raise InputError(f"{quote(text)} is not a selection such as [0:128,0:64]") from None


def _parse_axis(text: str) -> int | slice:
    if ":" not in text:
        return int(text)
    start, stop, *step = (int(bound) if bound.strip() else None for bound in text.split(":"))
    if len(step) > 1 or step == [0]:
        raise ValueError(text)
    return slice(start, stop, *step)


def _some(names: Sequence[str]) -> str:
    return first_few([quote(name) for name in names], _NAMES_SHOWN)
