"""The `rtl` device: the generated Verilog, compiled by Verilator."""

from collections import deque
from collections.abc import Iterable, Iterator

import numpy as np

from mxu import Config, Device, ToolError
from mxu._formats import Floats
from mxu._operands import Operands
from mxu._progress import counting
from mxu_hw.unit.axi import AxiMxu
from mxu_sim.streams import Simulator, build_simulator
from mxu_sim.tiling import Tile, schedule, store

_PE_CYCLES_PER_BATCH = 1 << 20  # A fraction of a second, whatever the array's size.
_CYCLES_PER_BATCH = 1 << 14


class RtlDevice(Device):
    """`stall_percent` makes every stream stall at random, which changes the cycles and no bit."""

    def __init__(self, config: Config, *, stall_percent: int = 0) -> None:
        super().__init__(config)
        top = AxiMxu(config)
        self._unit = top.unit
        self._program = build_simulator(top)
        self._stall_percent = stall_percent
        self._simulator: Simulator | None = None

    def close(self) -> None:
        super().close()
        self._stop()

    def _multiply(self, operands: Operands) -> tuple[Floats, int]:
        self._simulator = self._simulator or Simulator(
            self._program, self.config, self._unit.latency
        )
        try:
            return self._stream(self._simulator, operands)
        except BaseException:
            self._stop()  # It holds half a job. The next call starts another.
            raise

    def _stream(self, simulator: Simulator, operands: Operands) -> tuple[Floats, int]:
        config, (m, k, n) = self.config, operands.shape
        y = np.empty((m, n), np.uint32)
        places: deque[tuple[slice, slice]] = deque()
        arrived = np.zeros((0, config.cols), np.uint32)
        cycles = 0
        total = m * -(-max(k, 1) // config.rows) * -(-n // config.cols)
        with counting(f"multiplying on {config} RTL", total, "rows") as advance:
            for batch, is_last in _batches(schedule(operands, config, self._unit.spacing), config):
                places.extend(tile.place for tile in batch if tile.place)
                beats, spent = simulator.run(
                    batch, ends_job=is_last, stall_percent=self._stall_percent
                )
                cycles += spent
                arrived = np.concatenate([arrived, beats])
                while places and len(arrived) >= (height := len(y[places[0]])):
                    store(y, places.popleft(), arrived[:height])
                    arrived = arrived[height:]
                advance(sum(len(tile.activations) for tile in batch))
        if places or len(arrived):
            raise ToolError("the matrix unit went idle with the wrong number of results")
        return y.view(np.float32), cycles

    def _stop(self) -> None:
        if self._simulator:
            self._simulator.stop()
        self._simulator = None


def _batches(tiles: Iterable[Tile], config: Config) -> Iterator[tuple[list[Tile], bool]]:
    """Runs of tiles, each with whether it is the last."""
    enough = min(_CYCLES_PER_BATCH, _PE_CYCLES_PER_BATCH // (config.rows * config.cols))
    batch: list[Tile] = []
    cycles = 0
    for tile in tiles:
        if cycles >= enough:
            yield batch, False
            batch, cycles = [], 0
        batch.append(tile)
        cycles += max(len(tile.activations), config.rows)
    yield batch, True
