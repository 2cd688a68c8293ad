"""Calling one of dynamo's graphs so that `backward()` works through its results."""

from collections.abc import Hashable, Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

import torch

from mxu.frontends.torch.graph import DeviceGraph, is_weight
from mxu.frontends.torch.introspection import target_name
from mxu.frontends.torch.withholding import ResidentParameter
from mxu.support.errors import InputError

if TYPE_CHECKING:
    from mxu.frontends.torch.passes import Passes

_SHAPES_KEPT = 16


class Differentiable:
    """Many callers never want a gradient, and yet leave autograd on.

    So a graph runs as for inference, with its weights compiled in, until a `backward()` shows that
    it is being trained. That one runs the forward pass again. Since a graph that draws random
    numbers or changes a buffer cannot be run again, it is taken to be in training from the start.
    """

    def __init__(self, module: Any, options: Mapping[str, Any]) -> None:
        self._module, self._options = module, options
        self._inference = DeviceGraph(module, options)
        self._passes: dict[Hashable, Passes] = {}
        self._is_rounded = options.get("weights") == "int8"
        self._trains: bool | None = None

    def __call__(self, *given: Any) -> list[Any]:
        inference = self._inference
        args = inference.arguments(given) if torch.is_grad_enabled() else []
        if not (learning := [x for x in _tensors(args) if x.requires_grad]):
            return inference(*given)
        if self._trains is None:
            is_updated = any(type(x) is ResidentParameter for x in learning)
            is_certain = is_updated or self._is_for_autograd()
            self._trains = not self._is_rounded and (is_certain or not inference.repeats(args))
        if self._trains:
            return self._train(args)
        results = inference(*given)
        places = [
            n
            for n, y in enumerate(results)
            if isinstance(y, torch.Tensor)
            and y.is_floating_point()
            and not any(y is x for x in args)
        ]
        others = [None if isinstance(x, torch.Tensor) else x for x in args]
        gradients = partial(self._gradients, others, places)
        tracked = _DeferredBackward.apply(gradients, [results[n] for n in places], *_tensors(args))
        for n, y in zip(places, tracked, strict=True):
            results[n] = y
        return results

    def _is_for_autograd(self) -> bool:
        """It has a custom backward pass or a checkpoint, which only training has a use for."""
        names = set(map(target_name, self._module.graph.nodes))
        return bool(names & {"autograd_function_apply", "tag_activation_checkpoint"})

    def _train(self, args: Sequence[Any]) -> list[Any]:
        from mxu.frontends.torch.passes import Passes, specialized  # It takes a second to import.

        sources, tensors = self._inference.sources, _tensors(args)
        key = tuple(map(_signature, args))
        if (passes := self._passes.pop(key, None)) is None:
            weights = [
                is_weight(node, x)
                for node, x in zip(sources, args, strict=True)
                if isinstance(x, torch.Tensor)
            ]
            lasting = [n for n, lasts in enumerate(weights) if lasts]
            module = specialized(self._module, sources, args)
            passes = Passes(module, tensors, lasting, self._options)
        self._passes[key] = passes
        if len(self._passes) > _SHAPES_KEPT:
            del self._passes[next(iter(self._passes))]
        return passes(*tensors)

    @torch.compiler.disable  # type: ignore[untyped-decorator]
    def _gradients(
        self, others: Sequence[Any], places: Sequence[int], tensors: Sequence[Any], cotangents: Any
    ) -> list[Any]:
        """Of the `tensors`, which fill the gaps among the `others`."""
        if self._is_rounded:
            raise InputError('weights="int8" is for inference; leave it out to call backward()')
        twins = [*map(_twin, tensors)]
        following = iter(twins)
        args = [next(following) if x is None else x for x in others]
        self._trains = True
        if not self._inference.repeats(args):
            raise InputError("the function has become random since it was compiled; call it again")
        with torch.enable_grad():
            results = self._train(args)
        pairs = zip((results[n] for n in places), cotangents, strict=True)
        used = [(y, each) for y, each in pairs if y.requires_grad and each is not None]
        if not used:
            return [None] * len(tensors)
        (ends, cotangents), wanted = zip(*used, strict=True), [x for x in twins if x.requires_grad]
        found = iter(torch.autograd.grad(ends, wanted, cotangents, allow_unused=True))
        return [next(found) if x.requires_grad else None for x in twins]


class _DeferredBackward(torch.autograd.Function):  # type: ignore[misc]
    """Ties `results` to the tensors that they came from, with a function for the gradients."""

    @staticmethod
    def forward(context: Any, gradients: Any, results: Sequence[Any], *tensors: Any) -> Any:
        context.gradients = gradients
        context.save_for_backward(*tensors)
        context.set_materialize_grads(False)
        return tuple(results)

    @staticmethod
    def backward(context: Any, *cotangents: Any) -> Any:
        if torch.is_grad_enabled():
            raise InputError("the mxu backend has no second derivatives; leave create_graph out")
        return None, None, *context.gradients(context.saved_tensors, cotangents)


def _tensors(args: Sequence[Any]) -> list[Any]:
    return [x for x in args if isinstance(x, torch.Tensor)]


def _signature(x: Any) -> tuple[Any, ...]:
    if not isinstance(x, torch.Tensor):
        return type(x), x
    return isinstance(x, torch.nn.Parameter), x.dtype, x.shape, x.stride(), x.requires_grad


def _twin(x: Any) -> Any:
    """The same numbers, with no history and no hooks."""
    if isinstance(x, torch.nn.Parameter):
        return torch.nn.Parameter(x.detach(), x.requires_grad)
    return x.detach().requires_grad_(x.requires_grad)
