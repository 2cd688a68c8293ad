"""Withholding a CPU tensor's memory while its numbers are elsewhere, so that none reads old ones.

Three things stand between such a tensor and its readers:

- Its class restores it for Python's functions and methods.
- A dispatch key restores it for every operator, since much of PyTorch never asks a tensor's class:
  `torch.tensor`, TorchScript, autograd, C++ extensions.
- Its storage refuses code that takes the address without an operator.

It keeps the class and the key once it is restored, as dynamo would trace again for each change.
"""

import copy
import functools
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from typing import Any, NamedTuple

import torch
from torch._dynamo.eval_frame import skip_code
from torch._dynamo.guards import install_guard
from torch._dynamo.source import GlobalStateSource
from torch._dynamo.symbolic_convert import InstructionTranslator
from torch.utils._pytree import tree_leaves
from torch.utils.weak import WeakIdKeyDictionary

from mxu.frontends.torch.hollow import hollow_tensor, refusing_storage
from mxu.frontends.torch.introspection import is_our_backend
from mxu.support.errors import MxuError

_KEY_NAME = "DeferredInit"  # PyTorch keeps it for other packages, and has no kernels for it.
_KEY = torch._C._parse_dispatch_key(_KEY_NAME)
_KEYS = torch._C.DispatchKeySet(_KEY)
_METADATA = frozenset(
    """
    __hash__ __len__ _backward_hooks _base _is_view _version device dim dtype element_size grad
    grad_dtype grad_fn has_names is_complex is_conj is_contiguous is_cpu is_cuda is_floating_point
    is_leaf is_meta is_mkldnn is_neg is_nested is_quantized is_sparse is_xpu layout names ndim
    nelement numel output_nr register_hook requires_grad requires_grad_ retains_grad shape size
    storage_offset stride
    """.split()  # noqa: SIM905
)
_OWN_USES = 2  # Of a storage: its tensor's, and that of the object through which they are counted.
_OWN_REFERENCES = 2  # To that object: the storage's own, and the argument of `getrefcount`.
_NAN_BYTE = 0xFF

Fill = Callable[[Any], None]
"""Writes the right numbers into the tensor that it is given."""


class _Withheld(NamedTuple):
    """`memory` is a tensor with the storage's real memory, which `fill` will bring up to date."""

    memory: Any
    fill: Fill


_withheld: Any = WeakIdKeyDictionary()  # By storage.
_allocated_by_torch: Any = WeakIdKeyDictionary()  # Storages, which `numpy()` makes look borrowed.


class _Restoring:
    @classmethod
    def __torch_function__(cls, func: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        if not torch.compiler.is_dynamo_compiling():
            if sys._getframe(1).f_code is torch.nn.Parameter.__new__.__code__:
                return _detached_for_parameter(args[0])
            return _call_function(func, args, kwargs or {})
        _guard_other_backends()
        with torch._C.DisableTorchFunctionSubclass():
            return func(*args, **(kwargs or {}))

    def __reduce_ex__(self, protocol: Any) -> Any:
        with _restored([self]):
            return self.__reduce_ex__(protocol)

    def __deepcopy__(self, memo: Any) -> Any:
        with _restored([self]):
            return copy.deepcopy(self, memo)

    def __repr__(self) -> str:
        with _restored([self]):
            return repr(self)


class Resident(_Restoring, torch.Tensor):  # type: ignore[misc]
    pass


class ResidentParameter(_Restoring, torch.nn.Parameter):  # type: ignore[misc]
    pass


_RESIDENT = {torch.Tensor: Resident, torch.nn.Parameter: ResidentParameter}
_ORDINARY = {new: old for old, new in _RESIDENT.items()}


def is_resident(x: Any) -> bool:
    return type(x) in _ORDINARY


def can_withhold(x: Any, holders: int) -> bool:
    """Whether its memory is read only through `x`, to which PyTorch has `holders` references."""
    if type(x) not in (*_RESIDENT, *_ORDINARY):
        return False
    with _unobserved():
        if sys.getrefcount(x.untyped_storage()) > _OWN_REFERENCES:
            return False
        storage = x.untyped_storage()
        if torch._C._storage_Use_Count(storage._cdata) > _OWN_USES:
            return False
        if storage in _withheld:
            return True
        if storage.is_shared() or not (storage.resizable() or storage in _allocated_by_torch):
            return False  # It is other processes' too, or an array's, or a file's.
    if x.requires_grad and x.is_leaf:
        with torch.inference_mode(False), _restored([x]):
            _accumulator = torch.autograd.graph.get_gradient_edge(x)  # Now it surely has one.
        holders += 1
    return bool(x._use_count() <= holders + 1)  # DLPack holds the tensor, and not its storage.


def withhold(x: Any, fill: Fill) -> None:
    """Until something needs the numbers of `x`, which `fill` then provides."""
    _make_resident(x)
    with _unobserved(), torch.inference_mode(False):
        if (storage := x.untyped_storage()) in _withheld:
            _withheld[storage] = _withheld[storage]._replace(fill=fill)
            return
        aside = refusing_storage(storage.nbytes())
        aside._swap_data_ptr_(storage)
        aside.fill_(_NAN_BYTE)  # An address that was noted earlier cannot be refused.
        _withheld[storage] = _Withheld(_laid_out_like(x, aside, with_key=False), fill)
        _allocated_by_torch[storage] = True


def restore(x: Any, fill: Fill | None = None) -> None:
    """Give `x` its memory again, if that is withheld. A `fill` replaces its numbers either way."""
    with _unobserved():
        if (storage := x.untyped_storage()) in _withheld:
            _restore_storage(storage, fill)
        elif fill:
            fill(x.data)


def make_ordinary(x: Any) -> None:
    restore(x)
    if _has_key(x):
        _set_key(x, with_key=False)
    x.__class__ = _ORDINARY.get(type(x), type(x))


def _make_resident(x: Any) -> None:
    if not _has_key(x):
        _register_kernels()
        _set_key(x, with_key=True)
    x.__class__ = _RESIDENT.get(type(x), type(x))


def _restore_storage(storage: Any, fill: Fill | None = None) -> None:
    withheld = _withheld[storage]
    (fill or withheld.fill)(withheld.memory)
    storage._swap_data_ptr_(withheld.memory.untyped_storage())
    del _withheld[storage]


@contextmanager
def _restored(values: Iterable[Any]) -> Iterator[None]:
    """Tensors among them are ordinary meanwhile, so that no view inherits the key."""
    keyed = [x for x in values if _has_key(x)]
    residents = [x for x in keyed if is_resident(x)]
    try:
        for x in keyed:
            make_ordinary(x)
        yield
    finally:
        for x in residents:
            if x.is_cpu:  # Setting its `data` may have moved it.
                _make_resident(x)


@contextmanager
def _unobserved() -> Iterator[None]:
    """No class, mode, transform or tracer sees the operators in this block, nor does our key."""
    tracing = torch._C._get_tracing_state()
    try:
        if tracing:
            torch._C._set_tracing_state(None)
        with (
            torch._C.DisableTorchFunction(),
            torch._C._DisableTorchDispatch(),
            torch._C._DisableFuncTorch(),
            torch._C._ExcludeDispatchKeyGuard(_KEYS),
        ):
            yield
    finally:
        if tracing:
            torch._C._set_tracing_state(tracing)


def _has_key(x: Any) -> bool:
    return isinstance(x, torch.Tensor) and torch._C._dispatch_keys(x).has(_KEY)


def _set_key(x: Any, *, with_key: bool) -> None:
    """Setting `data` copies the dispatch keys, and keeps the tensor's place in autograd."""
    with _unobserved(), torch.inference_mode(x.is_inference()):
        x.data = _laid_out_like(x, x.untyped_storage(), with_key=with_key)


def _laid_out_like(x: Any, storage: Any, *, with_key: bool) -> Any:
    twin = torch.empty(0, dtype=x.dtype)
    if with_key:
        twin.data = hollow_tensor(0, x.dtype, _KEYS)
    return twin.set_(storage, x.storage_offset(), x.shape, x.stride())


@torch.compiler.disable  # type: ignore[untyped-decorator]
def _call_function(func: Any, args: Any, kwargs: Any) -> Any:
    name = getattr(func, "__name__", "")
    name = getattr(func.__self__, "__name__", "") if name in ("__get__", "__set__") else name
    is_inspected = name == "untyped_storage" and torch.compiler.is_compiling()
    if name not in _METADATA and not is_inspected:
        return call_restored(func, *args, **kwargs)
    with torch._C.DisableTorchFunctionSubclass():
        return func(*args, **kwargs)


@torch.compiler.disable  # type: ignore[untyped-decorator]
def call_restored(function: Any, /, *args: Any, **kwargs: Any) -> Any:
    """The resident tensors among its arguments are ordinary ones during the call."""
    with torch._C.DisableTorchFunctionSubclass(), _restored(tree_leaves((args, kwargs))):
        return function(*args, **kwargs)


@torch.compiler.disable  # type: ignore[untyped-decorator]
def _detached_for_parameter(x: Any) -> Any:
    """`Parameter(x)` demands that `x.detach()` have the class of `x`, so both become ordinary."""
    make_ordinary(x)
    if type(x) is torch.nn.Parameter:
        return torch.nn.Parameter(x, requires_grad=False)
    return x.detach()


def _call_aten(name: str, /, *args: Any, **kwargs: Any) -> Any:
    packet, _, overload = name.partition(".")
    operator = getattr(getattr(torch.ops.aten, packet), overload or "default")
    return call_restored(operator, *args, **kwargs)


# Dynamo may follow these within a function that it traces, but must not compile them as its own.
skip_code(_Restoring.__torch_function__.__code__)
skip_code(_call_aten.__code__)


@functools.cache
def _register_kernels() -> tuple[Any, Any]:
    """For our key. They last as long as the result does.

    A fallback in Python fails under a dispatch mode, so each of ATen's operators also gets its own.
    """
    others, aten = torch.library.Library("_", "IMPL"), torch.library.Library("aten", "IMPL")
    others.fallback(call_restored, _KEY_NAME)
    for qualified in torch._C._dispatch_get_all_op_names():
        namespace, _, name = qualified.partition("::")
        if namespace == "aten":
            aten.impl(name, functools.partial(_call_aten, name), _KEY_NAME)
    return others, aten


@torch.compiler.assume_constant_result  # type: ignore[untyped-decorator]
def _guard_other_backends() -> None:
    """Dynamo runs this as it traces a use of a resident tensor.

    Another backend's kernels may take addresses, so a guard restores all before each of its calls.
    """
    if not is_our_backend(InstructionTranslator.current_tx().output.compiler_fn):
        install_guard(GlobalStateSource().make_guard(_add_restoring_guard))


def _add_restoring_guard(builder: Any, _: Any) -> None:
    builder.guard_manager.root.add_lambda_guard(_restore_all, ["restore mxu's tensors"], None)


def _restore_all(_: Any) -> bool:
    for storage in list(_withheld):
        with suppress(MxuError), _unobserved():  # One that has been lost goes on refusing.
            _restore_storage(storage)
    return True
