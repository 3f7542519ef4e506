"""Start-up: from the start of the process to the end of its answer to `spec`"""

import json

from bench import report, setting
from bench.measure import Run, expect, summary, timed

RUNS_A_ROUND = 10


def spec(connector: str) -> Run:
    run = timed({connector: [setting.connector(connector), "spec"]})
    expect("the message", json.loads(run.output)["type"], "SPEC")
    return run


def compare_own(_scale: float, rounds: int) -> dict[str, report.Cells]:
    medians = {
        connector: summary([spec(connector) for _ in range(rounds * RUNS_A_ROUND)])
        for connector in ["source-mongodb", "destination-warehouse"]
    }
    return {connector: {"Milliseconds": f"{run.seconds * 1000:.0f}"} for connector, run in medians.items()}
