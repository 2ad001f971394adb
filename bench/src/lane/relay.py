"""Makes a call of the Python SDK for each line of JSON that a connection brings.

Takes a router's address and, for TLS, a certificate's file. Prints the address that it listens on.
"""

import asyncio
import json
import sys
from pathlib import Path

import nearby


async def main(tls: nearby.Tls | bool) -> None:
    client = nearby.AsyncClient(sys.argv[1], tls=tls)

    async def relay(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        async for line in reader:
            collection, method, arguments = json.loads(line)
            try:
                found = await getattr(client.collection(collection), method)(**arguments)
            except nearby.Error as error:
                writer.write(f"-{error!r}\n".encode())
                continue
            answer: object = None
            if isinstance(found, nearby.Hits):
                answer = [{"id": hit.id} for hit in found]
            elif isinstance(found, nearby.Object):
                answer = {"lat": found.lat, "lon": found.lon}
            writer.write(f"{json.dumps(answer)}\n".encode())

    server = await asyncio.start_server(relay, "127.0.0.1", 0)
    print(f"127.0.0.1:{server.sockets[0].getsockname()[1]}", flush=True)
    await server.serve_forever()


asyncio.run(main(len(sys.argv) > 2 and nearby.Tls(ca_pem=Path(sys.argv[2]).read_bytes())))
