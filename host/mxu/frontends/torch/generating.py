"""`torch.compile(model, backend="mxu").generate(...)`, on the device.

What `torch.compile` returns hands `generate` to the original model, whose `forward` is not
compiled. PyTorch tells a backend nothing until a graph is traced, so we learn of that wrapper from
the hook for new submodules, and give it a class of ours.
"""

import functools
import inspect
import threading
from collections.abc import Callable, Generator, Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch._dynamo.eval_frame import OptimizedModule

from mxu.frontends.torch.introspection import is_our_backend

_redirecting = threading.RLock()


def compile_generate() -> None:
    """For the models that are compiled with this backend from now on."""
    torch.nn.modules.module.register_module_module_registration_hook(_notice_wrapper)


def _notice_wrapper(parent: Any, _: str, child: Any) -> None:
    if type(parent) is OptimizedModule and hasattr(child, "generate"):
        parent.__class__ = GeneratingModule


class GeneratingModule(OptimizedModule):  # type: ignore[misc]
    """While its `generate` runs, the model and each of its parts have a compiled `forward`."""

    def _initialize(self) -> None:
        """Only now is the backend known. Another's wrapper goes back to what it was."""
        super()._initialize()
        if not is_our_backend(self.dynamo_ctx.callback):
            object.__setattr__(self, "__class__", OptimizedModule)

    def __getattr__(self, name: str) -> Any:
        found = super().__getattr__(name)
        if name != "generate" or not inspect.isroutine(found):
            return found

        @functools.wraps(found)
        def generate(*args: Any, **kwargs: Any) -> Any:
            forwards = _Forwards(self._orig_mod, self.dynamo_ctx)
            with forwards.compiled():
                result = found(*args, **kwargs)
            return _stepped(result, forwards) if inspect.isgenerator(result) else result

        return generate


class _Forwards:
    """The parts count too, since `generate` may call one directly, as it does an encoder."""

    def __init__(self, model: Any, compiler: Callable[[Any], Any]) -> None:
        self._compiler, self._thread = compiler, 0
        with _redirecting:  # Another thread's `generate` may have its own in place.
            self._own = {part: vars(part).get("forward") for part in model.modules()}
            self._redirected = {part: self._redirect(part.forward) for part in self._own}

    @contextmanager
    def compiled(self) -> Iterator[None]:
        with _redirecting:
            self._thread = threading.get_ident()
            with _installed(self._redirected, afterwards=self._own):
                yield

    def _redirect(self, forward: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(forward)  # `generate` reads its signature.
        def redirected(*args: Any, **kwargs: Any) -> Any:
            if threading.get_ident() != self._thread:
                return forward(*args, **kwargs)
            with _installed(self._own, afterwards=self._redirected):  # Dynamo traces the originals.
                return self._compiler(forward)(*args, **kwargs)

        return redirected


@contextmanager
def _installed(forwards: dict[Any, Any], afterwards: dict[Any, Any]) -> Iterator[None]:
    try:
        _install(forwards)
        yield
    finally:
        _install(afterwards)


def _install(forwards: dict[Any, Any]) -> None:
    """None leaves a module with the `forward` of its class."""
    for module, forward in forwards.items():
        if forward is None:
            vars(module).pop("forward", None)
        else:
            vars(module)["forward"] = forward


def _stepped(tokens: Iterator[Any], forwards: _Forwards) -> Generator[Any, None, Any]:
    """A `generate` that yields does its work whenever it is asked for more."""
    while True:
        try:
            with forwards.compiled():
                token = next(tokens)
        except StopIteration as end:
            return end.value
        yield token
