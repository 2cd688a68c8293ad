"""The vector unit's arithmetic in plain numpy: the definition of every bit of its results."""

from mxu._vector.operations import apply, selected
from mxu._vector.timing import latency

__all__ = ["apply", "latency", "selected"]
