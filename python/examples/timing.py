"""Times each operation of the SDK, in a collection of its own that it drops afterwards.

    python examples/timing.py [HOST:PORT]

"CPU" is what this process spent, which is what limits one Python program.
"""

import asyncio
import random
import sys
import time
import uuid
from collections.abc import Awaitable, Callable

import nearby

OBJECTS = 100_000
SECONDS = 0.7
TASKS = 64


def place() -> tuple[float, float]:
    return random.gauss(48.85, 0.03), random.gauss(2.35, 0.05)


def some_id() -> str:
    return f"driver:{random.randrange(OBJECTS)}"


def report(name: str, items: int, run: Callable[[], object]) -> None:
    start, cpu, done = time.perf_counter(), time.process_time(), 0
    while (took := time.perf_counter() - start) < SECONDS:
        run()
        done += items
    cpu_us = (time.process_time() - cpu) / done * 1e6
    print(f"{name:<40}{done / took:>12,.0f}/s{cpu_us:>10.1f} µs CPU each")


def blocking(fleet: nearby.Collection) -> None:
    rows = [(f"driver:{n}", *place()) for n in range(OBJECTS)]
    ids = [some_id() for _ in range(1000)]
    near: list[nearby.Search] = [{"near": place(), "limit": 20} for _ in range(200)]
    fleet.put_many(rows)
    report("put_many", OBJECTS, lambda: fleet.put_many(rows))
    report("put", 1, lambda: fleet.put(some_id(), place()))
    report("update", 1, lambda: fleet.update(some_id(), ttl=3600))
    report("get", 1, lambda: fleet.get(some_id()))
    report("get_many", len(ids), lambda: fleet.get_many(ids))
    report("search, nearest 20", 1, lambda: fleet.search(near=place(), limit=20))
    report("search_many, nearest 20", len(near), lambda: fleet.search_many(near))
    report("search, per hit of 10,000", 10_000, lambda: fleet.search(near=place(), limit=10_000))
    report("count within 300 m", 1, lambda: fleet.count(near=place(), radius_m=300))
    report("tally in h3:8", 1, lambda: fleet.tally(grid="h3:8"))
    report("scan", OBJECTS, lambda: list(fleet.scan()))

    attributes: dict[str, str | int] = {"status": "free", "seats": 4}
    described = [(*row, attributes) for row in rows]
    report("put_many, 2 attributes", OBJECTS, lambda: fleet.put_many(described))
    report("search, nearest 20, 2 attributes", 1, lambda: fleet.search(near=place(), limit=20))
    report("scan, 2 attributes", OBJECTS, lambda: list(fleet.scan()))


def concurrent(client: nearby.AsyncClient, name: str) -> None:
    fleet = client.collection(name)
    operations: dict[str, Callable[[], Awaitable[object]]] = {
        "put": lambda: fleet.put(some_id(), place()),
        "get": lambda: fleet.get(some_id()),
        "search, nearest 20": lambda: fleet.search(near=place(), limit=20, select=[]),
    }

    async def together(operation: str) -> None:
        await asyncio.gather(*(operations[operation]() for _ in range(TASKS)))

    with asyncio.Runner() as runner:
        for operation in operations:

            def run(operation: str = operation) -> None:
                runner.run(together(operation))

            report(f"asyncio, {TASKS} at once: {operation}", TASKS, run)
        runner.run(client.close())


if __name__ == "__main__":
    with nearby.Client(*sys.argv[1:2]) as connection:
        collection = connection.collection(f"timing:{uuid.uuid4()}")
        try:
            blocking(collection)
            concurrent(nearby.AsyncClient(*sys.argv[1:2]), collection.name)
        finally:
            collection.drop()
