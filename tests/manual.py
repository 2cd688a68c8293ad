"""The files in examples/ as modules, and the manual's snippets as programs."""

import functools
import importlib.util
import re
import sys
from pathlib import Path

ROOT = Path(__file__).parent.parent


@functools.cache
def example(name):
    spec = importlib.util.spec_from_file_location(f"{name}_example", ROOT / f"examples/{name}.py")
    module = importlib.util.module_from_spec(spec)
    sys.modules[spec.name] = module
    spec.loader.exec_module(module)
    return module


def run_snippets(page):
    """Run a page's Python blocks one after another. Returns the names that they define."""
    names = {"__name__": "__main__"}
    for block in re.findall(r"```python\n(.*?)```", (ROOT / "docs" / page).read_text(), re.DOTALL):
        exec(compile(block, page, "exec"), names)
    return names
