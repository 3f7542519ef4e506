"""Peak MB of `write` into MinIO, where streams take turns and their text hardly compresses"""

import base64
import json
import random
import tempfile
from functools import partial
from pathlib import Path

from bench import ours, report, setting
from bench.lake import empty_lake
from bench.measure import Command, Run, expect, fed_from, in_turn, timed
from bench.shapes import Document

TOTAL_BYTES = 640_000_000
# Streams, and the bytes of a document.
LOADS = [(2, 2_000), (5, 2_000), (20, 2_000), (200, 2_000), (2, 1_000_000), (2, 16_000_000)]
SCHEMA: Document = {
    "properties": {"_id": {"bson_type": "long"}, "_ab_document": {"bson_type": "string"}},
    "mongodb": {"format": 1, "fields": ["_id", "_ab_document"]},
}


def compare_own(scale: float, rounds: int) -> dict[str, report.Cells]:
    return {
        f"{streams} streams of {size // 1000:,} kB": measure(streams, size, int(TOTAL_BYTES * scale / size), rounds)
        for streams, size in LOADS
    }


def measure(streams: int, size: int, count: int, rounds: int) -> report.Cells:
    with tempfile.TemporaryDirectory() as folder:
        config, catalog, messages = (Path(folder, name) for name in ("config.json", "catalog.json", "messages.jsonl"))
        names = [f"s{number}" for number in range(streams)]
        described = [{"name": name, "namespace": "shop", "json_schema": SCHEMA} for name in names]
        catalog.write_text(json.dumps({"streams": [{"stream": it, **ours.FULL_REFRESH} for it in described]}))
        save_records(messages, names, size, count)
        command: Command = [setting.connector(ours.DESTINATION), "write", "--config", config, "--catalog", catalog]

        def write(file_format: str) -> Run:
            with empty_lake(file_format) as lake:
                config.write_text(json.dumps({"warehouse": lake.config()}))
                run = timed({"write": fed_from(messages, command)})
                expect("records", sum(lake.counts([f"shop.{name}" for name in names])), count)
                return run

        runs = in_turn({it: partial(write, it) for it in ("JSONL", "Archive")}, rounds)
    return {name: f"{run.peak_megabytes['write']:.0f}" for name, run in runs.items()}


def save_records(path: Path, names: list[str], size: int, count: int) -> None:
    rng = random.Random(1)
    with path.open("w") as file:
        for key in range(count):
            document = json.dumps({"text": base64.b64encode(rng.randbytes(size * 3 // 4)).decode()})
            data = {"_id": key, "_ab_document": document}
            record = {"stream": names[key % len(names)], "namespace": "shop", "emitted_at": 1, "data": data}
            print(json.dumps({"type": "RECORD", "record": record}), file=file)
