"""Real `nearby` processes on loopback, and a proxy that loses answers."""

import os
import socket
import subprocess
import threading
from contextlib import ExitStack, suppress
from pathlib import Path

ROOT = Path(__file__).parents[2]
BINARY = os.environ.get("NEARBY_BINARY", ROOT / "target/debug/nearby")
ANY_PORT = "127.0.0.1:0"


class Process:
    def __init__(self, stack: ExitStack, *arguments: str | Path) -> None:
        clean = {name: value for name, value in os.environ.items() if "NEARBY" not in name}
        command = [BINARY, *arguments, "--http", ANY_PORT, "--log-level", "warn"]
        self.child = subprocess.Popen(command, stdout=subprocess.PIPE, text=True, env=clean)
        stack.enter_context(self.child)
        stack.callback(self.kill)
        self.address = self.child.stdout.readline().split()[1].removeprefix("grpc=")

    def ready(self) -> "Process":
        assert self.child.stdout.readline() == "ready\n"
        return self

    def kill(self) -> None:
        self.child.kill()
        self.child.wait()


class Cluster:
    """Three nodes, and routers on demand."""

    def __init__(self, stack: ExitStack, folder: Path) -> None:
        self.stack = stack
        addresses = free_addresses(3)
        self.seeds = ",".join(addresses)
        flags = ["--seeds", self.seeds, "--shards", "4"]
        self.nodes = [
            Process(stack, "node", "--data-dir", folder / str(at), "--grpc", address, *flags)
            for at, address in enumerate(addresses)
        ]
        self.address = self.router().address

    def router(self) -> Process:
        ports = ["--grpc", ANY_PORT, "--resp", ANY_PORT]
        return Process(self.stack, "router", "--seeds", self.seeds, *ports).ready()


def free_addresses(count: int) -> list[str]:
    with ExitStack() as stack:
        held = [stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)]
        return [f"127.0.0.1:{listener.getsockname()[1]}" for listener in held]


class Proxy:
    """Passes everything on until `mute`, and from then on no answer."""

    def __init__(self, stack: ExitStack, target: str) -> None:
        self._stack = stack
        self._port = int(target.rsplit(":")[1])
        self._listener = stack.enter_context(socket.create_server(("127.0.0.1", 0)))
        self._sockets = [self._listener]
        self.address = f"127.0.0.1:{self._listener.getsockname()[1]}"
        self.is_mute = False
        self.was_used = False
        stack.callback(self.cut)
        threading.Thread(target=self._accept, daemon=True).start()

    def cut(self) -> None:
        for held in self._sockets:
            with suppress(OSError):
                held.shutdown(socket.SHUT_RDWR)

    def _accept(self) -> None:
        with suppress(OSError):
            while True:
                client = self._listener.accept()[0]
                router = socket.create_connection(("127.0.0.1", self._port))
                self.was_used = True
                self._sockets += map(self._stack.enter_context, (client, router))
                for way in ((client, router, False), (router, client, True)):
                    threading.Thread(target=self._copy, args=way, daemon=True).start()

    def _copy(self, source: socket.socket, sink: socket.socket, answers: bool) -> None:
        with suppress(OSError):
            while data := source.recv(65536):
                if not (answers and self.is_mute):
                    sink.sendall(data)
