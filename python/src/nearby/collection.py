"""The operations on one collection. Each is written once, for both kinds of client."""

import time
from collections import Counter
from collections.abc import Iterable, Sequence
from datetime import datetime
from typing import Any, Unpack, cast

from . import _answers, _bulk, _delivery, _merge, _retry, _values
from . import _pb as pb
from ._plan import Awaited, Blocking, Page, Plan, T, listing, operation
from ._routers import Routers
from ._values import Duration, Id, Place
from .errors import BulkError, Error, Failure, InvalidError, stops_bulk
from .model import CollectionInfo, Counts, Hits, Object, Outcome, Written
from .query import (
    Consistency,
    Earth,
    Query,
    Search,
    consistency_number,
    earth_number,
    fill_query,
    search_request,
)
from .writes import (
    Changes,
    Delete,
    DeleteOptions,
    Encoded,
    Put,
    PutOptions,
    Update,
    UpdateOptions,
    Write,
)

# How many go into one call, which has the timeout to itself.
_OBJECTS_MAX = 2000
_SEARCHES_MAX = 1000


class _Collection:
    def __init__(self, name: str, transport: Any, routers: Routers, timeout: float) -> None:
        self.name = name
        self._transport = transport
        self._routers = routers
        self._timeout = timeout

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.name!r})"

    @operation
    def put(
        self, id: Id, point: Place, attributes: Changes | None = None, **options: Unpack[PutOptions]
    ) -> Plan[Written]:
        """Creates or moves an object.

        `attributes` replace the stored ones; without them, those stay. `ttl` (seconds) expires the
        object, `persist` removes its expiry, and with neither that stays. `only_if` is "absent" or
        "present". A write with a `request_id` takes effect once, however often it is made within a
        day. One whose `observed_at` is older than the object's last is ignored.
        """
        return self._write(Put(id, point, attributes, **options))

    @operation
    def update(
        self, id: Id, attributes: Changes | None = None, **options: Unpack[UpdateOptions]
    ) -> Plan[Written]:
        """Sets attributes, and removes those given as `None`, without moving the object."""
        return self._write(Update(id, attributes, **options))

    @operation
    def delete(self, id: Id, **options: Unpack[DeleteOptions]) -> Plan[Written]:
        return self._write(Delete(id, **options))

    @operation
    def write_many(self, writes: Iterable[Write]) -> Plan[list[Written | Error]]:
        """Gives a result or an error for each write.

        Each is atomic, the whole is not, and those to one object apply in order. Each 10,000 writes
        or 2 MiB have the timeout to themselves.
        """
        results = []
        for batch in _delivery.batches(_bulk.encode(self.name, writes, None)):
            results += yield from self._deliver(batch)
        return results

    @operation
    def put_many(
        self, rows: Iterable[_bulk.Row], *, ttl: Duration | None = None
    ) -> Plan[Counter[Outcome]]:
        """Puts rows of `(id, lat, lon)`, `(id, lat, lon, attributes)` or `Put`, in batches.

        A bad row does not stop the others, but a cluster that takes no writes does. Either ends in
        a `BulkError`. `ttl` applies to each row that has no expiry options of its own.
        """
        return self._put_many(rows, ttl)

    @operation
    def put_frame(
        self,
        frame: _bulk.Frame,
        *,
        id: str = "id",
        lat: str = "lat",
        lon: str = "lon",
        attributes: Sequence[str] | None = None,
        ttl: Duration | None = None,
    ) -> Plan[Counter[Outcome]]:
        """Puts each row of a DataFrame, as `put_many` does. By default, all other columns become
        attributes. Missing values are left out."""
        return self._put_many(_bulk.frame_rows(frame, id, lat, lon, attributes), ttl)

    @operation
    def get(self, id: Id, *, consistency: Consistency = "lease") -> Plan[Object | None]:
        request = pb.GetRequest(
            collection=self.name, id=_values.name(id), consistency=consistency_number(consistency)
        )
        start = time.monotonic()
        if joined := (yield from _merge.get(self._routers, self._timeout, request)):
            return cast(Object | None, joined[0])
        (answer,) = yield from self._read("Get", request, time.monotonic() - start)
        return _answers.object_(answer.object) if answer.HasField("object") else None

    @operation
    def get_many(
        self, ids: Iterable[Id], *, consistency: Consistency = "lease"
    ) -> Plan[list[Object | None]]:
        """Gives an object or `None` for each id, in order."""

        def request(names: list[str]) -> pb.GetManyRequest:
            asking = pb.GetManyRequest(consistency=consistency_number(consistency))
            for name in names:
                asking.keys.add(collection=self.name, id=name)
            return asking

        names = [_values.name(id) for id in ids]
        results = yield from self._read_each(
            "GetMany", names, _OBJECTS_MAX, request, _answers.got_each
        )
        return [_raised(result) for result in results]

    @operation
    def distance_m(
        self, a: Id, b: Id, *, earth: Earth = "sphere", consistency: Consistency = "lease"
    ) -> Plan[float]:
        """Measures between two objects, which must both exist."""
        request = pb.DistanceRequest(
            collection=self.name,
            from_id=_values.name(a),
            to_id=_values.name(b),
            earth=earth_number(earth),
            consistency=consistency_number(consistency),
        )
        (answer,) = yield from self._read("Distance", request)
        return float(answer.distance_m)

    @operation
    def search(self, **options: Unpack[Search]) -> Plan[Hits]:
        """Lists objects by distance, then by id.

        Distances are from `near`, or from the object `near_id` (which is left out), or else from
        the centre of `within`. `radius_m`, `within`, `where` and `max_age` narrow the search.
        """
        start, request = time.monotonic(), search_request(self.name, **options)
        if joined := (yield from _merge.search(self._routers, self._timeout, request)):
            return cast(Hits, joined[0])
        return _answers.hits((yield from self._read("Search", request, time.monotonic() - start)))

    @operation
    def search_many(self, searches: Iterable[Search]) -> Plan[list[Hits | Error]]:
        """Runs searches beside each other. Each is a dict of the options of `search`."""

        def request(asked: list[pb.SearchRequest]) -> pb.SearchManyRequest:
            return pb.SearchManyRequest(searches=asked)

        requests = [search_request(self.name, **options) for options in searches]
        return self._read_each("SearchMany", requests, _SEARCHES_MAX, request, _answers.found_each)

    @listing(Hits)
    def pages(self, **options: Unpack[Search]) -> Plan[Page]:
        """Goes through a search in pages of `limit` hits."""
        return self._pages(search_request(self.name, **options))

    @operation
    def count(self, **options: Unpack[Query]) -> Plan[int]:
        """The number of matches. For a partial count, use `tally`, which lists the gaps."""
        if options.get("partial"):
            raise InvalidError("use `tally`, which says what a partial count lacks", "partial")
        return (yield from self._tally(None, None, options)).total

    @operation
    def tally(
        self, *, grid: str | None = None, group_by: str | None = None, **options: Unpack[Query]
    ) -> Plan[Counts]:
        """Counts per cell of a grid such as "h3:8" (a heatmap), per attribute value, or both."""
        return self._tally(grid, group_by, options)

    @listing(Object)
    def scan(self, *, consistency: Consistency = "lease") -> Plan[Page]:
        """Lists every object, in no order. One that exists throughout is listed once."""
        number = consistency_number(consistency)
        return self._scan(
            pb.ScanRequest(collection=self.name, limit=_OBJECTS_MAX, consistency=number)
        )

    @operation
    def describe(self) -> Plan[CollectionInfo]:
        request = pb.DescribeCollectionRequest(collection=self.name)
        (info,) = yield from self._read("DescribeCollection", request)
        expires_at_ms = info.expires_at_ms if info.HasField("expires_at_ms") else None
        return CollectionInfo(info.objects, info.memory_bytes, expires_at_ms)

    @operation
    def drop(self) -> Plan[bool]:
        """Removes every object, and says whether there were any."""
        request = pb.DropCollectionRequest(collection=self.name)
        answer = yield from _retry.change(self._routers, self._timeout, "DropCollection", request)
        return bool(answer.existed)

    @operation
    def expire(self, at: datetime | None) -> Plan[None]:
        """Sets or clears the time at which the whole collection is dropped."""
        at_ms = None if at is None else _values.time_ms(at, "at")
        request = pb.ExpireCollectionRequest(collection=self.name, expires_at_ms=at_ms)
        yield from _retry.change(self._routers, self._timeout, "ExpireCollection", request)

    def _write(self, write: Write) -> Plan[Written]:
        encoded = write._encode(self.name)
        joined = yield from _merge.write(self._routers, self._timeout, self.name, encoded)
        return _raised(joined or (yield from self._deliver([encoded]))[0])

    def _deliver(self, batch: list[Encoded | Error]) -> Plan[list[Written | Error]]:
        writes = [write for write in batch if not isinstance(write, Error)]
        results = yield from _delivery.deliver(self._routers, self._timeout, self.name, writes)
        if len(writes) == len(batch):
            return results
        sent = iter(results)
        return [write if isinstance(write, Error) else next(sent) for write in batch]

    def _put_many(self, rows: Iterable[Any], ttl: Duration | None) -> Plan[Counter[Outcome]]:
        outcomes: Counter[Outcome] = Counter()
        failures: list[Failure] = []
        for batch in _delivery.batches(_bulk.encode(self.name, rows, ttl)):
            results = enumerate((yield from self._deliver(batch)), len(failures) + outcomes.total())
            done, failed = [], []
            for row, result in results:
                if isinstance(result, Error):
                    failed.append(Failure(row, result))
                else:
                    done.append(result.outcome)
            outcomes.update(done)
            failures += failed
            if any(stops_bulk(failure.error) for failure in failed):
                break
        if failures:
            raise BulkError(failures, outcomes)
        return outcomes

    def _read(self, method: str, request: Any, spent: float = 0) -> Plan[list[Any]]:
        return _retry.read(self._routers, self._timeout - spent, method, request)

    def _read_each(
        self, method: str, questions: list[Any], size: int, *codec: Any
    ) -> Plan[list[Any]]:
        results = []
        for first in range(0, len(questions), size):
            some = questions[first : first + size]
            results += yield from _retry.read_each(
                self._routers, self._timeout, method, some, *codec
            )
        return results

    def _pages(self, request: pb.SearchRequest) -> Plan[Page]:
        hits = _answers.hits((yield from self._read("Search", request)))
        request.cursor = hits.next or ""
        return Page(
            [hits] if hits or hits.gaps else [], self._pages(request) if hits.next else None
        )

    def _tally(self, grid: str | None, group_by: str | None, options: Query) -> Plan[Counts]:
        request = pb.CountRequest(grid=grid, group_by=group_by)
        fill_query(request.query, self.name, **options)
        return _answers.counts((yield from self._read("Count", request)))

    def _scan(self, request: pb.ScanRequest) -> Plan[Page]:
        parts = yield from self._read("Scan", request)
        request.cursor = parts[-1].next
        objects = (_answers.object_(found) for part in parts for found in part.objects)
        return Page(objects, self._scan(request) if request.cursor else None)


class Collection(_Collection, Blocking):
    """A named set of objects. Get one from `Client.collection`."""


class AsyncCollection(_Collection, Awaited):
    """A `Collection` whose operations are awaited. `pages` and `scan` take `async for`."""


def _raised(result: T | Error) -> T:
    if isinstance(result, Error):
        raise result
    return result
