"""What `cargo xtask bench` provides, through environment variables."""

import json
import os
from pathlib import Path


def connector(name: str) -> Path:
    return Path(os.environ["BENCH_CONNECTORS"], name)


def tool(name: str) -> Path:
    return Path(os.environ["BENCH_TOOLS"], name)


def mongodb_uri() -> str:
    return os.environ["BENCH_MONGODB"]


def bucket() -> dict[str, str]:
    """The settings of a bucket that does not exist yet."""
    return dict(json.loads(os.environ["BENCH_S3"]))


def image(connector: str) -> str:
    return os.environ[f"BENCH_{connector.partition('-')[0].upper()}_IMAGE"]


def postgres_url() -> str:
    return os.environ["BENCH_POSTGRES"]
