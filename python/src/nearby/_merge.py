"""Makes one call of the small ones that asyncio tasks start together, since gRPC costs Python far
more for each call than for each item.

A shared call gets little time, so that one shard that is down holds up the others' callers only
briefly. A read that it leaves unanswered goes again alone.
"""

from functools import partial
from typing import Any

from . import _answers, _delivery, _retry
from . import _pb as pb
from ._plan import Join, Plan, Settle
from ._routers import Routers
from .errors import Error
from .writes import Encoded

_PATIENCE_S = 0.5
# These keep a shared call, and its answer, well within the limits of one.
_ITEM_BYTES_MAX = 4096
_HITS_MAX = 200


def write(routers: Routers, timeout: float, collection: str, item: Encoded) -> Plan[Any]:
    """The write's result, or `None` if it must go alone."""
    if _delivery.size(item) > _ITEM_BYTES_MAX:
        return None
    plan = partial(_write_together, routers, timeout, collection)
    return (yield Join(("Write", timeout, collection), item, plan))


def get(routers: Routers, timeout: float, item: pb.GetRequest) -> Plan[Any]:
    """A list of the answer alone, or `None` if the read must go alone."""
    plan = partial(_get_together, routers, timeout)
    return (yield Join(("Get", timeout, item.consistency), item, plan))


def search(routers: Routers, timeout: float, item: pb.SearchRequest) -> Plan[Any]:
    """As `get`. A partial search goes alone, since little time would give it needless gaps."""
    if not 0 < item.limit <= _HITS_MAX or item.query.partial or item.ByteSize() > _ITEM_BYTES_MAX:
        return None
    return (yield Join(("Search", timeout), item, partial(_search_together, routers, timeout)))


def _write_together(
    routers: Routers, timeout: float, collection: str, writes: list[Encoded], settle: Settle
) -> Plan[None]:
    def pausing(ledger: _delivery.Ledger) -> None:
        for at, result in ledger.settled():
            settle(at, result)

    patience = _patience(timeout)
    results = yield from _delivery.deliver(routers, timeout, collection, writes, patience, pausing)
    for at, result in enumerate(results):
        settle(at, result)


def _get_together(
    routers: Routers, timeout: float, gets: list[pb.GetRequest], settle: Settle
) -> Plan[None]:
    request = pb.GetManyRequest(consistency=gets[0].consistency)
    for get in gets:
        request.keys.add(collection=get.collection, id=get.id)
    parts = yield from _retry.try_once(routers, _patience(timeout), "GetMany", request)
    _settle_reads(_answers.got_each(parts), settle)


def _search_together(
    routers: Routers, timeout: float, searches: list[pb.SearchRequest], settle: Settle
) -> Plan[None]:
    request = pb.SearchManyRequest(searches=searches)
    parts = yield from _retry.try_once(routers, _patience(timeout), "SearchMany", request)
    _settle_reads(_answers.found_each(parts), settle)


def _settle_reads(answers: list[Any], settle: Settle) -> None:
    for at, answer in enumerate(answers):
        if not isinstance(answer, Error):
            settle(at, [answer])


def _patience(timeout: float) -> float:
    return min(_PATIENCE_S, timeout / 4)
