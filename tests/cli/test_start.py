"""How the command starts."""

import ast
import signal
import subprocess
import sys
from importlib import resources

import pytest

from mxu_cli.parser import COMMANDS

COMMAND_MODULES = {f"mxu_cli.{name.replace('-', '_')}" for name in COMMANDS}

# Like numpy, this turns an interrupt during its import into another error.
INTERRUPTED = """
import signal, sys
class Finder:
    def find_spec(self, name, *_):
        if name == sys.argv[1]:
            try:
                signal.raise_signal(signal.SIGINT)
            except KeyboardInterrupt:
                raise ImportError(name)
sys.meta_path.insert(0, Finder())
from mxu_cli.main import main
sys.exit(main(["matmul", "a.npy", "w.npy"]))
"""
IMPORTS = """
import atexit, sys
before = set(sys.modules)
atexit.register(lambda: print(*set(sys.modules) - before))
from mxu_cli.main import main
main()
"""


def run(script, *arguments):
    command = [sys.executable, "-c", script, *arguments]
    return subprocess.run(command, capture_output=True, text=True, timeout=300)


@pytest.mark.parametrize("module", ["argparse", "numpy", "mxu_cli.options"])
def test_ctrl_c_during_an_import_gives_one_line(module):
    done = run(INTERRUPTED, module)
    assert (done.returncode, done.stderr) == (128 + signal.SIGINT, "mxu: error: interrupted\n")


def imported_by(line):
    """The modules that a command line imports, other than Python's own."""
    done = run(IMPORTS, *line.split())
    assert "Traceback" not in done.stderr
    modules = done.stdout.splitlines()[-1].split()
    return {name for name in modules if name.partition(".")[0] not in sys.stdlib_module_names}


@pytest.mark.parametrize("line", ["--help", "--version", "", "no-such-command"])
def test_with_no_command_only_the_parser_is_imported(line):
    assert imported_by(line) == {"mxu_cli", "mxu_cli.main", "mxu_cli.parser"}


def test_running_a_model_imports_no_other_command_and_no_hardware():
    modules = imported_by("run --help")
    assert modules & COMMAND_MODULES == {"mxu_cli.run"}
    assert not modules & {"amaranth", "cocotb", "numba", "jax", "onnx", "torch", "mxu_hw"}


def test_nothing_imports_a_command():
    for file in resources.files("mxu_cli").glob("*.py"):
        for node in ast.walk(ast.parse(file.read_text())):
            if isinstance(node, ast.ImportFrom):
                names = {node.module, *(f"{node.module}.{alias.name}" for alias in node.names)}
                assert not names & COMMAND_MODULES, file.name
