"""Matrices in files: .npy, .npz, .safetensors and CSV. docs/use/files.md is the reference."""

from mxu.files.read import as_path, file_of, is_text, load_matrix
from mxu.files.replace import check_apart, check_writable, replacing, write_together, writing
from mxu.files.write import check_output, save_arrays

__all__ = [
    "as_path",
    "check_apart",
    "check_output",
    "check_writable",
    "file_of",
    "is_text",
    "load_matrix",
    "replacing",
    "save_arrays",
    "write_together",
    "writing",
]
