"""The syntax of a Liberty file: groups within groups, with attributes."""

import gzip
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from mxu import InputError
from mxu.files.messages import parsing, quote
from mxu.files.text import decode

MOST_BYTES = 1 << 29
_GZIP = b"\x1f\x8b"
_COMMENT = re.compile(r'("[^"]*+")|/\*.*?\*/|//[^\n]*+', re.DOTALL)
_STATEMENT = re.compile(
    r"""[\s;\\]*+ (?:
        (?P<close>\}) | (?P<name>[\w.]++) \s*+ (?:
            : \s*+ (?: "(?P<text>[^"]*+)" | (?P<word>[^;\n}]*+) )
          | \( (?P<arguments>(?: "[^"]*+" | [^")]++ )*+) \) \s*+ (?P<open>\{)?
    ))""",
    re.VERBOSE,
)


@dataclass
class Group:
    """`kind (name) { ... }`. Attributes are text; one with a list keeps its commas and quotes."""

    kind: str
    name: str
    attributes: dict[str, str] = field(default_factory=dict)
    groups: list["Group"] = field(default_factory=list)

    def each(self, *kinds: str) -> Iterator["Group"]:
        return (group for group in self.groups if group.kind in kinds)

    def says(self, attribute: str) -> bool:
        return self.attributes.get(attribute) == "true"


def items(text: str) -> list[str]:
    """The names or numbers of a list."""
    return re.findall(r'[^\s,"\\]+', text)


def read(path: Path) -> Group:
    """The file's `library` group. The file may be gzipped."""
    with path.open("rb") as file:
        if file.peek(len(_GZIP)).startswith(_GZIP):
            with parsing("a gzip"):
                data = gzip.GzipFile(fileobj=file).read(MOST_BYTES + 1)
        else:
            data = file.read(MOST_BYTES + 1)
    if len(data) > MOST_BYTES:
        raise InputError(f"the limit for a Liberty file is {MOST_BYTES >> 20} MiB")
    return parse(decode(data).replace("\r\n", "\n").replace("\r", "\n"))


def parse(text: str) -> Group:
    text = _COMMENT.sub(lambda found: found[1] or "\n" * found[0].count("\n"), text)
    if not re.match(r"\s*library\s*\(", text):
        raise InputError("is not a Liberty file: it does not begin with `library (`")
    stack, place = [Group("file", "")], 0
    while (len(stack) > 1 or not place) and (found := _STATEMENT.match(text, place)):
        place = found.end()
        close, name, quoted, word, arguments, opens = found.groups()
        if close:
            stack.pop()
        elif opens:
            stack[-1].groups.append(group := Group(name, ",".join(items(arguments))))
            stack.append(group)
        elif name == "include_file":
            raise InputError(f"includes {quote(arguments or '')}; paste that file in its place")
        else:
            stack[-1].attributes[name] = (quoted or word or arguments or "").strip()
    rest = text[place:].lstrip("; \t\n\\")
    ended = len(stack) == 1 and stack[0].groups
    if ended and not rest.strip():
        return stack[0].groups[0]
    if not ended and "}" not in rest:
        raise InputError("is cut short: its library never ends")
    line = text.count("\n", 0, len(text) - len(rest)) + 1
    where = f"line {line}: {quote(rest.splitlines()[0], 40)}"
    if ended:
        raise InputError(f"{where} comes after the }} that ends the library; a file holds one")
    raise InputError(f"{where} is not Liberty")
