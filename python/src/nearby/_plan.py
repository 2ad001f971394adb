"""How one piece of code serves both the blocking and the asyncio client.

A plan is a generator that does no IO. It yields each `Call` to make, `Join` to try or number of
seconds to wait, and is sent the outcome. A transport carries plans out. The decorators here turn a
plan into a method, whose type follows the class that it is called on.
"""

from collections.abc import (
    AsyncIterator,
    Callable,
    Coroutine,
    Generator,
    Hashable,
    Iterable,
    Iterator,
)
from functools import wraps
from typing import Any, Concatenate, NamedTuple, ParamSpec, Protocol, TypeVar, cast, overload

P = ParamSpec("P")
T = TypeVar("T")
T_co = TypeVar("T_co", covariant=True)


class Call(NamedTuple):
    """Its outcome is a list of the answer's parts, or a `grpc.RpcError`."""

    address: str
    method: str
    request: Any
    timeout: float


# Gives the outcome of the item at a place. Only the first counts.
Settle = Callable[[int, Any], None]


class Join(NamedTuple):
    """Offers an item to one plan for all that are offered at once under its key.

    Its outcome is what that plan settles, or `None` if it settles nothing or there is no company.
    """

    key: Hashable
    item: Any
    together: "Callable[[list[Any], Settle], Plan[None]]"


Plan = Generator[Call | Join | float, Any, T]


class Page(NamedTuple):
    """Some items, and the plan that fetches the rest."""

    items: Iterable[Any]
    rest: "Plan[Page] | None"


class Blocking:
    """Marks a class whose operations return their results."""


class Awaited:
    """Marks a class whose operations are awaited."""


class Operation(Protocol[P, T_co]):
    @overload
    def __get__(self, on: Blocking, owner: type, /) -> Callable[P, T_co]: ...
    @overload
    def __get__(self, on: Awaited, owner: type, /) -> Callable[P, Coroutine[Any, Any, T_co]]: ...


class Listing(Protocol[P, T_co]):
    @overload
    def __get__(self, on: Blocking, owner: type, /) -> Callable[P, Iterator[T_co]]: ...
    @overload
    def __get__(self, on: Awaited, owner: type, /) -> Callable[P, AsyncIterator[T_co]]: ...


def operation(plan: Callable[Concatenate[Any, P], Plan[T]]) -> Operation[P, T]:
    @wraps(plan)
    def method(self: Any, /, *args: P.args, **options: P.kwargs) -> Any:
        return self._transport.run(plan(self, *args, **options))

    return cast(Operation[P, T], method)


def listing(item: type[T]) -> Callable[[Callable[Concatenate[Any, P], Plan[Page]]], Listing[P, T]]:
    """Makes an iterator, which fetches each page when the one before is used up."""

    def decorate(plan: Callable[Concatenate[Any, P], Plan[Page]]) -> Listing[P, T]:
        @wraps(plan)
        def method(self: Any, /, *args: P.args, **options: P.kwargs) -> Any:
            return self._transport.iterate(plan(self, *args, **options))

        return cast(Listing[P, T], method)

    return decorate
