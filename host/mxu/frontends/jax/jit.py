"""`mxu.jit`, for a device or a pod."""

from collections.abc import Callable, Sequence
from typing import Any

from mxu.frontends.jax.function import JitFunction
from mxu.frontends.jax.sharded import PodFunction
from mxu.runtime.device import Device
from mxu.runtime.pod.pod import Pod
from mxu.spec.config import shown
from mxu.spec.precision import wants_int8
from mxu.support.errors import InputError


def jit(
    function: Callable[..., Any],
    *,
    device: Device | Pod,
    allow_host: bool = False,
    static_argnums: int | Sequence[int] = (),
    donate_argnums: int | Sequence[int] = (),
    weights: str = "bf16",
) -> JitFunction:
    """Compile a JAX function for `device`, once for each set of shapes that it is called with.

    Arguments are pytrees of numpy, JAX or `mxu.Array` arrays. A float32 or bfloat16 result stays
    on the device as an `mxu.Array`, and others come back as numpy's. On a pod it is an
    `mxu.ShardedArray`, and the function is a `jax.shard_map`, or else XLA partitions it.

    Args:
        function: Put `jax.grad` and `jax.vmap` inside it; `mxu.jit` goes outermost.
        device: From `mxu.open` or `mxu.open_pod`.
        allow_host: Run unsupported operators on the host, through JAX, instead of refusing them.
        static_argnums: Positions of arguments that are not traced. Each new value compiles anew.
        donate_argnums: Positions of arguments whose memory the results may take over. An
            `mxu.Array` that was taken over cannot be used again.
        weights: "int8" rounds the arrays that the function closes over and multiplies by to int8,
            with a scale for each output. Arguments are never rounded so.
    """
    if not callable(function):
        raise InputError(f"mxu.jit needs a function, not {shown(function)}")
    static = _positions("static_argnums", static_argnums)
    donated = _positions("donate_argnums", donate_argnums)
    options = allow_host, wants_int8(weights), static, donated
    if isinstance(device, Pod):
        return PodFunction(function, device, *options)
    return JitFunction(function, device, *options)


def _positions(name: str, given: int | Sequence[int]) -> Sequence[int]:
    positions = given if isinstance(given, Sequence) else [given]
    if not all(isinstance(n, int) for n in positions):
        raise InputError(f"{name} must be whole numbers, not {shown(given)}")
    return positions
