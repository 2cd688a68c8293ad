"""Random programs and memory contents, for comparing the core with its model."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mxu.spec.config import Config, line_words
from mxu.spec.formats import bf16_bits, fp32_bits
from mxu.spec.isa.encoding import encode
from mxu.spec.isa.instructions import (
    BINARY,
    LOOP_DEPTH,
    REDUCTIONS,
    REGISTER_BITS,
    SCRATCHPAD_ADDRESS_BITS,
    VERSION,
    Address,
    Begin,
    End,
    Finish,
    Format,
    Matmul,
    Operation,
    Spread,
    Start,
    Transpose,
    Vector,
)
from mxu.spec.isa.ordering import synchronize
from mxu.support.errors import InputError
from mxu.support.integers import ceil_div
from mxu_sim.inputs.stimulus import KINDS, bf16_matrix, fp32_values
from mxu_sim.random_programs.dice import Dice
from mxu_sim.random_programs.layout import Layout
from mxu_sim.random_programs.places import Place

_SMALLEST_WINDOW = 64
_MOST_TURNS = 12


def random_program(
    rng: np.random.Generator,
    config: Config,
    window_words: int,
    *,
    size: int,
    version: int = VERSION,
) -> bytes:
    """A program that passes `verify` and touches only words [0, `window_words`) of memory.

    It reads nothing on the chip that it has not written, and each result ends up in memory.
    `size` is about the number of results, from 1 up. No store overwrites another, so a program
    ends early once it has filled the window. It uses only what that `version` of the instruction
    set has. Each index is made just before its `get`, so `faults.known_steps` can follow it.
    """
    if window_words < _SMALLEST_WINDOW:
        raise InputError(f"a random program needs a window of at least {_SMALLEST_WINDOW} words")
    writer = _Writer(rng, config, window_words, size, version)
    writer.layout.fill_arenas()
    while writer.can_go_on():
        writer.anything()
    writer.layout.finish()
    return encode(synchronize([Begin(), *writer.layout.program, End()], config))


def random_memory(rng: np.random.Generator, words: int) -> NDArray[np.uint16]:
    """Mostly moderate bf16 values, which any two neighbours also are as an fp32.

    The odd values come in short runs, since one NaN in every row would hide everything else.
    """
    normal, close = (bf16_matrix(rng, kind, (1, words))[0] for kind in ("normal", "close"))
    memory = bf16_bits(np.where(rng.random(words) < 0.7, normal, close))
    for start in rng.integers(max(words, 1), size=words // 200):
        run = memory[start : start + rng.integers(1, 16)]
        run[:] = bf16_bits(bf16_matrix(rng, rng.choice([*KINDS, "raw"]), (1, len(run))))[0]
    return memory


class _Writer:
    """Chooses instructions and their shapes, and leaves their addresses to the layout."""

    def __init__(
        self, rng: np.random.Generator, config: Config, window_words: int, size: int, version: int
    ) -> None:
        self._rng, self._dice, self._config, self._left = rng, Dice(rng), config, size
        self.layout = Layout(self._dice, config, window_words, version)
        self._version = version
        self._operations: list[Operation] = []
        self._accumulators = range(config.accumulator_depth)  # Those that no open chain holds.

    def can_go_on(self) -> bool:
        return self._left > 0 and self.layout.room >= Format.FP32.words

    def anything(self) -> None:
        if not self.can_go_on():
            return
        choices: list[Callable[[], None]] = [self._transpose, self._copy, *4 * [self._vector]]
        if self._accumulators:
            choices += 3 * [self._product]
        if self.layout.depth < LOOP_DEPTH:
            choices.append(self._loop)
            if self._version > 1:
                choices.append(self._indexed)
        self._dice.pick(choices)()
        self.layout.store_results(lambda place: self._dice.chance(0.4))

    def _loop(self) -> None:
        def nest(levels: int) -> None:
            if levels:
                from_data = self._version > 1 and self.can_go_on() and self._dice.chance(0.3)
                index_of = self._index if from_data else None
                self.layout.loop(self._loop_count(), lambda: nest(levels - 1), index_of)
            else:
                self._a_few(0)

        nest(min(self._dice.pick([1, 1, 1, 2, 2, 3, LOOP_DEPTH]), LOOP_DEPTH - self.layout.depth))

    def _indexed(self) -> None:
        self.layout.indexed(self._index, lambda: self._a_few(1))

    def _a_few(self, least: int) -> None:
        for _ in range(self._dice.between(least, 3)):
            self.anything()

    def _index(self, number: int) -> Place:
        self.layout.reserve(Format.FP32.words)
        y = self.layout.target(1, Format.FP32.words, [])
        value = np.array([number or self._dice.pick([0.0, -0.0])], np.float32)
        fields: dict[str, Any] = {
            "a_spread": Spread.IMMEDIATE,
            "immediate": int(fp32_bits(value)[0]),
        }
        self.layout.compute(Vector(**y.fields("y"), **fields, cols=1, operation=Operation.COPY), y)
        return y

    def _loop_count(self) -> int:
        most = min(_MOST_TURNS, self._left) // self.layout.turns
        return max(1, min(self._dice.pick([1, 2, 2, 3, 5]), most))

    def _copy(self) -> None:
        words = self._side(self._dice.pick([1, 4]) * line_words(self._config))
        shape = self._shrunk([self._side(1), self._side(2), words], lambda *sides: math.prod(sides))
        self._reserve(math.prod(shape))
        self.layout.copy(*shape)

    def _transpose(self) -> None:
        sides = [self._side(line_words(self._config)) for _ in range(2)]
        rows, cols = self._shrunk(sides, lambda rows, cols: rows * cols)
        self._reserve(rows * cols)
        a = self.layout.source(rows, cols)
        y = self.layout.target(cols, rows, [a])
        self.layout.compute(Transpose(**y.fields("y"), **a.fields("a"), rows=rows, cols=cols), y)

    def _vector(self) -> None:
        dice, layout = self._dice, self.layout
        self._operations = self._operations or dice.shuffled(self._known_operations())
        operation = self._operations.pop()
        sides = [self._side(2), self._side(dice.pick([1, 4]) * self._config.lanes)]
        rows, cols = self._shrunk(sides, lambda rows, cols: 2 * rows * cols)
        y_format = dice.pick(list(Format))
        y_words = y_format.words * (1 if operation in REDUCTIONS else cols)
        self._reserve(rows * y_words)

        fields: dict[str, Any] = {}
        sources: list[Place] = []
        y = None
        for name in "ab":
            number, spread = dice.pick(list(Format)), dice.pick([*Spread, *3 * [Spread.FULL]])
            fields |= {f"{name}_format": number, f"{name}_spread": spread} | self._unused(name)
            if spread is Spread.IMMEDIATE or (name == "b" and operation not in BINARY):
                continue
            words = number.words * (cols if spread is Spread.FULL else 1)
            alike = spread is Spread.FULL and number is y_format and operation not in REDUCTIONS
            in_place = alike and not sources and dice.chance(0.4)
            if y is None:
                place = layout.source(rows, words, writable=in_place)
                y = place if in_place else None
            elif alike and dice.chance(0.3):
                place = y
            else:
                place = layout.target(rows, words, [y])
                layout.define(place)
            sources.append(place)
            fields |= place.fields(name)
        if operation in BINARY and y is None and self._can_replace_b(fields, y_format):
            y = layout.target(rows, y_words, sources[:-1])
            layout.define(y)
            fields |= y.fields("b")
        if y is None:
            y = layout.target(rows, y_words, sources)
            if operation is Operation.SELECT:
                layout.define(y)

        odd = dice.chance(0.2)
        immediate = fp32_values(self._rng, 1) if odd else self._rng.standard_normal(1, np.float32)
        fields |= y.fields("y") | {"y_format": y_format, "immediate": int(fp32_bits(immediate)[0])}
        layout.compute(Vector(**fields, rows=rows, cols=cols, operation=operation), y)

    def _known_operations(self) -> list[Operation]:
        examples = (Vector(y=Address(), cols=1, operation=each) for each in Operation)
        return [i.operation for i in examples if i.since <= self._version]

    def _can_replace_b(self, fields: dict[str, Any], y_format: Format) -> bool:
        alike = fields["b_spread"] is Spread.FULL and fields["b_format"] is y_format
        return alike and self._dice.chance(0.3)

    def _product(self) -> None:
        """One matmul, or a chain of them through the accumulators with other work in between."""
        dice, layout, config, free = self._dice, self.layout, self._config, self._accumulators
        room = layout.room
        n = min(self._side(config.cols), len(free) * config.cols)
        m, n = self._shrunk([self._side(config.rows), n], lambda m, n: 2 * m * n)
        tiles = ceil_div(n, config.cols)
        m = min(m, len(free) // tiles)
        last = free.stop - m * tiles
        first = dice.pick([free.start, free.start, last, dice.between(free.start, last)])
        finish = dice.pick([Finish.FP32, Finish.FP32, Finish.BF16])
        y_words = n if finish is Finish.BF16 else 2 * n
        self._reserve(m * y_words)

        def link(start: Start, finish: Finish) -> None:
            k = min(self._side(config.rows), room // max(m, n))
            sources = {"a": layout.source(m, k), "w": layout.source(k, n)}
            y: Place | None = None
            if start is Start.INITIAL and finish is Finish.FP32 and dice.chance(0.4):
                sources["c"] = y = layout.target(m, y_words, list(sources.values()))
                layout.define(y)
            elif start is Start.INITIAL:
                sources["c"] = layout.source(m, 2 * n)
            if y is None and finish is not Finish.ACCUMULATOR:
                y = layout.target(m, y_words, list(sources.values()))
            fields = self._unused("c") | (y.fields("y") if y else self._unused("y"))
            for name, place in sources.items():
                fields |= place.fields(name)
            matmul = Matmul(**fields, m=m, k=k, n=n, start=start, finish=finish, accumulator=first)
            if y:
                layout.compute(matmul, y)
            else:
                layout.program.append(matmul)

        start = dice.pick([Start.NOTHING, Start.INITIAL])
        if dice.chance(0.4):
            link(start, Finish.ACCUMULATOR)
            start = Start.ACCUMULATOR
            below, above = range(free.start, first), range(first + m * tiles, free.stop)
            self._accumulators = max(below, above, key=len)
            if dice.chance(0.4):
                self.anything()
            if layout.depth < LOOP_DEPTH and dice.chance(0.3):
                layout.loop(self._loop_count(), lambda: link(start, Finish.ACCUMULATOR))
            elif dice.chance(0.4):
                link(start, Finish.ACCUMULATOR)
            self._accumulators = free
        link(start, finish)

    def _reserve(self, words: int) -> None:
        self.layout.reserve(words)
        self._left -= self.layout.turns

    def _unused(self, name: str) -> dict[str, Any]:
        """An operand that is not in use may point anywhere."""
        address = Address(self._dice.bits(SCRATCHPAD_ADDRESS_BITS), self._dice.bits(REGISTER_BITS))
        return {name: address, f"{name}_stride": self._dice.bits(16)}

    def _side(self, unit: int) -> int:
        """A length that is tiny, or at or around a multiple of what the hardware does at once."""
        dice = self._dice
        near = dice.between(1, 2) * unit + dice.between(-1, 1)
        return max(1, dice.pick([dice.between(1, 2), near, near, dice.between(1, 3 * unit + 3)]))

    def _shrunk(self, sides: list[int], words: Callable[..., int]) -> list[int]:
        while words(*sides) > self.layout.room:
            which = self._dice.between(0, len(sides) - 1)
            sides[which] = max(1, sides[which] * 2 // 3)
        return sides
