"""The tables and the plot in docs/reference/performance.md, from the stored headline figures."""

import json
import re
from pathlib import Path
from typing import Any

from mxu.files import replacing

ROOT = Path(__file__).parents[1]
RESULTS = ROOT / "benchmarks" / "headline.json"
PAGE = ROOT / "docs/reference/performance.md"
PLOT = ROOT / "docs" / "images" / "peak.png"
VERSION = 1
GENERATED = re.compile(r"(?s)(?<=<!-- make bench writes from here -->\n).*(?=<!-- to here -->)")

# The best public bf16 to fp32 PE that we found. It is quoted, not measured by this benchmark.
BASELINE = {"name": "FloPoCo multiply and add, bare 10×9 grid", "mhz": 110, "gflops": 19.9}

_AREA = "LUTs | Flip-flops | Multipliers | Block RAMs"
_SENTENCES = {
    "sustained": "**Simulated** at its pins, the `{board}` multiplies {side}×{side}×{side} from "
    "SDRAM to SDRAM, with fp32 results, in {cycles:,} cycles: **{gflops:.1f} GFLOP/s** sustained.",
    "verilog": "Writing the Verilog of a {config[rows]}×{config[cols]} matrix unit takes "
    "{cpu_seconds:.0f} s of CPU and {mebibytes:.0f} MiB.",
}

Figure = dict[str, Any]


def load() -> dict[str, Any]:
    if not RESULTS.exists():
        return {"version": VERSION, "tools": {}, "baseline": BASELINE, "figures": {}}
    results: dict[str, Any] = json.loads(RESULTS.read_text())
    if results["version"] != VERSION:
        raise SystemExit(f"{RESULTS} is of version {results['version']}, not {VERSION}")
    return results


def stored_with(figures: dict[str, Figure], key: str, new: Figure) -> dict[str, Figure]:
    """Without the seeds of any other version of the same design."""
    name = key.partition(":")[0]
    return {
        other: figure
        for other, figure in (figures | {key: new}).items()
        if other.partition(":")[0] != name or figure.get("build") == new.get("build")
    }


def designs(results: dict[str, Any]) -> dict[str, Figure]:
    """The median seed of each routed design, with the clocks of all its seeds and its peak."""
    seeds: dict[str, list[Figure]] = {}
    for key, figure in results["figures"].items():
        if "fmax_mhz" in figure:
            seeds.setdefault(key.partition(":")[0], []).append(figure)
    medians = {}
    for name, runs in seeds.items():
        if len({run["build"] for run in runs}) > 1:
            raise SystemExit(f"the seeds of {name} are of different designs; measure them all")
        median = sorted(runs, key=lambda run: run["fmax_mhz"])[(len(runs) - 1) // 2]
        rows, cols = median["config"]["rows"], median["config"]["cols"]
        # A board runs at its preset's clock, however much faster it routed.
        megahertz = median["fmax_mhz" if "parts" in median else "target_mhz"]
        clocks = ", ".join(f"{run['fmax_mhz']:.1f}" for run in runs)
        medians[name] = median | {
            "size": f"{rows}×{cols}",
            "clocks": clocks if len(runs) > 1 else f"{clocks} (one seed)",
            "peak": _peak(rows * cols, min(megahertz, median["fmax_mhz"])),
        }
    return medians


def text(results: dict[str, Any]) -> str:
    """It leaves out what has not been measured."""
    routed, figures = designs(results), results["figures"]
    fused, ieee = routed.pop("fused", None), routed.pop("ieee", None)
    lines = _units(fused, ieee, results["baseline"]) if fused else []
    lines += _boards(routed) if routed else ["No board's bitstream has a stored figure."]
    for name, sentence in _SENTENCES.items():
        lines += ["", sentence.format(**figures[name])] if name in figures else []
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


def redraw() -> str:
    results = load()
    tables = text(results)
    plot(results)
    with replacing(PAGE) as file:
        file.write(GENERATED.sub(lambda _: tables, PAGE.read_text("utf-8")).encode())
    return tables


def _peak(pes: int, megahertz: float) -> float:
    return 2 * pes * megahertz / 1000


def _area(cells: dict[str, int]) -> str:
    return " | ".join(f"{count:,}" for count in cells.values())


if __name__ == "__main__":
    print(redraw())
