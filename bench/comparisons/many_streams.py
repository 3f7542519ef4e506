"""Many collections of a hundred `orders`: a first sync against dlt's, and a sync with nothing new"""

import sys
from dataclasses import dataclass
from functools import partial

from bench import ours, report, rivals
from bench.dataset import client
from bench.measure import Run, in_turn, summary
from bench.shapes import SHAPES
from bench.warehouses import ENGINES, Engine

ORDERS = SHAPES[0]
DOCUMENTS = list(ORDERS.documents(100))
FIRST_STREAMS, IDLE_STREAMS = 500, 200


@dataclass(frozen=True)
class Collections:
    count: int

    @property
    def database(self) -> str:
        return f"many_{self.count}"

    @property
    def names(self) -> list[str]:
        return [f"orders_{number}" for number in range(self.count)]

    @property
    def rows(self) -> dict[str, int]:
        sizes = {f"__{array}": sum(len(document[array]) for document in DOCUMENTS) for array in ORDERS.arrays}
        return {name + suffix: rows for name in self.names for suffix, rows in {"": len(DOCUMENTS), **sizes}.items()}

    def prepare(self) -> "Collections":
        database = client()[self.database]
        if database[self.names[-1]].count_documents({}) != len(DOCUMENTS):
            print(f"Making {self.count} collections", file=sys.stderr)
            client().drop_database(self.database)
            for name in self.names:
                database[name].insert_many(DOCUMENTS)
        return self


def first_sync(source: Collections, engine: Engine) -> Run:
    """With discovery, which grows with the number of collections."""
    with ours.pipeline(source, ours.CHANGE_STREAM) as pipeline, engine() as warehouse:
        run = pipeline.sync(warehouse)
        return Run(pipeline.discovery.seconds + run.seconds, run.peak_megabytes)


def compare_own(scale: float, rounds: int) -> dict[str, report.Cells]:
    many, idle = (Collections(max(1, round(count * scale))).prepare() for count in (FIRST_STREAMS, IDLE_STREAMS))
    results = {}
    for name, engine in ENGINES.items():
        contenders = {
            f"{many.count} streams": partial(first_sync, many, engine),
            "dlt": partial(rivals.dlt, many, engine),
        }
        cells = report.against_peers(in_turn(contenders, rounds))
        with ours.pipeline(idle, ours.CHANGE_STREAM) as pipeline, engine() as warehouse:
            pipeline.sync(warehouse)
            later = {f"{idle.count} streams, nothing new": summary([pipeline.sync(warehouse) for _ in range(rounds)])}
        results[name] = cells | report.times(later) | report.memory(later)
    return results
