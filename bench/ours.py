"""The two connectors, with their default settings."""

import json
import tempfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from bench import setting
from bench.dataset import Database, Dataset
from bench.lake import Lake, empty_lake
from bench.measure import Command, Run, timed
from bench.shapes import CURSOR, Document
from bench.warehouses import Engine, Warehouse, check_rows

SOURCE, DESTINATION = "source-mongodb", "destination-warehouse"
FULL_REFRESH: Document = {"sync_mode": "full_refresh", "destination_sync_mode": "overwrite"}
INCREMENTAL: Document = {"sync_mode": "incremental", "destination_sync_mode": "append_dedup", "cursor_field": [CURSOR]}
CHANGE_STREAM: Document = {"sync_mode": "incremental", "destination_sync_mode": "append_dedup"}


class Pipeline:
    """The files of one connection. Discovery runs once, at set-up, and is timed apart."""

    def __init__(self, source: Database, mode: Document, folder: Path) -> None:
        self.source = source
        self.folder = folder
        self.state: list[str | Path] = []
        self.launch: Callable[[str], Command] = lambda connector: [setting.connector(connector)]
        database = {
            "cluster_type": "SELF_MANAGED_REPLICA_SET",
            "connection_string": setting.mongodb_uri(),
            "databases": [source.database],
        }
        self.config = self.save("source.json", json.dumps({"database_config": database}))
        self.discovery = timed({"discover": [setting.connector(SOURCE), "discover", "--config", self.config]})
        messages = map(json.loads, self.discovery.output.splitlines())
        streams = next(message["catalog"]["streams"] for message in messages if message["type"] == "CATALOG")
        selected = [{"stream": stream, "primary_key": [["_id"]], **mode} for stream in streams]
        self.catalog = self.save("catalog.json", json.dumps({"streams": selected}))

    def save(self, name: str, text: str) -> Path:
        (self.folder / name).write_text(text)
        return self.folder / name

    def read(self) -> Command:
        return [*self.launch(SOURCE), "read", "--config", self.config, "--catalog", self.catalog, *self.state]

    def write(self, warehouse: Document) -> Command:
        config = self.save("destination.json", json.dumps({"warehouse": warehouse}))
        return [*self.launch(DESTINATION), "write", "--config", config, "--catalog", self.catalog]

    def run(self, warehouse: Warehouse) -> Run:
        """Syncs from the last state."""
        run = timed({"the source": self.read(), "the destination": self.write(warehouse.config())})
        self.state = ["--state", self.save("state.jsonl", run.output)]
        return run

    def sync(self, warehouse: Warehouse, tables: Iterable[str] = ()) -> Run:
        """Runs, and checks the row count of these tables, or of all."""
        run = self.run(warehouse)
        check_rows(warehouse, self.source, tables or self.source.rows)
        return run


@contextmanager
def pipeline(source: Database, mode: Document = INCREMENTAL) -> Iterator[Pipeline]:
    with tempfile.TemporaryDirectory() as folder:
        yield Pipeline(source, mode, Path(folder))


def first_sync(source: Database, engine: Engine) -> Run:
    with pipeline(source) as connection, engine() as warehouse:
        return connection.sync(warehouse)


def into_lake(dataset: Dataset, lake: Lake) -> Run:
    """A full copy. JSON Lines has no child tables."""
    with pipeline(dataset, FULL_REFRESH) as connection:
        return connection.sync(lake, [dataset.name] if lake.file_format == "JSONL" else ())


def into_empty_lake(dataset: Dataset, file_format: str) -> Run:
    with empty_lake(file_format) as lake:
        return into_lake(dataset, lake)
