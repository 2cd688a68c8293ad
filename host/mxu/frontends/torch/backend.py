"""The entry point that `torch.compile` finds under the name "mxu"."""

import re
import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from mxu.frontends.torch.generating import compile_generate
from mxu.frontends.torch.recurrent import trace_recurrent_layers
from mxu.frontends.torch.scalars import with_floats_as_inputs
from mxu.frontends.torch.training import Differentiable

_HARMLESS = re.compile(r"graph_break\(\)|Tensor\.backward\(\)|torch\Woptim\W")
"""Breaks that leave no work out: those around an optimizer's step, and at a backward pass."""

trace_recurrent_layers()
compile_generate()


def backend(
    module: Any, example_inputs: Sequence[Any], *, options: Mapping[str, Any] | None = None
) -> Callable[..., Any]:
    """Compiling waits for the first call, where sizes are known and errors reach the user whole."""
    reason = getattr(module, "compile_subgraph_reason", None)
    if reason and reason.graph_break and not _HARMLESS.search(reason.reason):
        frames = [f" at {frame.filename}:{frame.lineno}" for frame in reason.user_stack[-1:]]
        warnings.warn(
            f"the graph breaks{''.join(frames)}, and PyTorch runs that part on the host; "
            "fullgraph=True refuses this and says why",
            stacklevel=1,
        )
    module, floats = with_floats_as_inputs(module)
    run = Differentiable(module, options or {})
    return lambda *given: run(*given, *floats(given))
