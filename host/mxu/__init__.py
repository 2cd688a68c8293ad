"""An open TPU-style bf16 matrix unit: its configuration, golden model and devices."""

from mxu import golden
from mxu._config import Config
from mxu._errors import ConfigError, InputError, MxuError, ToolError

__all__ = ["Config", "ConfigError", "InputError", "MxuError", "ToolError", "golden"]
