"""A model in a file. docs/reference/model-format.md is the reference, and a promise."""

from mxu.runtime.stored.description import Saved
from mxu.runtime.stored.file import is_stored, read, write

__all__ = ["Saved", "is_stored", "read", "write"]
