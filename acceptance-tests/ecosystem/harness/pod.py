"""A connector launched as the platform launches it: by a shell, through AIRBYTE_ENTRYPOINT, as user 1000."""

import os
import shlex
import signal
import subprocess
import threading
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from harness.connectors import TIMEOUT_SECONDS, Connector, Json, Outcome, file_options, open_folder, parse
from harness.rewriting import ParsedNumber

KILLED = 137
# The platform's default for a connector's container.
MEMORY_LIMIT = "--memory=2g"


class Pod:
    def __init__(self, connector: Connector, command: str, **files: Any) -> None:
        self.folder = open_folder(connector.folder)
        self.container = f"pod-{self.folder.name}" if connector.tag else None
        arguments = shlex.join([command, *file_options(self.folder, files)])
        # The platform's script needs `sleep` and `mv`, and a working folder that it can write.
        script = f"sleep 0 && {{ $AIRBYTE_ENTRYPOINT {arguments} 2> stderr; echo $? > code; mv code exit-code; }}"
        if self.container:
            options = [f"--name={self.container}", "--user=1000:1000", f"--workdir={self.folder}", MEMORY_LIMIT]
            shell = connector.docker_run(*options, "--env=WORKER_JOB_ID", "--entrypoint=sh")
        else:
            shell = ["env", f"AIRBYTE_ENTRYPOINT={connector.executable}", "sh"]
        self.process = subprocess.Popen(
            [*shell, "-c", script],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            cwd=self.folder,
            env={**os.environ, "WORKER_JOB_ID": "1"},
            start_new_session=True,
        )
        self.messages: list[Json] = []
        self.deadline = threading.Timer(TIMEOUT_SECONDS, self.kill)
        self.deadline.daemon = True
        self.deadline.start()

    def read(self) -> Iterator[Json]:
        for line in self.process.stdout:
            # Only a kill leaves a line unfinished.
            if line.endswith(b"\n"):
                self.messages.append(parse(line, ParsedNumber))
                yield self.messages[-1]

    def send(self, line: str) -> None:
        """A connector that has died takes nothing; its exit code tells."""
        with suppress(BrokenPipeError):
            self.process.stdin.write(line.encode() + b"\n")
            self.process.stdin.flush()

    def close_input(self) -> None:
        with suppress(BrokenPipeError):
            self.process.stdin.close()

    def kill(self) -> None:
        if self.process.poll() is not None:
            return
        if self.container:
            subprocess.run(["docker", "kill", self.container], capture_output=True)
        else:
            os.killpg(self.process.pid, signal.SIGKILL)

    def wait(self) -> Outcome:
        shell_code = self.process.wait()
        self.deadline.cancel()
        if shell_code in (KILLED, -signal.SIGKILL):
            return Outcome(KILLED, self.messages, "")
        assert shell_code == 0, "the launch script failed"
        code = int((self.folder / "exit-code").read_text())
        return Outcome(code, self.messages, (self.folder / "stderr").read_text())
