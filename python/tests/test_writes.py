import asyncio
import pickle
import uuid
from contextlib import ExitStack
from datetime import UTC, datetime, timedelta
from decimal import Decimal

import numpy
import pandas
import pytest
import shapely
from processes import Cluster

import nearby
from nearby import Collection, Delete, InvalidError, Outcome, Point, Put, Update

HERE, THERE = Point(48.8584, 2.2945), Point(-33.87, 151.21)


def test_an_object_is_put_moved_updated_and_deleted(things: Collection) -> None:
    attributes = {"é": "z", "seats": 4, "rating": 4.5, "free": True, "zip": "007"}
    assert things.put("a", HERE, {**attributes, "none": None}, ttl=60) == (Outcome.CREATED, None)
    assert things.put("a", THERE) == (Outcome.UPDATED, HERE)
    stored = things.get("a")
    assert (stored.point, stored.attributes) == (THERE, attributes)
    assert stored.expires_at_ms - stored.written_at_ms in range(30_000, 60_001)

    things.update("a", {"zip": None, "é": None, "rating": None, "free": False}, persist=True)
    stored = things.get("a", consistency="quorum")
    assert repr(stored.attributes) == "{'free': False, 'seats': 4}"
    assert stored.expires_at_ms is None
    assert things.search(near=HERE)[0].attributes == stored.attributes

    assert things.put("a", HERE, only_if="absent").outcome == Outcome.EXISTS
    assert things.delete("a") == (Outcome.DELETED, THERE)
    assert things.put("a", HERE, only_if="present").outcome == Outcome.MISSING
    assert things.get("a") is None


def test_a_replayed_write_changes_nothing(things: Collection) -> None:
    now = datetime.now(UTC)
    for _ in range(2):
        assert things.put("a", HERE, request_id="r", observed_at=now).outcome == Outcome.CREATED
    with pytest.raises(nearby.ConflictError):
        things.put("a", THERE, request_id="r", observed_at=now)
    earlier = now - timedelta(seconds=1)
    assert things.put("a", THERE, observed_at=earlier).outcome == Outcome.OUTDATED
    assert things.delete("a", observed_at=earlier).outcome == Outcome.OUTDATED
    assert things.get("a").observed_at_ms == round(now.timestamp() * 1000)


def test_ids_and_values_of_other_types_are_carried_exactly(things: Collection) -> None:
    key = uuid.UUID(int=5)
    ids = [7, key, "Zürich 🚕", "not utf-8 \U0010ffff", "\U0010fff4\U0010ff8f\U0010ffbf\U0010ffbf"]
    given = {"a": numpy.int64(3), "b": numpy.True_, "c": Decimal("1.5"), "d": key, "e": -(2**53)}
    for id in ids:
        things.put(id, shapely.Point(HERE.lon, HERE.lat), given)
    stored = things.get_many([*ids, "other"])
    assert [found and found.id for found in stored] == [*map(str, ids), None]
    assert stored[0].point == HERE
    assert stored[0].attributes == {"a": 3, "b": True, "c": 1.5, "d": str(key), "e": -(2**53)}
    assert {hit.id for hit in things.search(near=HERE)} == set(map(str, ids))


def test_bad_writes_name_their_cause(things: Collection) -> None:
    for arguments, options, cause in [
        (("a", (151.21, -33.87)), {}, "swapped"),
        (("a", (float("nan"), 0)), {}, "NaN"),
        (("a", "12"), {}, "not a .lat, lon. pair"),
        ((1.5, HERE), {}, "id: 1.5"),
        (("a" * 5000, HERE), {}, "4096"),
        (("a", HERE, {"phone": 2**53 + 1}), {}, "'phone'.*as text"),
        (("a", HERE, {"speed": float("inf")}), {}, "'speed'.*finite"),
        (("a", HERE, {"tags": ["x"]}), {}, "'tags'"),
        (("a", HERE, {"n" * 256: 1}), {}, "255 bytes"),
        (("a", HERE, {"large": "x" * (17 << 20)}), {}, "limit"),
        (("a", HERE), {"ttl": -1}, "ttl"),
        (("a", HERE), {"ttl": 1, "persist": True}, "not both"),
        (("a", HERE), {"only_if": "new"}, "absent"),
        (("a", HERE), {"observed_at": datetime.now(UTC).replace(tzinfo=None)}, "time zone"),
    ]:
        with pytest.raises(InvalidError, match=cause):
            things.put(*arguments, **options)
    assert things.count() == 0


def test_a_batch_answers_each_write_in_order(things: Collection) -> None:
    writes = [Put("a", HERE), Update("a", {"n": 1}), Put("b", (91, 0)), Put(None, HERE)]
    results = things.write_many([*writes, Put("a", THERE), Delete("b")])
    assert [getattr(result, "outcome", type(result)) for result in results] == [
        *(Outcome.CREATED, Outcome.UPDATED, InvalidError, InvalidError),
        *(Outcome.UPDATED, Outcome.MISSING),
    ]
    assert things.get("a")[1:4] == (*THERE, {"n": 1})


def test_a_bulk_put_takes_any_number_of_rows_and_reports_the_bad_ones(
    cluster: Cluster, stack: ExitStack, name: str
) -> None:
    things = stack.enter_context(nearby.Client(cluster.address, timeout=30)).collection(name)
    bad = {3: ("x", None, 0), 10_004: ("y", 0, 200), 10_007: {"id": "z"}}
    rows = (bad.get(n, (n % 10_500, 45, n / 1e5)) for n in range(11_000))
    with pytest.raises(nearby.BulkError, match="3 of 11000 rows failed") as caught:
        things.put_many(rows)
    error = pickle.loads(pickle.dumps(caught.value))
    assert [failure.row for failure in error.failures] == list(bad)
    assert error.outcomes == {Outcome.CREATED: 10_498, Outcome.UPDATED: 499}
    assert things.get(0).lon == 0.105
    assert len({found.id for found in things.scan()}) == things.describe().objects == 10_498


def test_large_rows_are_sent_and_read_in_parts(things: Collection) -> None:
    rows = [Put(n, HERE, {"text": "x" * 200_000}) for n in range(25)]
    assert things.put_many(rows, ttl=60) == {Outcome.CREATED: 25}
    assert [len(hit.attributes["text"]) for hit in things.search(near=HERE)] == [200_000] * 25
    assert things.get(0).expires_at_ms


def test_a_frame_leaves_out_its_missing_values(things: Collection) -> None:
    frame = pandas.DataFrame(
        {
            "code": ["007", "NA"],
            "lat": [1, 2],
            "lon": [3.5, 4.5],
            "floors": pandas.array([2, None], dtype="Int64"),
            "rating": [float("nan"), 4.5],
            "opened": pandas.to_datetime(["2020-01-02", None]),
        },
        index=[9, 5],
    )
    with pytest.raises(InvalidError, match="'id' is missing; the columns are"):
        things.put_frame(frame)
    assert things.put_frame(frame, id="code") == {Outcome.CREATED: 2}
    assert [found[:4] for found in things.get_many(["007", "NA"])] == [
        ("007", 1, 3.5, {"floors": 2, "opened": "2020-01-02T00:00:00"}),
        ("NA", 2, 4.5, {"rating": 4.5}),
    ]


def test_a_collection_is_listed_expired_and_dropped(cluster: Cluster, name: str) -> None:
    with nearby.Client(cluster.address, timeout=30) as client:
        things, at = client.collection(name), datetime.now(UTC) + timedelta(hours=1)
        things.put("a", HERE)
        things.expire(at)
        assert things.describe().expires_at_ms == round(at.timestamp() * 1000)
        assert name in client.collections()
        assert [things.drop(), things.drop()] == [True, False]
        assert name not in client.collections()
        assert len(client.status()["nodes"]) == 3


def test_concurrent_tasks_each_get_their_own_answer(cluster: Cluster, name: str) -> None:
    async def round_trip(things: nearby.AsyncCollection, n: int) -> None:
        if n % 10 == 0:
            with pytest.raises(InvalidError, match=f"latitude {n + 200}"):
                await things.put(n, (n + 200, 0))
            with pytest.raises(nearby.NotFoundError):
                await things.search(near_id=n)
            return
        assert await things.put(n, (1, n)) == (Outcome.CREATED, None)
        assert (await things.get(n)).lon == n
        assert [hit.id for hit in await things.search(near=(1, n), limit=1)] == [str(n)]

    async def main() -> None:
        async with nearby.AsyncClient(cluster.address, timeout=30) as client:
            trips = (round_trip(client.collection(f"{name}{n % 3}"), n) for n in range(150))
            tasks = [asyncio.create_task(trip) for trip in trips]
            await asyncio.sleep(0)
            tasks.pop(1).cancel()
            await asyncio.gather(*tasks)

    asyncio.run(main())
