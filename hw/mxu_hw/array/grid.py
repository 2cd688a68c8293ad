"""A grid of PEs of any one kind, with the skew buffers that turn rows into diagonal waves."""

from typing import Any

from amaranth import Cat, Module
from amaranth.lib import data
from amaranth.lib.wiring import In, Out

from mxu import Config
from mxu_hw.arithmetic.formats import Bf16, lanes, width
from mxu_hw.array.pe import PE, lane
from mxu_hw.block import Block, add
from mxu_hw.delay import delayed
from mxu_hw.layout import pack


def slot(config: Config) -> data.StructLayout:
    """What enters the array in one cycle.

    Fields:
        activations: One row of A. The array computes with every slot, wanted or not.
        swap: Use the shadow weights, from this slot's activations on.
        weights: One row of W.
        load: One-hot, or 0: the row of PEs that takes `weights` as its shadow weights. The
            slot of a swap may already load the next tile.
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

    def __init__(self, rows: int, pe: PE) -> None:
        self.rows, self.pe = rows, pe
        self.variant = _kind(pe)
        lane_width = width(lane(pe.operand))
        super().__init__(
            {
                "west": In(lane_width).array(rows),
                "east": Out(lane_width).array(rows),
                "next_weight": In(width(pe.operand)),
                "north": In(pe.column),
                "south": Out(pe.column),
            }
        )

    def build(self, m: Module) -> None:
        above, next_weight = self.north, self.next_weight
        for row in range(self.rows):
            # Weights come one row a cycle while a wave descends one row a hop. The weight bus
            # makes up the difference, so that a load keeps its distance from the swap before it.
            if row:
                next_weight = delayed(m, f"weight_bus_{row}", next_weight, self.pe.hop - 1)
            pe = add(m, f"pe_{row}", self.pe.copy())
            m.d.comb += [
                pe.west.eq(self.west[row]),
                self.east[row].eq(pe.east),
                pe.next_weight.eq(next_weight),
                pe.north.eq(above),
            ]
            above = pe.south
        m.d.comb += self.south.eq(above)


class Grid(Block):
    """`rows × cols` copies of `pe`. It takes a slot every cycle, and never stalls.

    A slot's result leaves `south[j]` after `latency + j` cycles.
    """

    def __init__(self, config: Config, pe: PE) -> None:
        self.config, self.pe = config, pe
        self.variant = _kind(pe)
        self.latency = 1 + pe.latency + (config.rows - 1) * pe.hop
        super().__init__(
            {
                "slot": In(slot(config)),
                "north": In(pe.column).array(config.cols),
                "south": Out(pe.column).array(config.cols),
            }
        )

    def build(self, m: Module) -> None:
        operand, hop = self.pe.operand, self.pe.hop

        # One more cycle than the skew needs, in which each value is classified.
        wires: list[Any] = []
        for row in range(self.config.rows):
            wave = Cat(operand.of(Bf16(self.slot.activations[row])), self.slot.swap)
            late = delayed(m, f"activation_skew_{row}", wave, 1 + row * hop)
            load = delayed(m, f"load_skew_{row}", self.slot.load[row], 1 + row * (hop - 1))
            wires.append(pack(lane(operand), activation=late[:-1], swap=late[-1], load=load))

        for col in range(self.config.cols):
            column = add(m, f"col_{col}", Column(self.config.rows, self.pe))
            weight = operand.of(Bf16(self.slot.weights[col])).as_value()
            m.d.comb += [
                column.next_weight.eq(delayed(m, f"weight_skew_{col}", weight, 1 + col)),
                column.north.eq(self.north[col]),
                self.south[col].eq(column.south),
            ]
            m.d.comb += [west.eq(value) for west, value in zip(column.west, wires, strict=True)]
            wires = column.east


def _kind(pe: PE) -> str:
    return type(pe).__name__.removesuffix("PE")
