"""An open TPU-style accelerator: its configuration, golden model, devices and compiler.

The names exported here are public. Modules that start with an underscore are not.
"""

from mxu import golden, isa
from mxu._config import Config
from mxu._device import Device, open
from mxu._errors import ConfigError, InputError, MxuError, ToolError
from mxu._frontends.common import RecompileWarning
from mxu._frontends.jax import JitFunction, jit
from mxu._frontends.model import Model, load
from mxu._frontends.onnx.load import load_onnx
from mxu._link.protocol import Identity
from mxu._memory import Memory
from mxu._report import Layer, Report
from mxu._runtime.array import Array
from mxu._runtime.session import Stats
from mxu._sweep.run import sweep

__all__ = [
    "Array",
    "Config",
    "ConfigError",
    "Device",
    "Identity",
    "InputError",
    "JitFunction",
    "Layer",
    "Memory",
    "Model",
    "MxuError",
    "RecompileWarning",
    "Report",
    "Stats",
    "ToolError",
    "golden",
    "isa",
    "jit",
    "load",
    "load_onnx",
    "open",
    "sweep",
]
