"""Writing programs for the core, as Python objects or as text.

docs/instructions.md lists the instructions, and docs/assembly.md gives the text's syntax.
"""

from mxu._isa.assembly import assemble, disassemble
from mxu._isa.encoding import encode
from mxu._isa.instructions import (
    Address,
    Begin,
    End,
    Finish,
    Format,
    Instruction,
    Load,
    Loop,
    Matmul,
    Next,
    Operation,
    Set,
    Spread,
    Start,
    Store,
    Transpose,
    Vector,
    bank,
)
from mxu._isa.ordering import synchronize
from mxu._isa.registers import Cause
from mxu._isa.verifier import verify
from mxu._isa.walk import Halted

__all__ = [
    "Address",
    "Begin",
    "Cause",
    "End",
    "Finish",
    "Format",
    "Halted",
    "Instruction",
    "Load",
    "Loop",
    "Matmul",
    "Next",
    "Operation",
    "Set",
    "Spread",
    "Start",
    "Store",
    "Transpose",
    "Vector",
    "assemble",
    "bank",
    "disassemble",
    "encode",
    "synchronize",
    "verify",
]
