"""Matrices in files: .npy, .npz, .safetensors and CSV. docs/files.md is the reference."""

from mxu._files._read import load_matrix
from mxu._files._write import check_output, check_writable, replacing, save_matrix

__all__ = ["check_output", "check_writable", "load_matrix", "replacing", "save_matrix"]
