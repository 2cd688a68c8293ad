"""Showing that no test could catch a mutant: by a proof, or failing that by a written argument."""

import re
import tomllib
from itertools import starmap
from pathlib import Path

from mxu import ToolError
from tests.evidence.mutants import SELECT
from tests.support.model_checker import PROVED, abc_script

# The two copies start from the Verilog's initial values, and all inputs are free, reset included.
# Memories and inner blocks are cut out: the copies read the same there, and must drive them alike.
# Initial values are turned into 0s and put back last, since yosys refuses one on a wire tied off.
_MITER = """
{plant}
hierarchy -top {module}; rename -enumerate t:$mem_v2
expose -evert {module}/t:$mem_v2 {module}/t:mxu_*; hierarchy -top {module}
pmuxtree; techmap; opt_expr; zinit -all; setattr -unset init; opt_clean; setundef -zero -undriven
rename {module} sound; copy sound mutated
cd sound; delete -input w:{select}; connect -nomap -nounset -set {select} 1'0; cd
cd mutated; delete -input w:{select}; connect -nomap -nounset -set {select} 1'1; cd
miter -equiv -flatten sound mutated miter; hierarchy -top miter
techmap; aigmap; opt_clean; setundef -zero -init; write_aiger -zinit miter.aig
"""
_SOLVE = abc_script(["read miter.aig", "scleanup", "dprove -r -T 5", "write_status status.txt"])


def proved(netlist, mutant):
    """Whether ABC proves that, whatever its inputs, the mutant's block behaves as it did."""

    def holds(module, plant):
        script = _MITER.format(plant=plant, module=module, select=SELECT) + _SOLVE
        try:
            folder = netlist.run(script, "proving")
        except ToolError:  # On a large miter, ABC may run out of stack. That proves nothing.
            return False
        return (folder / "status.txt").read_text().startswith(PROVED)

    return all(starmap(holds, netlist.commands(mutant, f"-ctrl {SELECT} 1 1").items()))


def argued(mutant):
    """The argument that equivalent.toml gives for it, if any."""
    entries = tomllib.loads(Path(__file__).with_name("equivalent.toml").read_text())
    return next(
        (e["why"] for e in entries.get("argument", []) if re.search(e["mutant"], str(mutant))), None
    )
