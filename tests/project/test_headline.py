"""The docs show the figures that `make bench` stored, and no others."""

import importlib
import re

import pytest

from tests.support.paths import ROOT

with pytest.MonkeyPatch.context() as patch:
    patch.syspath_prepend(ROOT / "benchmarks")
    page, results = map(importlib.import_module, ["headline_page", "headline_results"])


def test_the_tables_are_made_from_the_stored_figures():
    for name, parts in page.pages(results.load()).items():
        assert page.GENERATED.findall((ROOT / name).read_text()) == parts


def test_the_readme_has_no_other_figure_of_speed_or_energy():
    rest = page.GENERATED.sub("", (ROOT / "README.md").read_text())
    assert not re.findall(r"[\d.]+ ?(?:GFLOP|MHz|pJ|tokens a second|LUTs|times as|%(?!\}))", rest)


def test_the_16_by_16_unit_reaches_80_gflops():
    assert results.designs(results.load())["fused"]["peak"] >= 80


def runs(name, **more):
    figure = {"build": "a", "config": {"rows": 10, "cols": 5}, "target_mhz": 100, **more}
    return {f"{name}:{n}": figure | {"fmax_mhz": f} for n, f in enumerate((150, 90, 120))}


def test_no_median_is_taken_over_different_designs():
    figures = runs("board")
    figures["board:1"]["build"] = "b"
    with pytest.raises(SystemExit, match="different designs"):
        results.designs({"figures": figures})


def test_a_changed_design_drops_its_other_seeds_and_then_says_that_it_has_one():
    figures = runs("board") | runs("other")
    assert results.stored_with(figures, "board:1", figures["board:1"]) == figures
    figures = results.stored_with(figures, "board:1", figures["board:1"] | {"build": "b"})
    clocks = {name: each["clocks"] for name, each in results.designs({"figures": figures}).items()}
    assert clocks == {"board": "90.0 (one seed)", "other": "150.0, 90.0, 120.0"}


def test_the_peak_is_of_the_median_seed_and_a_board_runs_no_faster_than_its_clock():
    designs = results.designs({"figures": runs("unit", parts={}) | runs("board")})
    assert (designs["unit"]["peak"], designs["board"]["peak"]) == (12.0, 10.0)
