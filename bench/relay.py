"""Puts distance between the connectors and their servers."""

import asyncio
import json
import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import cast
from unittest import mock
from urllib.parse import urlsplit

from bench import setting


@dataclass
class Distance:
    round_trip_seconds: float
    # How often a server began to answer, over all connections.
    round_trips: int = 0

    async def serve(self, port: int, from_client: asyncio.StreamReader, to_client: asyncio.StreamWriter) -> None:
        from_server, to_server = await asyncio.open_connection("127.0.0.1", port, limit=1 << 20)
        is_asked = False

        async def carry(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
            """Delays bytes, and does not limit their rate."""
            nonlocal is_asked
            later = asyncio.get_running_loop().call_later
            with suppress(ConnectionError):
                while data := await reader.read(1 << 20):
                    self.round_trips += is_asked and reader is from_server
                    is_asked = reader is from_client
                    later(self.round_trip_seconds / 2, writer.write, data)
                    await writer.drain()
            later(self.round_trip_seconds / 2, writer.close)

        await asyncio.gather(carry(from_client, to_server), carry(from_server, to_client))


@contextmanager
def far_servers(round_trip_seconds: float) -> Iterator[Distance]:
    """Within it, `setting` gives the address of a relay for each server."""
    distance, loop = Distance(round_trip_seconds), asyncio.new_event_loop()
    # A connection that its client has closed is no fault.
    loop.set_exception_handler(lambda *_: None)

    def relayed(url: str) -> str:
        port = cast(int, urlsplit(url).port)
        start = asyncio.start_server(lambda *ends: distance.serve(port, *ends), "127.0.0.1", 0, limit=1 << 20)
        return url.replace(f":{port}", f":{loop.run_until_complete(start).sockets[0].getsockname()[1]}")

    addresses = {
        # Otherwise the driver would go on to the replica set's own address.
        "BENCH_MONGODB": urlsplit(relayed(setting.mongodb_uri()))._replace(query="directConnection=true").geturl(),
        "BENCH_POSTGRES": relayed(setting.postgres_url()),
        "BENCH_S3": json.dumps(setting.bucket() | {"s3_endpoint": relayed(setting.bucket()["s3_endpoint"])}),
    }
    threading.Thread(target=loop.run_forever, daemon=True).start()
    with mock.patch.dict(os.environ, addresses):
        yield distance
