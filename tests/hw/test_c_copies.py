"""The C driver's copies and conversions, against numpy. They need no core."""

import ctypes
import subprocess
import sys
from ctypes import c_size_t, c_uint32

import numpy as np
import pytest

from mxu.spec.formats import BFLOAT16
from mxu.spec.isa.registers import PAGE_BYTES
from mxu_sim.tools import toolchain
from tests.support.c_driver import (
    PAUSE,
    READ,
    STRICT_C99,
    WRITE,
    CDevice,
    Status,
    library,
    write_driver,
)

FORMATS = [np.dtype(kind) for kind in (np.float32, BFLOAT16, np.int8, np.uint8)]
SUFFIXES = dict(zip(FORMATS, ["", "_bf16", "_int8", "_uint8"], strict=True))
OFFSET, NOISE = 256, 0xA5
ONE_TENSOR = f"""
#include "mxu_driver.h"
const struct mxu_model *model_with(uint32_t format, uint32_t elements) {{
  static struct mxu_tensor tensor = {{.offset = {OFFSET}}};
  static const struct mxu_model model = {{
      .pages = 1, .inputs = &tensor, .outputs = &tensor, .input_count = 1, .output_count = 1}};
  tensor.format = format;
  tensor.elements = elements;
  return &model;
}}
"""
EVERY_BF16 = np.arange(1 << 16, dtype=np.uint16).view(BFLOAT16)


@pytest.fixture(scope="module")
def call(tmp_path_factory):
    """Calls the driver on a tensor of some format. Returns its status, and the tensor's bytes."""
    # A word-wide access to an address that is not aligned stops the tests, as it stops some CPUs.
    flags = "-fsanitize=undefined", "-fsanitize-undefined-trap-on-error"
    c = library(tmp_path_factory.mktemp("copies"), ONE_TENSOR, *flags)
    c.model_with.restype = ctypes.c_void_p

    def call(function, values, format, held=b""):
        padded = -(-values.size * format.itemsize // 4) * 4
        window = np.full(OFFSET + padded + PAGE_BYTES, NOISE, np.uint8)
        window[OFFSET:][: len(held)] = np.frombuffer(held, np.uint8)
        device = CDevice(READ(lambda *_: 0), WRITE(), PAUSE(), None, window.ctypes.data, 0, 1)
        model = ctypes.c_void_p(c.model_with(FORMATS.index(format), c_uint32(values.size)))
        status = getattr(c, function + SUFFIXES[values.dtype])(
            ctypes.byref(device), model, c_size_t(0), values.ctypes, c_size_t(values.size)
        )
        assert {*window[:OFFSET], *window[OFFSET + padded :]} == {NOISE}
        return status, window[OFFSET:][: values.size * format.itemsize].tobytes()

    return call


def samples(dtype):
    """Every value of a narrow type. Of floats: each bf16, each tie, and those next to both."""
    if dtype.itemsize == 1:
        return np.arange(256).astype(dtype)
    if dtype == BFLOAT16:
        return EVERY_BF16
    upper = EVERY_BF16.astype(np.float32).view(np.uint32)
    return (upper[:, None] | np.uint32([0, 1, 0x7FFF, 0x8000, 0x8001])).view(np.float32).ravel()


def converted(values, dtype):
    """As numpy does it, but that rounding makes the one NaN that the core does."""
    with np.errstate(invalid="ignore"):
        result = values.astype(dtype)
    if (values.dtype, dtype) == (np.float32, BFLOAT16):
        result.view(np.uint16)[np.isnan(values)] = 0x7FC0
    return result


def held_by(values, format):
    if format.itemsize > 1:
        return np.ones(values.size, bool)
    with np.errstate(invalid="ignore"):
        return np.isin(values.astype(np.float32), np.arange(256).astype(format))


def pieces(values):
    """All of it, and short runs at every alignment, so that each kind of tail is met."""
    yield values.copy()
    some = np.random.default_rng(0).choice(values, 16)
    yield from (some[start:][:count] for start in range(4) for count in range(1, 10))


@pytest.mark.parametrize("format", FORMATS, ids=str)
@pytest.mark.parametrize("given", FORMATS, ids=str)
def test_any_type_sets_an_input_of_any_format(given, format, call):
    values = samples(given)
    for piece in pieces(values[held_by(values, format)]):
        expected = converted(piece, format).tobytes()
        assert call("mxu_set_input", piece, format) == (Status.OK, expected)


@pytest.mark.parametrize(
    ("given", "format"), [(a, b) for a in FORMATS for b in FORMATS[2:] if a != b], ids=str
)
def test_an_input_of_bytes_is_untouched_by_what_it_cannot_hold(given, format, call):
    near = np.float32([-256, -129, -128, -1, -0.5, 1e-40, 0.5, 1.5, 128, 255, 255.5, 256, 2**31])
    values = converted(np.append(near, np.float32([np.inf, -np.inf, np.nan])), given)
    unheld = values[~held_by(values, format)]
    assert unheld.size
    for value in unheld:
        attempt = np.array([1, 2, 3, 4, value], given)
        assert call("mxu_set_input", attempt, format) == (Status.BAD_TENSOR, bytes([NOISE] * 5))


@pytest.mark.parametrize("format", FORMATS[:2], ids=str)
@pytest.mark.parametrize("wanted", FORMATS[:2], ids=str)
def test_an_output_of_either_format_is_read_as_either_type(wanted, format, call):
    for n, piece in enumerate(pieces(samples(format))):
        room, start = np.full(piece.size + 3, 7, wanted), 1 + n // 9 % 2
        values = room[start:][: piece.size]
        assert call("mxu_get_output", values, format, piece.tobytes())[0] == Status.OK
        assert values.tobytes() == converted(piece, wanted).tobytes()
        assert room[start - 1] == room[start + piece.size] == 7


@pytest.mark.skipif(sys.platform == "darwin", reason="its linker insists on libSystem")
@pytest.mark.parametrize("level", ["-O0", "-O2", "-Os"])
def test_it_links_with_no_library(level, tmp_path):
    write_driver(tmp_path)
    alone = ["-ffreestanding", "-fno-stack-protector", "-nostdlib", "-static", "-e", "mxu_load"]
    command = [toolchain.compiler().path, *STRICT_C99, level, *alone, "-x", "c", "mxu_driver.c"]
    subprocess.run(command, cwd=tmp_path, check=True, timeout=600)
