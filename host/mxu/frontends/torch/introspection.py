"""Small questions about PyTorch's graphs and compilers."""

from typing import Any

from torch._dynamo.eval_frame import innermost_backend

ORIGIN_KEYS = "nn_module_stack", "source_fn_stack", "stack_trace"
"""Those of a node's `meta` that say where in the user's model it came from."""


def target_name(node: Any) -> str:
    """Of the function or method that a node of dynamo's graph calls."""
    return str(getattr(node.target, "__name__", node.target))


def aten_name(node: Any) -> str:
    """Without its overload. Only ATen's own operators lose their namespace."""
    return str(getattr(node.target, "overloadpacket", node.target)).removeprefix("aten.")


def is_our_backend(compiler: Any) -> bool:
    """`compiler` may have any of dynamo's wrappers around it."""
    return getattr(innermost_backend(compiler), "compiler_name", None) == "mxu"
