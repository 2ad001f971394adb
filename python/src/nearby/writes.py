"""The changes that a batch can carry, and their form on the wire."""

from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass
from datetime import datetime
from typing import Any, Literal, TypedDict

from . import _packed, _values
from . import _pb as pb
from ._values import Duration, Id, Place
from .errors import InvalidError
from .model import Value

Changes = Mapping[str, Value | None]
Condition = Literal["absent", "present"]
# A packed put, or any other write.
Encoded = bytes | pb.Write


class DeleteOptions(TypedDict, total=False):
    request_id: Id | None
    observed_at: datetime | None


class UpdateOptions(DeleteOptions, total=False):
    ttl: Duration | None
    persist: bool


class PutOptions(UpdateOptions, total=False):
    only_if: Condition | None


@dataclass(slots=True)
class _Write:
    id: Id
    _: KW_ONLY
    request_id: Id | None = None
    observed_at: datetime | None = None

    def _guards(self) -> dict[str, Any]:
        guards: dict[str, Any] = {}
        if self.request_id is not None:
            guards["request_id"] = _values.name(self.request_id, "request_id")
        if self.observed_at is not None:
            guards["observed_at_ms"] = _values.time_ms(self.observed_at, "observed_at")
        return guards


@dataclass(slots=True, kw_only=True)
class _Expiring(_Write):
    ttl: Duration | None = None
    persist: bool = False

    def _ttl_ms(self) -> int | None:
        if self.ttl is not None and self.persist:
            raise InvalidError("give `ttl` or `persist`, not both", "ttl")
        return None if self.ttl is None else _values.duration_ms(self.ttl, "ttl")


@dataclass(slots=True)
class Put(_Expiring):
    """See `Collection.put`."""

    point: Place
    attributes: Changes | None = None
    _: KW_ONLY
    only_if: Condition | None = None

    def _encode(self, collection: str) -> Encoded:
        condition = _values.choice(self.only_if, (None, "absent", "present"), "only_if")
        lat, lon = _values.lat_lon(self.point, "point")
        options = _packed.put_options(self._ttl_ms(), self.persist, condition, **self._guards())
        return _packed.put(options, self.id, lat, lon, self.attributes)


@dataclass(slots=True)
class Update(_Expiring):
    """See `Collection.update`."""

    attributes: Changes | None = None

    def _encode(self, collection: str) -> Encoded:
        update = pb.UpdateRequest(
            collection=collection,
            id=_values.name(self.id),
            ttl_ms=self._ttl_ms(),
            persist=self.persist,
            **self._guards(),
        )
        for name, value in (self.attributes or {}).items():
            update.attributes[name] = None if value is None else _values.value(value, name)
        return pb.Write(update=update)


@dataclass(slots=True)
class Delete(_Write):
    """See `Collection.delete`."""

    def _encode(self, collection: str) -> Encoded:
        id = _values.name(self.id)
        return pb.Write(delete=pb.DeleteRequest(collection=collection, id=id, **self._guards()))


Write = Put | Update | Delete
