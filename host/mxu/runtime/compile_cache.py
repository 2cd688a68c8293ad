"""Keeping a model's compilations in memory, and warning when there are ever more of them."""

import sys
import threading
import warnings
from collections import OrderedDict
from collections.abc import Callable, Hashable, Mapping
from pathlib import Path
from weakref import WeakSet

from mxu.runtime.compiled import Compiled
from mxu.runtime.device import Device
from mxu.runtime.runner import Runner
from mxu.runtime.specialization import Specialization
from mxu.support.collector import collector_paused

Signature = Mapping[str, Hashable]
"""All that a compilation depends on, in named parts, such as {"input x": "float32[1, 128]"}."""

_KEPT = 16
_COMPILATIONS_TO_WARN = 6
_CHANGES_SHOWN = 3


class RecompileWarning(UserWarning):
    """A model or function keeps being compiled, because its inputs keep changing shape."""


class CompileCache:
    """The last few compilations of one function. They share the weights that they all have.

    Attributes:
        compilations: How many there have been.
        advice: What the warning says to do, when there have been too many.
    """

    def __init__(
        self, name: str, device: Device, advice: str = "pad the inputs to a few fixed shapes"
    ) -> None:
        self.compilations = 0
        self._name, self._device, self.advice = name, device, advice
        self._kept: OrderedDict[tuple[tuple[str, Hashable], ...], Compiled] = OrderedDict()
        self._runners = WeakSet[Runner]()
        self._previous: Signature = {}
        self._lock = threading.RLock()

    def get(self, signature: Signature, specialize: Callable[[], Specialization]) -> Compiled:
        key = tuple(signature.items())
        with self._lock:
            if key not in self._kept:
                if len(self._kept) == _KEPT:
                    self._kept.popitem(last=False)
                with collector_paused():
                    self._kept[key] = Compiled(specialize(), self._device, self._runners)
                self.compilations += 1
                if self.compilations == _COMPILATIONS_TO_WARN:
                    self._warn(signature)
            self._kept.move_to_end(key)
            self._previous = dict(signature)
            return self._kept[key]

    def clear(self) -> None:
        with self._lock:
            self._kept.clear()

    def _warn(self, new: Signature) -> None:
        changes = [
            f"{part} went from {self._previous.get(part, 'absent')} to {new.get(part, 'absent')}"
            for part in {**self._previous, **new}
            if self._previous.get(part) != new.get(part)
        ]
        warnings.warn(
            f"{self._name} has been compiled {self.compilations} times; this time "
            f"{', '.join(changes[:_CHANGES_SHOWN])}; {self.advice}",
            RecompileWarning,
            stacklevel=_frames_in_mxu(),
        )


def _frames_in_mxu() -> int:
    """The `stacklevel` at which a warning from the caller points to the user's own line."""
    frame, level = sys._getframe(1), 1
    while frame.f_back and Path(__file__).parents[1] in Path(frame.f_code.co_filename).parents:
        frame, level = frame.f_back, level + 1
    return level
