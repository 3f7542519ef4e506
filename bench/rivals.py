"""A first sync by each peer, at its fastest and with its telemetry off."""

import os
import socket
import sys
import sysconfig
import tempfile
from pathlib import Path

from bench import setting
from bench.dataset import Database, Dataset
from bench.measure import Command, Run, timed
from bench.warehouses import Engine, check_rows, empty_duckdb, empty_postgres


def script(name: str, *arguments: str) -> Command:
    return [sys.executable, "-m", f"bench.peers.{name}", setting.mongodb_uri(), *arguments]


def dlt(source: Database, engine: Engine) -> Run:
    settings = {
        "RUNTIME__DLTHUB_TELEMETRY": "false",
        "NORMALIZE__WORKERS": str(os.cpu_count()),
        "SOURCES__DATA_WRITER__FILE_MAX_ITEMS": "50000",
    }
    with engine() as warehouse:
        run = timed({"dlt": script("run_dlt", source.database, warehouse.address)}, os.environ | settings)
        check_rows(warehouse, source, source.rows)
        return run


def pymongoarrow(dataset: Dataset) -> Run:
    with empty_duckdb() as warehouse:
        run = timed({"PyMongoArrow": script("run_pymongoarrow", dataset.database, dataset.name, warehouse.address)})
        check_rows(warehouse, dataset, [dataset.name])
        return run


def sling(dataset: Dataset) -> Run:
    # The executable itself, without the start-up time of its Python wrapper.
    executable = next(Path(sysconfig.get_path("purelib")).glob("sling_*/bin/sling-*"))
    executable.chmod(0o755)
    table = f"{dataset.database}.{dataset.name}"
    with empty_postgres() as warehouse, tempfile.TemporaryDirectory() as home, socket.socket() as closed:
        # Its check for updates has no switch, so it goes to a port of ours that refuses it.
        closed.bind(("127.0.0.1", 0))
        proxy = f"http://127.0.0.1:{closed.getsockname()[1]}"
        settings = {"SLING_DISABLE_TELEMETRY": "true", "SLING_HOME_DIR": home, "HTTPS_PROXY": proxy}
        source = ["--src-conn", setting.mongodb_uri(), "--src-stream", table, "--src-options", '{"flatten": true}']
        target = ["--tgt-conn", f"{warehouse.address}?sslmode=disable", "--tgt-object", table]
        run = timed({"Sling": [executable, "run", *source, *target, "--mode", "full-refresh"]}, os.environ | settings)
        check_rows(warehouse, dataset, [dataset.name])
        return run
