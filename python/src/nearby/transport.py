"""Carries out plans over gRPC, by blocking or under asyncio. All of the SDK's IO is here."""

import asyncio
import threading
import time
from collections.abc import AsyncIterator, Hashable, Iterator
from contextlib import closing
from dataclasses import dataclass
from typing import Any, TypeVar

import grpc
from google.protobuf.message_factory import GetMessageClass

from . import _pb as pb
from ._plan import Call, Join, Page, Plan
from .errors import InvalidError

T = TypeVar("T")

_JOINED_MAX = 256
_SERVICE = pb.DESCRIPTOR.services_by_name["Nearby"]
_OPTIONS: list[tuple[str, Any]] = [
    # A router that ignores a ping is left within 3 s, which is below the default timeout.
    ("grpc.keepalive_time_ms", 1000),
    ("grpc.keepalive_timeout_ms", 2000),
    ("grpc.http2.ping_timeout_ms", 2000),
    ("grpc.http2.max_pings_without_data", 0),
    ("grpc.initial_reconnect_backoff_ms", 100),
    ("grpc.max_reconnect_backoff_ms", 200),
    # The status of the largest cluster is the only message that comes near this.
    ("grpc.max_receive_message_length", 64 << 20),
    ("grpc.enable_retries", 0),
    ("grpc.enable_http_proxy", 0),
    ("grpc.use_local_subchannel_pool", 1),
    # A blocking call reads its own stream, and starts no thread for it.
    ("SingleThreadedUnaryStream", 1),
]


@dataclass(frozen=True)
class Tls:
    """How a router's certificate is checked: by default, by the public authorities and its host."""

    ca_pem: bytes | str | None = None
    server_name: str | None = None


class _Transport:
    """Opens a channel at its first call, so that a client may be made before a fork or a loop."""

    _grpc: Any

    def __init__(self, token: str | None, tls: Tls) -> None:
        token = (token or "").strip()
        if not (token.isascii() and token.isprintable()):
            raise InvalidError("it may hold only printable ASCII", "token")
        ca_pem = tls.ca_pem
        self._ca_pem = ca_pem.encode() if isinstance(ca_pem, str) else ca_pem
        if self._ca_pem is not None and b"BEGIN CERTIFICATE" not in self._ca_pem:
            raise InvalidError("`ca_pem` holds no PEM certificate; give the file's contents", "tls")
        self._server_name = tls.server_name
        self._metadata = (("authorization", f"Bearer {token}"),) if token else None
        self._channels: dict[str, Any] = {}
        self._methods: dict[tuple[str, str], tuple[Any, bool]] = {}
        self._lock = threading.Lock()

    def _start(self, call: Call) -> tuple[Any, bool]:
        """What gRPC returns for the call, and whether that is a stream."""
        method, streams = self._methods.get(call[:2]) or self._bind(call.address, call.method)
        return method(call.request, timeout=call.timeout, metadata=self._metadata), streams

    def _bind(self, address: str, name: str) -> tuple[Any, bool]:
        method = _SERVICE.methods_by_name[name]
        with self._lock:
            channel = self._channels.get(address) or self._open(address)
            self._channels[address] = channel
            bound = (channel.unary_stream if method.server_streaming else channel.unary_unary)(
                f"/{_SERVICE.full_name}/{name}",
                GetMessageClass(method.input_type).SerializeToString,
                GetMessageClass(method.output_type).FromString,
            )
            return self._methods.setdefault((address, name), (bound, method.server_streaming))

    def _open(self, address: str) -> Any:
        scheme, authority = address.split("://")
        target = f"dns:///{authority}"
        if scheme == "http":
            return self._grpc.insecure_channel(target, _OPTIONS)
        named = [("grpc.ssl_target_name_override", self._server_name)] if self._server_name else []
        credentials = grpc.ssl_channel_credentials(self._ca_pem)
        return self._grpc.secure_channel(target, credentials, _OPTIONS + named)

    def _take_channels(self) -> list[Any]:
        with self._lock:
            channels, self._channels, self._methods = self._channels, {}, {}
        return list(channels.values())


class BlockingTransport(_Transport):
    _grpc = grpc

    def run(self, plan: Plan[T]) -> T:
        outcome = None
        with closing(plan):
            while True:
                try:
                    step = plan.send(outcome)
                except StopIteration as done:
                    return done.value  # type: ignore[no-any-return]
                outcome = self._take(step)

    def iterate(self, plan: Plan[Page] | None) -> Iterator[Any]:
        while plan is not None:
            items, plan = self.run(plan)
            yield from items

    def close(self) -> None:
        for channel in self._take_channels():
            channel.close()

    def _take(self, step: Call | Join | float) -> Any:
        if isinstance(step, Join):
            return None
        if not isinstance(step, Call):
            return time.sleep(step)
        try:
            answer, streams = self._start(step)
            return list(answer) if streams else [answer]
        except grpc.RpcError as failure:
            return failure


class AsyncTransport(_Transport):
    _grpc = grpc.aio

    def __init__(self, token: str | None, tls: Tls) -> None:
        super().__init__(token, tls)
        self._gathering: dict[Hashable, list[tuple[Any, asyncio.Future[Any]]]] = {}
        self._tasks: set[asyncio.Task[None]] = set()

    async def run(self, plan: Plan[T]) -> T:
        outcome = None
        with closing(plan):
            while True:
                try:
                    step = plan.send(outcome)
                except StopIteration as done:
                    return done.value  # type: ignore[no-any-return]
                outcome = await self._take(step)

    async def iterate(self, plan: Plan[Page] | None) -> AsyncIterator[Any]:
        while plan is not None:
            items, plan = await self.run(plan)
            for item in items:
                yield item

    async def close(self) -> None:
        for task in self._tasks:
            task.cancel()
        for channel in self._take_channels():
            await channel.close()

    async def _take(self, step: Call | Join | float) -> Any:
        if isinstance(step, Join):
            return await self._join(step)
        if not isinstance(step, Call):
            return await asyncio.sleep(step)
        try:
            answer, streams = self._start(step)
            return [part async for part in answer] if streams else [await answer]
        except grpc.RpcError as failure:
            return failure

    def _join(self, join: Join) -> asyncio.Future[Any]:
        """The plan starts after the tasks that are ready to run, so nothing waits on a timer."""
        loop = asyncio.get_running_loop()
        group = self._gathering.get(join.key)
        if group is None or len(group) == _JOINED_MAX:
            group = self._gathering[join.key] = []
            loop.call_soon(self._launch, join, group)
        group.append((join.item, outcome := loop.create_future()))
        return outcome

    def _launch(self, join: Join, group: list[tuple[Any, asyncio.Future[Any]]]) -> None:
        if self._gathering.get(join.key) is group:
            del self._gathering[join.key]
        outcomes = [outcome for _, outcome in group if not outcome.cancelled()]
        items = [item for item, outcome in group if not outcome.cancelled()]

        def settle(at: int, result: Any) -> None:
            if not outcomes[at].done():
                outcomes[at].set_result(result)

        def end(task: asyncio.Task[None]) -> None:
            self._tasks.discard(task)
            # After a plan that broke off, `None` would have its writes sent a second time.
            for outcome in (outcome for outcome in outcomes if not outcome.done()):
                if task.cancelled():
                    outcome.cancel()
                elif error := task.exception():
                    outcome.set_exception(error)
                else:
                    outcome.set_result(None)

        if len(items) == 1:
            settle(0, None)
        elif items:
            task = asyncio.create_task(self.run(join.together(items, settle)))
            self._tasks.add(task)
            task.add_done_callback(end)
