"""`write` alone, from a file into a server that only accepts, against `read` alone, into that file"""

from collections.abc import Callable
from functools import partial

from bench import ours, report
from bench.dataset import Dataset
from bench.measure import Run, expect, fed_from, in_turn, timed
from bench.shapes import Document
from bench.sink import Sink, empty_sink

READ = "read"


def compare(dataset: Dataset, rounds: int) -> report.Cells:
    with ours.pipeline(dataset, ours.FULL_REFRESH) as pipeline:
        messages = pipeline.folder / "messages.jsonl"

        def read() -> Run:
            messages.unlink(missing_ok=True)
            return timed({READ: ["bash", "-c", 'exec "$@" > "$0"', messages, *pipeline.read()]})

        def write(settings: Callable[[Sink], Document]) -> Run:
            with empty_sink() as sink:
                run = timed({"write": fed_from(messages, pipeline.write(settings(sink)))})
                expect("records", sink.records(), dataset.count)
                return run

        writes = {"S3": partial(write, Sink.s3), "BigQuery": partial(write, Sink.bigquery)}
        runs = in_turn({READ: read, **writes}, rounds)
    ratios = {f"**{it}, time against read**": f"**{runs[it].seconds / runs[READ].seconds:.1f}×**" for it in writes}
    return report.times(runs) | ratios | report.memory(runs)
