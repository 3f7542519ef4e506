"""Shapes that nothing was tuned to: reading against `mongodump`, and the rate of a first sync"""

from functools import partial

from bench import dataset, ours, report
from bench.comparisons import read
from bench.measure import summary
from bench.shapes import OTHER_SHAPES
from bench.warehouses import ENGINES


def compare_own(scale: float, rounds: int) -> dict[str, report.Cells]:
    results = {}
    for documents in (dataset.prepare(shape, scale) for shape in OTHER_SHAPES):
        syncs = {name: partial(ours.first_sync, documents, engine) for name, engine in ENGINES.items()}
        syncs |= {name: partial(ours.into_empty_lake, documents, name) for name in ["JSONL", "Parquet"]}
        runs = {name: summary([sync() for _ in range(rounds)]) for name, sync in syncs.items()}
        megabytes = documents.bson_bytes / 1e6
        rates = {f"**{name}, MB a second**": f"**{megabytes / run.seconds:.0f}**" for name, run in runs.items()}
        results[documents.name] = (
            {"MB": f"{megabytes:.0f}"} | read.compare(documents, rounds) | rates | report.memory(runs)
        )
    return results
