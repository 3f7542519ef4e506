"""Catching up on changes, against a bare driver loop that takes the same change stream's batches and decodes nothing"""

import json
import struct
import subprocess
import sys
import time
from collections.abc import Callable

from bson import Timestamp

from bench import ours, report
from bench.dataset import Dataset, client
from bench.measure import Command, Run, expect, in_turn, timed

OURS, BARE = "The source", "The bare loop"
LARGE_DOCUMENTS, LARGE_ROUNDS = 20, 10
# Counts records, and takes about 100 MB a second.
SLOW_CONSUMER = """
import sys, time
records = 0
for line in sys.stdin.buffer:
    records += b'"RECORD"' in line[:20]
    time.sleep(len(line) / 1e8)
print(records)
"""


def change_some(dataset: Dataset) -> int:
    """Updates a fifth of the documents, then deletes a tenth and inserts them again. Returns the number of events."""
    collection = dataset.collection
    tenth = list(collection.find().sort("_id").limit(max(1, dataset.count // 10)))
    last_of_fifth = collection.find().sort("_id").skip(dataset.count // 5).limit(1).next()["_id"]
    updated = collection.update_many({"_id": {"$lt": last_of_fifth}}, {"$set": {"changed": True}}).modified_count
    collection.delete_many({"_id": {"$lte": tenth[-1]["_id"]}})
    collection.insert_many(tenth)
    return updated + 2 * len(tenth)


def change_large(dataset: Dataset) -> int:
    keys = {"_id": {"$in": [document["_id"] for document in dataset.collection.find().limit(LARGE_DOCUMENTS)]}}
    updates = [{"$set": {"large": "x" * 5_000_000}}] + [{"$inc": {"round": 1}}] * (LARGE_ROUNDS - 1)
    return sum(dataset.collection.update_many(keys, update).modified_count for update in updates)


def bare_loop(dataset: Dataset, start: Timestamp, events: int) -> Run:
    """Timed inside this process, so it pays for no start-up and no connection."""
    started, seen = time.perf_counter(), 0
    stage = {"$changeStream": {"startAtOperationTime": start, "fullDocument": "updateLookup"}}
    with dataset.collection.aggregate_raw_batches([stage]) as batches:
        while seen < events:
            batch, offset = memoryview(next(batches, b"")), 0  # type: ignore[arg-type]
            while offset < len(batch):
                offset += struct.unpack_from("<i", batch, offset)[0]
                seen += 1
    expect("events", seen, events)
    return Run(time.perf_counter() - started, {})


def fall_behind(pipeline: ours.Pipeline, change: Callable[[], int]) -> tuple[Timestamp, int]:
    """Saves the source's position, and then makes changes."""
    pipeline.state = []
    pipeline.state = ["--state", pipeline.save("state.jsonl", subprocess.check_output(pipeline.read(), text=True))]
    now = client().admin.command("ping")["operationTime"]
    return Timestamp(now.time, now.inc + 1), change()


def catch_up(pipeline: ours.Pipeline, consumer: Command, events: int) -> Run:
    run = timed({OURS: pipeline.read(), "the consumer": consumer})
    expect("records", int(run.output), events)
    return Run(run.seconds, {OURS: run.peak_megabytes[OURS]})


def compare(dataset: Dataset, rounds: int) -> report.Cells:
    with dataset.scratch_copy() as copy, ours.pipeline(copy, ours.CHANGE_STREAM) as pipeline:
        streams = [{"name": copy.name, "skip_history_until": "now"}]
        pipeline.config.write_text(json.dumps(json.loads(pipeline.config.read_text()) | {"streams": streams}))

        start, events = fall_behind(pipeline, lambda: change_some(copy))
        count = ["grep", "-c", '^{"type":"RECORD"']
        contenders = {OURS: lambda: catch_up(pipeline, count, events), BARE: lambda: bare_loop(copy, start, events)}
        runs = in_turn(contenders, rounds)

        _, large_events = fall_behind(pipeline, lambda: change_large(copy))
        large = catch_up(pipeline, [sys.executable, "-c", SLOW_CONSUMER], large_events)
    rate = {"**Our rate against the bare loop**": f"**{runs[BARE].seconds / runs[OURS].seconds:.0%}**"}
    memory = report.memory(runs) | {"With 5 MB documents and a slow consumer": f"{large.peak_megabytes[OURS]:,.0f}"}
    return {"Events": f"{events:,}"} | report.times(runs) | rate | memory
