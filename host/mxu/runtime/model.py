"""A model with named inputs, from any front end or from a file."""

import os
from collections.abc import Callable, Collection, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from mxu.files import as_path, check_apart, check_writable
from mxu.files.messages import naming, quote
from mxu.runtime import stored
from mxu.runtime.array import Array, Given, require_own
from mxu.runtime.compile_cache import CompileCache
from mxu.runtime.compiled import Compiled, NeedsValues, PaddingReaches, padded_to
from mxu.runtime.device import Device, session_of
from mxu.runtime.interface import Interface, Shape, listed
from mxu.runtime.report import Report
from mxu.runtime.specialization import Precompiled, Specialization
from mxu.spec.config import shown
from mxu.support.errors import InputError

Specializer = Callable[
    [Mapping[str, Shape], Mapping[str, NDArray[Any]], Mapping[str, int]], Specialization
]
"""Takes the inputs' shapes, the values that it has asked for by `NeedsValues`, and the buckets."""

_ADVICE = "pad the inputs to a few shapes, or pass buckets= to mxu.load_onnx"


class Model:
    """A network with named inputs and outputs, which runs on one device.

    Get one from `mxu.load_onnx`, `mxu.load_torch`, `JitFunction.model` or `mxu.load`. Its weights
    stay on the device between runs.
    """

    def __init__(
        self,
        name: str,
        device: Device,
        interface: Interface,
        specialize: Specializer,
        sources: Collection[Path] = (),
    ) -> None:
        self._name, self._device, self._session = name, device, session_of(device)
        self._interface, self._specialize, self._sources = interface, specialize, sources
        self._cache = CompileCache(name, device, _ADVICE)
        self._pinned: frozenset[str] = frozenset()
        self._last: Specialization | None = None
        self._unsound: set[tuple[int, ...]] = set()  # Buckets that padding rules out.

    @property
    def input_names(self) -> tuple[str, ...]:
        """The keys that `run` takes."""
        return tuple(port.name for port in self._interface.inputs)

    @property
    def output_names(self) -> tuple[str, ...]:
        """The names of the arrays that `run` returns, in its order."""
        return tuple(port.name for port in self._interface.outputs)

    def run(self, inputs: Mapping[str, ArrayLike]) -> list[NDArray[Any]]:
        """The outputs, in the order and dtypes that the model declares.

        Inputs are numpy's arrays or this device's. New shapes compile the model again.
        """
        return run_model(self, inputs)

    def profile(self, inputs: Mapping[str, ArrayLike]) -> Report:
        """Run once on these inputs, and report what each layer cost."""
        reports: list[Report] = []
        run_model(self, inputs, reports.append)
        return reports[0]

    def save(
        self, path: str | os.PathLike[str], shapes: Mapping[str, int | Sequence[int]] | None = None
    ) -> None:
        """Write the model and its weights to a file for `mxu.load`, which any core can run.

        `shapes` gives inputs' shapes, or named dimensions' sizes. Left out, they are those of the
        last run, or else the ones that the model declares.
        """
        check_writable(file := as_path(path))
        check_apart([file], self._sources)
        source = self._last
        if shapes is not None or source is None:
            source = compile_for(self, {} if shapes is None else shapes, {}).source
        stored.write(file, stored.Saved(source, self._device.config, self._device.memory))

    def __repr__(self) -> str:
        return (
            f"<mxu.Model {self._name}: {listed(self.input_names)} to {listed(self.output_names)}>"
        )

    def _compiled_for_run(
        self, shapes: Mapping[str, Shape], given: Mapping[str, Given]
    ) -> Compiled:
        """Where padding might change a result, it is compiled for just these shapes."""
        padded = self._interface.padded(shapes)
        buckets = self._interface.bucketed_sizes(padded)
        is_empty = 0 in self._interface.bucketed_sizes(shapes).values()
        if not is_empty and (key := tuple(buckets.values())) not in self._unsound:
            try:
                return self._compiled(padded, given, buckets)
            except PaddingReaches as where:
                self._cache.advice = f"buckets are not used, as padding might change {where}"
                self._unsound.add(key)
        return self._compiled(shapes, given, {})

    def _compiled(
        self, shapes: Mapping[str, Shape], given: Mapping[str, Given], buckets: Mapping[str, int]
    ) -> Compiled:
        if missing := sorted(self._pinned - given.keys()):
            raise InputError(
                f"the values of the input {listed(missing)} decide shapes or axes; "
                "save the model after a run, or give --input NAME=FILE"
            )
        values = {n: np.array(padded_to(given[n], shapes[n])) for n in sorted(self._pinned)}
        signature = {f"the shape of {name!r}": str(shape) for name, shape in shapes.items()}
        signature |= {f"the input {name!r}": str(x.tolist()) for name, x in values.items()}
        signature["the buckets"] = listed(buckets)
        try:
            compiled = self._cache.get(signature, lambda: self._specialize(shapes, values, buckets))
        except NeedsValues as needs:
            self._pinned |= needs.names
            return self._compiled(shapes, given, buckets)
        except InputError:
            # Names are often used loosely, so they need agree only where the model fails.
            self._interface.require_agreement(shapes, self._interface.dimensions)
            raise
        self._last = compiled.source
        return compiled


def run_model(
    model: Model, inputs: Mapping[str, ArrayLike], report: Callable[[Report], object] | None = None
) -> list[NDArray[Any]]:
    """As `Model.run`. If there is a `report`, it is told where the cycles went."""
    with model._session.turn():
        given = model._interface.checked(inputs)
        for name, x in given.items():
            if isinstance(x, Array):
                require_own(model._session, x, f"the input {quote(name)}")
        shapes = {name: x.shape for name, x in given.items()}
        compiled = model._compiled_for_run(shapes, given)
        sizes = compiled.source.interface.bucketed_sizes(shapes)
        if isinstance(compiled.source.body, Precompiled) and shapes != compiled.source.shapes:
            _try_other_padding(compiled, given, sizes)
        return compiled.run(given, sizes, report)


def _try_other_padding(
    compiled: Compiled, given: Mapping[str, Given], sizes: Mapping[str, int]
) -> None:
    """A program alone cannot be shown to ignore padding, so refuse if it is seen not to.

    An input of only 0 and 1 may be the mask that hides the others' padding, and keeps its zeros.
    """
    shapes = compiled.source.shapes
    short = {n: np.asarray(x) for n, x in given.items() if x.shape != shapes[n]}
    varied = {n: x for n, x in short.items() if not np.isin(x, (0, 1)).all()}
    if not varied and len(short) > 1:
        return
    other = {
        name: padded_to(x, shapes[name], x.flat[np.abs(x).argmax()] or 1)
        for name, x in (varied or short).items()
    }
    usual, tried = compiled.run(given, sizes), compiled.run({**given, **other}, sizes)
    for port, y, z in zip(compiled.source.interface.outputs, usual, tried, strict=True):
        if not np.array_equal(y, z, equal_nan=True):
            raise InputError(
                f"the bucket's padding changes the output {quote(port.name)}; compile it again"
            )


def load(path: str | os.PathLike[str], device: Device) -> Model:
    """Open what `Model.save` or `mxu compile` wrote. Its first run compiles it for `device`."""
    session_of(device)
    return model_of(stored.read(file := as_path(path)), file, device)


def model_of(saved: stored.Saved, path: Path, device: Device) -> Model:
    with naming(path, "read"):
        saved.require_suited(device.config)
    session_of(device).model_files.add(path.resolve())
    return fixed_model(path.name, device, saved.source)


def fixed_model(name: str, device: Device, source: Specialization) -> Model:
    """One that takes only what `source` was made for."""

    def specialize(
        shapes: Mapping[str, Shape], values: Mapping[str, NDArray[Any]], _: object
    ) -> Specialization:
        if shapes != source.shapes:
            raise InputError("a saved model takes no empty input along a dimension with a bucket")
        for port, x in source.pinned.items():
            if not np.array_equal(values[port], x):
                raise InputError(
                    f"the model was saved with the input {quote(port)} as {shown(x.tolist())}, "
                    f"not {shown(values[port].tolist())}; compile it again"
                )
        return source

    model = Model(name, device, source.interface, specialize)
    model._pinned, model._last = frozenset(source.pinned), source
    return model


def interface_of(model: Model) -> Interface:
    return model._interface


def compile_for(
    model: Model, shapes: Mapping[str, int | Sequence[int]], examples: Mapping[str, ArrayLike]
) -> Compiled:
    """Compile without a run. `examples` stand for their shapes, and their values where needed."""
    given = model._interface.checked(examples, partial=True)
    wanted = {**{name: x.shape for name, x in given.items()}, **shapes} if given else shapes
    found = model._interface.shapes_from(wanted)
    if clash := [name for name, x in given.items() if x.shape != found[name]]:
        raise InputError(f"the input {listed(clash)} does not have the shape given for it")
    padded = model._interface.padded(found)
    try:
        with model._session.turn():
            return model._compiled(padded, given, model._interface.bucketed_sizes(padded))
    except PaddingReaches as where:
        raise InputError(
            f"a bucket's padding might change {where}; save each shape without buckets"
        ) from None
