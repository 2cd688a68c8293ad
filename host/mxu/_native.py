"""Compiling a hot loop to machine code with numba. Importing this takes about a second."""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba

_Function = TypeVar("_Function", bound=Callable[..., Any])


def inlined(function: _Function) -> _Function:
    """For a helper that only compiled code calls, and that makes no arrays.

    It does not count references to those that it is given, which would take most of its time.
    """
    options: dict[str, Any] = {"error_model": "numpy", "forceinline": True, "_nrt": False}
    return cast(_Function, numba.njit(**options)(function))


def native(function: _Function) -> _Function:
    """Compiled at its first call, and kept on disk if there is a place for it."""
    try:
        return cast(_Function, numba.njit(error_model="numpy", cache=True)(function))
    except RuntimeError:
        return cast(_Function, numba.njit(error_model="numpy")(function))
