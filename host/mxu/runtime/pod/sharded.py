"""Arrays that lie across the cores of a pod."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from mxu.runtime.array import Given
from mxu.runtime.readable import Readable
from mxu.spec.config import shown
from mxu.support.errors import InputError
from mxu.support.extras import require

Mesh = tuple[tuple[str, int], ...]
"""The name and size of each axis. The pod's cores fill it row-major."""


class Split(NamedTuple):
    """A `NamedSharding` as plain data: the mesh's axes along which each dimension is cut."""

    mesh: Mesh = ()
    dims: tuple[tuple[str, ...], ...] = ()

    @classmethod
    def of(cls, mesh: Mesh, dims: Sequence[Sequence[str]]) -> "Split":
        """In its one shortest form, so that two which cut alike are equal."""
        cuts = [tuple(name for name in names if dict(mesh)[name] > 1) for names in dims]
        while cuts and not cuts[-1]:
            cuts.pop()
        return cls(mesh, tuple(cuts)) if cuts else cls()

    @classmethod
    def from_jax(cls, sharding: Any, cores: int) -> "Split":
        if not isinstance(sharding, require("jax", "jax").sharding.NamedSharding):
            raise InputError(f"a sharding must be JAX's NamedSharding, not {shown(sharding)}")
        dims = (() if x is None else x if isinstance(x, tuple) else (x,) for x in sharding.spec)
        return cls.of(checked_mesh(tuple(sharding.mesh.shape.items()), cores), list(dims))

    def to_jax(self) -> Any:
        sharding = require("jax", "jax").sharding
        spec = sharding.PartitionSpec(*(names or None for names in self.dims))
        return sharding.NamedSharding(jax_mesh(self.mesh), spec)

    def counts(self, ndim: int) -> list[int]:
        """Into how many blocks each dimension is cut."""
        counts = [math.prod(dict(self.mesh)[name] for name in names) for names in self.dims]
        return counts + [1] * (ndim - len(counts))

    def local(self, shape: Sequence[int]) -> tuple[int, ...]:
        counts = self.counts(len(shape))
        if len(counts) > len(shape) or any(np.mod(shape, counts)):
            raise InputError(
                f"an array of shape {tuple(shape)} cannot be cut into {tuple(counts)} equal blocks"
            )
        return tuple(size // count for size, count in zip(shape, counts, strict=True))

    def block(self, core: int, shape: Sequence[int]) -> tuple[Any, ...]:
        """The index of this core's block in an array of that shape."""
        sizes, slices = dict(self.mesh), []
        coordinates = np.unravel_index(core, [*sizes.values()]) if sizes else ()
        place = dict(zip(sizes, coordinates, strict=True))
        for names, size in zip(self.dims, self.local(shape), strict=False):
            block = 0
            for name in names:
                block = block * sizes[name] + int(place[name])
            slices.append(slice(block * size, (block + 1) * size))
        return (*slices, ...)


def checked_mesh(mesh: Mesh, cores: int) -> Mesh:
    if (count := math.prod(size for _, size in mesh)) != cores:
        raise InputError(f"the mesh has {count} devices, and the pod {cores} cores; use pod.mesh")
    return mesh


def jax_mesh(mesh: Mesh) -> Any:
    sizes, names = tuple(size for _, size in mesh), tuple(name for name, _ in mesh)
    return require("jax", "jax").sharding.AbstractMesh(sizes, names)


class _Pod(Protocol):
    """All that an array needs of its pod, which imports this module."""

    @property
    def keeps_values(self) -> bool: ...


class ShardedArray(Readable):
    """An array of which each core of a pod holds a block. Get one from `Pod.array` or `mxu.jit`.

    Its operators read it back and work on the host, as those of an `mxu.Array` do.

    Attributes:
        shards: Each core's block, as an `mxu.Array`.
    """

    def __init__(
        self, pod: _Pod, shards: Sequence[Given], shape: Sequence[int], split: Split, dtype: Any
    ) -> None:
        self.pod, self.shards, self.split = pod, tuple(shards), split
        self._shape, self.dtype = tuple(shape), np.dtype(dtype)

    @property
    def shape(self) -> tuple[int, ...]:
        """The length of each axis of the whole array."""
        return self._shape

    @property
    def sharding(self) -> Any:
        """JAX's `NamedSharding`, or None if every core holds all of it."""
        return self.split.to_jax() if self.split.dims else None

    def numpy(self) -> NDArray[Any]:
        """All of it, on the host. A block that several cores hold is read from the first."""
        if not self.pod.keeps_values:
            raise InputError('a "timing" pod computes no values; use a "model" pod for those')
        whole, seen = np.empty(self.shape, self.dtype), []
        for core, shard in enumerate(self.shards):
            if (index := self.split.block(core, self.shape)) not in seen:
                whole[index] = np.asarray(shard)
                seen.append(index)
        return whole

    def __getitem__(self, index: Any) -> Any:
        return self.numpy()[index]

    def __repr__(self) -> str:
        blocks = "x".join(map(str, self.split.counts(self.ndim))) or "1"
        return f"mxu.ShardedArray(shape={self.shape}, dtype={self.dtype.name}, blocks={blocks})"
