"""The only place where a row can wait. Once admitted, it flows to the end without stalling."""

from typing import Any

from amaranth import Cat, Module, Mux, Signal, Value
from amaranth.lib import stream
from amaranth.lib.wiring import In, Out, connect, flipped

from mxu import Config
from mxu_hw.arithmetic.formats import Bf16, lanes
from mxu_hw.array.grid import slot
from mxu_hw.block import Block, add
from mxu_hw.delay import past
from mxu_hw.layout import pack
from mxu_hw.streams import fires
from mxu_hw.unit.decoder import decoded_command
from mxu_hw.unit.hazard import HazardGuard
from mxu_hw.unit.ports import Activity, Errors, packets
from mxu_hw.unit.tag import Action, tag
from mxu_hw.unit.weights import WeightLoader


class Gate(Block):
    """Admits a row of A a cycle, once its weights, C, accumulator and result's place are ready.

    All that is worked out a cycle ahead, and a row is accepted only if it is admitted there and
    then. So no row is ever held, and no register as wide as a row has an enable.

    `slot`, `tag` and `action` show a row in the cycle after its admission. `initial` carries
    only the `last` of each row of C. Its values belong in place `c_head` of `c_places`, and the
    tag says where to find them. A bit of `misuse` is high for each error, and the row goes on.
    """

    latency = 1  # From `activations` to `slot`.

    def __init__(self, config: Config, spacing: int, c_places: int) -> None:
        self.config, self.spacing = config, spacing
        super().__init__(
            {
                "decoded": In(stream.Signature(decoded_command(config))),
                "activations": In(packets(lanes(Bf16, config.rows))),
                "weights": In(packets(lanes(Bf16, config.cols))),
                "initial": In(stream.Signature(1)),
                "room": In(1),  # For one more row of results.
                "slot": Out(slot(config)),
                "tag": Out(tag(config, c_places)),
                "action": Out(Action),
                "c_head": Out(range(c_places)),
                "busy": Out(1),
                "activity": Out(Activity),
                "misuse": Out(Errors),
            }
        )

    def build(self, m: Module) -> None:
        loader = add(m, "loader", WeightLoader(self.config))
        guard = add(m, "guard", HazardGuard(len(self.tag.address), self.spacing))
        connect(m, flipped(self.weights), loader.weights)

        active, supplied, admit = self.busy, Signal(), Signal()
        last_row, take = self.activations.payload.last, self.decoded.ready
        m.d.comb += [
            self.activations.ready.eq(supplied & ~guard.blocked),
            admit.eq(fires(self.activations)),
            take.eq(~active | admit & last_row),
        ]
        current, upcoming = self._follow_commands(m, guard, admit)
        takes_c = admit & current.add_initial
        will_have_c, c_last, c_tail = self._count_c(m, takes_c)

        will_be_active = ~take | self.decoded.valid
        m.d.comb += loader.retire.eq(admit & last_row & ~current.hold_weights)
        m.d.sync += [
            active.eq(will_be_active),
            supplied.eq(
                will_be_active
                & loader.will_be_available
                & (will_have_c | ~upcoming.add_initial)
                & (self.room | ~upcoming.emits)
            ),
        ]

        waiting, had_room = active & self.activations.valid, past(m, "room", self.room)
        m.d.sync += [
            self.activity.admitted.eq(admit),
            self.activity.closed.eq(admit & last_row & current.last),
            self.activity.lacks_weights.eq(waiting & ~loader.available),
            self.activity.hazard.eq(waiting & guard.blocked),
            self.activity.lacks_room.eq(waiting & current.emits & ~had_room),
            self.misuse.command.eq(active & current.unknown),
            self.misuse.address.eq(active & current.past_end & (current.reads | current.writes)),
            self.misuse.weights_last.eq(loader.bad_last),
            self.misuse.initial_last.eq(takes_c & (c_last ^ last_row)),
            self.action.store.eq(admit & current.writes & ~current.past_end),
            self.action.emit.eq(admit & current.emits),
        ]

        issued = Signal(self.tag.shape(), reset_less=True)
        entering = Signal(slot(self.config), reset_less=True)
        m.d.comb += [self.tag.eq(issued), self.slot.eq(entering)]
        m.d.sync += [
            issued.address.eq(current.address),
            issued.c_place.eq(c_tail),
            issued.add_stored.eq(current.reads & ~current.past_end),
            issued.add_initial.eq(current.add_initial),
            issued.to_bf16.eq(current.to_bf16),
            issued.last.eq(last_row & current.last),
            entering.swap.eq(loader.swap),
            entering.load.eq(loader.load),
            entering.weights.eq(loader.row),
        ]
        # NaN times zero is NaN, so a short tile's padding must zero the activations as well.
        for k, activation in enumerate(self.activations.payload.data):
            m.d.sync += entering.activations[k].eq(Mux(loader.live[k], activation, 0))

    def _follow_commands(self, m: Module, guard: HazardGuard, admit: Value) -> tuple[Any, Any]:
        """The command for the row at the gate, with that row's address; and the next cycle's."""
        new, take = self.decoded.payload, self.decoded.ready
        current = Signal(new.shape(), reset_less=True)
        upcoming = Signal(new.shape())
        following = Signal(len(new.address), reset_less=True)
        at_end = current.address == self.config.accumulator_depth - 1
        m.d.comb += upcoming.eq(Mux(take, new, current))
        with m.If(take):
            m.d.sync += [current.eq(new), following.eq(new.address + 1)]
        with m.Elif(admit):
            m.d.sync += [
                current.address.eq(following),
                current.past_end.eq(current.past_end | at_end),
                following.eq(following + 1),
            ]

        row = guard.first.shape()
        m.d.comb += [
            guard.address.eq(current.address),
            guard.writes.eq(self.busy & current.writes & ~current.past_end),
            guard.admit.eq(admit),
            guard.first.eq(
                pack(row, address=new.address, reads=new.reads, chosen=fires(self.decoded))
            ),
            guard.following.eq(
                pack(row, address=following, reads=current.reads, chosen=admit & ~take)
            ),
        ]
        return current, upcoming

    def _count_c(self, m: Module, used: Value) -> tuple[Value, Value, Value]:
        """Let up to two rows of C come ahead of their activations.

        Returns whether one will be waiting in the next cycle, and the oldest's `last` and place.
        """
        one, two, arrives = Signal(name="one_c"), Signal(name="two_c"), fires(self.initial)
        will_have_one = two | arrives | one & ~used
        tail = Signal(len(self.c_head), name="c_tail")
        lasts = Signal(2, name="c_lasts", reset_less=True)
        m.d.comb += self.initial.ready.eq(~two)
        m.d.sync += [one.eq(will_have_one), two.eq(~used & (two | one & arrives))]
        with m.If(arrives):
            m.d.sync += [self.c_head.eq(self.c_head + 1), lasts.eq(Cat(self.initial.p, lasts[0]))]
        with m.If(used):
            m.d.sync += tail.eq(tail + 1)
        return will_have_one, Mux(two, lasts[1], lasts[0]), tail
