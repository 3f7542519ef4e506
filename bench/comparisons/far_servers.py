"""A first sync through a relay that adds 20 ms to each round trip to each server, against one that adds nothing"""

from functools import partial

from bench import ours, report
from bench.dataset import Dataset
from bench.lake import empty_lake
from bench.measure import Run, in_turn
from bench.relay import far_servers
from bench.warehouses import ENGINES, Engine, check_rows

ROUND_TRIP_SECONDS = 0.02
TARGETS: dict[str, Engine] = {**ENGINES, "S3": partial(empty_lake, "JSONL")}


def compare(dataset: Dataset, rounds: int) -> report.Cells:
    round_trips = 0

    def sync(name: str, delay: float) -> Run:
        nonlocal round_trips
        mode, tables = (ours.FULL_REFRESH, [dataset.name]) if name == "S3" else (ours.INCREMENTAL, list(dataset.rows))
        with far_servers(delay) as distance, ours.pipeline(dataset, mode) as pipeline, TARGETS[name]() as warehouse:
            before = distance.round_trips
            run = pipeline.run(warehouse)
            round_trips = distance.round_trips - before
            check_rows(warehouse, dataset, tables)
            return run

    cells: report.Cells = {}
    for name in TARGETS:
        runs = in_turn({"near": partial(sync, name, 0), "far": partial(sync, name, ROUND_TRIP_SECONDS)}, rounds)
        near, far = (run.seconds for run in runs.values())
        cells |= report.times({f"{name}, {where}": run for where, run in runs.items()})
        cells[f"{name}, round trips"] = f"{round_trips:,}"
        cells[f"**{name}, share of them that was waited for**"] = (
            f"**{(far - near) / (round_trips * ROUND_TRIP_SECONDS):.0%}**"
        )
    return cells
