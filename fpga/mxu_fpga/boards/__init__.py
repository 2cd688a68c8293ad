"""The boards. Each module here lists some in `BOARDS`, and is found by being here."""

import importlib
import pkgutil

from mxu import ConfigError, InputError
from mxu.spec.boards import PRESETS
from mxu_fpga.board import Board

_FOLDER = "fpga/mxu_fpga/boards"


def all_boards() -> dict[str, Board]:
    boards: dict[str, Board] = {}
    files: dict[str, str] = {}
    for found in pkgutil.iter_modules(__path__):
        module = importlib.import_module(f"{__name__}.{found.name}")
        file = f"{_FOLDER}/{found.name}.py"
        if not isinstance(getattr(module, "BOARDS", None), tuple | list):
            raise ConfigError(f"{file} must list its boards in a tuple called BOARDS")
        for board in module.BOARDS:
            if board.name in boards:
                raise ConfigError(
                    f"{files[board.name]} and {file} both have the {board.name}; "
                    "give each Board a Preset of its own"
                )
            boards[board.name], files[board.name] = board, file
    return boards


def board_named(name: str) -> Board:
    boards = all_boards()
    if name in boards:
        return boards[name]
    if any(preset.name == name for preset in PRESETS):
        raise InputError(f"the {name} has no pins yet; add its Board to a BOARDS in {_FOLDER}/")
    problem = f"no board is called {name!r}" if name else "no board was named"
    raise InputError(f"{problem}; choose one of {', '.join(boards)}")
