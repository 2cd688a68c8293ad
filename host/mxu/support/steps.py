"""Telling a contributor which step of CONTRIBUTING.md is still to do."""

from collections.abc import Container, Iterable


def require_each(members: Iterable[object], table: Container[object], step: str) -> None:
    """For the line after a table, so that a gap in it stops the import and not some later run."""
    if missing := ", ".join(str(member) for member in members if member not in table):
        raise NotImplementedError(f"{missing} is unfinished: {step}; see CONTRIBUTING.md")
