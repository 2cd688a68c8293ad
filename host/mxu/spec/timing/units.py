"""How long the matrix and vector units take over an instruction."""

from collections.abc import Mapping

from mxu.spec.config import Config
from mxu.spec.isa.instructions import (
    BANK_SHIFT,
    REDUCTIONS,
    Finish,
    Matmul,
    Operation,
    Spread,
    Start,
    Transpose,
    Vector,
)
from mxu.spec.isa.regions import Region
from mxu.spec.isa.sizes import (
    ACCESSES_PER_FP32_ROW,
    ACCUMULATOR_SPACING,
    matrix_latency,
    result_backlog,
    transposer_side,
)
from mxu.spec.vector import latency
from mxu.support.integers import ceil_div

_READ_AHEAD = 14  # How long before the array takes a row the unit has asked for it.
_TO_WEIGHTS = 10  # From a matmul's start until its first row of weights reaches the array.
_AFTER_LAST_ROW = 3  # To the finish of a matmul whose totals stay in the accumulators.
_AFTER_LAST_WRITE = 2  # To the finish of one that writes Y.
_VECTOR_OVERHEAD = 15
_TRANSPOSE_OVERHEAD = 11


def pass_cycles(m: int, n: int, config: Config) -> int:
    """For the array to go once along N, with one tile's depth of K."""
    return max(ceil_div(n, config.cols) * tile_cycles(m, config), ACCUMULATOR_SPACING)


def tile_cycles(m: int, config: Config) -> int:
    return max(m, config.rows, 2)


class MatrixClock:
    """Follows the array's gate, and the results that queue up behind it.

    Attributes:
        accepts: When the unit can take its next `matmul`.
        accesses: The last one's operands, each with its accesses and from when to when they are.
    """

    def __init__(self, config: Config) -> None:
        self.accepts = 0.0
        self.accesses: list[tuple[Region, int, float, float]] = []
        self._config = config
        self._gate = self._weights = self._written = 0.0  # When each is next free.
        self._last_pass = 0.0  # When the last pass along N began.

    @property
    def gate_free(self) -> float:
        """When the last `matmul`'s rows have gone in, and its results leave room for more."""
        return self._gate

    def matmul(self, i: Matmul, regions: Mapping[str, Region], start: float) -> float:
        """Returns when it finishes."""
        config = self._config
        passes, across = ceil_div(i.k, config.rows), ceil_div(i.n, config.cols)
        banks = {name: region.start >> BANK_SHIFT for name, region in regions.items()}
        # From one bank, a tile's weights and its rows of A come one after the other.
        height = i.m + config.rows if banks["a"] == banks["w"] else i.m
        tile, each_pass = tile_cycles(height, config), pass_cycles(height, i.n, config)

        begin = max(self._gate, max(start + _TO_WEIGHTS, self._weights) + config.rows)
        if i.start is Start.ACCUMULATOR:
            begin = max(begin, self._last_pass + ACCUMULATOR_SPACING)
        extra = 0.0
        if i.start is Start.INITIAL:
            reads = ACCESSES_PER_FP32_ROW * (i.m if i.c_stride else 1)
            # C takes turns with the weights at their port, and with A if it is in A's bank.
            before = max(config.rows, height) if banks["c"] == banks["a"] else config.rows
            extra = across * max(0, before + reads - tile)
            begin = max(begin, start + _TO_WEIGHTS + config.rows + ACCESSES_PER_FP32_ROW)
        self._last_pass = begin + (passes - 1) * each_pass + (extra if passes > 1 else 0)
        end = begin + (passes - 1) * each_pass + extra + (across - 1) * tile + i.m
        finish = end + _AFTER_LAST_ROW
        self.accesses = [
            (regions["a"], passes * across * i.m, begin, end),
            (regions["w"], i.k * across, begin, end),
        ]

        if i.finish is not Finish.ACCUMULATOR:
            writes = across * i.m
            if i.finish is Finish.FP32:
                wide = i.n // config.cols * ACCESSES_PER_FP32_ROW
                writes = i.m * (wide + ceil_div(2 * (i.n % config.cols), config.cols))
            flight = matrix_latency(config) - 1
            self._written = max(max(self._written, self._last_pass + flight) + writes, end + flight)
            held = flight + 2 * result_backlog(config) * writes / (across * i.m)
            end = max(end, self._written - held - flight)
            finish = self._written + _AFTER_LAST_WRITE
            self.accesses.append((regions["y"], writes, self._written - writes, self._written))

        self._gate, self._weights = end, end - min(i.m, tile)
        self.accepts = max(start + 2 * passes * across, end - tile - _READ_AHEAD)
        return finish

    def hold_up(self, cycles: float) -> None:
        """What it has been given turns out to begin so much later."""
        self._gate, self._weights = self._gate + cycles, self._weights + cycles
        self._written, self._last_pass = self._written + cycles, self._last_pass + cycles


def vector_cycles(
    i: Vector | Transpose, regions: Mapping[str, Region], config: Config
) -> tuple[int, dict[Region, int]]:
    """From start to finish, if no other unit takes its banks; and each operand's accesses."""
    if isinstance(i, Transpose):
        side = transposer_side(config)
        beats = ceil_div(i.rows, side) * ceil_div(i.cols, side) * side
        return beats + side + _TRANSPOSE_OVERHEAD, dict.fromkeys(regions.values(), beats)

    passes = 2 if i.operation is Operation.ROW_SUM else 1
    beats = passes * i.rows * ceil_div(i.cols, config.lanes)
    whole = {"y": i.operation not in REDUCTIONS}
    whole |= {"a": i.a_spread is Spread.FULL, "b": i.b_spread is Spread.FULL}
    accesses = {name: beats if whole[name] else i.rows for name in regions}
    banks = {name: region.start >> BANK_SHIFT for name, region in regions.items()}
    if "a" in banks and banks["a"] == banks.get("b"):
        beats = max(beats, accesses["a"] + accesses["b"])
    cycles = beats + latency(i.operation, config.lanes) + _VECTOR_OVERHEAD
    return cycles, {regions[name]: count for name, count in accesses.items()}
