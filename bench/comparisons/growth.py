"""From a thousand small documents to ten million: a first sync, and one after the same number of changes"""

import time

from bench import ours, report
from bench.dataset import client
from bench.family import VISITS, Family, key
from bench.measure import Run, expect, summary
from bench.warehouses import ENGINES, DuckDb, Postgres

SHARES = [0.0001, 0.01, 0.1, 1]
CHANGES = 10_000


def sync_after_change(family: Family, pipeline: ours.Pipeline, warehouse: DuckDb | Postgres) -> Run:
    """The changed documents are spread evenly."""
    keys = [key("visits", number) for number in range(0, family.visits, max(1, family.visits // CHANGES))]
    minutes = time.time_ns() // 1_000_000 % 10**9 + 1000
    client()[family.database].visits.update_many({"_id": {"$in": keys}}, {"$set": {"minutes": minutes}})
    run = pipeline.sync(warehouse)
    changed = warehouse.number(f"SELECT count(*) FROM {family.database}.visits WHERE minutes = {minutes}")
    expect("changed rows", changed, len(keys))
    return run


def compare_own(scale: float, rounds: int) -> dict[str, report.Cells]:
    """The first sync runs once, since the largest takes long."""
    results = {}
    for family in (Family(max(1, round(VISITS * scale * share))) for share in SHARES):
        family.prepare()
        cells: report.Cells = {}
        for name, engine in ENGINES.items():
            with ours.pipeline(family, ours.CHANGE_STREAM) as pipeline, engine() as warehouse:
                first = pipeline.sync(warehouse)
                changed = summary([sync_after_change(family, pipeline, warehouse) for _ in range(rounds)])
            cells |= report.times({"Discovery": pipeline.discovery, f"{name}, first sync": first})
            cells[f"**{name}, microseconds a document**"] = f"**{first.seconds / family.visits * 1e6:,.1f}**"
            cells |= report.times({f"{name}, up to {CHANGES:,} changes": changed}) | report.memory({name: first})
        results[f"{family.visits:,} visits"] = cells
    return results
