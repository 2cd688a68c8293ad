"""PyTorch tensors whose numbers stay on a device from one compiled call to the next.

Such a tensor is an ordinary one on the CPU, whose memory is withheld until something other than
this backend uses it. From then on the device's copy serves while the host's is unchanged.
"""

from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any
from weakref import WeakSet

import numpy as np
import torch
from torch.utils._pytree import tree_map_only
from torch.utils.weak import WeakIdKeyDictionary

from mxu.frontends.importer import require_fit
from mxu.frontends.torch import withholding
from mxu.frontends.torch.translate import to_numpy, to_torch
from mxu.ir.primitives import placeholder
from mxu.runtime.array import Array, device_session, empty, fill
from mxu.runtime.compiled import padded_to
from mxu.runtime.interface import Shape
from mxu.runtime.session import Session
from mxu.support.checksum import checksum
from mxu.support.errors import MxuError

_HELD_BY_FUNCTION = 2  # References to each input of an `autograd.Function`, while that runs.


@dataclass(eq=False)
class Home:
    """An array whose first items along each axis, as many as `shape` says, are in use.

    Appending changes none of those, so a cache shares its home with all that it has grown from.
    """

    array: Array
    shape: Shape


@dataclass(eq=False)
class _Mirror:
    """`checksum` is of the host's numbers, or None for as long as they are out of date."""

    home: Home
    checksum: bytes | None = None


_mirrors: Any = WeakIdKeyDictionary()
_gradients: Any = WeakIdKeyDictionary()
_watched_sessions = WeakSet[Session]()


def resident(array: Array, dtype: Any) -> Any:
    return living_in(Home(array, array.shape), dtype)


def living_in(home: Home, dtype: Any) -> Any:
    x = torch.empty(home.shape, dtype=dtype)
    _leave_on_device(x, home)
    return x


def array_of(x: Any) -> Array | None:
    """The one that a tensor was last made from or sent to."""
    return mirror.home.array if (mirror := _mirrors.get(x)) else None


def home_of(x: Any, session: Session, room: Shape, what: str) -> Home:
    """Within a turn. `x` is sent unless it is there already, with `room` and zeros after it."""
    mirror: _Mirror = _mirrors.get(x)
    is_there = mirror and _suits(mirror.home, tuple(x.shape), session, room)
    if is_there and (mirror.checksum is None or mirror.checksum == checksum(to_numpy(x))):
        return mirror.home
    withholding.restore(x)
    del mirror
    _mirrors[x] = None  # Its memory may serve again.
    if (values := to_numpy(x)).dtype.kind == "i":
        require_fit(values, what)
    array = empty(session, room, placeholder((), values.dtype).node.memory_dtype, what)
    home = Home(fill(array, np.asarray(padded_to(values, room))), values.shape)
    _remember(x, _Mirror(home, checksum(values)))
    return home


def overwrite(x: Any, y: Any, *, in_autograd: bool) -> None:
    """Give `x` the numbers `y`. They stay on the device unless they could be read past `x`."""
    torch.autograd.graph.increment_version(x)
    holders = _HELD_BY_FUNCTION * in_autograd + (x in _gradients)  # A leaf holds its `grad`.
    if isinstance(y, Array) and withholding.can_withhold(x, holders):
        _leave_on_device(x, Home(y, y.shape))
        return
    values, _mirrors[x] = to_torch(y, x.dtype), None
    withholding.restore(x, lambda memory: memory.copy_(values))
    if isinstance(y, Array):
        _remember(x, _Mirror(Home(y, y.shape), checksum(to_numpy(values))))


def _leave_on_device(x: Any, home: Home) -> None:
    _remember(x, mirror := _Mirror(home))
    withholding.withhold(x, partial(_read_back, mirror))


def _read_back(mirror: _Mirror, memory: Any) -> None:
    used: Any = (*map(slice, memory.shape), ...)
    memory.copy_(to_torch(mirror.home.array.numpy()[used], memory.dtype))
    mirror.checksum = checksum(to_numpy(memory))


class Gradient(torch.Tensor):  # type: ignore[misc]
    """A resident tensor on its way through autograd, which would read it back to `detach` it."""

    inner: Any

    @classmethod
    def __torch_function__(cls, func: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        """Hooks and `torch.autograd.grad` hand one to the user, for whom it is its `inner`."""
        args, kwargs = tree_map_only(cls, lambda x: x.inner, (args, kwargs or {}))
        return func(*args, **kwargs)

    @classmethod
    def __torch_dispatch__(cls, func: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func is torch.ops.aten.detach.default:  # This is how it becomes a leaf's `grad`.
            inner = args[0].inner
            if (mirror := _mirrors.get(inner)) and mirror.checksum is None:
                grad = resident(mirror.home.array, inner.dtype)
                _gradients[grad] = True
                return grad
        args, kwargs = tree_map_only(cls, lambda x: x.inner, (args, kwargs or {}))
        return withholding.call_restored(func, *args, **kwargs)


def gradient(x: Any) -> Any:
    """What a `backward` returns in place of `x`."""
    if not withholding.is_resident(x):
        return x
    wrapper = torch.Tensor._make_wrapper_subclass(Gradient, x.shape, dtype=x.dtype)
    wrapper.inner = x
    return wrapper


def _suits(home: Home, shape: Shape, session: Session, room: Shape) -> bool:
    if (home.shape, device_session(home.array), home.array.shape) != (shape, session, room):
        return False
    with suppress(MxuError):  # It has no address if it was lost, as in a reset.
        return home.array.address >= 0
    return False


def _remember(x: Any, mirror: _Mirror) -> None:
    _mirrors[x] = mirror
    if (session := device_session(mirror.home.array)) not in _watched_sessions:
        _watched_sessions.add(session)
        session.before_close.append(partial(_bring_back, session))


def _bring_back(session: Session) -> None:
    """One that has been lost goes on raising whenever it is used."""
    for x, mirror in list(_mirrors.items()):
        if mirror and device_session(mirror.home.array) is session:
            with suppress(MxuError):
                withholding.make_ordinary(x)
                del _mirrors[x]
