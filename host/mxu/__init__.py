"""An open TPU-style accelerator: its configuration, golden model, devices and compiler.

The names exported here are public. So are `golden`, `isa` and `link`; the other modules are not.
"""

from mxu import golden, isa
from mxu.frontends.jax import JitFunction, jit
from mxu.frontends.onnx.load import load_onnx
from mxu.frontends.torch.load import load_torch
from mxu.runtime.array import Array
from mxu.runtime.compile_cache import RecompileWarning
from mxu.runtime.device import Device, open
from mxu.runtime.energy import Energy, EnergyTable
from mxu.runtime.layer import Layer
from mxu.runtime.model import Model, load
from mxu.runtime.pod.opening import open_pod
from mxu.runtime.pod.pod import Pod
from mxu.runtime.pod.sharded import ShardedArray
from mxu.runtime.report import Report
from mxu.runtime.stats import Stats
from mxu.spec.config import Config
from mxu.spec.memory import Memory
from mxu.spec.pod import Link
from mxu.spec.protocol import Identity
from mxu.support.errors import ConfigError, InputError, MxuError, ToolError
from mxu.tools.sweep.run import sweep

__all__ = [
    "Array",
    "Config",
    "ConfigError",
    "Device",
    "Energy",
    "EnergyTable",
    "Identity",
    "InputError",
    "JitFunction",
    "Layer",
    "Link",
    "Memory",
    "Model",
    "MxuError",
    "Pod",
    "RecompileWarning",
    "Report",
    "ShardedArray",
    "Stats",
    "ToolError",
    "golden",
    "isa",
    "jit",
    "load",
    "load_onnx",
    "load_torch",
    "open",
    "open_pod",
    "sweep",
]
