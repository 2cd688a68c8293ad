"""A model's named inputs and outputs: checking what is passed, and padding it up to buckets."""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from mxu.files.messages import first_few, quote
from mxu.runtime.array import Array, Given
from mxu.spec.config import shown
from mxu.spec.formats import BFLOAT16
from mxu.spec.operands import MAX_ELEMENTS, check_size, real_array
from mxu.support.errors import InputError

Shape = tuple[int, ...]
Dimension = int | str | None
"""A fixed size, a name, or neither."""

_INTEGERS = (f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64))
DTYPES = {
    name: np.dtype(name)
    for name in ("bool", *_INTEGERS, "float16", BFLOAT16.name, "float32", "float64")
}
"""What an input or output may be."""
_NAMES_SHOWN = 8


def is_whole(dtype: np.dtype[Any]) -> bool:
    return dtype.kind in "biu"


class Port(NamedTuple):
    """An input or output, as declared. `shape` is None if not even its rank is."""

    name: str
    dtype: np.dtype[Any]
    shape: tuple[Dimension, ...] | None


@dataclass(frozen=True)
class Interface:
    """`buckets` has the sizes, in rising order, to which each named dimension is padded."""

    inputs: tuple[Port, ...]
    outputs: tuple[Port, ...]
    buckets: Mapping[str, tuple[int, ...]]

    def checked(self, given: Mapping[str, Any], *, partial: bool = False) -> dict[str, Given]:
        """The inputs, in the model's order and dtypes."""
        if not isinstance(given, Mapping):
            raise InputError(f"the inputs must be a dict by name, not {type(given).__name__}")
        self.require_known(given)
        if not partial and (missing := [p.name for p in self.inputs if p.name not in given]):
            raise InputError(f"no value was given for the input {listed(missing)}")
        return {p.name: _converted(p, given[p.name]) for p in self.inputs if p.name in given}

    def require_known(self, given: Iterable[str]) -> None:
        names = [port.name for port in self.inputs]
        if unknown := [name for name in given if name not in names]:
            raise InputError(f"the model has no input {listed(unknown)}; it takes {listed(names)}")

    def shapes_from(self, given: Mapping[str, int | Sequence[int]]) -> dict[str, Shape]:
        """Every input's shape, from some inputs' shapes and some named dimensions' sizes.

        A dimension that has buckets, and is not given, takes the largest.
        """
        if not isinstance(given, Mapping):
            raise InputError(f"shapes must be a dict by name, not {type(given).__name__}")
        ports, shapes, sizes = {port.name: port for port in self.inputs}, {}, {}
        for name, value in given.items():
            shape = _sizes(value, f"the shape of {listed([name])}", least=0)
            if name in ports:
                _check_shape(ports[name], shape)
                shapes[name] = shape
            elif name not in self.dimensions:
                known = listed([*ports, *self.dimensions])
                raise InputError(f"no input or dimension is called {listed([name])}; use {known}")
            elif len(shape) != 1:
                raise InputError(f"the dimension {quote(name)} takes one size, not {shape}")
            else:
                sizes[name] = shape[0]
        found_sizes = {name: size for name, _, size in self._named(shapes)}
        if clash := [name for name in sizes if found_sizes.get(name, sizes[name]) != sizes[name]]:
            raise InputError(f"the dimension {quote(clash[0])} was given two different sizes")
        sizes = {name: each[-1] for name, each in self.buckets.items()} | found_sizes | sizes
        for name, _, declared in self.inputs:
            if name in shapes:
                continue
            found = [sizes.get(d) if isinstance(d, str) else d for d in declared or ()]
            if declared is None or None in found:
                raise InputError(
                    f"the shape of the input {quote(name)} is open, {_spelt(declared)}; "
                    "give it with shapes= or --shape NAME=1,128"
                )
            shapes[name] = tuple(size or 0 for size in found)
        return {name: shapes[name] for name in ports}

    @property
    def dimensions(self) -> list[str]:
        named = (d for port in self.inputs for d in port.shape or () if isinstance(d, str))
        return list(dict.fromkeys(named))

    def require_agreement(self, shapes: Mapping[str, Shape], among: Collection[str]) -> None:
        first: dict[str, tuple[str, int]] = {}
        for dimension, name, size in self._named(shapes):
            other, expected = first.setdefault(dimension, (name, size))
            if dimension in among and size != expected:
                raise InputError(
                    f"the dimension {quote(dimension)} is {expected:,} in the input "
                    f"{quote(other)}, but {size:,} in {quote(name)}"
                )

    def bucketed_sizes(self, shapes: Mapping[str, Shape]) -> dict[str, int]:
        """What the dimensions that have buckets are in these shapes."""
        self.require_agreement(shapes, self.buckets)
        return {name: size for name, _, size in self._named(shapes) if name in self.buckets}

    def padded(self, shapes: Mapping[str, Shape]) -> dict[str, Shape]:
        wanted = {}
        for name, size in self.bucketed_sizes(shapes).items():
            if size > (largest := self.buckets[name][-1]):
                raise InputError(
                    f"the dimension {quote(name)} is {size:,}, and its largest bucket {largest:,}"
                )
            wanted[name] = next(bucket for bucket in self.buckets[name] if bucket >= size)
        return {port.name: resized(port, shapes[port.name], wanted) for port in self.inputs}

    def _named(self, shapes: Mapping[str, Shape]) -> Iterator[tuple[str, str, int]]:
        """Each use of a named dimension: its name, the input's name, and its size."""
        for name, _, declared in self.inputs:
            for dimension, size in zip(declared or (), shapes.get(name, ()), strict=False):
                if isinstance(dimension, str):
                    yield dimension, name, size


def checked_buckets(buckets: object, dimensions: Sequence[str]) -> dict[str, tuple[int, ...]]:
    if not isinstance(buckets, Mapping):
        raise InputError(f'buckets must be like {{"length": [32, 128]}}, not {shown(buckets)}')
    found = {}
    for name, sizes in buckets.items():
        if name not in dimensions:
            raise InputError(
                f"no input has a dimension called {listed([name])}; they have {listed(dimensions)}"
            )
        found[name] = tuple(sorted(_sizes(sizes, f"the buckets of {quote(name)}", least=1)))
        if not found[name]:
            raise InputError(f"the dimension {quote(name)} needs at least one bucket")
    return found


def resized(port: Port, shape: Shape, sizes: Mapping[str, int]) -> Shape:
    """`shape`, with other `sizes` for some of the port's named dimensions."""
    if port.shape is None or len(port.shape) != len(shape):
        return shape
    pairs = zip(port.shape, shape, strict=True)
    return tuple(sizes.get(d, size) if isinstance(d, str) else size for d, size in pairs)


def listed(names: Iterable[object]) -> str:
    texts = [quote(name) if isinstance(name, str) else shown(name) for name in names]
    return " ".join(first_few(texts, _NAMES_SHOWN).split()) or "none"


def _converted(port: Port, value: object) -> Given:
    """Numbers may be rounded to another float type, and no other change is made to them."""
    what = f"the input {quote(port.name)}"
    x = value if isinstance(value, Array) else real_array(value, what)
    _check_shape(port, x.shape)
    if is_whole(port.dtype) and not is_whole(x.dtype) and x.size:
        raise InputError(f"{what} must be {port.dtype}, not {x.dtype}")
    if isinstance(x, Array):
        return x
    with np.errstate(all="ignore"):
        converted: NDArray[Any] = x.astype(port.dtype, copy=False)
    if is_whole(port.dtype) and (changed := x[converted != x]).size:
        raise InputError(f"{what} must be {port.dtype}, which cannot hold {changed[0]}")
    return converted


def _check_shape(port: Port, shape: Shape) -> None:
    check_size(np.prod(shape, dtype=object), f"the input {quote(port.name)}")
    if port.shape is None:
        return
    pairs = zip(port.shape, shape, strict=False)
    if len(shape) != len(port.shape) or any(isinstance(d, int) and d != n for d, n in pairs):
        raise InputError(
            f"the input {quote(port.name)} must have the shape {_spelt(port.shape)}, "
            f"not {_spelt(shape)}"
        )


def _sizes(value: object, what: str, least: int) -> Shape:
    items: list[Any] = list(value) if isinstance(value, Iterable) else [value]
    if not all(isinstance(n, Integral) and least <= int(n) <= MAX_ELEMENTS for n in items):
        raise InputError(
            f"{what} must be whole numbers from {least} to {MAX_ELEMENTS:,}, not {shown(value)}"
        )
    return tuple(map(int, items))


def _spelt(shape: Sequence[Dimension] | None) -> str:
    if shape is None:
        return "of any rank"
    return f"[{', '.join('?' if d is None else ' '.join(str(d).split()) for d in shape)}]"
