"""What every pod offers."""

import os
from collections import Counter
from collections.abc import Callable, Collection, Hashable, Iterable, Sequence
from contextlib import AbstractContextManager, ExitStack
from typing import Any, Self, TypeVar

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

from mxu.ir import collectives
from mxu.ir.collectives import CoreGroup
from mxu.ir.evaluate import VECTOR_OPERATIONS
from mxu.ir.tensor import Tensor
from mxu.runtime.device import Device, session_of, writing_timeline
from mxu.runtime.loader import compiled
from mxu.runtime.pod.sharded import ShardedArray, Split, checked_mesh, jax_mesh
from mxu.runtime.pod.together import PodCore, together
from mxu.runtime.pod_target import PodTarget
from mxu.runtime.stats import Stats, utilization
from mxu.spec.collectives import Axes, checked_axes, checked_pairs, require_reducing
from mxu.spec.config import Config
from mxu.spec.isa.instructions import Operation
from mxu.spec.isa.verifier import verify_pod
from mxu.spec.memory import Memory
from mxu.spec.operands import real_array
from mxu.spec.pod import Link
from mxu.support.errors import InputError

T = TypeVar("T")
_KINDS = {operation: kind for kind, operation in VECTOR_OPERATIONS.items()}


class Pod:
    """Cores in a torus that act as one machine. Get one from `mxu.open_pod`.

    The collectives take and give numpy arrays whose first axis is the cores, round them as
    `Device.array` does, and then equal `mxu.golden` in every bit. Close the pod when done.

    Attributes:
        cores: Each as a `Device`, which can also work alone. A "timing" pod has only the first.
    """

    def __init__(self, target: PodTarget, cores: Sequence[Device] | None = None) -> None:
        self._target, self._is_slice = target, cores is not None
        self.cores = tuple(cores or (Device(PodCore(core)) for core in target.cores))

    @property
    def shape(self) -> tuple[int, ...]:
        """The number of cores along each axis of the torus."""
        return self._target.torus.shape

    @property
    def size(self) -> int:
        """The number of cores."""
        return self._target.torus.cores

    @property
    def config(self) -> Config:
        """The parameters of each core."""
        return self._target.config

    @property
    def memory(self) -> Memory:
        """The memory that each core has to itself."""
        return self._target.memory

    @property
    def link(self) -> Link:
        """The speed of each link between two neighbours."""
        return self._target.link

    @property
    def keeps_values(self) -> bool:
        """False for a "timing" pod, which predicts cycles and computes no numbers."""
        return self._target.keeps_values

    @property
    def stats(self) -> Stats:
        """What the last call cost. Times and memory are any core's greatest; the rest, sums."""
        each, copies = [core.stats for core in self.cores], self.size // len(self.cores)
        counters = Counter[str]()
        for stats in each:
            counters.update({name: copies * count for name, count in stats.counters.items()})
        slowest = max(each, key=lambda stats: stats.cycles)
        if counters:
            counters["cycles"] = slowest.cycles
        return Stats(
            cycles=slowest.cycles,
            macs=counters["macs"],
            utilization=utilization(self.config, self.size * slowest.cycles, counters["macs"]),
            counters=dict(counters),
            on_host=slowest.on_host,
            source=slowest.source,
            seconds=slowest.seconds,
            link_bytes=copies * sum(stats.link_bytes for stats in each),
            link_seconds=max(stats.link_seconds for stats in each),
            memory_bytes=max(stats.memory_bytes for stats in each),
        )

    def mesh(self, names: str | Sequence[str], shape: Sequence[int] | None = None) -> Any:
        """A JAX mesh with a name for each axis of the torus, or one name for all its cores.

        With a `shape`, an axis of the mesh may cover several neighbouring axes of the torus.
        """
        names = (names,) if isinstance(names, str) else tuple(names)
        sizes = shape or ((self.size,) if len(names) == 1 else self.shape)
        if np.shape(sizes) != (len(names),) or len({*names}) < len(names):
            raise InputError(f"a mesh needs a name and a size for each axis, not {names}, {sizes}")
        return jax_mesh(checked_mesh(tuple(zip(names, sizes, strict=True)), self.size))

    def array(
        self, x: ArrayLike, sharding: Any = None, dtype: DTypeLike | None = None
    ) -> ShardedArray:
        """Send each core its block of `x`, by JAX's `NamedSharding`; without one, all of `x`.

        `dtype` is as for `Device.array`.
        """
        values = real_array(x, "the array")
        split = Split() if sharding is None else Split.from_jax(sharding, self.size)
        blocks = [values[split.block(n, values.shape)] for n in range(len(self.cores))]
        shards = on_each_core(self, lambda n: self.cores[n].array(blocks[n], dtype))
        return ShardedArray(self, shards, values.shape, split, shards[0].dtype)

    def all_reduce(
        self, x: ArrayLike, axes: Axes = None, operation: Operation = Operation.ADD
    ) -> NDArray[Any]:
        """Every core gets the total of the cores that differ from it only along `axes`."""
        kind = _KINDS[require_reducing(operation)]
        return self._collective(_all_reduce, [x], self._group(axes), kind)

    def reduce_scatter(
        self, x: ArrayLike, axes: Axes = None, operation: Operation = Operation.ADD
    ) -> NDArray[Any]:
        """Each core has a block for each of its group, and gets the total of those for itself."""
        kind = _KINDS[require_reducing(operation)]
        return self._collective(_reduce_scatter, [x], self._group(axes, blocks=x), kind)

    def all_gather(self, x: ArrayLike, axes: Axes = None) -> NDArray[Any]:
        """Each core gets the arrays of its whole group, stacked."""
        return self._collective(_all_gather, [x], self._group(axes))

    def all_to_all(self, x: ArrayLike, axes: Axes = None) -> NDArray[Any]:
        """Block j of a group's core i becomes block i of its core j."""
        return self._collective(_all_to_all, [x], self._group(axes, blocks=x))

    def permute(self, x: ArrayLike, pairs: Iterable[tuple[int, int]]) -> NDArray[Any]:
        """Each pair's first core sends its array to the second. One sent none gets zeros."""
        moves, chosen = collectives.moves_of(checked_pairs(pairs, self.size), self.shape)
        return self._collective(_permute, [x, chosen], self._group(None), moves)

    def run(
        self, code: bytes | Sequence[bytes], *, check: bool = True, max_cycles: int | None = None
    ) -> None:
        """Run one program on all cores together, or a program for each, as `Device.run` does.

        With `check`, they are verified first, and their sends and receives must match.
        """
        codes: list[Any] = (
            list(code) if isinstance(code, list | tuple) else [code] * len(self.cores)
        )
        if len(codes) != len(self.cores):
            raise InputError(f"the pod has {len(self.cores)} cores, and got {len(codes)} programs")
        if not all(isinstance(each, bytes | bytearray) for each in codes):
            raise InputError("a program is bytes, as `mxu.isa.assemble` gives")
        if check:
            alike = codes[0] if len(set(map(bytes, codes))) == 1 else codes
            verify_pod(alike, self._target.torus, self.config, self.memory.words)

        def run(core: int) -> None:
            self.cores[core].run(codes[core], check=False, max_cycles=max_cycles)

        together(self._target, _pod_cores(self), run, every_program=True)

    def slices(self, *shapes: Sequence[int], without: int | Collection[int] = ()) -> list["Pod"]:
        """Pods of these shapes, each with its own wraparound, from the cores not in `without`.

        They share this pod's cores and memories, and may run at the same time in different threads.
        """
        devices = dict(zip(self._target.cores, self.cores, strict=True))
        parts = self._target.slices(
            shapes, without if isinstance(without, Collection) else [without]
        )
        return [Pod(part, [devices[core] for core in part.cores]) for part in parts]

    def timeline(self, path: str | os.PathLike[str]) -> AbstractContextManager[None]:
        """As `Device.timeline`, with the queues and the links of every core."""
        return writing_timeline(path, self.cores)

    def close(self) -> None:
        """Free the cores, and with them their arrays. A slice leaves them to its pod."""
        if not self._is_slice:
            with ExitStack() as stack:
                stack.callback(self._target.close)
                for core in self.cores:
                    stack.callback(core.close)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _group(self, axes: Axes, blocks: ArrayLike | None = None) -> CoreGroup:
        group = CoreGroup(self.shape, checked_axes(axes, self.shape), self.link)
        if blocks is not None and np.shape(blocks)[1:2] != (group.count,):
            wanted = (self.size, group.count)
            raise InputError(f"the array's shape must start with {wanted}, not {np.shape(blocks)}")
        return group

    def _collective(
        self, function: Callable[..., Tensor], operands: Sequence[ArrayLike], *static: Hashable
    ) -> NDArray[Any]:
        if not self.keeps_values:
            raise InputError('a "timing" pod computes no values; time collectives with mxu.jit')
        values = [real_array(x, "the array") for x in operands]
        if values[0].shape[:1] != (self.size,):
            raise InputError(
                f"the array's shape must start with {self.size}, not {values[0].shape}"
            )

        def on_core(core: int) -> NDArray[Any]:
            session = session_of(device := self.cores[core])
            with session.call():
                arrays = [device.array(x[core]) for x in values]
                return compiled(session, function, arrays, *static)(arrays)[0].numpy()

        return np.stack(on_each_core(self, on_core))


def _all_reduce(group: CoreGroup, kind: Any, x: Tensor) -> Tensor:
    return collectives.all_reduce(x, group, kind)


def _reduce_scatter(group: CoreGroup, kind: Any, x: Tensor) -> Tensor:
    return collectives.reduce_scatter(x, group, kind)


def _all_gather(group: CoreGroup, x: Tensor) -> Tensor:
    return collectives.all_gather(x, group)


def _all_to_all(group: CoreGroup, x: Tensor) -> Tensor:
    return collectives.all_to_all(x, group)


def _permute(group: CoreGroup, moves: Any, x: Tensor, chosen: Tensor) -> Tensor:
    return collectives.permute(x, group, moves, chosen)


def on_each_core(pod: Pod, work: Callable[[int], T]) -> list[T]:
    """Call `work` with each core's number. Programs that use the links start together."""
    return together(pod._target, _pod_cores(pod), work)


def _pod_cores(pod: Pod) -> list[PodCore]:
    targets = (session_of(core).target for core in pod.cores)
    return [target for target in targets if isinstance(target, PodCore)]
