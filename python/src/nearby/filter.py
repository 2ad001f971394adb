"""Builds filters from values, so that no caller has to quote text.

    (attr("status") == "free") & (attr("seats") >= 4)

A comparison with an attribute that the object lacks is false, `!=` too.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import NoReturn

from . import _values
from .errors import InvalidError
from .model import Value


@dataclass(frozen=True, slots=True)
class Filter:
    """Combine filters with `&`, `|` and `~`. `str` gives the text that is sent."""

    _text: str
    _joiner: str = ""

    def __and__(self, other: "Filter") -> "Filter":
        return self._join("and", other)

    def __or__(self, other: "Filter") -> "Filter":
        return self._join("or", other)

    def __invert__(self) -> "Filter":
        return Filter(f"not {self._operand('not')}")

    def __bool__(self) -> NoReturn:
        raise TypeError("combine filters with &, | and ~, and put each comparison in brackets")

    def __str__(self) -> str:
        return self._text

    def _join(self, joiner: str, other: object) -> "Filter":
        if not isinstance(other, Filter):
            raise TypeError(f"{other!r} is not a filter; put each comparison in brackets")
        return Filter(f"{self._operand(joiner)} {joiner} {other._operand(joiner)}", joiner)

    def _operand(self, of: str) -> str:
        """A chain of one operator gets no brackets, since the cluster limits their depth."""
        return self._text if self._joiner in ("", of) else f"({self._text})"


class Attr:
    """The attribute that a condition is about."""

    def __init__(self, name: str) -> None:
        self._name = name
        self._quoted = '"' + name.replace('"', '""') + '"'

    def __eq__(self, value: Value) -> Filter:  # type: ignore[override]
        return self._compare("=", value)

    def __ne__(self, value: Value) -> Filter:  # type: ignore[override]
        return self._compare("!=", value)

    def __lt__(self, value: Value) -> Filter:
        return self._compare("<", value)

    def __le__(self, value: Value) -> Filter:
        return self._compare("<=", value)

    def __gt__(self, value: Value) -> Filter:
        return self._compare(">", value)

    def __ge__(self, value: Value) -> Filter:
        return self._compare(">=", value)

    def is_in(self, values: Iterable[Value]) -> Filter:
        if isinstance(values, str):
            raise InvalidError(f"is_in takes a list of values, such as [{values!r}]", "filter")
        return Filter(f"{self._quoted} in ({', '.join(map(self._literal, values))})")

    def exists(self) -> Filter:
        return Filter(f"exists {self._quoted}")

    def _compare(self, comparison: str, value: Value) -> Filter:
        return Filter(f"{self._quoted} {comparison} {self._literal(value)}")

    def _literal(self, given: Value) -> str:
        value = _values.value(given, self._name)
        return (
            "'" + value.replace("'", "''") + "'" if isinstance(value, str) else str(value).lower()
        )


def attr(name: str) -> Attr:
    """Starts a condition, as in `attr("seats") >= 4`."""
    return Attr(name)
