"""The standalone commands: a first `sync`, and against it `verify`, `rebuild` and four shards at once"""

import json
import shlex
import tempfile
from collections import defaultdict
from pathlib import Path

from bench import report, setting
from bench.dataset import Dataset
from bench.measure import Run, summary, timed
from bench.warehouses import ENGINES, Warehouse, check_rows

SHARDS = 4


def run(dataset: Dataset, warehouse: Warehouse, *commands: str) -> Run:
    """Runs these commands at once, and checks the rows."""
    source = {"database_config": {"connection_string": setting.mongodb_uri(), "databases": [dataset.database]}}
    with tempfile.TemporaryDirectory() as folder:
        pipeline = Path(folder, "pipeline.json")
        pipeline.write_text(json.dumps({"source": source, "destination": {"warehouse": warehouse.config()}}))
        program = str(setting.connector("destination-warehouse"))
        starts = [shlex.join([program, *command.split(), str(pipeline)]) + " & all+=($!);" for command in commands]
        script = f'{" ".join(starts)} for each in "${{all[@]}}"; do wait "$each"; done'
        done = timed({"the largest process": ["bash", "-e", "-c", script]})
    check_rows(warehouse, dataset, dataset.rows)
    return done


def compare(dataset: Dataset, rounds: int) -> report.Cells:
    cells: report.Cells = {}
    for name, engine in ENGINES.items():
        runs: dict[str, list[Run]] = defaultdict(list)
        for _ in range(rounds):
            with engine() as warehouse:
                for command in ["sync", "verify", "rebuild"]:
                    runs[command].append(run(dataset, warehouse, command))
            if name == "Postgres":
                with engine() as warehouse:
                    shards = [f"sync --shard {number}/{SHARDS}" for number in range(1, SHARDS + 1)]
                    runs[f"{SHARDS} shards"].append(run(dataset, warehouse, *shards))
        medians = {f"{name}, {command}": summary(its_runs) for command, its_runs in runs.items()}
        (_, first), *others = medians.items()
        shares = {f"**{label}, time against sync**": f"**{it.seconds / first.seconds:.2f}×**" for label, it in others}
        cells |= report.times(medians) | shares | report.memory(medians)
    return cells
