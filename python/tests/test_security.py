import secrets
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from typing import NamedTuple

import pytest
import trustme
from processes import ANY_PORT, Process

import nearby

Connect = Callable[..., nearby.Client]
WRITER, READER, SLOW = (secrets.token_hex(16) for _ in range(3))


class Secured(NamedTuple):
    address: str
    tls: nearby.Tls


@pytest.fixture(scope="module")
def server(tmp_path_factory: pytest.TempPathFactory) -> Iterator[Secured]:
    folder, authority = tmp_path_factory.mktemp("secured"), trustme.CA()
    certificate = authority.issue_cert("nearby.test")
    certificate.cert_chain_pems[0].write_to_path(folder / "crt")
    certificate.private_key_pem.write_to_path(folder / "key")
    (folder / "tokens").write_text(f"w write {WRITER}\nr read {READER}\ns write {SLOW} rate=20\n")
    flags = ["--data-dir", folder / "data", "--grpc", ANY_PORT, "--resp", ANY_PORT]
    flags += ["--tokens-file", folder / "tokens"]
    flags += ["--tls-cert", folder / "crt", "--tls-key", folder / "key"]
    with ExitStack() as stack:
        process = Process(stack, "serve", *flags).ready()
        yield Secured(process.address, nearby.Tls(authority.cert_pem.bytes(), "nearby.test"))


def test_a_token_allows_what_its_role_does(connect: Connect, server: Secured, name: str) -> None:
    def things(token: str | None) -> nearby.Collection:
        return connect(server.address, tls=server.tls, token=token).collection(name)

    things(f"{WRITER}\n").put("a", (1, 1))
    assert things(READER).count() == 1
    with pytest.raises(nearby.ForbiddenError):
        things(READER).delete("a")
    for token in (None, "wrong"):
        with pytest.raises(nearby.UnauthenticatedError):
            things(token).get("a")


def test_a_rate_limit_is_waited_out(connect: Connect, server: Secured, name: str) -> None:
    things = connect(server.address, tls=server.tls, token=SLOW, timeout=30).collection(name)
    things.put_many((n, 1, 1) for n in range(25))
    assert things.put("last", (1, 1)).outcome == nearby.Outcome.CREATED
    assert things.count() == 26


def test_a_router_that_cannot_prove_itself_is_not_used(connect: Connect, server: Secured) -> None:
    other_authority = nearby.Tls(trustme.CA().cert_pem.bytes(), server.tls.server_name)
    for tls in (False, other_authority, nearby.Tls(server.tls.ca_pem, "other.test")):
        with pytest.raises(nearby.UnavailableError, match="cannot reach"):
            connect(server.address, tls=tls, token=READER, timeout=0.2).collections()
    with pytest.raises(nearby.InvalidError, match="TLS was asked for"):
        connect(f"http://{server.address}", tls=server.tls)
    with pytest.raises(nearby.InvalidError, match="contents"):
        connect(server.address, tls=nearby.Tls("ca.pem"))
