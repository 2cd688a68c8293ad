"""Saving results in the format that the file's extension names."""

import zipfile
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import safetensors.numpy
from numpy.typing import NDArray

from mxu.files.messages import about, quote
from mxu.files.replace import check_writable, writing
from mxu.spec.formats import BFLOAT16
from mxu.support.errors import InputError

Arrays = Mapping[str, NDArray[Any]]


def check_output(path: Path, names: Collection[str] = ()) -> None:
    """`check_writable`, for a file that is to hold arrays with these names."""
    check_writable(path, _WRITERS)
    kind = path.suffix.lower()
    if len(names) > 1 and kind not in (".npz", ".safetensors"):
        raise InputError(about(path, f"cannot hold {len(names)} arrays; use .npz or .safetensors"))
    for name in names:
        # In .npz, a name ends at a NUL, and numpy takes "y.npy" to mean the array y.
        lost = "\0" in name or (name.endswith(".npy") and name.removesuffix(".npy") in names)
        if (kind == ".npz" and lost) or (kind == ".safetensors" and name == "__metadata__"):
            raise InputError(about(path, f"reserves the name {quote(name)}; use another format"))


def save_arrays(path: Path, arrays: Arrays) -> None:
    """Each keeps its dtype, but that only safetensors has bf16. CSV has a line for each row."""
    check_output(path, arrays)
    kind = path.suffix.lower()
    if kind != ".safetensors":
        arrays = {n: x.astype(np.float32) if x.dtype == BFLOAT16 else x for n, x in arrays.items()}
    with writing(path) as file:
        _WRITERS[kind](file, arrays)


def _write_npy(file: BinaryIO, arrays: Arrays) -> None:
    (y,) = arrays.values()
    np.save(file, y)


def _write_npz(file: BinaryIO, arrays: Arrays) -> None:
    # np.savez would take an array called "file" for its own argument.
    with zipfile.ZipFile(file, "w") as archive:
        for name, x in arrays.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.save(member, x)


def _write_safetensors(file: BinaryIO, arrays: Arrays) -> None:
    # The library copies memory as it lies, whatever the strides say.
    file.write(safetensors.numpy.save({n: np.asarray(x, order="C") for n, x in arrays.items()}))


def _write_csv(file: BinaryIO, arrays: Arrays) -> None:
    (y,) = arrays.values()
    y = y.astype(np.uint8) if y.dtype == bool else y
    if y.size == 0:
        raise InputError(f"CSV cannot hold the empty shape {y.shape}; use .npy")
    # float32's own shortest digits would come back as a slightly different float64.
    for row in y.reshape(-1, y.shape[-1] if y.ndim > 1 else 1):
        file.write(f"{','.join(map(repr, row.tolist()))}\n".encode())


_WRITERS = {
    ".npy": _write_npy,
    ".npz": _write_npz,
    ".safetensors": _write_safetensors,
    ".csv": _write_csv,
}
