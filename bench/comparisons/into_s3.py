"""A full copy into MinIO: gzip JSON Lines against `mongoexport | gzip` with an upload, and Parquet against dlt"""

import math
import sys
from functools import partial

from bench import ours, report, rivals, setting
from bench.dataset import Dataset
from bench.lake import empty_lake
from bench.measure import Command, Run, in_turn, timed
from bench.warehouses import check_rows

OURS = "Our JSON Lines"
EXPORT = "mongoexport"


def compare(dataset: Dataset, rounds: int) -> report.Cells:
    table = f"{dataset.database}.{dataset.name}"
    sizes: dict[str, int] = {}

    def json_lines() -> Run:
        with empty_lake("JSONL") as lake:
            run = ours.into_lake(dataset, lake)
            sizes[OURS] = sum(lake.files(table).values())
            return run

    def export() -> Run:
        source = ["--uri", setting.mongodb_uri(), "-d", dataset.database, "-c", dataset.name]
        with empty_lake("JSONL") as lake:
            url = f"{lake.address}/{dataset.database}/{dataset.name}/all.json.gz"
            upload: Command = [sys.executable, "-m", "bench.peers.upload", url]
            run = timed({EXPORT: [setting.tool(EXPORT), *source], "gzip": ["gzip"], "the upload": upload})
            check_rows(lake, dataset, [dataset.name])
            sizes[EXPORT] = sum(lake.files(table).values())
            return run

    # The export is short enough for every round, and its time swings as much as ours.
    cells = report.against_peers(in_turn({OURS: json_lines, EXPORT: export}, rounds, far_slower=math.inf))
    cells[f"**Our size against {EXPORT}**"] = f"**{sizes[OURS] / sizes[EXPORT]:.2f}×**"
    typed = {
        "Our Parquet": lambda: ours.into_empty_lake(dataset, "Parquet"),
        "dlt": lambda: rivals.dlt(dataset, partial(empty_lake, "Parquet")),
    }
    return cells | report.against_peers(in_turn(typed, rounds))
