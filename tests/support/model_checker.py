"""Running ABC's model checkers, for the proofs and for telling which mutants are equivalent."""

# YoWASP has ABC only inside yosys, which calls it only to map gates. So yosys is given one gate to
# map, with a script that puts the gate aside, does our work, and hands the gate back.
_SCRIPT = """
design -reset
read_verilog <<END
module gate(input a, b, output y); assign y = a & b; endmodule
END
write_file solve.abc <<END
write_blif gate.blif
{commands}
read_blif gate.blif
END
simplemap; abc -script solve.abc
"""
PROVED, REFUTED = "snl_UNSAT", "snl_SAT"
"""How a file from ABC's `write_status` begins. An output that can be 1 is a refutation."""


def abc_script(commands):
    """yosys commands that run these of ABC's, in yosys's folder. The design is lost."""
    return _SCRIPT.format(commands="\n".join(commands))
