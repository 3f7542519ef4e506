"""Times whole processes, and takes contenders in turn."""

import shlex
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from bench import setting

type Command = Sequence[str | Path]

# One run will do for a peer that is this many times slower than the first contender.
FAR_SLOWER = 5


@dataclass(frozen=True)
class Run:
    seconds: float
    peak_megabytes: dict[str, float]
    output: str = ""


def timed(stages: Mapping[str, Command], environment: Mapping[str, str] | None = None) -> Run:
    """Runs named commands as one pipe. A stage's peak memory is that of its largest process."""
    with tempfile.TemporaryDirectory() as folder:
        peaks = {name: Path(folder, f"peak-{number}") for number, name in enumerate(stages)}
        # GNU time is small. A child of this process would start out with this process's peak as its own.
        commands = [[setting.tool("time"), "-f", "%M", "-o", peaks[name], *stages[name]] for name in stages]
        script = " | ".join(shlex.join(map(str, command)) for command in commands)
        started = time.perf_counter()
        done = subprocess.run(["bash", "-o", "pipefail", "-c", script], env=environment, capture_output=True, text=True)
        seconds = time.perf_counter() - started
        if done.returncode != 0:
            sys.exit(f"{' | '.join(stages)} failed:\n{done.stdout[-3000:]}\n{done.stderr[-3000:]}")
        return Run(seconds, {name: int(peak.read_text()) * 1024 / 1e6 for name, peak in peaks.items()}, done.stdout)


def fed_from(path: Path, command: Command) -> Command:
    return ["bash", "-c", 'exec "$@" < "$0"', path, *command]


def summary(runs: Sequence[Run]) -> Run:
    """The median time and the highest peaks."""
    peaks = {name: max(run.peak_megabytes[name] for run in runs) for name in runs[0].peak_megabytes}
    return Run(statistics.median(run.seconds for run in runs), peaks)


def in_turn(contenders: Mapping[str, Callable[[], Run]], rounds: int, far_slower: float = FAR_SLOWER) -> dict[str, Run]:
    """Runs each contender once a round. Each checks its own result before it returns."""
    runs: dict[str, list[Run]] = {name: [] for name in contenders}
    ours = next(iter(runs.values()))
    for _ in range(rounds):
        for name, contender in contenders.items():
            if runs[name] and runs[name][0].seconds > far_slower * ours[0].seconds:
                continue
            runs[name].append(contender())
            print(f"  {name}: {runs[name][-1].seconds:.2f} s", file=sys.stderr)
    return {name: summary(its_runs) for name, its_runs in runs.items()}


def expect[T](what: str, found: T, wanted: T) -> None:
    if found != wanted:
        sys.exit(f"{what}: found {found}, expected {wanted}")
