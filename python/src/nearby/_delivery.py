"""Writes that are applied at most once, however often they are sent.

A batch goes under an attempt, which shards remember, so any router may be given it again. While any
write may have been applied, the batch must go again whole, and even a refusal is provisional. Once
none is in doubt, the refused ones go alone under a new attempt, since shards remember refusals.
"""

import math
from collections.abc import Callable, Iterable, Iterator
from itertools import groupby

from . import _answers, _packed, _retry
from . import _pb as pb
from ._plan import Plan
from ._routers import Routers
from .errors import ConflictError, Error, InvalidError, OutcomeUnknownError
from .model import Written
from .writes import Encoded

BATCH_MAX = 10_000
BATCH_BYTES_MAX = 2 << 20

Result = Written | Error


class Ledger:
    """What is known about each write of a batch, over all its sendings."""

    def __init__(self, writes: list[Encoded]) -> None:
        self._writes = writes
        self._results: list[Result] = []
        # The latest errors of the writes whose results may still change.
        self._open: dict[int, Error] = {}
        self._in_doubt: set[int] = set()
        self._sent: Iterable[int] = range(len(writes))

    def record(self, results: list[Result]) -> None:
        """Takes in a result for each write of the current sending."""
        if self._results:
            news = [(at, r) for at, r in zip(self._sent, results, strict=True) if at in self._open]
        else:
            self._results = results
            news = [(at, r) for at, r in enumerate(results) if type(r) is not Written]
        for at, result in news:
            self._results[at] = result
            if isinstance(result, Written) or _is_verdict(result):
                self._open.pop(at, None)
                self._in_doubt.discard(at)
                continue
            self._open[at] = result
            if isinstance(result, OutcomeUnknownError):
                self._in_doubt.add(at)

    def setback(self) -> Error | None:
        """Of the errors that another sending may mend, the one that asks for the longest wait."""
        passing = (error for error in self._open.values() if isinstance(error, _retry.PASSING))
        return max(passing, key=lambda error: error.retry_after, default=None)

    def regroup(self) -> list[Encoded] | None:
        """The writes to send under a new attempt, or `None` to repeat the last sending."""
        if self._in_doubt:
            return None
        # A write that a later one to its object has overtaken would now undo that.
        done = (at for at, result in enumerate(self._results) if isinstance(result, Written))
        last_done = {_id(self._writes[at]): at for at in done}
        self._open = {
            at: error
            for at, error in self._open.items()
            if isinstance(error, _retry.PASSING) and last_done.get(_id(self._writes[at]), -1) < at
        }
        self._sent = sorted(self._open)
        return [self._writes[at] for at in self._sent]

    def settled(self) -> Iterator[tuple[int, Result]]:
        """The results that no further sending can change."""
        return ((at, result) for at, result in enumerate(self._results) if at not in self._open)

    def finish(self) -> list[Result]:
        for at, error in self._open.items():
            self._results[at] = _retry.of_write(error, at in self._in_doubt)
        return self._results


def deliver(
    routers: Routers,
    timeout: float,
    collection: str,
    writes: list[Encoded],
    patience: float = math.inf,
    pausing: Callable[[Ledger], None] = lambda _: None,
) -> Plan[list[Result]]:
    """Sends a batch until every write has its answer or the time is up.

    The first sending may take `patience` seconds. `pausing` sees the ledger before each other one.
    """
    timeout = min(timeout, _retry.WRITE_TIMEOUT_MAX_S)
    backoff, ledger = _retry.Backoff(timeout), Ledger(writes)
    deadline = backoff.deadline
    # A router that is cut off from the nodes must leave time for another.
    patience = min(patience, timeout / 2 if len(routers.addresses) > 1 else timeout)
    while writes:
        with _retry.attempt(_request(collection, writes), deadline) as request:
            rest = None
            while rest is None:
                link, outcome = yield from routers.send("Write", request, deadline, patience)
                patience = timeout if link else patience
                if link is None and ledger.setback() and backoff.is_over():
                    return ledger.finish()
                if isinstance(outcome, Error):
                    ledger.record([outcome] * len(writes))
                else:
                    ledger.record(_answers.results(outcome[0]))
                if (setback := ledger.setback()) is None:
                    return ledger.finish()
                routers.note(link, setback)
                rest = ledger.regroup()
                pausing(ledger)
                if rest == [] or not (yield from backoff.wait(setback)):
                    return ledger.finish()
        writes = rest
    return []


def batches(writes: Iterable[Encoded | Error]) -> Iterator[list[Encoded | Error]]:
    """As many as fit in a request. Errors keep the places of writes that could not be encoded."""
    batch: list[Encoded | Error] = []
    used = 0
    for write in writes:
        more = len(write) if type(write) is bytes else size(write)
        used += more
        if used > BATCH_BYTES_MAX and batch:
            yield batch
            batch, used = [], more
        batch.append(write)
        if len(batch) == BATCH_MAX:
            yield batch
            batch, used = [], 0
    if batch:
        yield batch


def size(write: Encoded | Error) -> int:
    if isinstance(write, Error):
        return 0
    return len(write) if isinstance(write, bytes) else write.ByteSize()


def _request(collection: str, writes: list[Encoded]) -> pb.WriteRequest:
    request = pb.WriteRequest(packed=True)
    for kind, run in groupby(writes, type):
        if kind is bytes:
            request.writes.add(packed_puts=_packed.puts(collection, list(run)))  # type: ignore[arg-type]
        else:
            request.writes.extend(run)  # type: ignore[arg-type]
    return request


def _id(write: Encoded) -> bytes:
    if isinstance(write, bytes):
        return _packed.put_id(write)
    return _packed.raw_name(write.update.id or write.delete.id)


def _is_verdict(error: Error) -> bool:
    """Whether every sending gets this error. Two depend on the clock of the router asked."""
    is_timely = error.field not in ("observed_at", "attempt")
    return isinstance(error, InvalidError | ConflictError) and is_timely
