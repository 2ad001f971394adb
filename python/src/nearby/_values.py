"""Turns the values that Python programs hold into the few that the cluster stores.

What cannot be carried exactly is refused, and never rounded or guessed at.
"""

import math
from collections.abc import Mapping
from datetime import date, datetime, timedelta
from decimal import Decimal
from numbers import Integral, Real
from typing import Any, Protocol
from uuid import UUID

from .errors import InvalidError
from .model import Value


class Geometry(Protocol):
    """A shapely geometry, a hit, or anything else that can describe itself as GeoJSON."""

    @property
    def __geo_interface__(self) -> Mapping[str, Any]: ...


Id = str | int | UUID
Place = tuple[float, float] | Geometry
Duration = float | timedelta

EXACT_MAX = 2**53


def name(given: object, field: str = "id") -> str:
    if isinstance(given, str):
        return given
    if isinstance(given, Integral | UUID):
        return str(given)
    raise InvalidError(f"{given!r} is not text, an integer or a UUID", field)


def lat_lon(place: Any, field: str) -> tuple[float, float]:
    """The router checks the range."""
    try:
        if type(place) is not tuple and hasattr(place, "__geo_interface__"):
            shape = place.__geo_interface__
            lon, lat, *_ = shape.get("geometry", shape)["coordinates"]
        elif isinstance(place, str | bytes):
            raise TypeError
        else:
            lat, lon = place
        return float(lat), float(lon)
    except (TypeError, ValueError, KeyError):
        raise InvalidError(f"{place!r:.80} is not a (lat, lon) pair or a point", field) from None


def value(given: Any, attribute: str) -> Value:
    if isinstance(given, str | bool):
        return given
    if isinstance(given, int | Integral):
        if abs(int(given)) <= EXACT_MAX:
            return int(given)
        fault = "which a 64-bit float cannot hold exactly; give it as text"
    elif isinstance(given, float | Real | Decimal):
        if math.isfinite(given):
            return float(given)
        fault = "not a finite number"
    elif isinstance(given, date):
        return given.isoformat()
    elif isinstance(given, UUID):
        return str(given)
    elif getattr(given, "dtype", None) == "bool" and given.ndim == 0:
        return bool(given)
    else:
        fault = "not text, a number or a bool"
    raise InvalidError(f"attribute {attribute!r} is {given!r:.80}, {fault}")


def number(stored: float) -> int | float:
    """Whole numbers come back as `int`."""
    return int(stored) if stored.is_integer() and abs(stored) <= EXACT_MAX else stored


def duration_ms(duration: Duration, field: str) -> int:
    seconds = duration.total_seconds() if isinstance(duration, timedelta) else duration
    if not (isinstance(seconds, Real) and 0 <= seconds < EXACT_MAX):
        raise InvalidError(f"{duration!r} is not a duration of 0 seconds or more", field)
    return round(seconds * 1000)


def time_ms(time: datetime, field: str) -> int:
    if not isinstance(time, datetime) or time.tzinfo is None or time.timestamp() < 0:
        raise InvalidError(f"{time!r} is not a datetime with a time zone, from 1970 on", field)
    return round(time.timestamp() * 1000)


def choice(given: object, options: tuple[str | None, ...], field: str) -> Any:
    """The number of an enum's value."""
    if given not in options:
        raise InvalidError(f"{given!r} is not one of {options}", field)
    return options.index(given)
