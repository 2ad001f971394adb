"""Reads the router's messages into the model."""

from collections.abc import Iterable
from itertools import chain, groupby
from typing import Any

from google.protobuf import struct_pb2

from . import _packed, _values, errors
from . import _pb as pb
from .errors import Error
from .model import Bin, Counts, Gap, Hits, Object, Value, Written

_ERRORS: dict[str, type[Error]] = {
    "invalid": errors.InvalidError,
    "not_found": errors.NotFoundError,
    "conflict": errors.ConflictError,
    "unauthenticated": errors.UnauthenticatedError,
    "forbidden": errors.ForbiddenError,
    "overloaded": errors.OverloadedError,
    "full": errors.FullError,
    "unavailable": errors.UnavailableError,
}
_KINDS = {
    kind.number: kind.name.removeprefix("ERROR_KIND_").lower()
    for kind in pb.DESCRIPTOR.enum_types_by_name["ErrorKind"].values
}


def error_of_kind(kind: str, message: str, field: str, retry_after_ms: int) -> Error:
    """A kind from a later release is taken as the one that promises the least."""
    return _ERRORS.get(kind, errors.OutcomeUnknownError)(message, field, retry_after_ms / 1000)


def error(given: pb.Error) -> Error:
    kind = _KINDS.get(given.kind, "")
    return error_of_kind(kind, given.message, given.field, given.retry_after_ms)


def results(response: pb.WriteResponse) -> list[Written | Error]:
    failed = (error(result.error) for result in response.results)
    return [written or next(failed) for written in _packed.results(response.packed_results)]


def hits(parts: list[pb.SearchResponse]) -> Hits:
    found = chain.from_iterable(_packed.hits(part.packed_hits) for part in parts)
    return Hits(found, parts[-1].next or None, _gaps(parts[-1].gaps))


def found_each(parts: list[pb.SearchManyResponse]) -> list[Hits | Error]:
    def found(own: list[pb.SearchManyResponse]) -> Hits | Error:
        failed = own[-1].HasField("error")
        return error(own[-1].error) if failed else hits([part.found for part in own])

    return [found(list(own)) for _, own in groupby(parts, lambda part: part.index)]


def got_each(parts: list[pb.GetManyResponse]) -> list[Object | Error | None]:
    def got(result: pb.GetResult) -> Object | Error | None:
        if result.HasField("object"):
            return object_(result.object)
        return error(result.error) if result.HasField("error") else None

    return [got(result) for part in parts for result in part.results]


def counts(parts: list[pb.CountResponse]) -> Counts:
    bins = [Bin(b.cell or None, value(b.group), b.count) for part in parts for b in part.bins]
    return Counts(parts[-1].total, bins, _gaps(parts[-1].gaps))


def object_(given: pb.Object) -> Object:
    point, has = given.point, given.HasField
    return Object(
        given.id,
        point.lat,
        point.lon,
        struct(given.attributes) if has("attributes") else {},
        given.written_at_ms,
        given.observed_at_ms if has("observed_at_ms") else None,
        given.expires_at_ms if has("expires_at_ms") else None,
        given.score if has("score") else None,
    )


def struct(given: struct_pb2.Struct) -> dict[str, Any]:
    fields = given.fields
    return {name: value(fields[name]) for name in sorted(fields)}


def value(given: struct_pb2.Value) -> Value | Any:
    match given.WhichOneof("kind"):
        case "string_value":
            return given.string_value
        case "number_value":
            return _values.number(given.number_value)
        case "bool_value":
            return given.bool_value
        case "struct_value":
            return struct(given.struct_value)
        case "list_value":
            return [value(item) for item in given.list_value.values]
        case _:
            return None


def _gaps(gaps: Iterable[pb.Gap]) -> list[Gap]:
    return [Gap(gap.shard, list(gap.cells), gap.cause) for gap in gaps]
