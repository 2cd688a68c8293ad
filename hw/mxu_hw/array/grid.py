"""A grid of PEs of any one kind, with the skew buffers that turn rows into diagonal waves."""

from typing import Any

from amaranth import Module, Value
from amaranth.lib import data
from amaranth.lib.wiring import In, Out

from mxu import Config
from mxu_hw.arithmetic.formats import Bf16, Fp32, lanes, width
from mxu_hw.array.enclosure import Enclosure
from mxu_hw.array.pe import PE, lane
from mxu_hw.array.skew import skewed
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


class Array(Block):
    """Takes a slot every cycle. Its tile sum for column j is `sums[j]` after `latency + j` cycles.

    It never stalls, and on hardware it works from any state, with or without a reset.
    """

    latency: int

    def __init__(self, config: Config) -> None:
        self.config = config
        super().__init__({"slot": In(slot(config)), "sums": Out(Fp32).array(config.cols)})


class Column(Block):
    """One column of a grid: `head`, and below it copies of `pe`, each feeding the next.

    A row's activation passes from `west` to `east` in a cycle. It never stalls.
    """

    def __init__(self, rows: int, pe: PE | Enclosure, head: PE | Enclosure) -> None:
        self.rows, self.pe, self.head = rows, pe, head
        self.variant = pe.kind
        lane_width = width(lane(pe.operand))
        super().__init__(
            {
                "west": In(lane_width).array(rows),
                "east": Out(lane_width).array(rows),
                "next_weight": In(len(Value.cast(pe.next_weight))),
                "north": In(pe.column),
                "south": Out(pe.column),
            }
        )

    def build(self, m: Module) -> None:
        above, next_weight = self.north, self.next_weight
        for row in range(self.rows):
            # Weights come one row a cycle while a swap descends one row a hop. The weight bus
            # makes up the difference.
            if row:
                next_weight = self._bus_below(m, f"weight_bus_{row}", next_weight)
            pe = add(m, f"pe_{row}", (self.pe if row else self.head).copy())
            m.d.comb += [
                pe.west.eq(self.west[row]),
                self.east[row].eq(pe.east),
                pe.next_weight.eq(next_weight),
                pe.north.eq(above),
            ]
            above = pe.south
        m.d.comb += self.south.eq(above)

    def _bus_below(self, m: Module, name: str, bus: Value) -> Any:
        return delayed(m, name, bus, self.pe.hop - 1)


class Grid(Block):
    """`rows` of `pe`, in as many columns as it takes to hold a tile. The first row may be `head`.

    It takes a slot every cycle, and never stalls. A slot waits `start` cycles, and its result
    leaves `south[j]` after `latency + j`.
    """

    shadow_type: type[ShadowWeights] = ShadowWeights
    column_type: type[Column] = Column

    def __init__(
        self,
        config: Config,
        pe: PE | Enclosure,
        start: int = 0,
        head: PE | Enclosure | None = None,
    ) -> None:
        self.config, self.pe, self.head, self.start = config, pe, head or pe, start
        self.variant = pe.kind
        self._shadow = self.shadow_type(config, pe.operand, len(Value.cast(pe.next_weight)), start)
        self.latency = self._shadow.latency + start + pe.latency + (config.rows - 1) * pe.hop
        columns = len(self._shadow.buses)
        super().__init__(
            {
                "slot": In(slot(config)),
                "north": In(pe.column).array(columns),
                "south": Out(pe.column).array(columns),
            }
        )

    def build(self, m: Module) -> None:
        shadow = add(m, "shadow", self._shadow)
        for field in "weights", "load", "swap":
            m.d.comb += getattr(shadow, field).eq(self.slot[field])

        wires = self._west_edge(m)
        for col, bus in enumerate(shadow.buses):
            column = add(m, f"col_{col}", self.column_type(self.config.rows, self.pe, self.head))
            m.d.comb += [
                column.next_weight.eq(bus),
                column.north.eq(self.north[col]),
                self.south[col].eq(column.south),
            ]
            m.d.comb += [west.eq(value) for west, value in zip(column.west, wires, strict=True)]
            wires = column.east

    def _west_edge(self, m: Module) -> list[Any]:
        """The lane that enters each row, a hop after the one above."""
        operand, hop = self.pe.operand, self.pe.hop
        first = self._shadow.latency + self.start
        classified = [operand.of(Bf16(activation)) for activation in self.slot.activations]

        wires, swap = [], self.slot.swap
        for row, activation in enumerate(skewed(m, classified, first, hop)):
            swap = delayed(m, f"swap_{row}", swap, hop if row else first)
            wires.append(pack(lane(operand), activation=activation, swap=swap))
        return wires
