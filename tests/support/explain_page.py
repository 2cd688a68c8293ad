"""Opening the page of `mxu explain` in Chromium, and reading what is on the screen."""

import functools
import json
import math
import os
import shutil
from contextlib import contextmanager

import numpy as np
import pytest
from playwright.sync_api import sync_playwright

from mxu import Config
from mxu.spec.operands import prepare
from mxu_sim.explain.page import Source
from mxu_sim.explain.trace import record

SCREENS = {"phone": (390, 844), "laptop": (1280, 800), "projector": (1920, 1080)}
OFFLINE = (
    "--disable-gpu --disable-quic --no-first-run --disable-background-networking "
    "--disable-component-update --disable-sync"
)
HOSTILE = "</script><script>document.title = 'ran'</script> $js <b>&"

# Every sum of their products is exact. Three rows of two PEs take them in four ragged tiles.
PLAIN = Source(
    HOSTILE,
    np.array([[1, -2, 0.5, 3], [0, 8, 1.5, -1]]),
    np.array([[2, 3, -1], [0.25, -4, 5], [6, 0, 7], [-3, 1, 0.75]]),
)
# For 4×4 PEs: padding both ways, an infinity, large whole numbers, and two that bf16 cannot hold.
AWKWARD = Source(
    "awkward",
    np.array([[1024, 4, 2, -1, 3], [-4, np.inf, -4, -2, 6], [0, 7, 0.1, -(2.0**-30), 8]]),
    np.array(
        [[17, 4, 3, 3, 8], [-1, 6, 0, -4, 1], [7, 3, -4, 5, 5], [6, -2, -3, 1025, -4], [288] * 5]
    ),
)


@functools.cache
def recorded(name, arithmetic):
    """The trace and the source of "plain" or "awkward"."""
    source, sides = {"plain": (PLAIN, (3, 2)), "awkward": (AWKWARD, (4, 4))}[name]
    return record(prepare(source.a, source.w, None, "float32"), Config(*sides, arithmetic)), source


def plain_tiles():
    """The columns of A and the block of W for each tile, with their padding."""
    a, w = np.pad(PLAIN.a, ((0, 0), (0, 2))), np.pad(PLAIN.w, ((0, 2), (0, 1)))
    return [(a[:, k : k + 3], w[k : k + 3, n : n + 2]) for n in (0, 2) for k in (0, 3)]


@contextmanager
def chromium():
    if not (program := shutil.which("chromium") or shutil.which("chromium-browser")):
        (pytest.fail if os.environ.get("CI") else pytest.skip)("chromium is not on PATH")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=program, args=OFFLINE.split())
        yield browser
        browser.close()


def number(text):
    """A number as the page writes it, with its marks dropped. "none" is below every exponent."""
    text = text.strip("≈*() ").replace("\N{MINUS SIGN}", "-").replace("∞", "inf")
    return -math.inf if text in ("none", "\N{EN DASH}") else float(text)


def agrees(text, value):
    """Exactly, unless the text is marked as shortened; and then it must not be exact."""
    shown = number(text)
    if "≈" in text:
        return shown != value and math.isclose(shown, value, rel_tol=1e-5)
    return shown == value or (math.isnan(shown) and math.isnan(value))


def each_cycle(tab, reading):
    """What a JavaScript expression gives in every cycle, as the Step button moves the page on."""
    tab.evaluate("document.getElementById('time').value = 0")
    tab.dispatch_event("#time", "input")
    # As one string, which Playwright carries much faster than objects.
    frames = tab.evaluate(
        """(cycles) => JSON.stringify(Array.from({length: cycles}, () => {
            const all = (selector, root = document) => [...root.querySelectorAll(selector)];
            const text = (selector, root = document) => (
                root.querySelector(selector)?.textContent ?? null
            );
            const seen = READING;
            document.getElementById("step").click();
            return seen;
        }))""".replace("READING", reading),
        int(tab.get_attribute("#time", "max")) + 1,
    )
    return json.loads(frames)


CHIPS = """Object.fromEntries(all(".chip").map((x) => [x.dataset.name, text("text", x)]))"""
CARDS = """all(".stage").map((card) => ({
    row: text(".token", card), work: text(".work", card), scale: text(".scale", card),
    text: card.textContent,
    signals: Object.fromEntries(all(".signal", card).map((x) => [text(".name", x), {
        bits: all("code", x).map((field) => field.textContent).join(""),
        integer: text(".integer", x), value: text(".value", x),
    }])),
}))"""


def hidden(tab, selectors):
    """What is off the screen or covered, and each of `selectors` that finds nothing."""
    return tab.evaluate(
        """(selectors) => selectors.flatMap((selector) => {
            const found = [...document.querySelectorAll(selector)];
            return !found.length ? [selector] : found.filter((x) => {
                const { left, top, right, bottom, width } = x.getBoundingClientRect();
                const corners = [[left + 4, top + 4], [right - 4, bottom - 4]];
                const part = x.closest("section, aside, nav");
                const shows = (at) => part.contains(document.elementFromPoint(...at));
                return !width || !corners.every(shows);
            }).map((x) => x.dataset.pe ?? x.textContent.slice(0, 40));
        })""",
        selectors.split(", "),
    )
