"""A model for one set of shapes on one device, and the types that its numbers have on the host."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any
from weakref import WeakSet

import numpy as np
from numpy.typing import NDArray

from mxu.compiler.stages import HostStage
from mxu.compiler.tables import Tables
from mxu.files.messages import quote
from mxu.ir.indexing import Gather
from mxu.runtime.array import Array, Given, place_of
from mxu.runtime.device import Device, session_of
from mxu.runtime.interface import Shape, is_whole, resized
from mxu.runtime.profiling import profiled
from mxu.runtime.report import Report
from mxu.runtime.runner import NoRoom, Runner
from mxu.runtime.specialization import Specialization
from mxu.spec.formats import EXACT_INTEGERS
from mxu.support.errors import InputError


class NeedsValues(Exception):
    """These inputs decide shapes or axes, so the model must be compiled for their values."""

    def __init__(self, names: frozenset[str]) -> None:
        self.names = names


class PaddingReaches(Exception):
    """Padding might change a result. The message, if there is one, says where."""


class Compiled:
    """Every front end's calls go through one of these.

    `siblings` are the runners of the model's other shapes, which give way if memory is short.
    """

    def __init__(self, source: Specialization, device: Device, siblings: WeakSet[Runner]) -> None:
        self.source, self._device, self._siblings = source, device, siblings
        target = session_of(device).target
        self._tables = Tables(allowed=target.version > 1, slow_link=target.identity is not None)
        self._runners: dict[Tables, Runner] = {}
        self.executable = self._runner(self._tables).executable
        calls = (x for x in self.executable.stages if isinstance(x, HostStage))
        self._host_tables = {x.arguments[0].slot for x in calls if isinstance(x.call, Gather)}

    def __call__(
        self, arguments: Sequence[Given], report: Callable[[Report], object] | None = None
    ) -> list[Given]:
        """Run once. If there is a `report`, it is told where the cycles went."""
        resident = {n for n, x in enumerate(arguments) if isinstance(x, Array)} & self._host_tables
        runner = self._runner(self._tables._replace(resident=frozenset(resident)))
        try:
            outputs = self._outputs(runner, arguments, report)
        except NoRoom:  # Other models and arrays may have the memory that its tables were to have.
            if not runner.executable.has_tables:
                raise
            self._tables, self._runners = self._tables._replace(allowed=False), {}
            self.executable = self._runner(self._tables).executable
            outputs = self._outputs(self._runner(self._tables), arguments, report)
        if self.source.guarded:
            check = partial(self._require_exact_integers, outputs.pop())
            results = [place_of(y) for y in outputs if isinstance(y, Array)]
            session_of(self._device).when_done(check, results)
        return outputs

    def run(
        self,
        inputs: Mapping[str, Given],
        sizes: Mapping[str, int],
        report: Callable[[Report], object] | None = None,
    ) -> list[NDArray[Any]]:
        """From checked inputs to outputs in their declared dtypes, with no padding past `sizes`."""
        on_device = {slot for stage in self.executable.device_stages for slot in stage.inputs}
        arguments = []
        for slot, (name, shape) in enumerate(self.source.shapes.items()):
            x = padded_to(inputs[name], shape)
            if slot in on_device and is_whole(x.dtype) and x.dtype.itemsize > 1:
                _require_exact(np.asarray(x), f"the input {quote(name)}", EXACT_INTEGERS)
            arguments.append(x)
        outputs = self(arguments + [np.array(sizes[name]) for name in self.source.lengths], report)
        results = []
        for port, output in zip(self.source.interface.outputs, outputs, strict=True):
            kept: Any = (*map(slice, resized(port, output.shape, sizes)), ...)
            y = np.asarray(output)[kept]
            if isinstance(output, Array) and is_whole(port.dtype):
                y = y.astype(np.float32)
                _require_exact(y, f"the output {quote(port.name)}", EXACT_INTEGERS - 1)
            results.append(as_dtype(y, port.dtype).copy())
        return results

    def _require_exact_integers(self, flag: Given) -> None:
        if not np.asarray(flag):
            raise InputError(
                f"an integer {' or '.join(self.source.guarded)} overflowed its type, passed 2**24 "
                "or had no value, so the device's result would be wrong; compute it in floats, or "
                "outside the function"
            )

    def _runner(self, tables: Tables) -> Runner:
        if tables not in self._runners:
            device = self._device
            executable = self.source.body.compiled(device.config, device.memory, tables)
            self._runners[tables] = Runner(session_of(device), executable, self._siblings)
        return self._runners[tables]

    def _outputs(
        self, runner: Runner, arguments: Sequence[Given], report: Callable[[Report], object] | None
    ) -> list[Given]:
        if not report:
            return runner(arguments)
        outputs, figures = profiled(self._device, runner, arguments)
        report(figures)
        return outputs


def padded_to(x: Given, shape: Shape, fill: Any = 0) -> Given:
    if x.shape == shape:
        return x
    widths = [(0, new - old) for new, old in zip(shape, x.shape, strict=True)]
    return np.pad(np.asarray(x), widths, constant_values=fill)


def as_dtype(x: NDArray[Any], dtype: np.dtype[Any]) -> NDArray[Any]:
    with np.errstate(all="ignore"):
        return x.astype(dtype, copy=False)


def _require_exact(x: NDArray[Any], what: str, limit: int) -> None:
    if (large := x[~(np.abs(x.astype(np.float64)) <= limit)]).size:
        raise InputError(
            f"{what} has the value {large[0]:.0f}, and the device's integers are exact only "
            f"below {EXACT_INTEGERS:,}"
        )
