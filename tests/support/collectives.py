"""Random collectives, each checked against the golden model in every bit."""

import numpy as np
import pytest
from ml_dtypes import bfloat16

from mxu import golden
from mxu.devices.model.pod import ModelPod
from mxu.isa import Operation, verify_pod

NAMES = "all_reduce", "reduce_scatter", "all_gather", "all_to_all", "permute"


@pytest.fixture
def verified(monkeypatch):
    """A model pod runs its instructions in order, so only the verifier sees a missing wait."""

    def verify(pod, jobs):
        verify_pod(jobs[-1].code, pod.torus, pod.config, pod.memory.size // 2)

    monkeypatch.setattr(ModelPod, "_start", verify)


def check_random(pod, name, rng, longest=400):
    axes = tuple(map(int, rng.permutation(len(pod.shape))[: rng.integers(len(pod.shape)) + 1]))
    group = np.prod([pod.shape[n] for n in axes])
    blocks = [group] if name in ("reduce_scatter", "all_to_all") else []
    shape = pod.size, *blocks, int(longest ** rng.random() // max([1, *blocks])) + 1
    x = rng.standard_normal(shape) * 2.0 ** rng.integers(-12, 12, shape)
    x = x.astype(rng.choice([np.float32, bfloat16]))
    if name == "permute":
        sources, targets = rng.permutation(pod.size), rng.permutation(pod.size)
        pairs = list(zip(sources, targets, strict=True))[: rng.integers(pod.size) + 1]
        got, expected = pod.permute(x, pairs), golden.permute(x, pairs)
    else:
        operation = Operation(rng.choice([Operation.ADD] * 3 + [Operation.MIN, Operation.MAX]))
        more = [operation] if "reduce" in name else []
        got = getattr(pod, name)(x, axes, *more)
        expected = getattr(golden, name)(x, pod.shape, axes, *more)
    assert (got.shape, got.dtype) == (expected.shape, expected.dtype), (name, axes, shape)
    assert got.tobytes() == expected.tobytes(), (name, axes, shape)
