"""Writing programs for the core, as Python objects or as text.

docs/reference/instructions.md lists the instructions, and docs/reference/assembly.md
gives the text's syntax.
"""

from mxu.spec.isa.assembly import assemble, disassemble
from mxu.spec.isa.encoding import encode
from mxu.spec.isa.instructions import (
    Address,
    Begin,
    Element,
    End,
    Finish,
    Format,
    Get,
    Instruction,
    Load,
    Loop,
    Matmul,
    Next,
    Operation,
    Receive,
    Send,
    Set,
    Spread,
    Start,
    Store,
    Transpose,
    Vector,
    bank,
)
from mxu.spec.isa.lockstep import PodHalted
from mxu.spec.isa.ordering import synchronize
from mxu.spec.isa.registers import Cause
from mxu.spec.isa.verifier import verify, verify_pod
from mxu.spec.isa.walk import Halted

__all__ = [
    "Address",
    "Begin",
    "Cause",
    "Element",
    "End",
    "Finish",
    "Format",
    "Get",
    "Halted",
    "Instruction",
    "Load",
    "Loop",
    "Matmul",
    "Next",
    "Operation",
    "PodHalted",
    "Receive",
    "Send",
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
    "verify_pod",
]
