"""Saving a result, so that its file is either complete or as it was before."""

import os
import secrets
import shutil
import stat
import zipfile
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import safetensors.numpy
from numpy.typing import NDArray

from mxu._errors import InputError
from mxu._files._messages import about, naming, quote
from mxu._formats import BFLOAT16


def check_output(path: Path) -> None:
    """Refuse now, before long work, a path that `save_matrix` would refuse. Writes nothing."""
    with naming(path, "write"):
        _find_target(path)


def check_writable(path: Path) -> Path:
    """The same, for a file of any kind. Returns what to give `replacing`."""
    with naming(path, "write"):
        return _find_target(path, any_kind=True)


def check_apart(path: Path, others: Iterable[Path | None]) -> None:
    """Refuse to write over one of the `others`, which the same command reads or writes."""
    if any(other and os.path.realpath(other) == os.path.realpath(path) for other in others):
        raise InputError(about(path, "is also an input or an output; choose another name"))


def save_matrix(path: Path, y: NDArray[Any]) -> None:
    """Write a float32 or bfloat16 result in the format that the extension names."""
    with naming(path, "write"):
        with replacing(_find_target(path)) as file:
            _WRITERS[path.suffix.lower()](file, y)


def check_arrays_output(path: Path, count: int) -> None:
    """Refuse now a path that `save_arrays` would refuse for so many arrays."""
    check_output(path)
    if count > 1 and path.suffix.lower() not in (".npz", ".safetensors"):
        raise InputError(about(path, f"cannot hold {count} arrays; use .npz or .safetensors"))


def save_arrays(path: Path, arrays: Mapping[str, NDArray[Any]]) -> None:
    """Each keeps its dtype, but that only safetensors has bf16. CSV has a line for each row."""
    check_arrays_output(path, len(arrays))
    kind = path.suffix.lower()
    if kind != ".safetensors":
        arrays = {n: x.astype(np.float32) if x.dtype == BFLOAT16 else x for n, x in arrays.items()}
    first = next(iter(arrays.values()))
    with naming(path, "write"), replacing(_find_target(path)) as file:
        if kind == ".safetensors":
            ordered = {name: np.asarray(x, order="C") for name, x in arrays.items()}
            file.write(safetensors.numpy.save(ordered))
        elif kind == ".npz":  # np.savez would take an array called "file" for its own argument.
            with zipfile.ZipFile(file, "w") as archive:
                for name, x in arrays.items():
                    with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                        np.save(member, x)
        elif kind == ".npy":
            np.save(file, first)
        else:
            _write_csv(file, first.astype(np.uint8) if first.dtype == bool else first)


@contextmanager
def replacing(target: Path) -> Iterator[BinaryIO]:
    """A new file, which takes the place of `target` only once it is whole."""
    # Not tempfile, whose files only their owner may read.
    temporary = target.with_name(f".mxu-{secrets.token_hex(8)}.tmp")
    try:
        with temporary.open("xb") as file:
            if target.exists():
                shutil.copymode(target, temporary)
            yield file
            file.flush()
            os.fsync(file.fileno())
        temporary.replace(target)
    finally:
        temporary.unlink(missing_ok=True)


def _find_target(path: Path, *, any_kind: bool = False) -> Path:
    """The file to replace: a symbolic link stays, and what it points to changes."""
    try:
        mode = path.stat().st_mode
    except FileNotFoundError:
        mode = None
    except ValueError:
        raise InputError("is not a valid file name") from None
    if mode is not None and stat.S_ISDIR(mode):
        raise InputError("is a folder, not a file")
    if not any_kind and path.suffix.lower() not in _WRITERS:
        raise InputError(f"unknown extension; use one of {', '.join(_WRITERS)}")
    target = path.resolve()
    if mode is not None and not stat.S_ISREG(mode):
        raise InputError("is not a regular file")
    if mode is not None and not os.access(target, os.W_OK):
        raise InputError("the file is read-only")
    if not target.parent.is_dir():
        raise InputError(f"the folder {quote(str(target.parent))} does not exist")
    if not os.access(target.parent, os.W_OK | os.X_OK):
        raise InputError(f"the folder {quote(str(target.parent))} is not writable")
    return target


def _write_npy(file: BinaryIO, y: NDArray[Any]) -> None:
    np.save(file, np.asarray(y, np.float32))


def _write_npz(file: BinaryIO, y: NDArray[Any]) -> None:
    np.savez(file, y=np.asarray(y, np.float32))


def _write_safetensors(file: BinaryIO, y: NDArray[Any]) -> None:
    # The library copies memory as it lies, whatever the strides say.
    file.write(safetensors.numpy.save({"y": np.asarray(y, order="C")}))


def _write_csv(file: BinaryIO, y: NDArray[Any]) -> None:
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
