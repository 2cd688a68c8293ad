"""Working out many small results on any executor, and keeping each as soon as it arrives."""

import json
import queue
from collections.abc import Callable, Collection, Generator
from concurrent.futures import BrokenExecutor, Executor, Future
from contextlib import closing, suppress
from pathlib import Path
from typing import Any, NamedTuple

from mxu.files import replacing
from mxu.support.cache import cache_dir, digest, source_digest
from mxu.support.errors import MxuError, ToolError
from mxu.support.progress import counting

Result = dict[str, int] | str
"""Figures by name, or why there are none."""

_FORMAT = 1
_PATIENCE_SECONDS = 24 * 3600


class Task(NamedTuple):
    """`function(*arguments)`, which depends on `identity` and the source of `packages` alone."""

    function: Callable[..., dict[str, int]]
    arguments: tuple[Any, ...]
    identity: str
    packages: tuple[str, ...] = ("mxu",)

    @property
    def key(self) -> str:
        return digest([self.identity, *map(source_digest, self.packages)])


class Results(NamedTuple):
    by_key: dict[str, Result]
    cached: int


def complete(tasks: Collection[Task], executor: Executor | None) -> Results:
    """Only this process touches the cache, so workers need share no folder with it."""
    distinct = {task.key: task for task in tasks}
    results: dict[str, Result] = {k: kept for k in distinct if (kept := _recall(k)) is not None}
    cached, missing = len(results), {k: task for k, task in distinct.items() if k not in results}
    with (
        counting("sweeping", len(missing), "runs") as advance,
        closing(_as_completed(missing, executor, lambda: advance(0))) as finished,
    ):
        for key, result in finished:
            results[key] = result
            if not isinstance(result, str):  # A failure may not last.
                _keep(key, result)
            advance(1)
    return Results(results, cached)


def _as_completed(
    tasks: dict[str, Task], executor: Executor | None, tick: Callable[[], None]
) -> Generator[tuple[str, Result], None, None]:
    if executor is None:
        yield from ((key, _perform(key, task)) for key, task in tasks.items())
        return
    keys: dict[Future[Result], str] = {}
    done: queue.SimpleQueue[Future[Result]] = queue.SimpleQueue()
    try:
        for key, task in tasks.items():
            future = executor.submit(_perform, key, task)
            keys[future] = key
            future.add_done_callback(done.put)
        for _ in tasks:
            future = _next(done, tick)
            yield keys.pop(future), future.result()
    except BrokenExecutor:
        raise ToolError(
            "a worker died, perhaps for want of memory; run it again with fewer, and it resumes"
        ) from None
    finally:
        for future in keys:
            future.cancel()


def _next(done: "queue.SimpleQueue[Future[Result]]", tick: Callable[[], None]) -> Future[Result]:
    for _ in range(_PATIENCE_SECONDS):
        try:
            return done.get(timeout=1)
        except queue.Empty:
            tick()
    raise ToolError(f"no worker has finished anything for {_PATIENCE_SECONDS // 3600} hours")


def _perform(key: str, task: Task) -> Result:
    if task.key != key:
        raise ToolError("a worker has another version of mxu; install the same one everywhere")
    try:
        return task.function(*task.arguments)
    except MxuError as error:
        return str(error)
    except MemoryError:
        return "the worker ran out of memory"


def _file(key: str) -> Path:
    return cache_dir() / "sweep" / f"{key}.json"


def _recall(key: str) -> dict[str, int] | None:
    try:
        kept = json.loads(_file(key).read_bytes())
        return dict(kept["figures"]) if kept["version"] == _FORMAT else None
    except (OSError, ValueError, LookupError, TypeError):
        return None


def _keep(key: str, figures: dict[str, int]) -> None:
    path = _file(key)
    with suppress(OSError):  # Then it is only worked out again next time.
        path.parent.mkdir(parents=True, exist_ok=True)
        with replacing(path) as file:
            file.write(json.dumps({"version": _FORMAT, "figures": figures}).encode())
