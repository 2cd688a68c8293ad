"""Disconnecting the ends of carry chains that nothing uses.

yosys puts a wire on every pin of a CCU2C, and nextpnr spends two LUTs to bring a wire to a chain's
first carry, and two more to bring one from its last.
"""

from typing import Any

_UNCONNECTED = ["x"]


def trim_chains(module: dict[str, Any]) -> None:
    """Edit one module of a yosys JSON netlist."""
    cells = module["cells"].values()
    used = {bit for port in module["ports"].values() for bit in port["bits"]}
    for cell in cells:
        for pin, bits in cell["connections"].items():
            if cell.get("port_directions", {}).get(pin) != "output":
                used.update(bits)

    for cell in cells:
        if cell["type"] != "CCU2C":
            continue
        pins = cell["connections"]
        if used.isdisjoint(pins.get("COUT", [])):
            pins["COUT"] = _UNCONNECTED
        never_passes = pins["D0"] == ["1"] and int(cell["parameters"]["INIT0"], 2) < 1 << 8
        if never_passes and used.isdisjoint(pins.get("S0", [])):
            pins["CIN"] = _UNCONNECTED
