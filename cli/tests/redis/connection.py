"""A RESP client that keeps each reply's type, so that two servers can be compared byte for byte."""

import socket
from collections.abc import Sequence
from typing import NamedTuple


class Reply(NamedTuple):
    kind: bytes
    text: bytes = b""
    items: tuple["Reply", ...] = ()


class Connection:
    def __init__(self, address: str) -> None:
        host, port = address.rsplit(":", 1)
        self.socket = socket.create_connection((host, int(port)), timeout=60)
        self.input = self.socket.makefile("rb")

    def pipeline(self, commands: Sequence[Sequence[str]]) -> list[Reply]:
        """Each character of a word is one byte."""
        lines = []
        for words in commands:
            lines.append(f"*{len(words)}\r\n")
            lines += [f"${len(word)}\r\n{word}\r\n" for word in words]
        self.socket.sendall("".join(lines).encode("latin-1"))
        return [self.read() for _ in commands]

    def call(self, *words: str) -> Reply:
        return self.pipeline([words])[0]

    def read(self) -> Reply:
        line = self.input.readline()
        if not line:
            raise ConnectionError("the server closed the connection")
        kind, text = line[:1], line[1:-2]
        if kind in b"$=" and text != b"-1":
            return Reply(kind, self.input.read(int(text) + 2)[:-2])
        if kind in b"*%" and text != b"-1":
            count = int(text) * (2 if kind == b"%" else 1)
            return Reply(kind, items=tuple(self.read() for _ in range(count)))
        return Reply(kind + b"null") if kind in b"$*" else Reply(kind, text)
