"""The options of searches and counts, and the requests that they become."""

import json
from collections.abc import Mapping, Sequence
from typing import Any, Literal, NamedTuple, TypedDict

from . import _pb as pb
from . import _values
from ._values import Duration, Geometry, Id, Place
from .errors import InvalidError
from .filter import Filter

Earth = Literal["sphere", "wgs84"]
Consistency = Literal["lease", "quorum", "stale"]


class Ring(NamedTuple):
    """Between two distances from the origin."""

    inner_m: float
    outer_m: float


class Box(NamedTuple):
    """Centred on the origin."""

    width_m: float
    height_m: float


class Viewport(NamedTuple):
    """In degrees. With `west` greater than `east`, it crosses the antimeridian."""

    west: float
    south: float
    east: float
    north: float


class Cells(NamedTuple):
    """Such as `h3:841fb47ffffffff`, `geohash:u09t` or `s2:47e66f`."""

    cells: Sequence[str]


class KRing(NamedTuple):
    """An H3 cell and those up to `k` steps from it."""

    cell: str
    k: int


Area = Ring | Box | Viewport | Cells | KRing | Geometry | Mapping[str, Any]


class Query(TypedDict, total=False):
    """Which objects a search or a count is about."""

    near: Place | None
    near_id: Id | None
    radius_m: float | None
    within: Area | None
    where: Filter | str | None
    max_age: Duration | None
    earth: Earth
    consistency: Consistency
    partial: bool


class Search(Query, total=False):
    """Without a `limit`, every match is listed."""

    limit: int | None
    farthest: bool
    cursor: str | None
    select: Sequence[str] | None


_REGIONS: dict[type, str] = {
    Ring: "ring",
    Box: "box",
    Viewport: "viewport",
    Cells: "cells",
    KRing: "k_ring",
}


def search_request(
    collection: str,
    *,
    limit: int | None = None,
    farthest: bool = False,
    cursor: str | None = None,
    select: Sequence[str] | None = None,
    **options: Any,
) -> pb.SearchRequest:
    if limit is not None and not 0 <= limit < 2**32:
        raise InvalidError(f"{limit} is not between 0 and {2**32 - 1}", "limit")
    request = pb.SearchRequest(limit=limit, cursor=cursor, packed=True)
    fill_query(request.query, collection, **options)
    if farthest:
        request.order = "ORDER_FARTHEST"  # type: ignore[assignment]
    if select is not None:
        request.select.SetInParent()
        request.select.attributes.extend(_listed(select))
    return request


def fill_query(
    query: pb.Query,
    collection: str,
    *,
    near: Place | None = None,
    near_id: Id | None = None,
    radius_m: float | None = None,
    within: Area | None = None,
    where: Filter | str | None = None,
    max_age: Duration | None = None,
    earth: Earth = "sphere",
    consistency: Consistency = "lease",
    partial: bool = False,
) -> None:
    if near is not None and near_id is not None:
        raise InvalidError("give `near` or `near_id`, not both", "near")
    if radius_m is not None and within is not None:
        raise InvalidError("give `radius_m` or `within`, not both", "within")
    query.collection = collection
    if near is not None:
        query.near.lat, query.near.lon = _values.lat_lon(near, "near")
    if near_id is not None:
        query.near_id = _values.name(near_id, "near_id")
    if radius_m is not None:
        query.radius_m = radius_m
    if within is not None:
        query.MergeFrom(pb.Query(**_region(within)))
    if where is not None:
        if not isinstance(where, Filter | str):
            raise InvalidError(f"{where!r} is not a filter or its text", "where")
        query.filter = str(where)
    if max_age is not None:
        query.max_age_ms = _values.duration_ms(max_age, "max_age")
    query.earth = earth_number(earth)
    query.consistency = consistency_number(consistency)
    query.partial = partial


def earth_number(earth: Earth) -> Any:
    return _values.choice(earth, ("sphere", "wgs84"), "earth")


def consistency_number(consistency: Consistency) -> Any:
    return _values.choice(consistency, ("lease", "quorum", "stale"), "consistency")


def _region(area: Any) -> dict[str, Any]:
    if isinstance(area, Cells):
        area = Cells(_listed(area.cells))
    if field := _REGIONS.get(type(area)):
        return {field: area._asdict()}
    shape = getattr(area, "__geo_interface__", area)
    if not isinstance(shape, Mapping):
        kinds = ", ".join(kind.__name__ for kind in _REGIONS)
        raise InvalidError(f"{area!r:.80} is not GeoJSON, a geometry, or one of {kinds}", "within")
    # A feature's properties may hold anything, and the router ignores them.
    return {"geojson": json.dumps(dict(shape), default=str)}


def _listed(names: Sequence[str]) -> Sequence[str]:
    return [names] if isinstance(names, str) else names
