"""Runs the source straight into the destination, with nothing between them."""

import json
import subprocess
from dataclasses import dataclass, field

from harness.connectors import TIMEOUT_SECONDS, Connector, Json


@dataclass
class Pipe:
    source: Connector
    source_config: Json
    destination: Connector
    destination_config: Json
    streams: list[Json]
    # The last state that the destination echoed, by stream name.
    saved: dict[str, Json] = field(default_factory=dict)

    def sync(self) -> None:
        catalog, state = {"streams": self.streams}, list(self.saved.values()) or None
        read = self.source.build_command("read", config=self.source_config, catalog=catalog, state=state)
        write = self.destination.build_command("write", config=self.destination_config, catalog=catalog)
        with subprocess.Popen(read, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE) as source:
            written = subprocess.run(write, stdin=source.stdout, capture_output=True, timeout=TIMEOUT_SECONDS)
        assert (source.returncode, written.returncode) == (0, 0), written.stderr
        for message in map(json.loads, written.stdout.splitlines()):
            if message["type"] == "STATE":
                self.saved[message["state"]["stream"]["stream_descriptor"]["name"]] = message["state"]
