"""Reading one tensor from a .safetensors file."""

from pathlib import Path
from typing import Any

from numpy.typing import NDArray
from safetensors import safe_open

from mxu.files.messages import parsing, quote
from mxu.files.numpy import check_shape
from mxu.files.selector import Subscript, select, split_name
from mxu.support.errors import InputError

# The library finds BF16 by its name, which numpy knows once mxu has imported ml_dtypes.
_TYPES = {"BF16", "F16", "F32", "F64", "BOOL", "I8", "I16", "I32", "I64", "U8", "U16", "U32", "U64"}


def read_safetensors(path: Path, rest: str) -> NDArray[Any]:
    """The tensor, or part of one, that `rest`, the text after the path, names."""
    with parsing("a .safetensors"), safe_open(path, framework="numpy") as file:
        name, steps = split_name(rest, set(file.keys()))
        tensor = file.get_slice(name)
        shape, dtype = tensor.get_shape(), tensor.get_dtype()
        if dtype not in _TYPES:
            kind = "complex" if dtype.startswith("C") else dtype
            raise InputError(f"{quote(name)} is {kind}; use BF16, F16, F32, F64 or integers")
        rows, steps = _split_rows(shape, steps)
        if rows:
            # A few rows of an embedding table are usable even when the whole is past the limit.
            check_shape([len(rows), *shape[1:]])
            x = tensor[rows.start : rows.stop]
        else:
            check_shape(shape)
            x = file.get_tensor(name)
    return select(x, steps)


def _split_rows(shape: list[int], steps: list[Subscript]) -> tuple[range | None, list[Subscript]]:
    """The run of rows that the selection starts by taking, if any, and the steps still to take."""
    if shape and all(shape) and steps and steps[0] != ".T":
        first, *other_axes = steps[0]
        if isinstance(first, slice) and (rows := range(shape[0])[first]) and rows.step == 1:
            return rows, [(slice(None), *other_axes), *steps[1:]]
    return None, steps
