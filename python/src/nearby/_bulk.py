"""Encodes the rows of bulk puts. A row that cannot be encoded becomes its error."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, Protocol

from . import _packed
from ._values import Duration, Id, duration_ms
from .errors import Error, InvalidError
from .writes import Changes, Delete, Encoded, Put, Update

Row = tuple[Id, float, float] | tuple[Id, float, float, Changes | None] | Put


class Frame(Protocol):
    """A pandas or polars DataFrame."""

    @property
    def columns(self) -> Any: ...
    def __getitem__(self, column: str, /) -> Any: ...


def encode(collection: str, rows: Iterable[Any], ttl: Duration | None) -> Iterator[Encoded | Error]:
    ttl_ms = None if ttl is None else duration_ms(ttl, "ttl")
    options, put = _packed.put_options(ttl_ms, False, 0), _packed.put
    for row in rows:
        try:
            if isinstance(row, tuple | list) and 3 <= len(row) <= 4:
                if len(row) == 4 and not isinstance(row[3], dict | Mapping | None):
                    raise InvalidError(f"{row[3]!r:.80} is not a dict", "attributes")
                yield put(options, *row)
            elif (
                ttl_ms is not None and isinstance(row, Put) and row.ttl is None and not row.persist
            ):
                yield replace(row, ttl=ttl)._encode(collection)
            elif isinstance(row, Put | Update | Delete):
                yield row._encode(collection)
            else:
                yield InvalidError(f"{row!r:.80} is not (id, lat, lon) or (id, lat, lon, dict)")
        except InvalidError as error:
            yield error.with_traceback(None)
        except UnicodeError as error:
            yield InvalidError(str(error))


def frame_rows(
    frame: Frame, id: str, lat: str, lon: str, attributes: Sequence[str] | None
) -> Iterable[Any]:
    names = list(frame.columns)
    if attributes is None:
        attributes = [name for name in names if name not in (id, lat, lon)]
    for name in (id, lat, lon, *attributes):
        if names.count(name) != 1:
            fault = "is repeated" if name in names else "is missing"
            raise InvalidError(f"column {name!r} {fault}; the columns are {names}", "frame")
    columns: list[Iterable[Any]] = [frame[name].to_list() for name in (id, lat, lon)]
    if attributes:
        values = zip(*(map(_present, frame[name].to_list()) for name in attributes), strict=True)
        columns.append(dict(zip(attributes, row, strict=True)) for row in values)
    return zip(*columns, strict=True)


def _present(value: Any) -> Any:
    """`None` for each way in which a frame marks a missing value: NaN, NaT and NA."""
    try:
        return None if value != value else value
    except TypeError:
        return None
    except ValueError:
        return value
