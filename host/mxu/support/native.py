"""Compiling a hot loop to machine code with numba. Importing this takes about a second."""

import contextlib
import functools
import inspect
from collections.abc import Callable
from pathlib import Path
from types import ModuleType
from typing import Any, TypeVar, cast

import numba
import numpy as np
from numba.core.caching import FunctionCache

from mxu.support.cache import digest

_Function = TypeVar("_Function", bound=Callable[..., Any])

widened = cast(Callable[[Any], int], np.int64)
"""In compiled code, `int` would leave a narrow or unsigned integer as it is."""


def inlined(function: _Function) -> _Function:
    """For a helper that only compiled code calls, and that makes no arrays.

    It does not count references to those that it is given, which would take most of its time.
    """
    options: dict[str, Any] = {"error_model": "numpy", "forceinline": True, "_nrt": False}
    return cast(_Function, numba.njit(**options)(function))


def native(function: _Function) -> _Function:
    """Compiled at its first call, and kept on disk if there is a place for it."""
    return cast(_Function, _dispatcher(function, [], nogil=False))


def native_for(
    *arguments: Any, using: ModuleType | None = None
) -> Callable[[_Function], _Function]:
    """Like `native`, but compiled at once for these types. It returns nothing and frees the GIL.

    `using` is another package whose constants it compiles in.
    """

    def compile_now(function: _Function) -> _Function:
        dispatcher = _dispatcher(function, [using] if using else [], nogil=True)
        dispatcher.compile(numba.void(*arguments))
        dispatcher.disable_compile()
        return cast(_Function, dispatcher)

    return compile_now


class _ForgivingCache(FunctionCache):
    """numba's own raises if it is damaged, or if the disk is full."""

    def load_overload(self, *arguments: Any) -> Any:
        try:
            return super().load_overload(*arguments)  # type: ignore[no-untyped-call]
        except Exception:  # Unpickling a damaged file can raise anything.
            with contextlib.suppress(OSError):
                self.flush()  # type: ignore[no-untyped-call]
            return None

    def save_overload(self, *arguments: Any) -> None:
        with contextlib.suppress(Exception):  # It reads the index again first.
            super().save_overload(*arguments)  # type: ignore[no-untyped-call]


def _dispatcher(function: Callable[..., Any], packages: list[ModuleType], *, nogil: bool) -> Any:
    # numba watches only the function's own file, though it compiles in helpers from the others.
    # It names its cache after the function.
    folders = (Path(f).parent for f in (inspect.getfile(function), *map(inspect.getfile, packages)))
    function.__qualname__ += f"_{digest(map(_version_of, folders))}"
    options: dict[str, Any] = {"error_model": "numpy", "nogil": nogil}
    dispatcher: Any = numba.njit(**options)(function)
    with contextlib.suppress(RuntimeError):  # There is nowhere to keep a cache.
        dispatcher._cache = _ForgivingCache(function)  # type: ignore[no-untyped-call]
    return dispatcher


@functools.cache
def _version_of(package: Path) -> str:
    return digest(file.read_text("utf-8") for file in sorted(package.glob("*.py")))
