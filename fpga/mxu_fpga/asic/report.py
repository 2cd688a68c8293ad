"""An ASIC estimate, for programs and for people."""

from collections import Counter, defaultdict
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np

from mxu import Config
from mxu.files.messages import printable
from mxu.runtime.energy import EnergyTable
from mxu_fpga.asic.flow import Chip, Run
from mxu_fpga.asic.power import Energy
from mxu_fpga.blocks import PART_ORDER, PE_PARTS, part_of

_AREAS = {
    "area": "area, um2",
    "cells": "cells",
    "flip_flops": "flip-flops",
    "sram_bits": "SRAM bits",
}
_PICO = 1e-12


def as_json(chip: Chip, config: Config, block: str, folder: Path) -> dict[str, Any]:
    library, timing, parts = chip.process.library, chip.timing, _areas(chip)
    pes = 1 if block == "pe" else config.rows * config.cols
    return {
        "config": asdict(config),
        "block": block,
        "family": "asic",
        "library": library.name,
        "volts": library.volts,
        "wire_ff": 1000 * chip.process.wire,
        "stage": "synthesized",
        "clocks_gated": chip.process.choice.can_gate_clocks and not chip.plain,
        "parts": parts,
        "total": {name: sum(part[name] for part in parts.values()) for name in _AREAS},
        "area_per_pe": sum(parts[part]["area"] for part in PE_PARTS if part in parts) / pes,
        "period_ns": timing.period,
        "critical_part": _part_driving(chip, timing.end),
        "peak_gflops": 2 * pes / timing.period,
        "folder": str(folder),
    }


def power_as_json(chip: Chip, run: Run, table: EnergyTable) -> dict[str, Any]:
    """Energies are in pJ for each multiply-accumulate."""

    def each(energy: Energy) -> dict[str, float]:
        return {
            name: x / run.macs for name, x in (energy._asdict() | {"total": sum(energy)}).items()
        }

    gates, srams = sum(run.total) / run.macs, table.energy(run.srams).total / _PICO / run.macs
    return {
        **dict(zip("mkn", run.shape, strict=True)),
        "zeros": run.zeros,
        "cycles": run.cycles,
        "source": "simulated",
        "parts": {part: each(energy) for part, energy in run.parts.items()},
        "total": each(run.total),
        "pj_per_mac": gates,
        "gflops_per_watt": _efficiency(gates),
        "milliwatts": sum(run.total) / (run.cycles * chip.timing.period),
        "sram_words": dict(run.srams),
        "sram_pj_per_mac": srams,
    }


def as_text(report: dict[str, Any]) -> str:
    """Of `as_json`, with any `power_as_json` under "power"."""
    config, period = Config(**report["config"]), report["period_ns"]
    has_srams = report["total"]["sram_bits"] > 0
    library = f"{printable(report['library'])} at {report['volts']:g} V"
    lines = [
        f"{config} {report['block'].upper()} for asic, synthesized to {library}",
        "",
        _row("", list(_AREAS.values())),
        *(
            _row(part, [f"{area[name]:,.0f}" for name in _AREAS])
            for part, area in (*report["parts"].items(), ("total", report["total"]))
        ),
        "",
        f"  Area per PE    {report['area_per_pe']:,.0f} um2",
        f"  Period         {period:.2f} ns, or {1000 / period:.0f} MHz",
        f"    ends in      {report['critical_part']}",
        f"  Peak           {report['peak_gflops']:.2f} GFLOP/s",
    ]
    if not report["clocks_gated"]:
        lines.append("  No clock is gated.")
    if "power" in report:
        lines += _power(report["power"], has_srams)
    lines += [
        "",
        f"  Before layout, wires are taken as {report['wire_ff']:g} fF a pin. Left out:",
        "  the clock tree's buffers and skew, hold fixes, scan, pads, and space between cells.",
    ]
    if has_srams:
        lines.append("  SRAM macros are in no area or period here.")
    lines.append(f"  Files          {report['folder']}")
    return "\n".join(lines)


def _power(power: dict[str, Any], has_srams: bool) -> list[str]:
    gates, srams = power["pj_per_mac"], power["sram_pj_per_mac"]
    lines = [
        "",
        "  Gates simulated on {m}x{k}x{n}, with {zeros:.0%} of A zeros, for {cycles:,} cycles. "
        "Results match the golden model.".format_map(power),
        "",
        _row("pJ a multiply-accumulate", list(power["total"])),
        *(
            _row(part, [f"{x:.2f}" for x in energy.values()])
            for part, energy in (*power["parts"].items(), ("total", power["total"]))
        ),
        "",
        f"  Gates          {gates:.1f} pJ, {_efficiency(gates):,.0f} GFLOP/s a watt, "
        f"{power['milliwatts']:,.1f} mW at that clock",
    ]
    if has_srams:
        both = gates + srams
        lines.append(
            f"  With SRAMs     {both:.1f} pJ, {_efficiency(both):,.0f} GFLOP/s a watt; "
            "their accesses are modelled, by the energy table"
        )
    return lines


def _areas(chip: Chip) -> dict[str, dict[str, float]]:
    areas: dict[str, dict[str, float]] = defaultdict(lambda: dict.fromkeys(_AREAS, 0))
    for cell, _, parts in chip.netlist.groups:
        is_flip_flop = cell is chip.process.choice.flip_flop.cell
        for part, count in Counter(parts.tolist()).items():
            areas[part]["area"] += count * cell.area
            areas[part]["cells"] += count
            areas[part]["flip_flops"] += count * is_flip_flop
    for sram in chip.netlist.srams:
        areas[part_of(f"{sram.path}.")]["sram_bits"] += sram.width * sram.depth
    return {part: areas[part] for part in PART_ORDER if part in areas}


def _part_driving(chip: Chip, net: int) -> str:
    for cell, pins, parts in chip.netlist.groups:
        for output in cell.outputs:
            if len(found := np.flatnonzero(pins[output] == net)):
                return str(parts[found[0]])
    return "an input"


def _efficiency(picojoules: float) -> float:
    """GFLOP/s a watt. A multiply-accumulate is two operations."""
    return 2 / (picojoules * _PICO) / 1e9


def _row(name: str, cells: list[str]) -> str:
    return f"  {name:<28}" + "".join(f"{cell:>12}" for cell in cells)
