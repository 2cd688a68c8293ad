"""Timing work on a virtual board, and on its model. No operand or result crosses the link."""

from functools import partial

import mxu
from mxu.runtime.device import session_of
from mxu.runtime.model import compile_for
from mxu.tools.sweep.workloads import ProductPart, run_on_blanks
from tests.support.board_rig import switch_on

LAYERS = ["stem", "residual at 56", "residual at 7", "strided"]
LAYERS += ["attention", "feed-forward", "layer norm"]


def layer(name, device):
    from tests.support.layers import layer_and_input

    run_on_blanks(device, compile_for(mxu.load_torch(*layer_and_input(name), device), {}, {}))


WORKLOADS = {"product": ProductPart(256, 384, 384).run, **{x: partial(layer, x) for x in LAYERS}}


def on_board_and_model(board, work):
    """The stats of each."""
    with switch_on(board) as virtual, mxu.open(virtual.address) as device:
        if not isinstance(board.preset.memory, int):
            session_of(device).target.write = virtual.preload
        work(device)
        counted = device.stats
    with mxu.open(f"model:{board.name}", board.preset.config) as model:
        work(model)
        return counted, model.stats
