"""Pairing each row of activations with the command that it belongs to."""

from amaranth import Module, Mux, Signal
from amaranth.lib import data, stream
from amaranth.lib.wiring import In, Out

from mxu import Config
from mxu._isa.instructions import Finish, Start
from mxu_hw.arithmetic.formats import Bf16, lanes
from mxu_hw.block import Block
from mxu_hw.ram import address_width
from mxu_hw.unit.ports import Command, packets
from mxu_hw.unit.ticket import Action, ticket


def row(config: Config) -> data.StructLayout:
    """A row of activations, with all that is needed to admit it and to finish it."""
    return data.StructLayout(
        {
            "activations": lanes(Bf16, config.rows),
            "ticket": ticket(config),
            "action": Action,
            "ends_packet": 1,
            "retires_weights": 1,
        }
    )


class Decoder(Block):
    """Passes activations straight through as `rows`, one a cycle, with no gap between commands.

    `busy` is high while it holds a command. The error outputs pulse.
    """

    def __init__(self, config: Config) -> None:
        self.config = config
        super().__init__(
            {
                "commands": In(packets(Command)),
                "activations": In(packets(lanes(Bf16, config.rows))),
                "rows": Out(stream.Signature(row(config))),
                "busy": Out(1),
                "bad_command": Out(1),
                "bad_address": Out(1),
            }
        )

    def build(self, m: Module) -> None:
        depth = self.config.accumulator_depth

        # A skid buffer, so that `commands.ready` does not depend on this cycle's activations.
        waiting = Signal()
        parked = Signal(self.commands.payload.shape(), reset_less=True)
        upcoming = Signal(self.commands.payload.shape())
        m.d.comb += [
            self.commands.ready.eq(~waiting),
            upcoming.eq(Mux(waiting, parked, self.commands.payload)),
        ]
        with m.If(~waiting):
            m.d.sync += parked.eq(self.commands.payload)

        active = Signal()
        current = Signal(self.commands.payload.shape(), reset_less=True)
        address = Signal(address_width(depth), reset_less=True)
        past_end = Signal(reset_less=True)
        last_row = self.activations.payload.last
        row_leaves = self.rows.valid & self.rows.ready
        with m.If(~active | row_leaves & last_row):
            m.d.sync += [
                active.eq(waiting | self.commands.valid),
                waiting.eq(0),
                current.eq(upcoming),
                address.eq(upcoming.data.address),
                past_end.eq(upcoming.data.address >= depth),
            ]
        with m.Else():
            m.d.sync += waiting.eq(waiting | self.commands.valid)
            with m.If(row_leaves):
                m.d.sync += [
                    address.eq(address + 1),
                    past_end.eq(past_end | (address == depth - 1)),
                ]

        command = current.data
        reads = command.start == Start.ACCUMULATOR
        writes = command.finish == Finish.ACCUMULATOR
        emits = (command.finish == Finish.FP32) | (command.finish == Finish.BF16)
        adds_initial = command.start == Start.INITIAL
        known = (reads | adds_initial | (command.start == Start.NOTHING)) & (writes | emits)
        out = self.rows.payload
        m.d.comb += [
            self.rows.valid.eq(active & self.activations.valid),
            self.activations.ready.eq(active & self.rows.ready),
            out.activations.eq(self.activations.payload.data),
            out.ticket.address.eq(address),
            out.ticket.add_stored.eq(reads & ~past_end),
            out.ticket.add_initial.eq(adds_initial),
            out.ticket.to_bf16.eq(command.finish == Finish.BF16),
            out.ticket.last.eq(last_row & current.last),
            out.action.store.eq(writes & ~past_end),
            out.action.emit.eq(emits),
            out.ends_packet.eq(last_row),
            out.retires_weights.eq(last_row & ~command.hold_weights),
            self.busy.eq(active),
            self.bad_command.eq(active & (~known | command.reserved.any())),
            self.bad_address.eq(active & past_end & (reads | writes)),
        ]
