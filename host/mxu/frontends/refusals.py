"""What the front ends share: refusing operators, and saying where the user's code has them."""

from collections.abc import Iterable
from pathlib import Path
from types import ModuleType
from typing import NamedTuple

from mxu.files.messages import printable
from mxu.support.errors import InputError


class Unsupported(Exception):
    """This use of an operator cannot go on the device. The message says why, in a few words."""


class Refusal(NamedTuple):
    """One use of an operator that the device lacks.

    Attributes:
        place: The user's line or node, if it is known.
        obstacle: Why the host cannot run it either, if it cannot.
    """

    use: str
    place: str
    obstacle: str = ""


def refuse(refusals: Iterable[Refusal], advice: str = "") -> None:
    """Raise one error for all of a model's unsupported operators, if any."""
    uses: dict[str, list[Refusal]] = {}
    for refusal in refusals:
        uses.setdefault(refusal.use, []).append(refusal)
    if not uses:
        return
    listed, host_would_do = [], True
    for use, found in uses.items():
        _, place, obstacle = max(found, key=lambda refusal: bool(refusal.obstacle))
        count = f"{len(found)} uses" if len(found) > 1 else ""
        where = ", ".join(filter(None, [place, count]))
        notes = "; ".join(filter(None, [where, obstacle and f"nor on the host, as {obstacle}"]))
        listed.append(f"{use} ({notes})" if notes else use)
        host_would_do &= not obstacle
    fix = "allow_host=True or --allow-host runs such operators on the host" if host_would_do else ""
    line = "; ".join(filter(None, [", ".join(listed), fix, advice]))
    raise InputError(f"not supported on the device: {printable(line)}")


def users_line(frames: Iterable[tuple[str, str]], framework: ModuleType) -> str:
    """Of files and lines, the innermost first, the first that is the user's own if any is."""
    ours = Path(__file__).parents[1], Path(str(framework.__file__)).parent
    places = [(Path(file), line) for file, line in frames]
    places = [place for place in places if not any(map(place[0].is_relative_to, ours))]
    places.sort(key=lambda place: "site-packages" in place[0].parts)
    return f"{places[0][0].name}:{places[0][1]}" if places else ""
