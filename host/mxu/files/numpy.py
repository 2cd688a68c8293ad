"""Reading .npy and .npz. `np.load` would allocate whatever a header claims, so that is checked."""

import io
import math
import warnings
import zipfile
from pathlib import Path
from typing import IO, Any

import numpy as np
from numpy.lib import format as npy
from numpy.typing import NDArray

from mxu.files.messages import parsing
from mxu.files.selector import parse_selection, select, split_name
from mxu.spec.formats import BFLOAT16
from mxu.spec.operands import MAX_ELEMENTS, check_size, real_array
from mxu.support.errors import InputError

_HEADER_BYTES = 1 << 14  # More than numpy accepts.
_DEFLATE_RATIO = 1032  # The most that the format can compress.
_SAVED_BFLOAT16 = np.dtype("V2")  # The format has no name for bf16, only "two raw bytes".


def read_npy(path: Path, rest: str) -> NDArray[Any]:
    """The part of the file's array that `rest`, the text after the path, selects."""
    steps = parse_selection(rest)
    with path.open("rb") as file, parsing("a .npy"):
        x = _read_array(file, path.stat().st_size)
    return select(x, steps)


def read_npz(path: Path, rest: str) -> NDArray[Any]:
    """The array, or part of one, that `rest` names. No other member is unpacked."""
    with parsing("a .npz"), zipfile.ZipFile(path) as archive:
        members = {
            m.filename.removesuffix(".npy"): m
            for m in archive.infolist()
            if m.filename.endswith(".npy")
        }
        name, steps = split_name(rest, members)
        member = members[name]
        # zipfile puts no bound on how much the other methods unpack in one read.
        if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
            raise InputError("unsupported compression; save it with numpy.savez_compressed")
        possible = _DEFLATE_RATIO * path.stat().st_size
        with archive.open(member) as file:
            x = _read_array(file, min(member.file_size, possible))
    return select(x, steps)


def _read_array(file: IO[bytes], size: int) -> NDArray[Any]:
    # numpy warns of headers in old styles, which it reads correctly all the same.
    with warnings.catch_warnings(action="ignore"):
        # A bounded copy, because the header's own length is only a claim too.
        head = io.BytesIO(file.read(_HEADER_BYTES))
        first_version = npy.read_magic(head) == (1, 0)
        read_header = npy.read_array_header_1_0 if first_version else npy.read_array_header_2_0
        shape, _, dtype = read_header(head)
        _check_dtype(dtype)
        check_shape(list(shape))
        needed, present = math.prod(shape) * dtype.itemsize, size - head.tell()
        if present < needed:
            raise InputError(f"truncated: it has {present:,} of the array's {needed:,} bytes")
        if present > needed:
            raise InputError("has data after the array's end; save one array to a file")
        file.seek(0)
        x: NDArray[Any] = npy.read_array(file, allow_pickle=False)
    return x.view(BFLOAT16) if dtype == _SAVED_BFLOAT16 else x


def check_shape(shape: list[int]) -> None:
    """Refuse too many values, and an absurd length that an empty dimension would hide."""
    values = math.prod(shape)
    if min(shape, default=0) < 0 or values >= 1 << 64:
        raise InputError("corrupt: its header gives an impossible shape")
    check_size(values, "the array")
    if max(shape, default=0) > MAX_ELEMENTS:
        raise InputError(f"the array has a dimension past the limit of {MAX_ELEMENTS:,}")


def _check_dtype(dtype: np.dtype[Any]) -> None:
    if dtype.hasobject:
        raise InputError("holds pickled Python objects, which are never loaded; save numbers")
    if dtype.names is not None:
        raise InputError("holds structured records, not a plain array of numbers")
    if dtype.kind != "V":
        real_array(np.empty(0, dtype), "the array")
    elif dtype != _SAVED_BFLOAT16:
        raise InputError("holds raw bytes of no known type; save it as float32")
