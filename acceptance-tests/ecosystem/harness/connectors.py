"""Runs a connector, as an image or as an executable, and checks all that it prints against Airbyte's models."""

import json
import os
import subprocess
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from airbyte_protocol.models import AirbyteMessage

type Json = dict[str, Any]

PROJECT = Path(__file__).parents[3]
TIMEOUT_SECONDS = 180


def parse(line: str | bytes, parse_float: Callable[[str], float] = float) -> Json:
    AirbyteMessage.model_validate_json(line, strict=True)
    return json.loads(line, parse_float=parse_float)


def open_folder(parent: Path) -> Path:
    """A new folder that an image's user can write."""
    folder = Path(tempfile.mkdtemp(dir=parent))
    folder.chmod(0o777)
    return folder


def file_options(folder: Path, files: dict[str, Any]) -> list[str]:
    """Writes each value that is not None to a file, and returns `--config PATH` and so on."""
    options = []
    for name, contents in files.items():
        if contents is not None:
            path = folder / f"{name}.json"
            path.write_text(json.dumps(contents))
            path.chmod(0o644)
            options += [f"--{name}", str(path)]
    return options


@dataclass
class Outcome:
    code: int
    messages: list[Json]
    stderr: str

    def succeeded(self) -> "Outcome":
        assert self.code == 0 and not self.errors, (self.code, self.errors, self.stderr)
        return self

    def payloads(self, key: str) -> list[Json]:
        return [message[key] for message in self.messages if key in message]

    @property
    def errors(self) -> list[Json]:
        return [trace["error"] for trace in self.payloads("trace") if trace["type"] == "ERROR"]


@dataclass(frozen=True)
class Connector:
    name: str
    # Mounted in each container at its own path, so that a path means the same inside and out.
    folder: Path
    # None runs the executable.
    tag: str | None = os.environ.get("TEST_IMAGE_TAG")

    @property
    def image(self) -> str:
        return f"mongodb-warehouse/{self.name}:{self.tag}"

    @property
    def executable(self) -> Path:
        return Path(os.environ["TEST_EXECUTABLES"], self.name)

    def docker_run(self, *options: str) -> list[str]:
        run = ["docker", "run", "--rm", "--interactive", "--pull=never", "--network=host", "--log-driver=none"]
        return [*run, f"--volume={self.folder}:{self.folder}", *options, self.image]

    def build_command(self, command: str, **files: Any) -> list[str]:
        program = self.docker_run() if self.tag else [str(self.executable)]
        return [*program, command, *file_options(open_folder(self.folder), files)]

    def run(self, command: str, stdin: list[Json] | None = None, **files: Any) -> Outcome:
        done = subprocess.run(
            self.build_command(command, **files),
            input="".join(json.dumps(message, ensure_ascii=False) + "\n" for message in stdin or []).encode(),
            capture_output=True,
            timeout=TIMEOUT_SECONDS,
        )
        return Outcome(done.returncode, [parse(line) for line in done.stdout.splitlines()], done.stderr.decode())

    def discover(self, config: Json) -> list[Json]:
        [catalog] = self.run("discover", config=config).succeeded().payloads("catalog")
        return catalog["streams"]


def configure(stream: Json, sync_mode: str, destination_sync_mode: str, **more: Any) -> Json:
    """A configured stream, with the cursor and the key that the source offers."""
    return {
        "stream": stream,
        "sync_mode": sync_mode,
        "destination_sync_mode": destination_sync_mode,
        "cursor_field": stream.get("default_cursor_field", []),
        "primary_key": stream.get("source_defined_primary_key", []),
        **more,
    }
