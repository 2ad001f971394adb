"""What the cluster answers. Times that end in `_ms` count from the Unix epoch, by its clock."""

from collections.abc import Iterable
from enum import StrEnum
from typing import Any, NamedTuple

Value = str | int | float | bool
Attributes = dict[str, Value]


class Point(NamedTuple):
    """WGS84 degrees, latitude first."""

    lat: float
    lon: float

    @property
    def __geo_interface__(self) -> dict[str, Any]:
        return {"type": "Point", "coordinates": (self.lon, self.lat)}


class Object(NamedTuple):
    id: str
    lat: float
    lon: float
    attributes: Attributes
    written_at_ms: int
    observed_at_ms: int | None
    expires_at_ms: int | None
    score: float | None

    @property
    def point(self) -> Point:
        return Point(self.lat, self.lon)

    @property
    def __geo_interface__(self) -> dict[str, Any]:
        return _feature(self.id, self.point, dict(self.attributes))


class Hit(NamedTuple):
    id: str
    lat: float
    lon: float
    distance_m: float
    attributes: Attributes
    written_at_ms: int

    @property
    def point(self) -> Point:
        return Point(self.lat, self.lon)

    @property
    def __geo_interface__(self) -> dict[str, Any]:
        return _feature(self.id, self.point, {**self.attributes, "distance_m": self.distance_m})


class Gap(NamedTuple):
    """A shard that a partial answer lacks. No `cells` means too many to list: all of its own."""

    shard: int
    cells: list[str]
    cause: str


class Hits(list[Hit]):
    """Hits by distance, then by id. `next` is the next page's cursor, if the limit was reached."""

    def __init__(self, hits: Iterable[Hit], next: str | None, gaps: list[Gap]) -> None:
        super().__init__(hits)
        self.next = next
        self.gaps = gaps

    @property
    def __geo_interface__(self) -> dict[str, Any]:
        return {"type": "FeatureCollection", "features": [hit.__geo_interface__ for hit in self]}


class Bin(NamedTuple):
    """`group` is `None` for the objects that lack the attribute."""

    cell: str | None
    group: Value | None
    objects: int


class Counts(NamedTuple):
    """The bins that are not empty, by cell and then group."""

    total: int
    bins: list[Bin]
    gaps: list[Gap]


class Outcome(StrEnum):
    """What a write did. The last three changed nothing."""

    CREATED = "created"
    UPDATED = "updated"
    DELETED = "deleted"
    EXISTS = "exists"
    MISSING = "missing"
    OUTDATED = "outdated"


class Written(NamedTuple):
    """`previous` is where the object was when the write met it."""

    outcome: Outcome
    previous: Point | None


class CollectionInfo(NamedTuple):
    """`memory_bytes` is that of one replica."""

    objects: int
    memory_bytes: int
    expires_at_ms: int | None


def _feature(id: str, point: Point, properties: Attributes) -> dict[str, Any]:
    geometry = point.__geo_interface__
    return {"type": "Feature", "id": id, "geometry": geometry, "properties": properties}
