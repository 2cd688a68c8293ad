"""A grid of PEs of any one kind, with the skew buffers that turn rows into diagonal waves."""

from typing import Any

from amaranth import Cat, Module
from amaranth.lib import data
from amaranth.lib.wiring import In, Out

from mxu import Config
from mxu_hw.arithmetic.formats import Bf16, lanes, width
from mxu_hw.array.pairs import Pair
from mxu_hw.array.pe import PE, lane
from mxu_hw.array.weights import ShadowWeights
from mxu_hw.block import Block, add
from mxu_hw.delay import delayed
from mxu_hw.layout import pack


def slot(config: Config) -> data.StructLayout:
    """What enters the array in one cycle.

    Fields:
        activations: One row of A. The array computes with every slot, wanted or not.
        swap: Use the shadow weights, from this slot's activations on.
        weights: One row of W.
        load: One-hot, or 0: the row of the shadow weights that takes `weights`. A tile loads
            all its rows, in order, and may begin in the slot of the swap before it.
    """
    return data.StructLayout(
        {
            "activations": lanes(Bf16, config.rows),
            "swap": 1,
            "weights": lanes(Bf16, config.cols),
            "load": config.rows,
        }
    )


class Column(Block):
    """`rows` copies of `pe`, each feeding the one below."""

    def __init__(self, rows: int, pe: PE | Pair) -> None:
        self.rows, self.pe = rows, pe
        self.variant = pe.kind
        lane_width = width(lane(pe.operand))
        super().__init__(
            {
                "west": In(lane_width).array(rows),
                "east": Out(lane_width).array(rows),
                "next_weight": In(pe.abreast * width(pe.operand)),
                "north": In(pe.north.shape()),
                "south": Out(pe.south.shape()),
            }
        )

    def build(self, m: Module) -> None:
        above, next_weight = self.north, self.next_weight
        for row in range(self.rows):
            # Weights come one row a cycle while a swap descends one row a hop. The weight bus
            # makes up the difference.
            if row:
                next_weight = delayed(m, f"weight_bus_{row}", next_weight, self.pe.hop - 1)
            pe = self.pe.copy() if row else self.pe.at_head()
            add(m, f"pair_{row}" if pe.abreast > 1 else f"pe_{row}", pe)
            m.d.comb += [
                pe.west.eq(self.west[row]),
                self.east[row].eq(pe.east),
                pe.next_weight.eq(next_weight),
                pe.north.eq(above),
            ]
            above = pe.south
        m.d.comb += self.south.eq(above)


class Grid(Block):
    """`rows × cols` PEs. It takes a slot every cycle, and never stalls.

    A slot waits `start` cycles. Its result leaves `south[j]` after `latency + j // pe.abreast`.
    """

    def __init__(self, config: Config, pe: PE | Pair, start: int = 0) -> None:
        self.config, self.pe, self.start = config, pe, start
        self.variant = pe.kind
        self.latency = ShadowWeights.latency + start + pe.latency + (config.rows - 1) * pe.hop
        super().__init__(
            {
                "slot": In(slot(config)),
                "north": In(pe.column).array(config.cols),
                "south": Out(pe.column).array(config.cols),
            }
        )

    def build(self, m: Module) -> None:
        pe = self.pe
        shadow = add(m, "shadow", ShadowWeights(self.config, pe.operand, pe.abreast, self.start))
        for field in "weights", "load", "swap":
            m.d.comb += getattr(shadow, field).eq(self.slot[field])

        wires = self._skewed(m)
        for n, bus in enumerate(shadow.buses):
            cols = slice(n * pe.abreast, (n + 1) * pe.abreast)
            column = add(m, f"col_{cols.start}", Column(self.config.rows, pe))
            m.d.comb += [
                column.next_weight.eq(bus),
                column.north.eq(Cat(self.north[cols])),
                Cat(self.south[cols]).eq(column.south),
            ]
            m.d.comb += [west.eq(value) for west, value in zip(column.west, wires, strict=True)]
            wires = column.east

    def _skewed(self, m: Module) -> list[Any]:
        """The lane that enters each row, a hop after the one above."""
        operand, hop = self.pe.operand, self.pe.hop
        first = ShadowWeights.latency + self.start
        classified = [operand.of(Bf16(activation)) for activation in self.slot.activations]

        # Two rows share a delay line, since together they are as wide as a block RAM.
        activations = []
        for row in range(0, self.config.rows, 2):
            both = delayed(m, f"skew_{row}", Cat(classified[row : row + 2]), first + row * hop)
            upper, lower = both[: width(operand)], both[width(operand) :]
            activations.append(upper)
            if len(lower):
                activations.append(delayed(m, f"skew_{row + 1}", lower, hop))

        wires, swap = [], self.slot.swap
        for row, activation in enumerate(activations):
            swap = delayed(m, f"swap_{row}", swap, hop if row else first)
            wires.append(pack(lane(operand), activation=activation, swap=swap))
        return wires
