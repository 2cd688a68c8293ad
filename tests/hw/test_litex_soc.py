"""The example in which a RISC-V CPU with caches drives the exported core, in a LiteX SoC."""

import importlib
import re
import subprocess
import sys

import numpy as np
import pytest

from mxu.spec.isa.registers import Cause
from tests.support.c_driver import STRICT_C99, Status, write_driver
from tests.support.paths import ROOT

pytestmark = pytest.mark.long
EXAMPLE = ROOT / "examples/litex_soc"
MAIN = EXAMPLE / "firmware/main.c"

# An empty window holds no program, so the core halts at once.
INTERRUPT = """
#include <irq.h>
#include "console.h"
#include "mxu_litex.h"

static void show(void) { print(irq_pending() >> MXU_INTERRUPT & 1 ? "1" : "0"); }

int main(void) {
  static const struct mxu_model model = {.pages = 1};
  irq_setmask(1 << MXU_INTERRUPT);
  mxu_ev_enable_write(1);
  mxu_litex.write(mxu_litex.context, MXU_REG_INTERRUPT_ENABLE, 1);
  show();
  mxu_start(&mxu_litex, &model);
  while (mxu_litex.read(mxu_litex.context, MXU_REG_BUSY)) continue;
  show();
  mxu_wait(&mxu_litex, 0);
  show();
  finish();
}
"""


@pytest.fixture(scope="module")
def example():
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(EXAMPLE)
        module = importlib.import_module("run")
        if advice := module.missing():
            pytest.skip(advice)
        yield module


@pytest.fixture(scope="module")
def prepared(example, tmp_path_factory):
    soc, expected = example.prepare(tmp_path_factory.mktemp("soc"))
    assert len(np.unique(expected)) == expected.size and np.allclose(expected.sum(axis=1), 1)
    return soc, expected.view(np.uint32).tolist()


def test_the_firmware_gets_the_model_devices_bits(example, prepared):
    soc, expected = prepared
    assert example.scores_in(soc.run(MAIN)) == expected


def test_without_cleaning_the_core_finds_no_program(prepared):
    printed = prepared[0].run(MAIN, "-DWITHOUT_CLEAN")
    assert re.findall(r"\d+", printed) == [f"{Status.HALTED:d}", f"{Cause.ILLEGAL_INSTRUCTION:d}"]


def test_without_invalidating_the_first_scores_are_read_again(example, prepared):
    soc, expected = prepared
    assert example.scores_in(soc.run(MAIN, "-DWITHOUT_INVALIDATE")) == expected[:1] * len(expected)


def test_a_halt_interrupts_the_cpu_until_it_is_waited_for(prepared, tmp_path):
    (tmp_path / "interrupt.c").write_text(INTERRUPT)
    assert prepared[0].run(tmp_path / "interrupt.c") == "010"


def test_the_manual_gives_the_drivers_cycles(prepared):
    measured = re.findall(r"(?m)^(.*): ([\d.]+)$", prepared[0].run(EXAMPLE / "firmware/measure.c"))
    page = (ROOT / "docs/use/integration.md").read_text()
    given = re.findall(r"(?m)^\| (\w[^|]*) \| `[^|]*` \| ([\d.]+) \|$", page)
    assert given and [what for what, _ in measured] == [what for what, _ in given]
    for (what, cycles), (_, figure) in zip(measured, given, strict=True):
        assert float(cycles) == pytest.approx(float(figure), rel=0.15), what  # Compilers differ.


@pytest.mark.parametrize("level", ["-O0", "-O2", "-O3", "-Os"])
def test_the_driver_links_with_no_library_for_a_cpu_with_no_fpu(level, example, tmp_path):
    write_driver(tmp_path)
    cpu, alone = ["-march=rv32im", "-mabi=ilp32"], ["-ffreestanding", "-nostdlib", "-e", "mxu_load"]
    command = ["riscv64-unknown-elf-gcc", *STRICT_C99, *cpu, level, *alone, "mxu_driver.c"]
    subprocess.run(command, cwd=tmp_path, check=True, timeout=600)


def test_a_missing_compiler_is_named(example, tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    command = [sys.executable, EXAMPLE / "run.py"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=300)
    (line,) = done.stderr.splitlines()
    assert done.returncode == 1 and line.endswith("apt-get install gcc-riscv64-unknown-elf")
    assert not list(tmp_path.iterdir())
