"""The C driver's types for ctypes, and its compilation into a library."""

import ctypes
import enum
import subprocess
from ctypes import CFUNCTYPE, c_size_t, c_uint32, c_void_p

from mxu_hw.export.bundle import driver_files
from mxu_sim.tools import toolchain

STRICT_C99 = ["-std=c99", "-pedantic", "-Wall", "-Wextra", "-Wconversion", "-Werror"]
Status = enum.IntEnum(
    "Status",
    "OK NO_CORE WRONG_VERSION WRONG_CONFIG BAD_WINDOW BAD_TENSOR BUSY TIMEOUT HALTED",
    start=0,
)
READ = CFUNCTYPE(c_uint32, c_void_p, c_uint32)
WRITE = CFUNCTYPE(None, c_void_p, c_uint32, c_uint32)
PAUSE = CFUNCTYPE(None, c_void_p)
HOOK = CFUNCTYPE(None, c_void_p, c_void_p, c_size_t)


class CDevice(ctypes.Structure):
    _fields_ = (
        *[("read", READ), ("write", WRITE), ("pause", PAUSE), ("context", c_void_p)],
        *[("window", c_void_p), ("address", c_uint32), ("pages", c_uint32)],
        *[("clean", HOOK), ("invalidate", HOOK)],
    )


def write_driver(folder):
    for name, text in driver_files().items():
        (folder / name).write_text(text)


def library(folder, firmware, *flags):
    """`c.so` in `folder`, made of the driver and the C in `firmware`."""
    write_driver(folder)
    (folder / "firmware.c").write_text(firmware)
    sources = ["-x", "c", "firmware.c", "-x", "c", "mxu_driver.c"]
    command = [toolchain.compiler().path, *STRICT_C99, "-O2", *flags, "-shared", "-fPIC", *sources]
    subprocess.run([*command, "-o", "c.so"], cwd=folder, check=True, timeout=600)
    return ctypes.CDLL(folder / "c.so")
