"""What the runner and a bench tell each other, through files in the run's folder."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from mxu import Config
from mxu.spec.operands import Operands

_SETTINGS, _TALLY = "settings.json", "tally.json"


@dataclass
class Tally:
    """What a bench has done so far."""

    compared: int = 0
    cycles: int = 0
    failures: list[str] = field(default_factory=list)
    product: tuple[int, int, int] | None = None
    """M, K and N of the product that was timed, with no stalls."""
    product_cycles: int = 0

    def save(self, folder: Path) -> None:
        (folder / "tally.partial").write_text(json.dumps(asdict(self)))
        (folder / "tally.partial").replace(folder / _TALLY)

    @classmethod
    def load(cls, folder: Path) -> "Tally":
        path = folder / _TALLY
        return cls(**json.loads(path.read_text())) if path.exists() else cls()


def save_settings(folder: Path, config: Config, seed: int, jobs: Sequence[Operands]) -> None:
    narrow = [job.bf16_result for job in jobs]
    settings = {"config": asdict(config), "seed": seed, "bf16_results": narrow}
    (folder / _SETTINGS).write_text(json.dumps(settings))
    for n, job in enumerate(jobs):
        matrices: dict[str, Any] = {"a": job.a, "w": job.w}
        if job.c is not None:
            matrices["c"] = job.c
        np.savez(folder / f"job{n}.npz", **matrices)


def load_settings(folder: Path) -> tuple[Config, int]:
    settings = json.loads((folder / _SETTINGS).read_text())
    return Config(**settings["config"]), settings["seed"]


def load_jobs(folder: Path) -> Iterator[Operands]:
    for n, narrow in enumerate(json.loads((folder / _SETTINGS).read_text())["bf16_results"]):
        with np.load(folder / f"job{n}.npz") as job:
            yield Operands(job["a"], job["w"], job.get("c"), narrow)
