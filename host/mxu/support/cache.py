"""The user's cache: installed tools, and builds named by a hash of all that went into them."""

import atexit
import hashlib
import json
import os
import shutil
import stat
import tempfile
import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from functools import cache
from importlib import import_module
from pathlib import Path

import filelock
import platformdirs

from mxu.support.errors import ToolError
from mxu.support.progress import waiting

FINISHED = ".finished"
"""The file that a folder has once it is whole."""
_LOCK_SECONDS = 4 * 3600
_PROBE_BYTES = 1 << 27  # More than a failing tool frees when it deletes its unfinished output.
_temporary: dict[Path, Path] = {}  # By the folders of the cache that they stand in for.


def cache_dir() -> Path:
    """`MXU_CACHE_DIR` if set, else the platform's place, such as ~/.cache/mxu. May not exist."""
    chosen = os.environ.get("MXU_CACHE_DIR")
    return Path(chosen).expanduser().resolve() if chosen else platformdirs.user_cache_path("mxu")


def digest(parts: Iterable[str]) -> str:
    """A short name for exactly these texts in this order."""
    hashed = hashlib.sha256()
    for part in parts:
        hashed.update(hashlib.sha256(part.encode()).digest())
    return hashed.hexdigest()[:16]


@cache
def source_digest(package: str) -> str:
    """A name for a package's Python source. Unlike a version, it changes with every edit."""
    folder = Path(import_module(package).__path__[0])
    return digest(path.read_text("utf-8") for path in sorted(folder.rglob("*.py")))


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    """Keep other processes from working on `folder`, waiting for any that already are."""
    try:
        lock = _acquired(folder)
    except OSError as error:
        raise ToolError(f"cannot write to {folder.parent}: {error.strerror}") from None
    with lock:
        yield


def cached(kind: str, name: str, build: Callable[[Path], None]) -> Path:
    """The cache folder `kind/name`, which `build` fills unless all that it left there is intact.

    If the cache is full or cannot be written, it is a temporary folder that lasts as long as this
    process. A build that fails or is interrupted stays for its logs, and starts afresh next time.
    """
    folder = cache_dir() / kind / name
    if _is_intact(kept := _temporary.get(folder, folder)):
        return kept
    try:
        with _acquired(folder):
            if not _is_intact(folder):
                _build_unless_full(folder, build)
        return folder
    except OSError:
        spare = Path(tempfile.mkdtemp(prefix=f"mxu-{kind}-"))
    rebuild(spare, build)
    atexit.register(_remove_own, spare, os.getpid())
    _temporary[folder] = spare
    return spare


def keep_recent(kind: str, used: Path, count: int) -> None:
    """Mark a folder from `cached` as just used, and delete all but the `count` last of its kind."""
    with suppress(OSError):  # The cache may be read-only, or another process may be at it too.
        os.utime(used)
        folders = [path for path in (cache_dir() / kind).iterdir() if path.is_dir()]
        for folder in sorted(folders, key=lambda path: path.stat().st_mtime_ns)[:-count]:
            shutil.rmtree(folder)
            _lock_file(folder).unlink(missing_ok=True)


def rebuild(folder: Path, build: Callable[[Path], None]) -> None:
    """Empty `folder`, have `build` fill it, and note the files that it leaves at the top."""
    shutil.rmtree(folder, ignore_errors=True)
    folder.unlink(missing_ok=True)
    folder.mkdir()
    build(folder)
    files = {path.name: _fingerprint(path) for path in folder.iterdir() if path.is_file()}
    (folder / FINISHED).write_text(json.dumps(files))


def _build_unless_full(folder: Path, build: Callable[[Path], None]) -> None:
    """Raises `OSError` for want of room, though a tool may say so in any words or in none."""
    try:
        rebuild(folder, build)
    except (OSError, ToolError) as error:
        if isinstance(error, ToolError) and _has_room(folder):
            raise
        shutil.rmtree(folder, ignore_errors=True)
        raise OSError(f"cannot fill {folder}") from error


def _has_room(folder: Path) -> bool:
    """Found by trying, since a quota does not show in the free space."""
    try:
        with tempfile.TemporaryFile(dir=folder) as file:
            file.write(bytes(_PROBE_BYTES))
    except OSError:
        return False
    return True


def _is_intact(folder: Path) -> bool:
    try:
        files = dict(json.loads((folder / FINISHED).read_bytes()))
        return all(_fingerprint(folder / name) == was for name, was in files.items())
    except (OSError, ValueError, TypeError):
        return False


def _fingerprint(path: Path) -> list[int]:
    return [zlib.crc32(path.read_bytes()), path.stat().st_mode & stat.S_IXUSR]


def _remove_own(folder: Path, process: int) -> None:
    if process == os.getpid():  # A forked process leaves its parent's.
        shutil.rmtree(folder, ignore_errors=True)


def _lock_file(folder: Path) -> Path:
    return folder.with_name(f".{folder.name}.lock")


def _acquired(folder: Path) -> AbstractContextManager[object]:
    folder.parent.mkdir(parents=True, exist_ok=True)
    lock = filelock.FileLock(_lock_file(folder))
    with waiting(f"waiting for another process to finish with {folder}") as tick:
        for _ in range(_LOCK_SECONDS):
            try:
                return lock.acquire(timeout=1)
            except filelock.Timeout:
                tick()
    raise ToolError(f"another process has held {folder} for {_LOCK_SECONDS} s")
