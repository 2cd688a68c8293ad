"""Redraws the tables and the plot of docs/reference/performance.md, and the README's table.

usage: python benchmarks/headline_page.py
"""

import re
from typing import Any

import headline_readme
from headline_results import ROOT, Figure, designs, load

from mxu.files import replacing

PLOT = ROOT / "docs/images/peak.png"
GENERATED = re.compile(r"(?s)(?<=<!-- make bench writes from here -->\n)(?:(?!<!--).)*")

_AREA = "LUTs | Flip-flops | Multipliers | Block RAMs"
_SENTENCES = {
    "sustained": "**Simulated** at its pins, the `{board}` multiplies {side}×{side}×{side} from "
    "SDRAM to SDRAM, with fp32 results, in {cycles:,} cycles: **{gflops:.1f} GFLOP/s** sustained.",
    "verilog": "Writing the Verilog of a {config[rows]}×{config[cols]} matrix unit takes "
    "{cpu_seconds:.0f} s of CPU and {mebibytes:.0f} MiB.",
}


def _routed(results: dict[str, Any]) -> str:
    """It leaves out what has not been measured."""
    routed, figures = designs(results), results["figures"]
    fused, ieee = routed.pop("fused", None), routed.pop("ieee", None)
    lines = _units(fused, ieee, results["baseline"]) if fused else []
    lines += _boards(routed) if routed else ["No board's bitstream has a stored figure."]
    for name, sentence in _SENTENCES.items():
        lines += ["", sentence.format(**figures[name])] if name in figures else []
    return "\n".join(lines) + "\n"


def _networks(results: dict[str, Any]) -> str:
    lines = [
        "| Board | Network | Weights | Cycles | GFLOP/s on the core | MB moved | MB of memory "
        "| First run, s | Later runs, s |",
        "|---|---|---|--:|--:|--:|--:|--:|--:|",
        *(
            f"| `{run['board']}` | {run['network']} | {run['weights']} | {run['cycles']:,} "
            f"| {run['gflops']:.1f} | {run['bytes_moved'] / 1e6:.1f} "
            f"| {run['memory_bytes'] / 1e6:.1f} | {run['first_seconds']:.1f} "
            f"| {run['later_seconds']:.2f} |"
            for run in results["figures"]["networks"]["runs"]
        ),
    ]
    return "\n".join(lines) + "\n"


def _boards(routed: dict[str, Figure]) -> list[str]:
    return [
        f"| Whole bitstream | Device | Core | {_AREA} | Fmax by seed, MHz | Clock | Peak GFLOP/s |",
        "|---|---|---|--:|--:|--:|--:|--:|--:|--:|",
        *(
            f"| `{name}` | {board['device']}-{board['speed_grade']} | {board['size']} "
            f"| {_area(board['area'])} | {board['clocks']} | {board['target_mhz']:g} "
            f"| {board['peak']:.1f} |"
            for name, board in routed.items()
        ),
        *_other_clocks(routed),
    ]


def _other_clocks(routed: dict[str, Figure]) -> list[str]:
    rows = [
        f"| `{name}` | {clock} | {fmax:.1f} | {megahertz:g} |"
        for name, board in routed.items()
        for clock, (megahertz, fmax) in board.get("other_clocks", {}).items()
    ]
    head = ["", "| Bitstream | Other clock | Fmax, MHz | Runs at |", "|---|---|--:|--:|"]
    return head + rows if rows else []


def _units(fused: Figure, ieee: Figure | None, baseline: Figure) -> list[str]:
    ratio = f"{fused['peak'] / ieee['peak']:.2f} times" if ieee else None
    return [
        f"| Matrix unit | {_AREA} | LUTs a PE | Fmax by seed, MHz | Peak GFLOP/s |",
        "|---|--:|--:|--:|--:|--:|--:|--:|",
        *(
            f"| {unit['size']} `{unit['config']['arithmetic']}` | {_area(unit['area'])} "
            f"| {unit['luts_per_pe']:.0f} | {unit['clocks']} | **{unit['peak']:.1f}** |"
            for unit in filter(None, (fused, ieee))
        ),
        "",
        f"The `fused` peak is {fused['peak'] / baseline['gflops']:.2f} times the baseline's "
        f"({baseline['name']}: {baseline['mhz']} MHz, {baseline['gflops']} GFLOP/s).",
        f"It is {ratio} the `ieee` peak." if ratio else "The `ieee` unit has no stored figure.",
        "",
        f"| Part of the {fused['size']} unit | {_AREA} |",
        "|---|--:|--:|--:|--:|",
        *(f"| {part} | {_area(cells)} |" for part, cells in fused["parts"].items()),
        f"| harness, not in the total | {_area(fused['harness'])} |",
        "",
    ]


def plot(results: dict[str, Any]) -> None:
    from matplotlib.figure import Figure as Drawing

    routed, baseline = designs(results), results["baseline"]
    bars = [
        (f"mxu {routed[name]['size']} {what}", routed[name]["peak"], colour)
        for name, what, colour in (
            ("fused", "fused, whole matrix unit", "#1f6feb"),
            ("ieee", "ieee, whole matrix unit", "#8cb4f0"),
            ("ecpix5-85f", "fused, whole ecpix5-85f bitstream (speed grade 8)", "#0b5323"),
            ("ulx3s-85f", "fused, whole ulx3s-85f bitstream (speed grade 6)", "#1a7f37"),
        )
        if name in routed
    ]
    if run := results["figures"].get("sustained"):
        bars.append((f"{run['board']}, sustained from SDRAM (simulated)", run["gflops"], "#8fd19e"))
    bars.append((f"{baseline['name']} (quoted)", baseline["gflops"], "#9aa0a6"))
    drawing = Drawing(figsize=(8.5, 0.9 + 0.36 * len(bars)), layout="constrained")
    axes = drawing.subplots()
    labels, lengths, colours = zip(*bars, strict=True)
    axes.bar_label(axes.barh(labels, lengths, color=colours), fmt="%.1f", padding=3)
    axes.invert_yaxis()
    axes.set_xlabel("GFLOP/s, bf16 to fp32, routed on an ECP5 85F")
    axes.spines[["top", "right"]].set_visible(False)
    PLOT.parent.mkdir(exist_ok=True)
    with replacing(PLOT) as file:
        drawing.savefig(file, format="png", dpi=100)


def pages(results: dict[str, Any]) -> dict[str, list[str]]:
    """The generated parts of each page, in their order there."""
    return {
        "docs/reference/performance.md": [_networks(results), _routed(results)],
        "README.md": [headline_readme.table(results)],
    }


def redraw() -> None:
    results = load()
    plot(results)
    for name, parts in pages(results).items():
        first, *others = GENERATED.split((ROOT / name).read_text("utf-8"))
        text = first + "".join(part + after for part, after in zip(parts, others, strict=True))
        with replacing(ROOT / name) as file:
            file.write(text.encode())
        print(*parts, sep="\n")


def _area(cells: dict[str, int]) -> str:
    return " | ".join(f"{count:,}" for count in cells.values())


if __name__ == "__main__":
    redraw()
