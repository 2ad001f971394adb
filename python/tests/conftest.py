"""Each test that takes `connect` or `things` runs on both clients."""

import asyncio
import inspect
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from typing import Any

import pytest
from processes import Cluster

import nearby


class Waited:
    """Makes an asyncio client or collection look like the blocking one."""

    def __init__(self, inner: object, runner: asyncio.Runner) -> None:
        self._inner, self._runner = inner, runner

    def __getattr__(self, name: str) -> Callable[..., Any]:
        return lambda *args, **options: self._wait(getattr(self._inner, name)(*args, **options))

    def _wait(self, result: Any) -> Any:
        async def listed() -> list[Any]:
            return [item async for item in result]

        if isinstance(result, nearby.AsyncClient | nearby.AsyncCollection):
            return Waited(result, self._runner)
        assert inspect.iscoroutine(result) or inspect.isasyncgen(result)
        return self._runner.run(listed() if inspect.isasyncgen(result) else result)


@pytest.fixture(scope="session")
def cluster(tmp_path_factory: pytest.TempPathFactory) -> Iterator[Cluster]:
    with ExitStack() as stack:
        yield Cluster(stack, tmp_path_factory.mktemp("cluster"))


@pytest.fixture
def stack() -> Iterator[ExitStack]:
    with ExitStack() as stack:
        yield stack


@pytest.fixture(params=["blocking", "asyncio"])
def connect(request: pytest.FixtureRequest, stack: ExitStack) -> Callable[..., nearby.Client]:
    def connect(*args: Any, **options: Any) -> Any:
        if request.param == "blocking":
            client = nearby.Client(*args, **options)
        else:
            runner = stack.enter_context(asyncio.Runner())
            client = Waited(nearby.AsyncClient(*args, **options), runner)
        stack.callback(client.close)
        return client

    return connect


@pytest.fixture
def name(request: pytest.FixtureRequest) -> str:
    """A collection that no other test uses."""
    return request.node.name


@pytest.fixture
def things(connect: Callable[..., nearby.Client], cluster: Cluster, name: str) -> nearby.Collection:
    return connect(cluster.address, timeout=30).collection(name)
