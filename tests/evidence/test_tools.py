"""The quick part of `make mutate` and `make coverage`: their tools can tell good from bad."""

import subprocess

import pytest

from mxu import Config
from mxu.spec.sdram import SDRAM_32MB
from mxu_hw.array.arrays import make_array
from mxu_hw.core.axi import AxiCore
from mxu_hw.memory.controllers import sdram_controller
from mxu_sim.tools import toolchain
from mxu_sim.tools.verilator import verilog_of
from tests.evidence import equivalence
from tests.evidence.bins import CONTROL_BINS, with_bins
from tests.evidence.blocks import Arrays
from tests.evidence.exhaustive import check_products, some_bf16
from tests.evidence.gates import Field
from tests.evidence.mutants import SELECT, Mutant, Netlist
from tests.evidence.mutate import summary
from tests.evidence.parts import PARTS
from tests.support import memory_rig
from tests.support.cores import SMALL

# Only an invariant shows that `never` is 0: `twin` is always the opposite of `early`.
TWINS = """
module mxu_twins(input clk, a, b, output y);
  reg early = 0, twin = 1;
  always @(posedge clk) begin early <= a; twin <= !a; end
  wire never = early & twin;
  assign y = never ? b : early;
endmodule
"""


def test_the_check_of_every_product_catches_mutants_of_the_array():
    array = make_array(config := Config(1, 1, "ieee"))
    netlist = Netlist(verilog_of(array), array.module_name)
    mutants = [m for m in netlist.choose(1000, seed=1) if m.cell.startswith("ieee_pe")][:12]
    arrays, caught = Arrays(config, verilog=netlist.with_select(mutants)), []
    for number in range(len(mutants), -1, -1):
        arrays.gates.run(2, {Field(SELECT): number})
        try:
            check_products(arrays, some_bf16()[::10])
        except AssertionError:
            caught.append(number)
    assert 0 not in caught and len(caught) >= len(mutants) / 2 > 4


def test_mutants_may_be_chosen_from_some_blocks_alone():
    array = make_array(Config(1, 1, "ieee"))
    netlist = Netlist(verilog_of(array), array.module_name)
    theirs = [m for m in netlist.choose(1000, seed=1) if m.cell.startswith("ieee_pe")]
    assert netlist.choose(5, 1, ["ieee_pe"]) == theirs[:5] != netlist.choose(5, 1)


@pytest.mark.parametrize(("mode", "equivalent"), [("const0", True), ("const1", False)])
def test_only_an_equivalent_mutant_is_proved_so(mode, equivalent):
    netlist = Netlist(TWINS, "mxu_twins")
    mutant = Mutant("twins: never < and(early, twin)", "Y", 0, mode)
    assert netlist.commands(mutant)
    assert equivalence.proved(netlist, mutant) is equivalent


@pytest.mark.parametrize(
    ("caught", "survived", "enough"), [(291, 9, True), (290, 10, False), (249, 0, False)]
)
def test_equivalent_mutants_count_for_nothing(caught, survived, enough):
    verdicts = ["caught"] * caught + ["survived"] * survived + ["argued equivalent"] * 50
    assert summary([(verdict, "") for verdict in verdicts])[1] is enough


@pytest.mark.parametrize("part", PARTS)
def test_each_test_for_mutants_has_a_name_of_its_own(part):
    names = [check.name for check in PARTS[part].checks()]
    assert len(set(names)) == len(names) > (50 if part == "core" else 5)


def test_the_sdrams_tests_are_of_the_controller_that_gets_mutants():
    program = memory_rig.program_of(sdram_controller(SDRAM_32MB, 100e6, 32))
    with PARTS["sdram"].rig(program) as rig:
        rig.memory(core_reads=1)
        assert rig.cycles


def test_every_bin_watches_ports_that_exist(tmp_path):
    verilog = with_bins(verilog_of(AxiCore(SMALL)))
    assert all(f" {name}: cover" in verilog for name in CONTROL_BINS)
    (tmp_path / "design.v").write_text(verilog)
    tool = toolchain.require(toolchain.VERILATOR)
    command = [tool.path, "--lint-only", "--assert", "-Wno-lint", "-Wno-fatal", "design.v"]
    subprocess.run(command, cwd=tmp_path, env=tool.environment(), check=True, timeout=600)
