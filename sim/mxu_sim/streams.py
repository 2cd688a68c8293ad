"""The host's end of the pipe to streams.cpp, which runs the Verilated matrix unit."""

import contextlib
import struct
import subprocess
import threading
import weakref
from collections.abc import Sequence
from importlib import resources
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mxu import Config, ToolError
from mxu_hw.unit.axi import AxiMxu
from mxu_hw.verilog import to_verilog
from mxu_sim import toolchain, verilator
from mxu_sim.tiling import Tile

_REQUEST = struct.Struct("<7I")
_REPLY = struct.Struct("<QIIQ")
_BATCH_SECONDS = 1800.0


def build_simulator(top: AxiMxu) -> Path:
    config = top.unit.config
    return verilator.build(
        toolchain.require(toolchain.VERILATOR),
        top.module_name,
        {
            "design.v": to_verilog(top),
            "streams.cpp": resources.files("mxu_sim").joinpath("streams.cpp").read_text(),
        },
        ["-CFLAGS", f"-DROWS={config.rows} -DCOLS={config.cols}"],
    )


class Simulator:
    """A running simulation, which is reset once and keeps its state from job to job."""

    def __init__(self, program: Path, config: Config, latency: int) -> None:
        self._cols = config.cols
        self._patience = 2 * latency + 10_000
        # Its own process group keeps Ctrl-C from it; it ends when its input closes.
        self._process = subprocess.Popen(
            [program], stdin=subprocess.PIPE, stdout=subprocess.PIPE, process_group=0
        )
        self.stop = weakref.finalize(self, _end, self._process)

    def run(
        self, tiles: Sequence[Tile], *, ends_job: bool, stall_percent: int = 0
    ) -> tuple[NDArray[np.uint32], int]:
        """Feed `tiles`. Returns the result beats that came out meanwhile, and the cycles spent."""
        streams = [
            _beats([np.array([[tile.command]], np.uint32) for tile in tiles]),
            _beats([tile.weights for tile in tiles if tile.weights is not None]),
            _beats([tile.activations for tile in tiles]),
            _beats([tile.initial for tile in tiles if tile.initial is not None]),
        ]
        header = _REQUEST.pack(ends_job, stall_percent, self._patience, *map(len, streams))
        watchdog = threading.Timer(_BATCH_SECONDS, self._process.kill)
        watchdog.daemon = True
        watchdog.start()
        try:
            self._write(b"".join([header, *(stream.tobytes() for stream in streams)]))
            cycles, stuck, errors, size = _REPLY.unpack(self._read(_REPLY.size))
            results = np.frombuffer(self._read(size), "<u4").reshape(-1, self._cols)
        except (BrokenPipeError, EOFError):
            late = watchdog.finished.is_set()
            why = f"gave no answer in {_BATCH_SECONDS:g} s" if late else "ended unexpectedly"
            raise ToolError(f"the simulator {why}") from None
        finally:
            watchdog.cancel()
        if stuck:
            raise ToolError(f"the matrix unit moved no data for {self._patience} cycles")
        if errors:
            raise ToolError(f"the matrix unit reported errors {errors:#06b}")
        return results, cycles

    def _write(self, data: bytes) -> None:
        assert self._process.stdin
        self._process.stdin.write(data)
        self._process.stdin.flush()

    def _read(self, size: int) -> bytes:
        assert self._process.stdout
        data = self._process.stdout.read(size)
        if len(data) < size:
            raise EOFError
        return data


def _beats(packets: list[NDArray[Any]]) -> NDArray[np.uint8]:
    """Each row's bytes, followed by a byte that marks the last row of its packet."""
    if not packets:
        return np.zeros((0, 0), np.uint8)
    data = np.ascontiguousarray(np.concatenate(packets)).view(np.uint8)
    last = np.zeros((len(data), 1), np.uint8)
    last[np.cumsum([len(packet) for packet in packets]) - 1] = 1
    return np.hstack([data, last])


def _end(process: subprocess.Popen[bytes]) -> None:
    process.kill()
    with contextlib.suppress(BrokenPipeError), process:  # Leaving closes the pipes, and reaps.
        pass
