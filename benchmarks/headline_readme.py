"""The README's table of figures: first what the owner of a board gets."""

from typing import Any

from headline_results import FLAGSHIP, Figure, designs

_BOARDS = {
    FLAGSHIP: "ECPIX-5 85F",
    "ulx3s-85f": "ULX3S 85F",
    "ecpix5-45f": "ECPIX-5 45F",
    "ulx3s-45f": "ULX3S 45F",
    "ulx3s-12f": "ULX3S 12F",
    "colorlight-5a-75b": "Colorlight 5A-75B",
}
_PROCESSES = {"sky130_fd_sc_hd__tt_025C_1v80": "SkyWater 130 nm"}


def table(results: dict[str, Any]) -> str:
    routed, figures = designs(results), results["figures"]
    unit, tokens, pod, chip = routed["fused"], figures["tokens"], figures["pod"], figures["chip"]
    process = _PROCESSES.get(chip["library"], f"`{chip['library']}`")
    lines = [
        "| Board | Array | Peak GFLOP/s, routed | 1024×1024×1024, GFLOP/s | ResNet-18, an image "
        "| MiniLM, 128 tokens |",
        "|---|---|--:|--:|--:|--:|",
        *(_board(name, routed[name], figures) for name in _BOARDS),
        "",
        "| What | Figure | Kind |",
        "|---|---|---|",
        f"| SmolLM2-135M on the {_BOARDS[tokens['board']]}, with {tokens['weights']} weights "
        f"| {tokens['tokens_per_second']:.1f} tokens a second, link included | modelled |",
        f"| A {unit['size']} matrix unit alone, on an {unit['device']} of speed grade "
        f"{unit['speed_grade']} | {unit['peak']:.1f} GFLOP/s peak: {unit['fmax_mhz']:.1f} MHz, "
        f"{unit['area']['luts']:,} LUTs | routed, {_seeds(unit)} |",
        f"| {_times([pod['side']] * 3)} on a {_times(pod['shape'])} pod of {_times(pod['array'])} "
        f"cores | {pod['speedup']:.1f} times as fast as on one | modelled |",
        f"| A {_times(chip['array'])} array in {process} cells, before layout "
        f"| {chip['picojoules']:.1f} pJ a multiply-accumulate | simulated |",
    ]
    return "\n".join(lines) + "\n"


def _board(name: str, routed: Figure, figures: dict[str, Figure]) -> str:
    gflops = figures["products"]["gflops"].get(name)
    seconds = {
        run["network"]: f"{run['later_seconds']:.2f} s"
        for run in figures["networks"]["runs"]
        if (run["board"], run["weights"]) == (name, "bf16")
    }
    cells = [
        _BOARDS[name],
        f"{routed['size']} at {routed['target_mhz']:g} MHz",
        f"**{routed['peak']:.1f}**",
        f"{gflops:.1f}" if gflops else "",
        *(seconds.get(network, "") for network in ("ResNet-18, one image", "MiniLM, 128 tokens")),
    ]
    return f"| {' | '.join(cells)} |"


def _seeds(design: Figure) -> str:
    return "one seed" if design["seeds"] == 1 else f"median of {design['seeds']} seeds"


def _times(sides: list[int]) -> str:
    return "×".join(map(str, sides))
