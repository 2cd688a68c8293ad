"""The container: safetensors, with a version, a description in JSON, and a checksum."""

import json
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import safetensors.numpy
from numpy.typing import NDArray
from safetensors import safe_open

from mxu.files import writing
from mxu.files.messages import naming, parsing, quote
from mxu.files.read import check_input
from mxu.runtime.specialization import Precompiled
from mxu.runtime.stored.description import Saved, describe, rebuild
from mxu.support.errors import InputError, ToolError

FORMAT = "mxu-model"
VERSION = 2
_LENGTH_BYTES = 8


def write(path: Path, saved: Saved) -> None:
    if isinstance(body := saved.source.body, Precompiled):
        version, text, tensors = 1, body.description, body.tensors
    else:
        description, tensors = describe(saved, body)
        version, text = VERSION, json.dumps(description, separators=(",", ":"))
    metadata = {"format": FORMAT, "version": str(version), "model": text}
    with writing(path) as file:
        file.write(safetensors.numpy.save(tensors, metadata | {"crc32": checksum(text, tensors)}))


def is_stored(path: Path) -> bool:
    """Whether the file starts as safetensors do, with a header's length and JSON. ONNX does not."""
    with naming(path, "read"):
        check_input(path)
        with path.open("rb") as file:
            length, opening = file.read(_LENGTH_BYTES), file.read(2)
    return int.from_bytes(length, "little") < 1 << 32 and opening == b'{"'


def read(path: Path) -> Saved:
    recognised = is_stored(path)
    with naming(path, "read"):
        if not recognised:
            advice = "for ONNX, use `mxu compile` or mxu.load_onnx"
            raise InputError(f"is not a compiled mxu model; {advice}")
        with parsing("a compiled model's"), safe_open(path, framework="numpy") as file:
            metadata = file.metadata() or {}
            version = _version(metadata)
            tensors = {name: file.get_tensor(name) for name in set(file.keys())}
        if metadata.get("crc32") != checksum(metadata.get("model", ""), tensors):
            raise InputError("corrupt: its checksum does not match; copy or compile it again")
        try:
            return rebuild(metadata["model"], tensors, version)
        except (ToolError, MemoryError):
            raise
        except Exception as error:  # JSON of the wrong form can fail in nearly any way.
            reason = error if isinstance(error, InputError) else "its description is malformed"
            raise InputError(f"corrupt: {reason}") from None


def checksum(text: str, tensors: Mapping[str, NDArray[Any]]) -> str:
    total = zlib.crc32(text.encode())
    for name in sorted(tensors):
        total = zlib.crc32(tensors[name].reshape(-1).view("u1").data, total)
    return f"{total:08x}"


def _version(metadata: Mapping[str, str]) -> int:
    if metadata.get("format") != FORMAT:
        raise InputError("holds tensors, but is not a compiled mxu model; see `mxu compile`")
    if (version := metadata["version"]) not in map(str, range(1, VERSION + 1)):
        if version.isdecimal() and int(version) > VERSION:
            raise InputError(
                f"is in version {int(version)} of the format, and this release reads up to "
                f"{VERSION}; upgrade mxu"
            )
        raise InputError(f"corrupt: {quote(version)} is no version of the format")
    return int(version)
