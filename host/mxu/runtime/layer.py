"""What a report and its picture say of each layer."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from mxu.runtime.energy import Energy


@dataclass(frozen=True, kw_only=True)
class Layer:
    """One row of a `Report`: what one layer of a model cost.

    Attributes:
        name: From the ONNX node, the JAX scope or the PyTorch module.
        cycles: Its share of the run. Layers overlap, so a cycle goes to the one that has the array,
            or else to the one in the vector unit, loading or storing, in that order.
        macs: Useful multiply-accumulates.
        utilization: `macs` ÷ (rows × cols × `cycles`).
        bytes_moved: Loaded and stored.
        bytes_stored: The part of those that was stored.
        bytes_sent: To the other cores of a pod.
        limit: What it keeps busy for longest: "array", "vector", "memory" or "links".
        energy: Modelled from its `actions`.
        actions: How often it does each thing that an `EnergyTable` has a figure for.
    """

    name: str
    cycles: int
    macs: int
    utilization: float
    bytes_moved: int
    bytes_stored: int
    bytes_sent: int = 0
    limit: str
    energy: Energy
    actions: Mapping[str, int] = field(hash=False)
