"""numpy's operators, for arrays that are somewhere else and must first be read back."""

import math
import operator
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from mxu.support.extras import require, when_imported


def _on_host(function: Callable[..., Any]) -> Any:
    """A method that gives numpy's answer for a copy of the array."""
    return lambda array, *arguments, **named: function(array.numpy(), *arguments, **named)


def _both_ways(function: Callable[[Any, Any], Any]) -> tuple[Any, Any]:
    """An operator's method, and its reflection."""
    return _on_host(function), _on_host(lambda x, other: function(other, x))


class Readable(ABC):
    def __init_subclass__(cls) -> None:
        """Flax's `to_bytes` knows only numpy's and JAX's arrays, and registered types."""
        when_imported(
            "flax.serialization",
            lambda flax: flax.register_serialization_state(cls, cls.numpy, lambda _, saved: saved),
        )

    @property
    @abstractmethod
    def shape(self) -> tuple[int, ...]: ...

    @abstractmethod
    def numpy(self) -> NDArray[Any]:
        """A copy on the host."""

    @property
    def ndim(self) -> int:
        """The number of axes."""
        return len(self.shape)

    @property
    def size(self) -> int:
        """The number of elements."""
        return math.prod(self.shape)

    def __format__(self, spec: str) -> str:
        return format(self.item(), spec) if spec and not self.ndim else format(self.numpy(), spec)

    def __round__(self, digits: int | None = None) -> Any:
        return round(self.item(), digits)

    def __jax_array__(self) -> Any:
        """For `jax.numpy`'s functions, outside `mxu.jit`."""
        return require("jax.numpy", "jax").asarray(self.numpy())

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> NDArray[Any]:
        if copy is False:
            raise ValueError("an array on a device cannot be read without a copy")
        return np.asarray(self.numpy(), dtype)

    __bool__, __int__, __float__ = _on_host(bool), _on_host(int), _on_host(float)
    __eq__, __ne__ = _on_host(operator.eq), _on_host(operator.ne)
    __lt__, __le__ = _on_host(operator.lt), _on_host(operator.le)
    __gt__, __ge__ = _on_host(operator.gt), _on_host(operator.ge)
    __contains__, __str__ = _on_host(operator.contains), _on_host(str)
    __neg__, __pos__, __abs__ = _on_host(operator.neg), _on_host(operator.pos), _on_host(abs)
    __add__, __radd__ = _both_ways(operator.add)
    __sub__, __rsub__ = _both_ways(operator.sub)
    __mul__, __rmul__ = _both_ways(operator.mul)
    __truediv__, __rtruediv__ = _both_ways(operator.truediv)
    __floordiv__, __rfloordiv__ = _both_ways(operator.floordiv)
    __mod__, __rmod__ = _both_ways(operator.mod)
    __pow__, __rpow__ = _both_ways(operator.pow)
    __matmul__, __rmatmul__ = _both_ways(operator.matmul)
    item, tolist = _on_host(np.ndarray.item), _on_host(np.ndarray.tolist)
    astype, reshape = _on_host(np.ndarray.astype), _on_host(np.ndarray.reshape)
    sum, mean, std = _on_host(np.sum), _on_host(np.mean), _on_host(np.std)
    min, max = _on_host(np.min), _on_host(np.max)
    argmin, argmax = _on_host(np.argmin), _on_host(np.argmax)

    def __iter__(self) -> Iterator[Any]:
        return iter(self.numpy())

    def __len__(self) -> int:
        if not self.ndim:
            raise TypeError("an array with no axes has no length")
        return self.shape[0]

    def __reduce__(self) -> tuple[Any, ...]:
        return np.asarray, (self.numpy(),)
