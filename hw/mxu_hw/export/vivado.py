"""The attributes by which Vivado's block designs see the top module's ports as interfaces.

They are described in AMD's UG994, under "List of Supported X_ Attributes". Other tools ignore them.
There is no FREQ_HZ, so the block takes the frequency of whichever clock it is given.
"""

import re
from collections.abc import Iterable
from typing import NamedTuple

from mxu.spec.config import Config
from mxu.spec.isa.registers import PROGRAM_ALIGNMENT
from mxu.spec.isa.sizes import BURST_BEATS, BURSTS_IN_FLIGHT
from mxu_hw.export.design import Top
from mxu_hw.unit.axi import AXI_STREAMS

_MAPPED, _STREAM = "interface:aximm", "interface:axis"


class _Interface(NamedTuple):
    kind: str
    signals: dict[str, str]
    """What Vivado calls each port."""
    parameters: dict[str, object]


def with_interfaces(verilog: str, top: Top) -> str:
    """With attributes on the ports of `top`'s own module, and on no other's."""
    attributes: dict[str, str] = {}
    for name, interface in _interfaces(top).items():
        for port, signal in interface.signals.items():
            info = f"xilinx.com:{interface.kind}:1.0 {name} {signal}"
            attributes[port] = f'  (* X_INTERFACE_INFO = "{info}" *)\n'
        if interface.parameters:  # Any one port speaks for its interface.
            pairs = {"XIL_INTERFACENAME": name, **interface.parameters}
            text = ", ".join(f"{key} {value}" for key, value in pairs.items())
            first = next(iter(interface.signals))
            attributes[first] += f'  (* X_INTERFACE_PARAMETER = "{text}" *)\n'

    start = verilog.index(f"\nmodule {top.module_name}(")
    end = verilog.index("\nendmodule", start)
    module = re.sub(
        r"(?m)^  (?:in|out)put (?:\[\d+:0\] )?(\w+);$",
        lambda port: attributes.get(port[1], "") + port[0],
        verilog[start:end],
    )
    return verilog[:start] + module + verilog[end:]


def _interfaces(top: Top) -> dict[str, _Interface]:
    ports = top.ports()
    possible = {
        "s_axil": _Interface(_MAPPED, _signals("s_axil", ports), {"PROTOCOL": "AXI4LITE"}),
        "m_axi": _Interface(_MAPPED, _signals("m_axi", ports), _master(top.unit.config)),
        **{name: _Interface(_STREAM, _signals(name, ports), {}) for name in AXI_STREAMS.values()},
    }
    buses = {name: bus for name, bus in possible.items() if bus.signals}
    clocked: dict[str, object] = {"ASSOCIATED_BUSIF": ":".join(buses)} if buses else {}
    clocked["ASSOCIATED_RESET"] = "aresetn"
    wires = {
        "aclk": _Interface("signal:clock", {"aclk": "CLK"}, clocked),
        "aresetn": _Interface("signal:reset", {"aresetn": "RST"}, {"POLARITY": "ACTIVE_LOW"}),
        "irq": _Interface("signal:interrupt", {"irq": "INTERRUPT"}, {"SENSITIVITY": "LEVEL_HIGH"}),
    }
    return buses | {name: wire for name, wire in wires.items() if name in ports}


def _signals(bus: str, ports: Iterable[str]) -> dict[str, str]:
    own = (port for port in ports if port.startswith(f"{bus}_"))
    return {port: port.removeprefix(f"{bus}_").upper() for port in own}


def _master(config: Config) -> dict[str, object]:
    """What the ports' widths cannot tell an interconnect, which sizes its queues by these."""
    line_of_code_beats = 8 * PROGRAM_ALIGNMENT // config.bus_bits
    return {
        "PROTOCOL": "AXI4",
        "SUPPORTS_NARROW_BURST": 0,
        "MAX_BURST_LENGTH": max(BURST_BEATS, line_of_code_beats),
        "NUM_READ_OUTSTANDING": BURSTS_IN_FLIGHT,
        "NUM_WRITE_OUTSTANDING": BURSTS_IN_FLIGHT,
    }
