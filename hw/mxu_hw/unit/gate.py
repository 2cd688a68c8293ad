"""The only place where a row can wait. Once admitted, it flows to the end without stalling."""

from typing import Any

from amaranth import Module, Mux, Signal, Value
from amaranth.lib import stream
from amaranth.lib.wiring import In, Out, connect, flipped

from mxu import Config
from mxu_hw.arithmetic.formats import Bf16, Fp32, lanes
from mxu_hw.array.grid import slot
from mxu_hw.block import Block, add
from mxu_hw.unit.decoder import row
from mxu_hw.unit.hazard import HazardGuard
from mxu_hw.unit.ports import Activity, packets
from mxu_hw.unit.ticket import Action, ticket
from mxu_hw.unit.weights import WeightLoader


class Gate(Block):
    """Admits a row a cycle, once its weights, its C, its accumulator and its way out are ready.

    `slot`, `ticket` and `action` show a row in the cycle after its admission, and `addend` shows
    its C in the cycle of admission. Every `ready` is a function of registers alone.
    """

    latency = 2  # From `rows` to `slot`, for a row that does not wait.

    def __init__(self, config: Config, spacing: int) -> None:
        self.config, self.spacing = config, spacing
        super().__init__(
            {
                "rows": In(stream.Signature(row(config))),
                "weights": In(packets(lanes(Bf16, config.cols))),
                "initial": In(packets(lanes(Fp32, config.cols))),
                "room": In(1),  # For one more row of results.
                "slot": Out(slot(config)),
                "addend": Out(lanes(Fp32, config.cols)),
                "ticket": Out(ticket(config)),
                "action": Out(Action),
                "busy": Out(1),
                "activity": Out(Activity),
                "bad_weights_last": Out(1),
                "bad_initial_last": Out(1),
            }
        )

    def build(self, m: Module) -> None:
        loader = add(m, "loader", WeightLoader(self.config))
        guard = add(m, "guard", HazardGuard(len(self.ticket.address), self.spacing))
        connect(m, flipped(self.weights), loader.weights)

        admit = Signal()
        have_row, held = _hold(m, "row", self.rows, admit)
        have_c, c = _hold(m, "c", self.initial, admit & held.ticket.add_initial)
        m.d.comb += admit.eq(
            have_row
            & loader.available
            & (have_c | ~held.ticket.add_initial)
            & ~guard.blocked
            & (self.room | ~held.action.emit)
        )

        m.d.comb += [
            guard.arriving.eq(self.rows.ready),
            guard.arriving_address.eq(self.rows.payload.ticket.address),
            guard.arriving_reads.eq(self.rows.payload.ticket.add_stored),
            guard.gate_address.eq(held.ticket.address),
            guard.gate_writes.eq(have_row & held.action.store),
            loader.retire.eq(admit & held.retires_weights),
            self.addend.eq(c.data),
            self.busy.eq(have_row),
            self.bad_weights_last.eq(loader.bad_last),
            self.bad_initial_last.eq(admit & held.ticket.add_initial & (c.last ^ held.ends_packet)),
        ]

        m.d.sync += [
            self.activity.admitted.eq(admit),
            self.activity.closed.eq(admit & held.ticket.last),
            self.activity.lacks_weights.eq(have_row & ~loader.available),
            self.activity.hazard.eq(have_row & guard.blocked),
            self.activity.lacks_room.eq(have_row & held.action.emit & ~self.room),
        ]

        entering = Signal(slot(self.config), reset_less=True)
        m.d.comb += self.slot.eq(entering)
        m.d.sync += [
            entering.swap.eq(loader.swap),
            entering.load.eq(loader.load),
            entering.weights.eq(loader.row),
            self.ticket.eq(held.ticket),
            self.action.eq(Mux(admit, held.action, 0)),
        ]
        # NaN times zero is NaN, so a short tile's padding must zero the activations as well.
        for k in range(self.config.rows):
            m.d.sync += entering.activations[k].eq(Mux(loader.live[k], held.activations[k], 0))


def _hold(m: Module, name: str, source: stream.Interface, used: Value) -> tuple[Signal, Any]:
    """Keep one beat of `source` until it is `used`. Returns whether there is one, and the beat."""
    full = Signal(name=f"have_{name}")
    beat = Signal(source.payload.shape(), name=name, reset_less=True)
    m.d.comb += source.ready.eq(~full | used)
    with m.If(source.ready):
        m.d.sync += [full.eq(source.valid), beat.eq(source.payload)]
    return full, beat
