"""The connection to a cluster, in a blocking and an asyncio form."""

import copy
from collections.abc import Sequence
from typing import Any, Generic, Self, TypeVar

from . import _answers, _retry, _values
from . import _pb as pb
from ._plan import Awaited, Blocking, Plan, operation
from ._routers import Routers
from ._values import Duration
from .collection import AsyncCollection, Collection
from .errors import InvalidError
from .transport import AsyncTransport, BlockingTransport, Tls

C = TypeVar("C", Collection, AsyncCollection)

# The longest that a router waits.
_TIMEOUT_MAX_S = 3600.0


class _Client(Generic[C]):
    _Collection: type[C]
    _Transport: Any

    def __init__(
        self,
        routers: str | Sequence[str] = "127.0.0.1:7420",
        *,
        token: str | None = None,
        tls: Tls | bool = False,
        timeout: Duration = 5,
    ) -> None:
        """Connects at the first call.

        `routers` lists `host:port` addresses, or has commas between them. `tls`, like an `https://`
        address, turns TLS on. `timeout` is the seconds that a call may take, retries included.
        """
        self._routers = Routers(routers, bool(tls))
        self._transport = self._Transport(token, tls if isinstance(tls, Tls) else Tls())
        self._timeout = _seconds(timeout)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self._routers.addresses})"

    def with_timeout(self, timeout: Duration) -> Self:
        """The same connection, with another timeout for each call. A write takes at most 30 s."""
        other = copy.copy(self)
        other._timeout = _seconds(timeout)
        return other

    def collection(self, name: str) -> C:
        """A collection needs no set-up, so this asks nothing of the cluster."""
        name = _values.name(name, "collection")
        return self._Collection(name, self._transport, self._routers, self._timeout)

    @operation
    def collections(self) -> Plan[list[str]]:
        """The names of all collections, in order."""
        request = pb.ListCollectionsRequest()
        parts = yield from _retry.read(self._routers, self._timeout, "ListCollections", request)
        return [name for part in parts for name in part.collections]

    @operation
    def status(self) -> Plan[dict[str, Any]]:
        """Nodes, shards, leaders, lag and sizes, as `nearby status --format json` prints them."""
        request = pb.StatusRequest()
        (answer,) = yield from _retry.read(self._routers, self._timeout, "Status", request)
        return _answers.struct(answer.status)


class Client(_Client[Collection], Blocking):
    """A blocking connection to a cluster. Threads may share one."""

    _Collection = Collection
    _Transport = BlockingTransport

    def close(self) -> None:
        self._transport.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class AsyncClient(_Client[AsyncCollection], Awaited):
    """A connection to a cluster for the tasks of one event loop."""

    _Collection = AsyncCollection
    _Transport = AsyncTransport

    async def close(self) -> None:
        await self._transport.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()


def _seconds(timeout: Duration) -> float:
    if (milliseconds := _values.duration_ms(timeout, "timeout")) == 0:
        raise InvalidError("it must be a millisecond or more", "timeout")
    return min(milliseconds / 1000, _TIMEOUT_MAX_S)
