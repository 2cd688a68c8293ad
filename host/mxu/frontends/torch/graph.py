"""Calling an fx graph on a device: what is compiled in, what is sent, and what stays there."""

import functools
import math
from collections.abc import Collection, Hashable, Mapping, Sequence
from typing import Any

import numpy as np
import torch

from mxu.frontends.importer import require_fit
from mxu.frontends.torch import resident
from mxu.frontends.torch.caches import Caches, Length, caches_in, capacity_for, growing_sizes
from mxu.frontends.torch.randomness import is_random
from mxu.frontends.torch.specializing import Plan, specialize
from mxu.frontends.torch.tracing import Computed, Same, Trace, trace
from mxu.frontends.torch.translate import DEVICE_TYPES, Options, to_numpy, to_torch
from mxu.frontends.torch.withholding import is_resident
from mxu.runtime.array import Array, Given
from mxu.runtime.compile_cache import CompileCache
from mxu.runtime.compiled import PaddingReaches, padded_to
from mxu.runtime.device import Device, session_of
from mxu.runtime.device import open as open_device
from mxu.spec.config import shown
from mxu.spec.precision import wants_int8
from mxu.support.checksum import checksum
from mxu.support.collector import collector_paused
from mxu.support.errors import InputError

_OPTIONS = "allow_host", "device", "precision", "report", "weights"
_STATIC = "_dynamo_static_input_type"
_TRACES_KEPT = 16


@functools.cache
def _default_device() -> Device:
    return open_device("model")


class DeviceGraph:
    """The tensors that it changes stay on the device, and so do attention's caches.

    Args:
        options: Those of `torch.compile`. Mistakes in them are raised by the first call.
        kept: The positions of more results that stay on the device.
        constants: Parameters and buffers are compiled in, unless they change on the device.
    """

    def __init__(
        self,
        module: Any,
        options: Mapping[str, Any],
        *,
        kept: Collection[int] = (),
        constants: bool = True,
    ) -> None:
        self._module, self._options, self._constants = module, options, constants
        nodes = module.graph.nodes
        self._arguments = [node for node in nodes if node.op == "placeholder"]
        self._attributes = [
            node
            for node in nodes
            if node.op == "get_attr" and isinstance(self._attribute(node), torch.Tensor)
        ]
        self.sources = self._arguments + self._attributes
        self._caches = caches_in(module.graph, self.sources) if constants else Caches()
        self._kept = {*kept, *self._caches.filled}
        self._traces: dict[Hashable, Trace] = {}
        self._digests: dict[tuple[int, ...], str] = {}
        self._can_pad = True

    @functools.cached_property
    def device(self) -> Device:
        return self._options.get("device") or _default_device()

    @functools.cached_property
    def _cache(self) -> CompileCache:
        return CompileCache("the PyTorch model", self.device)

    def __call__(self, *given: Any) -> list[Any]:
        if unknown := [name for name in self._options if name not in _OPTIONS]:
            raise InputError(f"no option is called {shown(unknown[0])}; use {', '.join(_OPTIONS)}")
        with torch._C.DisableTorchFunctionSubclass(), session_of(self.device).turn():
            args = self.arguments(given)
            found = growing_sizes(self._caches, self._module.graph, self.sources, args)
            if found and self._can_pad:
                try:
                    return self._run(args, *found)
                except PaddingReaches as where:
                    self._can_pad = False
                    self._cache.advice = f"its cache cannot be padded, because of {where}"
            return self._run(args, 0, {})

    def arguments(self, given: Sequence[Any]) -> list[Any]:
        """One for each of its `sources`: those `given`, and then the tensors that it holds."""
        return [*map(_unwrapped, self._arguments, given), *map(self._attribute, self._attributes)]

    def repeats(self, args: list[Any]) -> bool:
        """Whether, for these `arguments`, it changes nothing and draws no random numbers."""
        with torch._C.DisableTorchFunctionSubclass():
            traced = self._trace(tuple(self._signature(args, {}).values()), args, 0, {})
        return not traced.mutated and not any(map(is_random, traced.aten.graph.nodes))

    def _signature(self, args: list[Any], sizes: Mapping[int, Any]) -> dict[str, Hashable]:
        return {
            node.name: f"{x.dtype}{list(sizes.get(n, x.shape))}"
            if isinstance(x, torch.Tensor)
            else sizes.get(n, x if node.users else None)
            for n, (node, x) in enumerate(zip(self.sources, args, strict=True))
        }

    def _run(self, args: list[Any], length: int, sizes: Mapping[int, Any]) -> list[Any]:
        """`sizes` are the arguments' that grow with the caches, which have `length` items."""
        precision = self._options.get("precision", "default")
        int8 = wants_int8(self._options.get("weights", "bf16"), precision)
        options = Options(bool(self._options.get("allow_host")), precision, int8)
        signature = self._signature(args, sizes)
        traced = self._trace(tuple(signature.values()), args, length, sizes)
        tensors = {n: x for n, x in enumerate(args) if isinstance(x, torch.Tensor)}
        _require_apart(tensors, traced.mutated)
        for n, count, size in traced.writes:
            _require_room(args[n], count, size)
        plan = self._plan(traced, tensors, length, sizes, int8=int8)
        signature |= {
            "the weights' digest": self._digest([args[n] for n in plan.weights]),
            "what stays on the device": (plan.weights, plan.resident),
            "the cache's capacity": plan.capacity,
        }
        compiled = self._cache.get(signature, lambda: specialize(traced, args, plan, options))

        session, inputs, homes = session_of(self.device), list[Given](), {}
        for n, x in tensors.items():
            room, what = plan.room(sizes.get(n, x.shape)), f"input {self.sources[n].name}"
            if n in plan.resident:
                homes[n] = resident.home_of(x, session, room, what)
                inputs.append(homes[n].array)
            elif n not in plan.weights:
                inputs.append(padded_to(_sendable(x, what), room))
        lengths = [np.array(length)] if sizes else []
        outputs = compiled([*lengths, *inputs], self._options.get("report"))
        for n in reversed(traced.mutated):
            y = outputs.pop()
            y = y if n in plan.resident else np.asarray(y)
            resident.overwrite(args[n], y, in_autograd=not self._constants)
        return [
            self._result(position, y, outputs, args, homes, length)
            for position, y in enumerate(traced.results)
        ]

    def _trace(
        self, key: Hashable, args: list[Any], length: int, sizes: Mapping[int, Any]
    ) -> Trace:
        traced = self._traces.pop(key, None)
        if not traced or not traced.holds_at(length):
            with collector_paused():
                traced = trace(self._module, self._attributes, args, length, sizes)
        self._traces[key] = traced
        if len(self._traces) > _TRACES_KEPT:
            del self._traces[next(iter(self._traces))]
        return traced

    def _plan(
        self,
        traced: Trace,
        tensors: Mapping[int, Any],
        length: int,
        sizes: Mapping[int, Any],
        *,
        int8: bool,
    ) -> Plan:
        appended = self._caches.appended
        changed = {*traced.mutated, *(x.source for x in appended.values() if sizes)}
        weights, staying = [], []
        for n, x in tensors.items():
            lasts = is_weight(self.sources[n], x)
            is_there = is_resident(x) or (lasts and resident.array_of(x) is not None)
            is_there = is_there and not (lasts and int8 and self._constants)
            if lasts and self._constants and n not in changed and not is_there and n not in sizes:
                weights.append(n)
            elif x.dtype in DEVICE_TYPES and (lasts or is_there or n in changed):
                staying.append(n)

        capacity = 0
        if appended:
            needed = each = 0
            for position, (axis, _) in appended.items():
                shape = [_at(length, size) for size in traced.results[position].shape]
                needed = max(needed, shape.pop(axis))
                each += traced.results[position].dtype.itemsize * math.prod(shape)
            capacity = capacity_for(needed, max(each, 1), self.device.memory.size)
            axis, source = next(iter(appended.values()))
            array = resident.array_of(tensors[source]) if sizes and source is not None else None
            if array is not None and array.shape[axis] > needed:
                capacity = array.shape[axis]
        donated = tuple(n for n in staying if n in changed)
        axes = {position: x.axis for position, x in appended.items()}
        return Plan(tuple(weights), tuple(staying), donated, capacity, axes)

    def _result(
        self,
        position: int,
        wanted: Any,
        outputs: list[Given],
        args: Sequence[Any],
        homes: Mapping[int, resident.Home],
        length: int,
    ) -> Any:
        if isinstance(wanted, Same):
            return args[wanted.argument]
        if not isinstance(wanted, Computed):
            return _at(length, wanted)
        y, shape = outputs.pop(0), tuple(_at(length, size) for size in wanted.shape)
        append = self._caches.appended.get(position)
        if (
            not isinstance(y, Array)
            or wanted.dtype not in DEVICE_TYPES
            or not (append or position in self._kept)
        ):
            used: Any = (*map(slice, shape), ...)
            return to_torch(np.asarray(y)[used], wanted.dtype)
        home = resident.Home(y, shape)
        if append and length and append.source is not None and append.source in homes:
            home = homes[append.source]
            home.array, home.shape = y, shape
        result = resident.living_in(home, wanted.dtype)
        if append:  # Otherwise dynamo would first make a graph for just this length.
            torch._dynamo.maybe_mark_dynamic(result, append.axis)
        return result

    def _attribute(self, node: Any) -> Any:
        return functools.reduce(getattr, node.target.split("."), self._module)

    def _digest(self, weights: Sequence[Any]) -> str:
        """Of every byte, because a write through `.data` or numpy leaves no other trace."""
        sums = b"".join(checksum(to_numpy(x)) for x in weights)
        owner, digest = tuple(map(id, weights)), checksum(np.frombuffer(sums, np.uint8)).hex()[:24]
        if self._digests.setdefault(owner, digest) != digest:
            self._cache.clear()  # Free the old weights' memory.
            self._digests = {owner: digest}
        return digest


def is_weight(source: Any, x: Any) -> bool:
    """A parameter, or what dynamo or `mark_staying` says will come again, such as a buffer."""
    is_marked = source.meta.get("tensor_dict", {}).get(_STATIC) and source.op == "placeholder"
    return isinstance(x, torch.nn.Parameter) or bool(is_marked)


def mark_staying(placeholder: Any) -> None:
    placeholder.meta["tensor_dict"] = {_STATIC: "unguarded"}


def _unwrapped(node: Any, x: Any) -> Any:
    """Dynamo passes a Python float that varies as a tensor, whose `item` the graph takes."""
    x = x.inner if isinstance(x, resident.Gradient) else x
    if node.users and all(user.target == "item" for user in node.users):
        return x.item()
    return x


def _at(length: int, size: Any) -> Any:
    return length + size.extra if isinstance(size, Length) else size


def _sendable(x: Any, what: str) -> Given:
    if (values := to_numpy(x)).dtype.kind == "i":
        require_fit(values, what)
    return values


def _require_apart(tensors: Mapping[int, Any], mutated: Collection[int]) -> None:
    storages = [x.untyped_storage()._cdata for x in tensors.values()] if mutated else []
    for n in mutated:
        if storages.count(tensors[n].untyped_storage()._cdata) > 1:
            raise InputError("the model changes a tensor that shares its memory with another input")


def _require_room(places: Any, count: int, size: int) -> None:
    if places.numel() and (first := int(places.max())) + count > size:
        raise InputError(
            f"{first + count:,} items do not fit a cache of {size:,}; make the cache longer"
        )
