"""Virtual boards with cables between their header pins. headers.h is the boards' end."""

import select
import socket
import tempfile
import threading
import time
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Self

import numpy as np
from numpy.typing import NDArray

from mxu.runtime.wiring import End
from mxu.spec.boards import Preset
from mxu.spec.pod import CABLE_WIRES, Torus, opposite
from mxu_sim.verilated.board import VirtualBoard

_BATCH = 256  # Cycles, as in headers.h. A cable delays its wires by as many.
_IDLE_SECONDS = 0.02
_PATIENCE_SECONDS = 600
_WIRES = np.uint32((1 << CABLE_WIRES) - 1)


class VirtualPod:
    """Boards that are switched on, and wired as `torus`. Close it to unplug them.

    Attributes:
        boards: In the order of the cores.
        cables: For each port that has a cable, the port whose outputs it hears. It may be changed.
        noise: For any port, the share of cycles in which one of its inputs is wrong.
    """

    def __init__(self, program: Path, preset: Preset, torus: Torus) -> None:
        torus.require_fit(preset.config)
        self.cables = {
            End(core, port): End(torus.neighbour(core, port), opposite(port))
            for core in range(torus.cores)
            for port in torus.ports
        }
        self.noise: dict[End, float] = {}
        self._rng, self._closing = np.random.default_rng(0), threading.Event()
        with ExitStack() as held:
            folder = Path(held.enter_context(tempfile.TemporaryDirectory(prefix="mxu-pod-")))
            paths = [str(folder / str(core)) for core in range(torus.cores)]
            self._sockets = [
                held.enter_context(socket.create_server(path, family=socket.AF_UNIX))
                for path in paths
            ]
            carrier = threading.Thread(target=self._carry, daemon=True)
            carrier.start()
            held.callback(carrier.join, _PATIENCE_SECONDS)
            held.callback(self._closing.set)
            self.boards = [
                held.enter_context(VirtualBoard(program, preset, [f"+headers={path}"]))
                for path in paths
            ]
            self._held = held.pop_all()

    @property
    def addresses(self) -> list[str]:
        """For `mxu.open_pod`."""
        return [board.address for board in self.boards]

    def close(self) -> None:
        self._held.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _carry(self) -> None:
        """A board that is off leaves its neighbours' inputs pulled up."""
        lines: dict[int, socket.socket] = {}
        for listener in self._sockets:
            listener.setblocking(False)
        while not self._closing.is_set():
            for core, listener in enumerate(self._sockets):
                with suppress(BlockingIOError):
                    lines[core] = lines.get(core) or listener.accept()[0]
            outputs = {}
            for core, line in list(lines.items()):
                if (batch := _receive(line)) is None:
                    lines.pop(core).close()
                else:
                    outputs[core] = batch
            if all(batch[_BATCH] for batch in outputs.values()):  # Every board is idle.
                time.sleep(_IDLE_SECONDS)
            for core, line in lines.items():
                with suppress(ConnectionError):  # The next read will say so.
                    line.sendall(self._inputs(core, outputs).tobytes())
        for line in lines.values():
            line.close()

    def _inputs(self, core: int, outputs: dict[int, NDArray[np.uint32]]) -> NDArray[np.uint32]:
        levels = np.full(_BATCH, ~np.uint32(0))
        for near, far in list(self.cables.items()):
            if near.core == core and far.core in outputs:
                low = ~outputs[far.core][:_BATCH] >> CABLE_WIRES * far.port & _WIRES
                if share := self.noise.get(near):
                    wrong = self._rng.random(_BATCH) < share
                    low ^= wrong << self._rng.integers(CABLE_WIRES, size=_BATCH, dtype=np.uint32)
                levels ^= low << CABLE_WIRES * near.port
        return levels


def _receive(line: socket.socket) -> NDArray[np.uint32] | None:
    """A batch of outputs, and then whether the board is idle. None once it is off, or stuck."""
    if not select.select([line], [], [], _PATIENCE_SECONDS)[0]:
        return None
    size = 4 * (_BATCH + 1)
    with suppress(ConnectionError):
        if len(data := line.recv(size, socket.MSG_WAITALL)) == size:
            return np.frombuffer(data, np.uint32)
    return None
