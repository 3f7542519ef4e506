"""Later syncs: with nothing new, and after 1% of the documents, spread evenly, have changed"""

import datetime as dt

from pymongo import UpdateOne

from bench import ours, report
from bench.dataset import Dataset
from bench.measure import Run, expect, summary
from bench.shapes import CURSOR
from bench.warehouses import ENGINES, DuckDb, Postgres


def sync_after_change(dataset: Dataset, pipeline: ours.Pipeline, warehouse: DuckDb | Postgres, number: int) -> Run:
    """Each round changes other documents. Their cursor values lie an hour apart, so a look-back finds only the last."""
    keys = [document["_id"] for document in dataset.collection.find({}, ["_id"]).sort("_id")][number % 100 :: 100]
    newest = dataset.collection.find().sort(CURSOR, -1).limit(1).next()[CURSOR]
    step = dt.timedelta(hours=1)
    updates = [UpdateOne({"_id": key}, {"$set": {CURSOR: newest + step * at}}) for at, key in enumerate(keys, 1)]
    dataset.collection.bulk_write(updates)

    run = pipeline.sync(warehouse)
    changed = f"SELECT count(*) FROM {dataset.database}.{dataset.name} WHERE {CURSOR} > '{newest}+00'"
    expect("changed rows", warehouse.number(changed), len(keys))
    return run


def compare(dataset: Dataset, rounds: int) -> report.Cells:
    cells: report.Cells = {}
    for name, engine in ENGINES.items():
        with dataset.scratch_copy() as copy, ours.pipeline(copy) as pipeline, engine() as warehouse:
            first = pipeline.sync(warehouse)
            idle = summary([pipeline.sync(warehouse) for _ in range(rounds)])
            changed = summary([sync_after_change(copy, pipeline, warehouse, number) for number in range(rounds)])
        share = (changed.seconds - idle.seconds) / (first.seconds - idle.seconds)
        cells |= report.times(
            {f"{name}, first sync": first, f"{name}, nothing new": idle, f"{name}, 1% changed": changed}
        )
        cells[f"**{name}, 1% changed against the first sync, past start-up**"] = f"**{share:.1%}**"
        cells |= report.memory({f"{name}, 1% changed": changed})
    return cells
