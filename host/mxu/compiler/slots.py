"""Deciding which of a chain's values share room in the scratchpad, and in which bank."""

from collections.abc import Sequence
from dataclasses import dataclass

from mxu.compiler.chain import Chain, TileShape, Value, WindowLoad
from mxu.spec.isa.instructions import (
    REDUCTIONS,
)


@dataclass(eq=False)
class Slot:
    """Room for one value after another. The two sides are in different banks.

    Attributes:
        words: For each number.
        moved: It is loaded or stored, so it is double-buffered: the next tile has another copy.
    """

    side: int
    shape: TileShape
    words: int = 1
    moved: bool = False
    window: WindowLoad | None = None


def assign_slots(chain: Chain, sides: int) -> dict[Value, Slot]:
    """Put the two operands of a step on different sides, and reuse the slots of dead values."""
    slots: dict[Value, Slot] = {}
    loaded, stored = ({move.value for move in moves} for moves in (chain.loads, chain.stores))
    last_use = {x: n for n, step in enumerate(chain.steps) for x in (step.y, *step.operands)}
    last_use |= dict.fromkeys(stored, len(chain.steps))
    free: list[Slot] = []

    def side_of(x: Value) -> int | None:
        if x in slots:
            return slots[x].side
        return 0 if x is chain.product or x.window else None

    def settle(x: Value, dying: Sequence[Value] = ()) -> None:
        if side_of(x) is not None or x.shape is TileShape.IMMEDIATE:
            return
        rivals = [
            side_of(other)
            for step in chain.steps
            if x in step.operands and sides > 1
            for other in step.operands
            if other.shape in (TileShape.FULL, TileShape.PER_COL)
        ]
        spare = [slots[other] for other in dying if other.bf16 == x.bf16] + free
        if x.shape is not TileShape.FULL or x in loaded:  # Loads all come before any step.
            spare = []

        def cost(slot: Slot) -> tuple[int, bool, int]:
            taken = {s for s in slots.values() if s.side == slot.side and s.shape is TileShape.FULL}
            windows = 2 * len(chain.windows) if slot.side == 0 else 0
            return rivals.count(slot.side), slot not in spare, len(taken) + windows

        slots[x] = slot = min([*spare, Slot(0, x.shape), Slot(1, x.shape)], key=cost)
        slot.words = max(slot.words, x.words)
        slot.moved |= x in loaded or x in stored
        if slot in free:
            free.remove(slot)

    for n, step in enumerate(chain.steps):
        for x in step.operands:
            settle(x)
        held = (x for x in dict.fromkeys(step.operands) if x.shape is TileShape.FULL and x in slots)
        dying = [x for x in held if last_use[x] == n]
        settle(step.y, dying if step.operation not in (None, *REDUCTIONS) else [])
        free += (slots[x] for x in dying if slots[x] is not slots.get(step.y))
    for store in chain.stores:
        settle(store.value)
    return slots
