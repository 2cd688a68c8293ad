"""Functional bins on the core's control, as `cover` statements that watch the ports of blocks."""

import re

from mxu.spec.isa.instructions import LOCAL_QUEUES
from mxu.spec.isa.registers import Cause
from mxu.spec.isa.sizes import ACCUMULATOR_SPACING
from mxu_hw.unit.ports import Activity

_AT_THE_GATE = {name: f"activity[{field.offset}]" for name, field in Activity.as_shape()}
_QUEUES = [queue.name.lower() for queue in LOCAL_QUEUES]
# The measured core has none. tests/sim/test_pod.py brings these about.
_NEED_LINKS = Cause.LINK_DOWN, Cause.MISMATCH, Cause.NEIGHBOUR_HALTED


def _buffer(kind):
    return {
        f"{kind}_full": "incoming_valid && !incoming_ready",
        f"{kind}_empty": "outgoing_ready && !outgoing_valid",
        f"{kind}_in_and_out": "incoming_valid && incoming_ready"
        " && outgoing_valid && outgoing_ready",
    }


def _waited(cycles):
    """A row is admitted after just this many cycles of waiting for its accumulator."""
    hazard = _AT_THE_GATE["hazard"]
    earlier = [f"$past({hazard}, {n})" for n in range(1, cycles + 1)]
    return " && ".join([_AT_THE_GATE["admitted"], *earlier, f"!$past({hazard}, {cycles + 1})"])


# For the modules that match each pattern: bins, which count only out of reset.
_BINS = {
    r"mxu_(block_ram_)?fifo_\w+": _buffer("fifo"),
    r"mxu_skid_\w+": _buffer("skid_buffer"),
    "mxu_bare_unit": {
        "row_waits_for_weights": _AT_THE_GATE["lacks_weights"],
        "result_queue_full": _AT_THE_GATE["lacks_room"],
        **{
            f"hazard_at_distance_{ACCUMULATOR_SPACING - n}": _waited(n)
            for n in range(1, ACCUMULATOR_SPACING)
        },
    },
    "mxu_queues": {
        **{
            f"{name}_queue_full": f"dispatch_offered[{n}] && !dispatch_room[{n}]"
            for n, name in enumerate(_QUEUES)
        },
        **{f"{name}_queue_empty": f"{name}_jobs_ready && !{name}_jobs_valid" for name in _QUEUES},
        **{f"matmul_waits_for_{name}": f"matrix_waits[{n}]" for n, name in enumerate(_QUEUES)},
    },
    "mxu_registers": {
        f"halt_{cause.name.lower()}": f"halted && cause == {cause:d}"
        for cause in Cause
        if cause and cause not in _NEED_LINKS
    },
}
# And what must be under way as a reset comes.
_RESETS = {
    "mxu_bare_unit": {"reset_with_rows_in_the_array": "!idle"},
    "mxu_core_unit": {
        "reset_in_a_read": "memory_r_valid",
        "reset_in_a_write": "memory_w_valid",
        "reset_in_a_program": "busy",
    },
}
CONTROL_BINS = {name for table in (_BINS, _RESETS) for bins in table.values() for name in bins}


def with_bins(verilog):
    """The statements go on each `endmodule` line, so that no other line moves."""

    def add(module):
        covers = [
            f"{name}: cover property (@(posedge clk) {when.format(condition)});"
            for table, when in [(_BINS, "!rst && {}"), (_RESETS, "rst && $past(!rst && {})")]
            for pattern, bins in table.items()
            if re.fullmatch(pattern, module["name"])
            for name, condition in bins.items()
        ]
        return " ".join([module["text"], *covers, "endmodule"])

    return re.sub(r"(?ms)^(?P<text>module (?P<name>\w+).*?)^endmodule", add, verilog)
