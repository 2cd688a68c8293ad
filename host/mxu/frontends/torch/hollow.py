"""Tensors and storages that have no memory."""

import ctypes
import functools
from typing import Any

import torch

from mxu.support.errors import ToolError

_SEARCHED_BYTES = 80  # Of a `c10::StorageImpl`, which is longer. Its flags lie among them.


class _Hollow(torch.Tensor):  # type: ignore[misc]
    @classmethod
    def __torch_dispatch__(cls, *_: Any) -> Any:
        return NotImplemented


def hollow_tensor(items: int, dtype: Any, extra_keys: Any = None) -> Any:
    """No other kind of tensor can be made with dispatch keys of our choice."""
    keys = {} if extra_keys is None else {"_extra_dispatch_keys": extra_keys}
    return torch.Tensor._make_wrapper_subclass(_Hollow, [items], dtype=dtype, **keys)


def refusing_storage(size: int) -> Any:
    """PyTorch raises an error when anything asks for its address, to read or to write."""
    x = hollow_tensor(size, torch.uint8)
    torch._C._set_throw_on_mutable_data_ptr(x)
    storage = x.untyped_storage()
    ctypes.c_bool.from_address(storage._cdata + _offset_of_read_refusal()).value = True
    return storage


@functools.cache
def _offset_of_read_refusal() -> int:
    """Of `StorageImpl::throw_on_immutable_data_ptr_`, which only builds for CUDA let Python set.

    Without it, a reader would get a null pointer and crash. It follows the flag for writers.
    """
    x = torch.empty(1)
    address = x.untyped_storage()._cdata
    before = ctypes.string_at(address, _SEARCHED_BYTES)
    torch._C._set_throw_on_mutable_data_ptr(x)
    after = ctypes.string_at(address, _SEARCHED_BYTES)
    changed = [n for n in range(_SEARCHED_BYTES) if before[n] != after[n]]
    if len(changed) != 2 or changed[1] != changed[0] + 1:  # The flag, and one that sums all up.
        raise ToolError(f"mxu cannot keep tensors on a device with PyTorch {torch.__version__}")
    return changed[1] + 1
