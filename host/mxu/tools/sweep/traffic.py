"""Telling which operand each load was for, from what first reads it in the scratchpad."""

from collections import Counter

from mxu.spec.isa.instructions import Load, Matmul
from mxu.spec.isa.walk import Step

OPERANDS = "a", "w", "c"


class OperandLoads:
    """Give it the steps of one program, in order.

    Attributes:
        loaded: The bytes that came from memory for each of the matrix unit's `OPERANDS`.
    """

    def __init__(self) -> None:
        self.loaded: Counter[str] = Counter()
        self._unread: Counter[tuple[int, int]] = Counter()  # Bytes, by where they start and end.

    def add(self, step: Step) -> None:
        if isinstance(i := step.instruction, Load):
            region = step.regions["scratchpad"]
            self._unread[region.start, region.end] += i.bytes_moved
        elif self._unread:
            for name, region in step.regions.items():
                if not (region.in_memory or region.written):
                    self._read(name if isinstance(i, Matmul) else None, region.start, region.end)

    def _read(self, operand: str | None, start: int, end: int) -> None:
        for place in [x for x in self._unread if x[0] < end and start < x[1]]:
            size = self._unread.pop(place)
            if operand:
                self.loaded[operand] += size
