"""Liberty's Boolean expressions, as truth tables."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache
from itertools import accumulate
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mxu import InputError
from mxu.files.messages import quote

_TOKEN = re.compile(r"[\w.\[\]]+|[^\s\\]")
_MOST_VARIABLES, _MOST_DEPTH = 16, 100


@dataclass(frozen=True, eq=False)
class Function:
    """`table` has an axis for each of `variables`."""

    variables: tuple[str, ...]
    table: NDArray[np.bool_]

    @property
    def bits(self) -> int:
        """Bit n is the value when variable k is bit k of n."""
        return sum(1 << int(n) for n in np.flatnonzero(self.table.ravel(order="F")))

    @property
    def literal(self) -> tuple[str, bool] | None:
        """If it is one variable or its inverse: that variable, and its value that makes it true."""
        if len(self.variables) == 1 and self.table[0] != self.table[1]:
            return self.variables[0], bool(self.table[1])
        return None

    def follows(self, variable: str) -> "Function":
        """When a change of `variable` changes the value."""
        axis = self.variables.index(variable)
        return Function(self.variables, self.table ^ np.flip(self.table, axis))

    def chance(self, ones: Mapping[str, Any]) -> Any:
        """Of being true, given each variable's chance of being 1, or else a half."""
        chance = self.table[..., None].astype(float)
        for variable in self.variables:
            one = ones.get(variable, 0.5)
            chance = chance[0] * (1 - one) + chance[1] * one
        return chance


@cache
def function(text: str) -> Function:
    tokens = _TOKEN.findall(text)
    variables = tuple(sorted({token for token in tokens if re.match(r"[A-Za-z_]", token)}))
    wrong = InputError(f"{quote(text)} is no Boolean function")
    depths = accumulate((token == "(") - (token == ")") for token in tokens)
    if len(variables) > _MOST_VARIABLES or max(depths, default=0) > _MOST_DEPTH:
        raise wrong
    shape = (2,) * len(variables)
    values: dict[str, Any] = {"0": np.False_, "1": np.True_}
    values |= zip(variables, np.indices(shape).astype(bool), strict=True)
    tokens = ["end of text", *reversed(tokens)]

    def takes(*wanted: str) -> bool:
        if found := tokens[-1] in wanted:
            tokens.pop()
        return found

    def either() -> Any:
        value = both()
        while takes("+", "|"):
            value = value | both()
        return value

    def both() -> Any:
        value = differ()
        while takes("*", "&") or tokens[-1] in (*values, "(", "!"):  # A space also means "and".
            value = value & differ()
        return value

    def differ() -> Any:
        value = factor()
        while takes("^"):
            value = value ^ factor()
        return value

    def factor() -> Any:
        if takes("!"):
            return ~factor()
        if tokens[-1] in values:
            value = values[tokens.pop()]
        elif takes("("):
            value = either()
            if not takes(")"):
                raise wrong
        else:
            raise wrong
        while takes("'"):
            value = ~value
        return value

    table = either()
    if len(tokens) > 1:
        raise wrong
    return Function(variables, np.broadcast_to(table, shape))
