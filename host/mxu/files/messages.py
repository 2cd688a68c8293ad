"""Keeping every message about a file to one short line that names it."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from mxu.support.errors import InputError


def about(path: Path, text: str) -> str:
    """`text` after the file's name, with line breaks and terminal controls escaped."""
    return printable(f"{shorten(str(path), 200)}: {text}")


def printable(text: str) -> str:
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def quote(text: str, limit: int = 60) -> str:
    """A name or value from a file, which may be of any length."""
    return f"'{shorten(text, limit)}'"


def shorten(text: str, limit: int) -> str:
    """Cut out the middle, since names and paths differ at both ends."""
    return text if len(text) <= limit else f"{text[: limit // 2]}...{text[-(limit // 2) :]}"


def first_few(texts: Sequence[str], most: int) -> str:
    """With commas between them, and "..." for any more."""
    return ", ".join([*texts[:most], "..."] if len(texts) > most else texts)


@contextmanager
def naming(path: Path, verb: str) -> Iterator[None]:
    """Make whatever goes wrong inside an InputError that starts with the file's name."""
    try:
        yield
    except InputError as error:
        raise InputError(about(path, str(error))) from None
    except OSError as error:
        raise InputError(about(path, f"cannot {verb} it: {error.strerror or error}")) from None
    except MemoryError:
        raise InputError(about(path, f"not enough memory to {verb} it")) from None


@contextmanager
def parsing(kind: str) -> Iterator[None]:
    """Run a library's parser. On damaged input these raise nearly any type of exception."""
    try:
        yield
    except (InputError, MemoryError, PermissionError):
        raise
    except Exception:
        raise InputError(f"truncated, corrupt or not {kind} file") from None
