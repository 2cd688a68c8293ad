"""The page of `mxu explain` in a real browser, on a phone, a laptop and a projector."""

# ruff: noqa: RUF001
# The page writes a true minus sign.

import functools

import pytest

from mxu_sim.explain.page import page
from tests.support.commands import command
from tests.support.explain_bits import check_card, check_sentences, operations
from tests.support.explain_page import (
    AWKWARD,
    CARDS,
    CHIPS,
    HOSTILE,
    PLAIN,
    SCREENS,
    chromium,
    each_cycle,
    hidden,
    number,
    plain_tiles,
    recorded,
)

each_arithmetic = pytest.mark.parametrize("arithmetic", ["fused", "ieee"])
long = functools.partial(pytest.param, marks=pytest.mark.long)
EXAMPLES = {"default": "", "8x8": "--rows 8 --cols 8"}
SMALLEST_TEXT = 9  # Pixels, for a number in a grid.
DECODED = {
    "scale": "activation weight s1_exponent north s2_scale",
    "sum": "activation weight s1_exponent north.scale s2_product s2_distance s2_scale term "
    "north.partial_sum s4_partial_sum",
    "ieee": "activation weight s1_exponent s2_exponent s2_product s3_fraction s3_exponent "
    "s4_product north south",
}


@pytest.fixture(scope="module")
def visit(tmp_path_factory):
    """Opens a page afresh. No page may raise an error or ask for another file."""
    folder, asked, errors = tmp_path_factory.mktemp("pages"), [], []

    @functools.cache
    def written(name, arithmetic):
        path = folder / f"{name}-{arithmetic}.html"
        if name in EXAMPLES:
            assert command(f"explain {EXAMPLES[name]} --arithmetic {arithmetic} -o {path}")[0] == 0
        else:
            path.write_text(page(*recorded(name, arithmetic)), "utf-8")
        return path.as_uri()

    def visit(name, arithmetic="fused", screen="laptop"):
        tab.set_viewport_size(dict(zip(("width", "height"), SCREENS[screen], strict=True)))
        tab.goto(written(name, arithmetic))
        assert not errors
        return tab

    with chromium() as browser:
        tab = browser.new_page(reduced_motion="reduce")
        tab.on("request", lambda request: asked.append(request.url))
        for event in "pageerror", "console":
            tab.on(event, lambda what: errors.append(what))
        yield visit
    assert not errors and all(url.startswith(folder.as_uri()) for url in asked)


def tap(tab, kind, row, col):
    if tab.is_visible("#waves"):
        tab.click(f"#waves button >> nth={int(kind == 'sum')}")
    box = tab.locator(f"[role=button][data-pe='{kind} {row} {col}']")
    box.click(force=True)  # A number of its own may lie over the middle.


def cycle(tab):
    return int(tab.input_value("#time"))


@pytest.mark.parametrize(
    ("kind", "screen"),
    [("scale", "laptop"), *((kind, screen) for kind in ("sum", "ieee") for screen in SCREENS)],
)
def test_the_panels_bits_are_its_numbers(visit, kind, screen):
    """In every cycle and stage: the bits, the numbers beside them and plain arithmetic agree."""
    tab = visit("awkward", "ieee" if kind == "ieee" else "fused", screen)
    row, col = {"phone": (0, 0), "laptop": (2, 2), "projector": (3, 3)}[screen]
    tap(tab, kind, row, col)
    frames = each_cycle(tab, CARDS)

    wanted, checked = operations(AWKWARD, kind, row, col), set()
    busy = [[card for card in stage if card["row"]] for stage in zip(*frames, strict=True)]
    for cards in busy:
        for card, it in zip(cards, wanted, strict=True):
            checked |= check_card(kind, card, it)
    for first, last, it in zip(busy[0], busy[-1], wanted, strict=True):
        check_sentences(kind, first, last, it)
    assert checked == set(DECODED[kind].split())


def test_each_stage_has_its_own_row_and_scale(visit):
    tab = visit("default")
    tap(tab, "sum", 0, 0)
    cards = each_cycle(tab, CARDS)[19]
    assert [card["row"] for card in cards] == ["0", "5", "4", "3", "2"]
    assert cards[0]["work"] == "A[0,0] × W[0,4] is 1 × (−2)"
    assert cards[4]["work"] == "0 + (−1) × 4 = −4" and "scale is 3," in cards[4]["scale"]
    total = cards[4]["signals"]["s4_partial_sum"]
    assert (total["integer"], total["value"]) == ("−8388608", "−4")


@each_arithmetic
def test_the_page_plays_the_product(visit, arithmetic):
    tab = visit("plain", arithmetic)
    shown = each_cycle(tab, f"""({{...{CHIPS}, y: all("#y td").map((x) => x.textContent)}})""")

    def seen(name):
        return [number(frame[name].replace("pad", "0")) for frame in shown if frame[name]]

    def when(name):
        return [cycle for cycle, frame in enumerate(shown) if frame[name]]

    kind, tiles = {"fused": "sum"}.get(arithmetic, "ieee"), plain_tiles()
    assert seen(f"activation {kind} 2 1") == [x for a, _ in tiles for x in a[:, 2]]
    assert seen(f"queue {kind} 2 0") == seen(f"activation {kind} 2 0")
    assert seen(f"south {kind} 1 0") == [x for a, w in tiles for x in a[:, :2] @ w[:2, 0]]
    assert seen("result 1") == [x for a, w in tiles for x in a @ w[:, 1]]
    assert when("result 1") == [cycle + 1 for cycle in when("result 0")]
    second_tile = when("result 0")[len(PLAIN.a)]  # It completes Y[0, 0].
    assert [shown[second_tile + x]["y"][0] for x in (-1, 0)] == ["…", "−4.5"]
    for name in "weight", "waiting":
        assert list(dict.fromkeys(seen(f"{name} {kind} 0 0"))) == [2, -3, -1, 0.75]
    assert not any(shown[0]["y"])
    assert [*map(number, shown[-1]["y"])] == (PLAIN.a @ PLAIN.w).ravel().tolist()
    assert tab.inner_text("#source") == HOSTILE and tab.title() != "ran"


@pytest.mark.parametrize("arithmetic", ["fused", long("ieee")])
def test_whole_numbers_are_whole_and_rounding_and_padding_are_marked(visit, arithmetic):
    tab = visit("awkward", arithmetic, "projector")
    kind = {"fused": "sum"}.get(arithmetic, "ieee")
    shown = each_cycle(tab, CHIPS)

    def seen(name):
        return [frame[name] for frame in shown if frame[name]]

    def cells(name, row):
        return tab.locator(f"#{name} tr").nth(row).locator("td").all_inner_texts()

    assert cells("a", 0) == ["1024", "4", "2", "−1", "3", "pad", "pad", "pad"]
    assert cells("a", 2)[2] == "≈0.100098*" and cells("w", 3)[3] == "1024*"
    assert cells("y", 0)[0] == "18276" and cells("y", 1) == ["−∞", "∞", "NaN", "−∞", "∞"]
    assert cells("y", 2)[0].endswith("*")  # Its product of 2**-30 is lost.
    tab.click("#w td:text-is('1024*')")
    assert tab.inner_text("#cell") == "W[3,3] is 1024. Rounded to bf16 from 1025."

    assert seen(f"activation {kind} 0 0")[0] == "1024" and seen("result 0")[0] == "17412"
    assert seen(f"activation {kind} 2 0")[:6] == ["2", "−4", "≈0.1*", "pad", "pad", "pad"]
    # The last two tiles have no column 1, where the hardware makes ∞ × 0.
    for name in "result 1", f"south {kind} 3 1":
        assert seen(name)[6:] == ["pad"] * 6 and "pad" not in seen(name)[:6]
    legend = tab.inner_text("#legend")
    assert all(word in legend for word in ("padding", "rounded", "more digits", "not a number"))

    tab.get_by_role("button", name="Padding", exact=True).first.click()
    assert "Padding: W has no such row" in tab.inner_text("#stages")


@pytest.mark.parametrize(
    ("name", "arithmetic", "screen"),
    [
        ("default", "fused", "phone"),
        ("default", "fused", "laptop"),
        ("8x8", "fused", "projector"),
        long("default", "fused", "projector"),
        long("8x8", "fused", "phone"),
        long("8x8", "fused", "laptop"),
        *(long("awkward", "ieee", screen) for screen in SCREENS),
    ],
)
def test_every_chapter_has_its_grid_in_view(visit, name, arithmetic, screen):
    tab = visit(name, arithmetic, screen)
    last = 7 if name == "8x8" else 3
    # Eight rows are taller than a small screen, which scrolls down. None scrolls sideways.
    rows = "" if screen == "projector" or name != "8x8" else " 0 "
    kinds = {"Skew": "scale", "Scale": "scale", "Multiply": "sum", "Results": "sum"}
    for title, kind in kinds.items() if arithmetic == "fused" else [("Add", "ieee")]:
        tab.click(f"#chapters [aria-label={title}]")
        assert tab.inner_text("#captions").startswith(title)
        assert not hidden(tab, f"#captions .current, nav, [role=button][data-pe^='{kind}{rows}']")
        assert tab.evaluate("document.documentElement.scrollWidth") <= SCREENS[screen][0]
        zoom = tab.evaluate("document.getElementById('stage').getScreenCTM().a")
        assert 12 * zoom >= SMALLEST_TEXT
    if screen == "projector":
        assert not hidden(tab, "[role=button][data-pe], #legend, #stages")

    tap(tab, kind, last, last)
    assert f"row {last}, column {last}" in tab.inner_text("#pe-title")
    assert not hidden(tab, "#pe-title, .stage:first-child, .pe[aria-pressed=true], #step")
    assert tab.evaluate("panel.scrollWidth <= panel.clientWidth")


def test_every_row_has_its_own_colour_and_its_number(visit):
    tab = visit("8x8", screen="projector")
    tab.click("#chapters [aria-label=Swap]")
    looks = tab.eval_on_selector_all(
        ".chip.row:has(rect)",
        """(chips) => chips.map((x) => [
            getComputedStyle(x.querySelector("rect")).fill,
            x.querySelector("circle + text").textContent,
        ])""",
    )
    colours, digits = map(set, zip(*looks, strict=True))
    assert len(set(map(tuple, looks))) == len(colours) == len(digits) == 10

    tab.get_by_role("button", name="Follow row 8 of A").click()
    bright = tab.locator(".chip[data-row]:not(.dimmed) circle + text").all_text_contents()
    assert set(bright) == {"8"}


def test_playing_waits_at_each_chapter(visit):
    tab = visit("default", screen="phone")
    tab.evaluate("""() => {  // Timers fire only when the test lets them.
        const due = [];
        window.setTimeout = (action) => due.push(action);
        window.waitLong = () => { while (due.length) due.shift()(); };
    }""")
    stops = []
    for _ in range(8):
        tab.keyboard.press("p")
        tab.evaluate("waitLong()")
        stops.append((tab.inner_text("#captions").partition(".")[0], tab.inner_text("#play")))
    titles = "Load", "Skew", "Scale", "Multiply", "Add", "Swap", "Results"
    assert stops == [*((title, "Continue") for title in titles), ("Done", "Play")]

    tab.keyboard.press("Home")
    tab.select_option("#pace", "fast")
    tab.click("#play")
    tab.evaluate("waitLong()")
    assert cycle(tab) == 39


def test_the_keyboard_does_everything(visit):
    tab = visit("default", screen="phone")
    press = tab.keyboard.press
    for key, wanted in ("ArrowLeft", 0), ("ArrowRight", 1), ("End", 39), ("Home", 0), (" ", 1):
        press(key)
        assert cycle(tab) == wanted
    press("PageDown")
    assert tab.inner_text("#captions").startswith("Skew")

    before = cycle(tab)
    tab.focus("#back")
    press(" ")
    assert cycle(tab) == before - 1 and tab.inner_text("#play") == "Play"

    assert tab.locator("#stage [tabindex='0']").count() == 1
    tab.focus("#stage [tabindex='0']")
    press("Enter")
    assert tab.is_visible("#panel")
    for key in ["ArrowDown"] + ["ArrowRight"] * 4:
        press(f"Shift+{key}")
    name = "PE in row 1, column 0 of wave 2"
    assert tab.inner_text("#pe-title") == tab.get_attribute(":focus", "aria-label") == name
    press("Escape")
    assert not tab.is_visible("#panel")

    tab.focus("#captions .current dfn button")
    press("Enter")
    assert tab.inner_text("#definition").startswith("tile. A block of W")
