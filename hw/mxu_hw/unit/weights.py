"""Keeping the array's two sets of weights filled."""

from amaranth import Cat, Module, Mux, Signal
from amaranth.lib.wiring import In, Out

from mxu import Config
from mxu_hw.arithmetic.formats import Bf16, lanes
from mxu_hw.block import Block
from mxu_hw.unit.ports import packets


class WeightLoader(Block):
    """Loads each packet of `weights` into the shadow weights, and swaps when the array is free.

    A tile takes `rows` cycles to load, starting in the very cycle of the swap before it. If its
    packet is shorter, zeros fill the rest, and `live` says which rows are real.

    While `available`, rows may be admitted; `will_be_available` is its value in the next cycle.
    Raise `retire` with the last row that uses the tile.
    `swap`, `load` and `row` are this cycle's fields of the array's slot. `bad_last` pulses if a
    packet has no `last` on row number `rows`. The tile ends there all the same.
    """

    def __init__(self, config: Config) -> None:
        self.config = config
        super().__init__(
            {
                "weights": In(packets(lanes(Bf16, config.cols))),
                "available": Out(1),
                "will_be_available": Out(1),
                "live": Out(config.rows),
                "retire": In(1),
                "swap": Out(1),
                "load": Out(config.rows),
                "row": Out(lanes(Bf16, config.cols)),
                "bad_last": Out(1),
            }
        )

    def build(self, m: Module) -> None:
        shadow_full = Signal()
        in_use = Signal()
        padding = Signal()
        next_row = Signal(self.config.rows, init=1)  # One-hot.
        shadow_live = Signal(self.config.rows, reset_less=True)
        live = Signal(self.config.rows, reset_less=True)

        shadow_free = ~shadow_full | ~in_use
        loading = Signal()
        m.d.comb += [
            self.weights.ready.eq(shadow_free & ~padding),
            loading.eq(shadow_free & (padding | self.weights.valid)),
            self.load.eq(Mux(loading, next_row, 0)),
            self.row.eq(Mux(padding, 0, self.weights.payload.data)),
            self.bad_last.eq(self.load[-1] & ~padding & ~self.weights.payload.last),
            self.swap.eq(shadow_full & ~in_use),
            self.available.eq(shadow_full | in_use),
            self.live.eq(live),
        ]

        will_be_full = self.load[-1] | shadow_full & in_use
        will_be_in_use = self.available & ~self.retire
        will_be_live = Mux(loading, Cat(shadow_live[1:], ~padding), shadow_live)
        m.d.comb += self.will_be_available.eq(will_be_full | will_be_in_use)
        m.d.sync += [
            shadow_full.eq(will_be_full),
            in_use.eq(will_be_in_use),
            shadow_live.eq(will_be_live),
        ]
        with m.If(~will_be_in_use):
            m.d.sync += live.eq(will_be_live)
        with m.If(loading):
            m.d.sync += [
                next_row.eq(next_row.rotate_left(1)),
                padding.eq(~next_row[-1] & (padding | self.weights.payload.last)),
            ]
