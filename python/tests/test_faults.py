import asyncio
import subprocess
import sys
import threading
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path

import pytest
from processes import Cluster, Proxy

import nearby
from nearby import Outcome, _packed
from nearby._delivery import Ledger

Connect = Callable[..., nearby.Client]
DONE = nearby.Written(Outcome.CREATED, None)


def test_a_write_whose_answer_is_lost_is_applied_once_through_another_router(
    connect: Connect, cluster: Cluster, stack: ExitStack, name: str
) -> None:
    proxies = [Proxy(stack, cluster.address), Proxy(stack, cluster.router().address)]
    things = connect([proxy.address for proxy in proxies], timeout=30).collection(name)
    things.count()
    (used,) = (proxy for proxy in proxies if proxy.was_used)
    used.is_mute = True

    def overwrite_then_cut() -> None:
        with nearby.Client(cluster.address, timeout=30) as rival:
            while rival.collection(name).put("a", (2, 2), only_if="present").previous is None:
                pass
        used.cut()

    rival = threading.Thread(target=overwrite_then_cut, daemon=True)
    rival.start()
    assert things.put("a", (1, 1)) == DONE
    rival.join()
    assert things.get("a").point == (2, 2)


def test_a_failed_write_says_whether_it_may_have_been_applied(
    connect: Connect, cluster: Cluster, stack: ExitStack, name: str
) -> None:
    proxy = Proxy(stack, cluster.address)
    client = connect(proxy.address)
    client.collections()
    proxy.is_mute = True
    things = client.with_timeout(0.2).collection(name)
    with pytest.raises(nearby.OutcomeUnknownError, match="outcome unknown"):
        things.put("a", (1, 1))
    proxy.cut()
    with pytest.raises(nearby.UnavailableError, match=f"not applied: .*{proxy.address}"):
        things.put("a", (1, 1))
    with pytest.raises(nearby.UnavailableError):
        things.get("a")
    with pytest.raises(nearby.BulkError, match="no more were sent") as caught:
        things.put_many((n, 1, 1) for n in range(10**9))
    assert caught.value.rows == 10_000


def test_calls_outlive_a_node_and_a_router(tmp_path: Path, stack: ExitStack) -> None:
    cluster = Cluster(stack, tmp_path)
    doomed = cluster.router()
    client = stack.enter_context(nearby.Client([doomed.address, cluster.address], timeout=30))
    things, rows = client.collection("things"), [(n, n % 80, n % 170) for n in range(400)]
    things.put_many(rows[:200])
    cluster.nodes[0].kill()
    doomed.kill()
    assert [len(hits) for hits in things.search_many([{"near": (0, 0), "limit": 150}])] == [150]
    assert things.put_many(rows[200:]) == {Outcome.CREATED: 200}

    cluster.nodes[1].kill()
    things = client.with_timeout(2).collection("things")
    with pytest.raises(nearby.UnavailableError, match="shard"):
        things.count(consistency="quorum")
    assert things.search(near=(0, 0), consistency="quorum", partial=True).gaps


def test_writes_that_share_a_call_are_applied_once_when_its_answer_is_lost(
    cluster: Cluster, stack: ExitStack, name: str
) -> None:
    proxies = [Proxy(stack, cluster.address), Proxy(stack, cluster.address)]

    async def main() -> None:
        async with nearby.AsyncClient([proxy.address for proxy in proxies], timeout=30) as client:
            things = client.collection(name)
            await things.count()
            next(proxy for proxy in proxies if proxy.was_used).is_mute = True
            assert await asyncio.gather(*(things.put(n, (1, n)) for n in range(50))) == [DONE] * 50
            assert all(proxy.was_used for proxy in proxies)

            for proxy in proxies:
                proxy.is_mute = not proxy.is_mute
            stored = await asyncio.gather(*(things.get(n) for n in range(50)))
            assert [found.lon for found in stored] == list(range(50))

    asyncio.run(main())


def test_forked_workers_do_not_take_each_others_writes_for_repeats(
    cluster: Cluster, name: str
) -> None:
    program = f"""if True:
        import os, nearby
        things = nearby.Client({cluster.address!r}).collection({name!r})
        for n in range(2):
            if os.fork() == 0:
                things.put("a", (1, n))
                os._exit(0)
            os.wait()
        assert things.get("a").lon == 1
    """
    subprocess.run([sys.executable, "-c", program], check=True, timeout=30)


def ledger_of(ids: str) -> tuple[Ledger, list[bytes]]:
    writes = [_packed.put((0, b""), id, 0, at) for at, id in enumerate(ids)]
    return Ledger(writes), writes


@pytest.mark.parametrize("refusal", [nearby.UnavailableError, nearby.FullError])
def test_a_write_in_doubt_is_never_reported_as_not_applied(refusal: type[nearby.Error]) -> None:
    ledger, _ = ledger_of("ab")
    ledger.record([nearby.OutcomeUnknownError("lost"), DONE])
    ledger.record([refusal("not applied: a cause")] * 2)
    assert ledger.regroup() is None
    unknown, done = ledger.finish()
    assert (repr(unknown), done) == ("OutcomeUnknownError('outcome unknown: a cause')", DONE)


def test_refused_writes_go_again_alone_unless_overtaken() -> None:
    ledger, writes = ledger_of("aabca")
    busy, full = nearby.OverloadedError("busy"), nearby.FullError("full")
    ledger.record([busy, DONE, busy, full, busy])
    assert ledger.regroup() == [writes[2], writes[4]]
    ledger.record([DONE, DONE])
    assert ledger.setback() is None
    assert ledger.finish() == [busy, DONE, DONE, full, DONE]


@pytest.mark.parametrize("address", ["", "localhost", "ftp://a:1", "a:b", "a:1/path", "u@a:1"])
def test_a_bad_address_is_refused_at_once(address: str) -> None:
    with pytest.raises(nearby.InvalidError, match="routers"):
        nearby.Client(address)
