"""Nested `for` loops in hardware, from which every address generator is made."""

from typing import Any, NamedTuple

from amaranth import Cat, Module, Mux, Signal, Value
from amaranth.hdl import ValueLike


class Level(NamedTuple):
    """One loop: whether this is its `first` or `last` turn, and how much of a step is `live`."""

    first: Value
    last: Value
    live: Value


class Nest:
    """Loops that take a turn in each cycle when `valid` and `ready` are both high.

        nest = Nest(m, "copy", start, ready, word=(words, 4), row=(rows, 1))
        address = nest.address("address", base, word=4, row=stride)

    is `for row in range(rows): for word in range(0, words, 4)`, at `base + row × stride + word`.
    Each level is a length, at least 1, and a step; the innermost comes first. A job is taken when
    `start` and `accepts` are high, which can be in the last turn of the job before. Lengths and
    strides are sampled then, unless they are constants.
    """

    def __init__(
        self, m: Module, name: str, start: Value, ready: Value, **levels: tuple[ValueLike, int]
    ) -> None:
        self._m, self._name = m, name
        self.valid = Signal(name=f"{name}_valid")
        self.last = Signal(name=f"{name}_last")
        self.accepts = Signal(name=f"{name}_accepts")
        self.fires = self.valid & ready
        self._moves = ready | ~self.valid
        self._spent = self.last | ~self.valid
        m.d.comb += self.accepts.eq(self._moves & self._spent)
        with m.If(self.accepts):
            m.d.sync += self.valid.eq(start)

        self._levels: dict[str, Level] = {}
        for level, (length, step) in levels.items():
            self._levels[level] = self._count(level, length, step)
        m.d.comb += self.last.eq(self._wraps(len(levels)))

    def __getitem__(self, level: str) -> Level:
        return self._levels[level]

    def hold(self, name: str, value: ValueLike) -> Any:
        """`value` as it was when the job was taken."""
        if isinstance(value, int):
            return value
        held = self._register(name, value.shape())
        with self._m.If(self.accepts):
            self._m.d.sync += Value.cast(held).eq(value)
        return held

    def address(self, name: str, start: Value, **strides: ValueLike) -> Signal:
        """`start`, plus each level's stride for every turn of it. It wraps at `start`'s width."""
        m = self._m
        bases = [self._register(f"{name}_{level}", len(start)) for level in self._levels]
        following = None
        for (level, loop), base in reversed([*zip(self._levels.items(), bases, strict=True)]):
            stepped = base + self.hold(f"{name}_{level}_stride", strides.get(level, 0))
            following = stepped if following is None else Mux(loop.last, following, stepped)
        upcoming = Signal(len(start), name=f"{self._name}_{name}_next")
        m.d.comb += upcoming.eq(Mux(self._spent, start, following))
        for depth, base in enumerate(bases):
            with m.If(self._moves & (self._spent | self._wraps(depth))):
                m.d.sync += base.eq(upcoming)
        return bases[0]

    def _count(self, name: str, length: ValueLike, step: int) -> Level:
        m = self._m
        left = self._register(f"{name}_left", len(Value.cast(length)))
        first, last = self._register(f"{name}_first", 1), self._register(f"{name}_last", 1)
        again = self.hold(f"{name}_length", length)
        with m.If(self.accepts):
            m.d.sync += [left.eq(length), first.eq(1), last.eq(at_most(length, step))]
        with m.Elif(self._moves & self._wraps(len(self._levels))):
            m.d.sync += [
                left.eq(Mux(last, again, left - step)),
                first.eq(last),
                last.eq(Mux(last, at_most(again, step), at_most(left, 2 * step))),
            ]
        return Level(first, last, Mux(last, left[: step.bit_length()], step))

    def _wraps(self, depth: int) -> Value:
        """The `depth` innermost levels are all in their last turn."""
        return Cat(level.last for level in list(self._levels.values())[:depth]).all()

    def _register(self, name: str, shape: Any) -> Any:
        return Signal(shape, name=f"{self._name}_{name}", reset_less=True)


def at_most(value: ValueLike, limit: int) -> Value:
    """`value <= limit`, with no carry chain through the bits above the limit's."""
    value, low = Value.cast(value), limit.bit_length()
    return ~value[low:].any() & (value[:low] <= limit)
