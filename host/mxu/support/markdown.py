"""Writing generated pages."""

import argparse
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path


def table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    head, *body = (f"| {' | '.join(map(str, row))} |" for row in [header, *rows])
    return "\n".join([head, "|---" * len(header) + "|", *body])


def rewrite(pages: Mapping[str, str]) -> None:
    """Put the pages, by their paths, below the folder that the command line gives."""
    parser = argparse.ArgumentParser(description=f"Rewrite {' and '.join(pages)}.")
    parser.add_argument("folder", type=Path)
    folder = parser.parse_args().folder
    if not folder.is_dir():
        parser.error(f"{folder} is not a folder")
    for name, page in pages.items():
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_text(page, encoding="utf-8")
