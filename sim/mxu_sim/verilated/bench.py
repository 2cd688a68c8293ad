"""Verilog that gives every board's top level the same ports, for board.cpp."""

import re
from collections.abc import Collection

from mxu.spec.boards import Preset
from mxu.spec.sdram import Part
from mxu_hw.system.system import Lights

_TOP = re.compile(r"module mxu_top\((.*?)\);", re.DOTALL)
_INPUTS = {
    **{"oscillator": 1, "memory_clock": 1, "rx": 1, "link_rx": 32},
    **{"eth_rx_clk": 1, "eth_rx_ctl": 1, "eth_rx_data": 4},
    **{"dq_at_falling_edge": 32, "dq_at_rising_edge": 32},
}
# The width of each, and its level on a board that has no such pin.
_OUTPUTS = {
    **{"tx": (1, 1), "eth_tx_clk": (1, 0), "eth_tx_ctl": (1, 0), "eth_tx_data": (4, 0)},
    **{f"sdram_{name}": (1, 0) for name in ("clk", "cs", "ras", "cas", "we")},
    **{"link_tx": (32, 0)},
    **{"sdram_clk_en": (1, 1), "sdram_ba": (2, 0), "sdram_dqm": (2, 0), "sdram_a": (16, 0)},
}


def bench(preset: Preset, verilog: str, active_low: Collection[str]) -> str:
    """Around the module `mxu_top` in `verilog`, of whose ports those named are `active_low`."""
    (header,) = _TOP.findall(verilog)
    pins = set(re.findall(r"\w+", header))
    lights = [name for name, _ in Lights]
    ports = [f"input [{width - 1}:0] {name}" for name, width in _INPUTS.items()]
    ports += [f"output [{width - 1}:0] {name}" for name, (width, _) in _OUTPUTS.items()]
    ports += [f"output [{len(lights) - 1}:0] lights", "output [31:0] dq_out, dq_driven"]

    released = -1 if "button" in active_low else 0  # On every pin, however many the button has.
    body = [f"wire [31:0] button = {released}", f"wire {', '.join(lights)}"]
    body += [
        f"assign {name} = {level}" for name, (_, level) in _OUTPUTS.items() if name not in pins
    ]
    if pins.issuperset(lights):
        levels = (f"~{light}" if light in active_low else light for light in lights)
        body += [f"assign lights[{n}] = {level}" for n, level in enumerate(levels)]
    else:  # Its one LED blinks too slowly to wait for.
        body.append("assign lights = board.system.lights")
    if isinstance(preset.memory, Part):
        body += _sdram_data(preset.memory.word_bits)
    known = ["button", "sdram_dq", *lights, *_INPUTS, *_OUTPUTS]
    body.append(f"mxu_top board({', '.join(f'.{x}({x})' for x in known if x in pins)})")
    statements = "".join(f"  {statement};\n" for statement in body)
    return f"module mxu_board({', '.join(ports)});\n{statements}endmodule\n"


def _sdram_data(width: int) -> list[str]:
    body = [
        "reg phase = 0, echo = 0",
        "always @(posedge oscillator) phase <= !phase",
        "always @(negedge oscillator) echo <= phase",
        f"wire [{width - 1}:0] sdram_dq",
        "assign sdram_dq = phase != echo ? dq_at_falling_edge : dq_at_rising_edge",
    ]
    for bit in range(32):
        body.append(f"assign dq_out[{bit}] = {f'board.dq_{bit}.I' if bit < width else 0}")
        body.append(f"assign dq_driven[{bit}] = {f'!board.dq_{bit}.T' if bit < width else 0}")
    return body
