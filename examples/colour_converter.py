"""The matrix unit as one component of another Amaranth design: video from RGB to YPbPr.

    python examples/colour_converter.py

It simulates a line of colour bars. `amaranth.back.verilog.convert(ColourConverter())` gives its
Verilog, as for any component.
"""

import numpy as np
from amaranth import Array, Module, Signal
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out
from amaranth.sim import Simulator
from ml_dtypes import bfloat16

import mxu
from mxu_hw import Finish, Mxu, Start

CONFIG = mxu.Config(rows=3, cols=3, accumulator_depth=1)
BT_601 = np.array(  # A row for each of R, G and B, and a column for each of Y, Pb and Pr.
    [[0.299, -0.168736, 0.5], [0.587, -0.331264, -0.418688], [0.114, 0.5, -0.081312]]
)
BARS = {
    "white": (1, 1, 1),
    "yellow": (1, 1, 0),
    "cyan": (0, 1, 1),
    "green": (0, 1, 0),
    "magenta": (1, 0, 1),
    "red": (1, 0, 0),
    "blue": (0, 0, 1),
}
PIXELS = stream.Signature(data.StructLayout({"channels": data.ArrayLayout(16, 3), "last": 1}))


class ColourConverter(wiring.Component):
    """A pixel a cycle, as three bf16 channels. `last` ends a line, and either side may stall."""

    rgb: In(PIXELS)
    ypbpr: Out(PIXELS)

    def elaborate(self, platform: object) -> Module:
        m = Module()
        m.submodules.unit = unit = Mxu(CONFIG)

        # The weights go in once after a reset, a row a beat.
        row = Signal(range(CONFIG.rows + 1))
        m.d.comb += [unit.weights.valid.eq(row < CONFIG.rows), unit.weights.p.last.eq(row == 2)]
        for lane, column in zip(unit.weights.p.data, bits_of(BT_601.T), strict=True):
            m.d.comb += lane.eq(Array(column)[row])
        with m.If(unit.weights.valid & unit.weights.ready):
            m.d.sync += row.eq(row + 1)

        # Each line takes one command, and always the same one.
        command = unit.commands.p.data
        m.d.comb += [
            command.start.eq(Start.NOTHING),
            command.finish.eq(Finish.BF16),
            command.hold_weights.eq(1),
            unit.commands.p.last.eq(1),
            unit.commands.valid.eq(1),
        ]

        m.d.comb += [
            unit.activations.p.data.eq(self.rgb.p.channels),
            unit.activations.p.last.eq(self.rgb.p.last),
            unit.activations.valid.eq(self.rgb.valid),
            self.rgb.ready.eq(unit.activations.ready),
            self.ypbpr.p.last.eq(unit.results.p.last),
            self.ypbpr.valid.eq(unit.results.valid),
            unit.results.ready.eq(self.ypbpr.ready),
        ]
        for channel, lane in zip(self.ypbpr.p.channels, unit.results.p.data, strict=True):
            m.d.comb += channel.eq(lane[16:])  # A bf16 result is in the upper half of its lane.
        return m


def bits_of(values: np.ndarray) -> list[list[int]]:
    return values.astype(bfloat16).view(np.uint16).tolist()


def simulate(lines: list[np.ndarray]) -> list[np.ndarray]:
    """Each line has a row for each pixel."""
    converter, converted = ColourConverter(), []

    async def send(ctx) -> None:
        for line in lines:
            for n, channels in enumerate(bits_of(line), 1):
                ctx.set(converter.rgb.p, {"channels": channels, "last": n == len(line)})
                ctx.set(converter.rgb.valid, 1)
                await ctx.tick().until(converter.rgb.ready)
        ctx.set(converter.rgb.valid, 0)

    async def receive(ctx) -> None:
        ctx.set(converter.ypbpr.ready, 1)
        line = []
        for _ in range(sum(map(len, lines)) + 2 * Mxu(CONFIG).latency):
            *_, valid, pixel = await ctx.tick().sample(converter.ypbpr.valid, converter.ypbpr.p)
            if valid:
                line.append(list(pixel.channels))
            if valid and pixel.last:
                converted.append(np.uint16(line).view(bfloat16).astype(np.float32))
                line = []

    simulator = Simulator(converter)
    simulator.add_clock(1e-8)
    simulator.add_testbench(send, background=True)
    simulator.add_testbench(receive)
    simulator.run()
    return converted


def main() -> None:
    (line,) = simulate([np.array(list(BARS.values()))])
    for name, (y, pb, pr) in zip(BARS, line, strict=True):
        print(f"{name:8} Y {y:.2f}  Pb {pb:+.2f}  Pr {pr:+.2f}")


if __name__ == "__main__":
    main()
