"""The boards. Each module here lists some in `BOARDS`, and is found by being here."""

import importlib
import pkgutil

from mxu import InputError
from mxu_fpga.board import Board


def all_boards() -> dict[str, Board]:
    modules = (
        importlib.import_module(f"{__name__}.{m.name}") for m in pkgutil.iter_modules(__path__)
    )
    return {board.name: board for module in modules for board in module.BOARDS}


def board_named(name: str) -> Board:
    boards = all_boards()
    if name not in boards:
        problem = f"no board is called {name!r}" if name else "no board was named"
        raise InputError(f"{problem}; choose one of {', '.join(boards)}")
    return boards[name]
