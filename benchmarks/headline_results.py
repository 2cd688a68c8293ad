"""The stored headline figures, and the median seed of each routed design."""

import json
from pathlib import Path
from typing import Any

ROOT = Path(__file__).parents[1]
RESULTS = ROOT / "benchmarks" / "headline.json"
VERSION = 1
FLAGSHIP = "ecpix5-85f"

# The best public bf16 to fp32 PE that we found. It is quoted, not measured by this benchmark.
BASELINE = {"name": "FloPoCo multiply and add, bare 10×9 grid", "mhz": 110, "gflops": 19.9}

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
            "seeds": len(runs),
            "clocks": clocks if len(runs) > 1 else f"{clocks} (one seed)",
            "peak": _peak(rows * cols, min(megahertz, median["fmax_mhz"])),
        }
    return medians


def _peak(pes: int, megahertz: float) -> float:
    return 2 * pes * megahertz / 1000
