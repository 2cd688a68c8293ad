"""Making and saving a matplotlib figure. Only these calls need the extra "plot"."""

from pathlib import Path
from typing import Any

from mxu.files import check_writable, writing
from mxu.support.extras import require

_FORMATS = ".png", ".svg", ".pdf"


def check_plot(path: Path) -> None:
    """Refuse now, before long work, a figure that could not be drawn or saved."""
    check_writable(path, _FORMATS)
    require("matplotlib.figure", "plot")


def new_figure(title: str, inches: tuple[float, float]) -> Any:
    figure = require("matplotlib.figure", "plot").Figure(inches, layout="constrained")
    figure.suptitle(title, parse_math=False)
    return figure


def save_figure(figure: Any, path: Path, dpi: int = 100) -> None:
    """In the format that the path's extension names."""
    with writing(path) as file:
        figure.savefig(file, format=path.suffix.lower()[1:], dpi=dpi)
