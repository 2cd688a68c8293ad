"""What can be swept, as parts that are measured one by one and can be sent to any worker."""

import hashlib
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import ArrayLike, NDArray

from mxu.files.messages import about, naming
from mxu.frontends.onnx.load import load_onnx
from mxu.runtime import stored
from mxu.runtime.array import empty
from mxu.runtime.compiled import Compiled
from mxu.runtime.device import Device, session_of
from mxu.runtime.interface import Interface
from mxu.runtime.loader import run
from mxu.runtime.model import compile_for, load
from mxu.spec.formats import BFLOAT16
from mxu.spec.precision import wants_int8
from mxu.support.cache import digest
from mxu.support.errors import InputError
from mxu.support.extras import require
from mxu.tools.sweep.grid import Design
from mxu.tools.sweep.shapes import EXTENSIONS, read_shapes
from mxu.tools.sweep.timing import TimingTarget


class Part(Protocol):
    @property
    def identity(self) -> str:
        """All about it that its figures may depend on."""

    def run(self, device: Device) -> None:
        """One call, whose figures are then in `device.stats`."""


class WorkloadLayer(NamedTuple):
    name: str
    part: Part
    repeats: int = 1


class Workload(NamedTuple):
    """`hardware` is a saved model's, where the grid says nothing. `files` were read for it."""

    layers: list[WorkloadLayer]
    files: Collection[Path]
    hardware: Mapping[str, Any] | None = None


@dataclass(frozen=True)
class ProductPart:
    """`Device.matmul`, with bf16 operands in memory and an fp32 result. W may be `int8` instead."""

    m: int
    n: int
    k: int
    int8: bool = False

    @property
    def identity(self) -> str:
        return repr(self)

    def run(self, device: Device) -> None:
        session = session_of(device)
        a, w = (
            empty(session, (self.m, self.k), BFLOAT16, "A"),
            empty(session, (self.k, self.n), np.dtype(np.int8) if self.int8 else BFLOAT16, "W"),
        )
        device.matmul(a, w)


@dataclass(frozen=True, eq=False)
class ModelFile:
    """A worker reads the file for itself, since weights are too large to send for each point.

    Attributes:
        hardware: None unless it is a saved model.
    """

    path: Path
    files: Collection[Path]
    file_digest: str
    weights_digest: str
    interface: Interface
    hardware: Mapping[str, Any] | None
    shapes: Mapping[str, int | Sequence[int]]
    examples: Mapping[str, NDArray[Any]]
    allow_host: bool = False
    weights: str = "bf16"

    @classmethod
    def read(cls, path: Path) -> "ModelFile":
        hardware, weights, files = None, "", frozenset([path])
        if stored.is_stored(path):
            saved = stored.read(path)
            interface, hardware = saved.source.interface, saved.hardware
            shapes, examples = saved.source.shapes, saved.source.pinned
        else:
            require("onnx", "onnx")
            from mxu.frontends.onnx.reading import read

            source = read(path)  # Its weights may be in other files.
            interface, weights = source.interface, _digest_of_arrays(source.constants)
            shapes, examples, files = {}, {}, source.files
        return cls(
            path.absolute(),
            files,
            _digest_of_file(path),
            weights,
            interface,
            hardware,
            shapes,
            examples,
        )

    def given(
        self,
        shapes: Mapping[str, int | Sequence[int]],
        inputs: Mapping[str, ArrayLike],
        allow_host: bool,
        weights: str,
    ) -> "ModelFile":
        """Ready to compile. What would fail at every point is refused here."""
        if wants_int8(weights) and self.hardware:
            raise InputError(about(self.path, "is compiled, so its weights are fixed"))
        if self.hardware:
            if shapes or inputs:
                raise InputError(about(self.path, "is compiled, so its shapes are fixed"))
            return self
        examples = {
            n: np.asarray(x) for n, x in self.interface.checked(inputs, partial=True).items()
        }
        wanted = {**{n: x.shape for n, x in examples.items()}, **shapes} if examples else shapes
        found = self.interface.shapes_from(wanted)
        return replace(
            self, shapes=found, examples=examples, allow_host=allow_host, weights=weights
        )

    @property
    def identity(self) -> str:
        choices = repr(self.shapes), _digest_of_arrays(self.examples), str(self.allow_host)
        return digest([self.file_digest, self.weights_digest, self.weights, *choices])

    def run(self, device: Device) -> None:
        """Only the programs: what runs on the host takes none of the device's cycles."""
        if _digest_of_file(self.path) != self.file_digest:
            raise InputError(about(self.path, "has changed since the sweep began"))
        if self.hardware:
            model = load(self.path, device)
        else:
            model = load_onnx(
                self.path,
                device,
                allow_host=self.allow_host,
                narrow_float64=True,
                weights=self.weights,
            )
        run_on_blanks(device, compile_for(model, self.shapes, self.examples))


def run_on_blanks(device: Device, compiled: Compiled) -> None:
    """Its programs, on whatever the memory holds."""
    stages = compiled.executable.device_stages
    session = session_of(device)
    with session.call():
        for program in (stage.program for stage in stages):
            run(session, program, [empty(session, *x, "an input") for x in program.inputs])


def is_shape_list(path: Path) -> bool:
    return path.suffix.lower() in EXTENSIONS


def shape_list(path: Path, weights: str) -> Workload:
    int8 = wants_int8(weights)
    layers = [
        WorkloadLayer(x.name, ProductPart(x.m, x.n, x.k, int8), x.repeats)
        for x in read_shapes(path)
    ]
    return Workload(layers, [path])


def whole_model(model: ModelFile) -> Workload:
    """It is one part, because the compiler overlaps its layers."""
    return Workload([WorkloadLayer(model.path.name, model)], model.files, model.hardware)


def measure(part: Part, design: Design) -> dict[str, int]:
    with Device(TimingTarget(design)) as device:
        part.run(device)
        return dict(device.stats.counters)


def _digest_of_file(path: Path) -> str:
    with naming(path, "read"), path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _digest_of_arrays(arrays: Mapping[str, NDArray[Any]]) -> str:
    return digest(
        f"{name} {x.dtype} {x.shape} {hashlib.sha256(x.tobytes()).hexdigest()}"
        for name, x in sorted(arrays.items())
    )
