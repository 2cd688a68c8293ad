"""Real weights for the tests, from a small public sentence encoder."""

import functools
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from huggingface_hub import hf_hub_download, try_to_load_from_cache
from safetensors import safe_open

MODEL = "sentence-transformers/all-MiniLM-L6-v2"
FILE = "model.safetensors"
DOWNLOAD_SECONDS = 120


def minilm_path() -> Path:
    """The model's weights, downloaded on first use. Skips the test if the download fails."""
    if not isinstance(try_to_load_from_cache(MODEL, FILE), str) and (failure := _download()):
        pytest.skip(f"could not download {MODEL}: {failure}")
    return Path(hf_hub_download(MODEL, FILE, local_files_only=True))


def minilm_operands() -> tuple[np.ndarray, np.ndarray]:
    """128 word embeddings (128 x 384) and the first feed-forward layer's weights (384 x 1536)."""
    with safe_open(minilm_path(), "numpy") as tensors:
        a = tensors.get_slice("embeddings.word_embeddings.weight")[2000:2128]
        w = tensors.get_tensor("encoder.layer.0.intermediate.dense.weight").T
    return a, w


@functools.cache
def _download() -> str | None:
    """Try once; return why it failed, if it did. A child process can be held to a deadline."""
    script = f"from huggingface_hub import hf_hub_download; hf_hub_download({MODEL!r}, {FILE!r})"
    try:
        child = subprocess.run(
            [sys.executable, "-c", script], capture_output=True, text=True, timeout=DOWNLOAD_SECONDS
        )
    except subprocess.TimeoutExpired:
        return f"not finished after {DOWNLOAD_SECONDS} s"
    if child.returncode == 0:
        return None
    return child.stderr.strip().rpartition("\n")[2] or f"exit status {child.returncode}"
