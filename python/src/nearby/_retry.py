"""Which errors are worth another try, how long to wait for it, and what to report in the end."""

import os
import random
import secrets
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from typing import Any, TypeVar

from ._plan import Plan
from ._routers import Link, Routers
from .errors import Error, OutcomeUnknownError, OverloadedError, UnavailableError

T = TypeVar("T")

PASSING = (UnavailableError, OverloadedError, OutcomeUnknownError)
# The longest that shards remember an attempt.
WRITE_TIMEOUT_MAX_S = 30.0
_PAUSE_FIRST_S = 0.004
# Short enough that a call goes through soon after an election.
_PAUSE_MAX_S = 0.2
# A try with less time could only replace the cause of the failure by a timeout.
_TRY_MIN_S = 0.02
_NOT_APPLIED, _UNKNOWN = "not applied: ", "outcome unknown: "


class Backoff:
    """Pauses that double, with jitter."""

    def __init__(self, timeout: float) -> None:
        self.deadline = time.monotonic() + timeout
        self._pause = _PAUSE_FIRST_S

    def is_over(self) -> bool:
        """If so, the last try was cut short, and the error before it says more."""
        return time.monotonic() > self.deadline - _TRY_MIN_S

    def wait(self, error: Error) -> Plan[bool]:
        """Waits for the next try, at least as long as the router asked. False if out of time."""
        pause = max(self._pause, error.retry_after) * random.uniform(1, 1.5)
        self._pause = min(self._pause * 2, _PAUSE_MAX_S)
        if pause + _TRY_MIN_S >= self.deadline - time.monotonic():
            return False
        yield pause
        return True


class _Sender:
    """Numbers this process's attempts."""

    def __init__(self) -> None:
        self.id = secrets.randbits(64)
        self.lock = threading.Lock()
        self.next = 0
        # A dict keeps its order, so the first key is the lowest.
        self.open: dict[int, None] = {}


_sender = _Sender()
if hasattr(os, "register_at_fork"):
    # Two processes with one id would take each other's writes for repeats.
    os.register_at_fork(after_in_child=lambda: _Sender.__init__(_sender))


@contextmanager
def attempt(request: Any, deadline: float) -> Iterator[Callable[[Link], Any]]:
    """Names a change for as long as it may be sent again. The first link gives it its deadline."""
    named = request.attempt
    with _sender.lock:
        sequence, _sender.next = _sender.next, _sender.next + 1
        _sender.open[sequence] = None
        named.sender, named.sequence = _sender.id, sequence
        named.done_below = next(iter(_sender.open))

    def through(link: Link) -> Any:
        named.deadline_ms = named.deadline_ms or link.cluster_ms_at(deadline)
        return request

    try:
        yield through
    finally:
        with _sender.lock:
            _sender.open.pop(sequence, None)


def read(routers: Routers, timeout: float, method: str, request: Any) -> Plan[list[Any]]:
    """Makes a call that changes nothing."""
    outcome, _ = yield from _persist(routers, Backoff(timeout), method, _always(request), True)
    if isinstance(outcome, Error):
        raise of_read(outcome)
    return outcome


def try_once(routers: Routers, timeout: float, method: str, request: Any) -> Plan[list[Any]]:
    """The parts of the answer, or none if the call failed."""
    _, outcome = yield from routers.send(method, _always(request), time.monotonic() + timeout)
    return outcome if isinstance(outcome, list) else []


def change(routers: Routers, timeout: float, method: str, request: Any) -> Plan[Any]:
    """Makes a change at most once: under an attempt if it takes one, or else by one sending."""
    backoff = Backoff(min(timeout, WRITE_TIMEOUT_MAX_S))
    is_guarded = hasattr(request, "attempt")
    naming = attempt(request, backoff.deadline) if is_guarded else nullcontext(_always(request))
    with naming as named:
        outcome, in_doubt = yield from _persist(routers, backoff, method, named, is_guarded)
    if isinstance(outcome, Error):
        raise of_write(outcome, in_doubt)
    return outcome[0]


def read_each(
    routers: Routers,
    timeout: float,
    method: str,
    questions: list[Any],
    request: Callable[[list[Any]], Any],
    answers: Callable[[list[Any]], list[T | Error]],
) -> Plan[list[T | Error]]:
    """Asks many questions in one call, and again those whose errors may pass."""
    backoff = Backoff(timeout)
    results: dict[int, T | Error] = {}
    asked = list(range(len(questions)))
    while True:
        asking = request([questions[at] for at in asked])
        link, outcome = yield from routers.send(method, _always(asking), backoff.deadline)
        got = answers(outcome) if isinstance(outcome, list) else [outcome for _ in asked]
        if isinstance(outcome, list) or not (results and backoff.is_over()):
            results.update(zip(asked, got, strict=True))
        passing = {at: r for at, r in zip(asked, got, strict=True) if isinstance(r, PASSING)}
        if passing:
            asked, setback = list(passing), max(passing.values(), key=lambda e: e.retry_after)
            routers.note(link, setback)
        if not (passing and (yield from backoff.wait(setback))):
            return [of_read(r) if isinstance(r, Error) else r for r in results.values()]


def of_read(error: Error) -> Error:
    return UnavailableError(error.message) if isinstance(error, OutcomeUnknownError) else error


def of_write(error: Error, in_doubt: bool) -> Error:
    """The last error of a write, given whether any sending of it may have been applied."""
    cause = error.message.removeprefix(_NOT_APPLIED).removeprefix(_UNKNOWN)
    if in_doubt:
        return OutcomeUnknownError(_UNKNOWN + cause)
    return UnavailableError(_NOT_APPLIED + cause) if isinstance(error, UnavailableError) else error


def _always(request: Any) -> Callable[[Link], Any]:
    return lambda _: request


def _persist(
    routers: Routers,
    backoff: Backoff,
    method: str,
    request: Callable[[Link], Any],
    may_repeat: bool,
) -> Plan[tuple[list[Any] | Error, bool]]:
    """The last outcome, and whether any sending may have taken effect unseen."""
    in_doubt, cause = False, None
    while True:
        link, outcome = yield from routers.send(method, request, backoff.deadline)
        if not isinstance(outcome, PASSING):
            return outcome, in_doubt
        routers.note(link, outcome)
        in_doubt |= isinstance(outcome, OutcomeUnknownError)
        cause = cause if cause and backoff.is_over() else outcome
        if (in_doubt and not may_repeat) or not (yield from backoff.wait(outcome)):
            return cause, in_doubt
