"""Chooses the router that calls go to, and knows the cluster's time.

One router, chosen at random, is used until it fails. It is asked the time before anything else, so
a write to a router that is down fails as not applied. Nothing is retried here.
"""

import math
import random
import time
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple
from urllib.parse import urlsplit

import grpc

from . import _answers
from . import _pb as pb
from ._plan import Call, Plan
from .errors import Error, InvalidError, OutcomeUnknownError, UnavailableError

# How long one of several routers has to answer, before the next is tried.
_DIAL_S = 2.0
# The least time between two changes of router, when every router may be as bad.
_CHANGE_S = 1.0
# How long a reading of the cluster's clock is relied on.
_CLOCK_S = 10.0


class Link(NamedTuple):
    """A router that has answered, with the cluster's clock and both of ours at that moment."""

    address: str
    cluster_ms: int
    monotonic: float
    wall: float

    def cluster_ms_at(self, monotonic: float) -> int:
        return self.cluster_ms + int((monotonic - self.monotonic) * 1000)

    def is_fresh(self) -> bool:
        """The monotonic clock stands still while a machine is suspended."""
        age = time.monotonic() - self.monotonic
        return age < _CLOCK_S and abs(time.time() - self.wall - age) < 0.5


class Routers:
    """Threads may race here: the worst outcome is one more reading of the clock."""

    def __init__(self, routers: str | Sequence[str], tls: bool) -> None:
        listed = routers.split(",") if isinstance(routers, str) else routers
        self.addresses = [_address(router.strip(), tls) for router in listed if router.strip()]
        if not self.addresses:
            raise InvalidError("give at least one address", "routers")
        self._first = random.randrange(len(self.addresses))
        self._changed = 0.0
        self._link: Link | None = None

    def send(
        self,
        method: str,
        request: Callable[[Link], Any],
        deadline: float,
        patience: float = math.inf,
    ) -> Plan[tuple[Link | None, list[Any] | Error]]:
        """The router asked and the parts of its answer, which may take `patience` seconds.

        A call that may have arrived but got no answer has an unknown outcome.
        """
        held = self._link
        link = held if held and held.is_fresh() else (yield from self._dial(deadline))
        if isinstance(link, Error):
            return None, link
        outcome = yield Call(
            link.address, method, request(link), min(deadline - time.monotonic(), patience)
        )
        if isinstance(outcome, list):
            return link, outcome
        if error := _given(outcome):
            return link, error
        if outcome.code() in (grpc.StatusCode.OUT_OF_RANGE, grpc.StatusCode.UNIMPLEMENTED):
            return link, InvalidError(outcome.details(), "request")
        self._leave(link)
        cause = f"the router at {link.address} gave no answer: {outcome.details()}"
        return link, OutcomeUnknownError(cause)

    def note(self, link: Link | None, error: Error) -> None:
        """Takes note of an error that this router gave, and that another might not."""
        is_cut_off = isinstance(error, UnavailableError | OutcomeUnknownError)
        if link and is_cut_off and time.monotonic() - self._changed > _CHANGE_S:
            self._leave(link)

    def _dial(self, deadline: float) -> Plan[Link | Error]:
        """Asks each router in turn."""
        errors, count, first = [], len(self.addresses), self._first
        for index in range(first, first + count):
            address, left = self.addresses[index % count], deadline - time.monotonic()
            patience = min(_DIAL_S, left / 2) if index + 1 < first + count else left
            outcome = yield Call(address, "Time", pb.TimeRequest(), patience)
            if isinstance(outcome, list):
                link = Link(address, outcome[0].now_ms, time.monotonic(), time.time())
                self._first, self._link = index % count, link
                return link
            errors.append(_given(outcome) or _unreached(address, outcome))
        refusal = next((e for e in errors if not isinstance(e, UnavailableError)), None)
        return refusal or UnavailableError("; ".join(error.message for error in errors))

    def _leave(self, link: Link) -> None:
        if self._link and self._link.address == link.address:
            self._link, self._changed = None, time.monotonic()
            self._first += 1


def _address(router: str, tls: bool) -> str:
    """Spells out `scheme://host:port`."""
    fault = "is not an address; write HOST:PORT, such as 127.0.0.1:7420"
    try:
        url = urlsplit(router if "://" in router else f"{'https' if tls else 'http'}://{router}")
        port = url.port or ("://" in router and {"http": 80, "https": 443}.get(url.scheme))
    except ValueError:
        raise InvalidError(f"{router!r} {fault}", "routers") from None
    if url.scheme not in ("http", "https"):
        fault = "has a scheme other than http and https"
    elif url.scheme == "http" and tls:
        fault = "is without TLS, but TLS was asked for"
    elif url.hostname and port and url.path in ("", "/") and "@" not in url.netloc:
        return f"{url.scheme}://{url.netloc}" + ("" if url.port else f":{port}")
    raise InvalidError(f"{router!r} {fault}", "routers")


def _given(failure: Any) -> Error | None:
    """The error that a router gave, or `None` if the failure is the transport's or a proxy's."""
    trailers = dict(tuple(failure.trailing_metadata() or ()))
    if "nearby-kind" not in trailers:
        return None
    field, wait_ms = trailers.get("nearby-field", ""), trailers.get("nearby-retry-after-ms", 0)
    message = failure.details().removeprefix(f"{field}: ")
    return _answers.error_of_kind(trailers["nearby-kind"], message, field, int(wait_ms))


def _unreached(address: str, failure: Any) -> Error:
    hint = "is this a router's gRPC port, and does it use TLS?"
    return UnavailableError(f"cannot reach the router at {address}: {failure.details()} ({hint})")
