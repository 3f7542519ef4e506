"""A bucket as the target of a sync."""

import gzip
import io
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

import duckdb
from s3fs import S3FileSystem

from bench import setting
from bench.shapes import Document


def filesystem() -> S3FileSystem:
    bucket = setting.bucket()
    keys = {"key": bucket["access_key_id"], "secret": bucket["secret_access_key"]}
    return S3FileSystem(endpoint_url=bucket["s3_endpoint"], use_listings_cache=False, **keys)


@dataclass
class Lake:
    address: str
    file_format: str

    def config(self) -> Document:
        return {"type": "s3", "format": {"format_type": self.file_format}, **setting.bucket()}

    def files(self, table: str) -> dict[str, int]:
        """The size of each file in the folder of `schema.table`."""
        found = filesystem().find(f"{self.address}/{table.replace('.', '/')}/", detail=True)
        return {path: facts["size"] for path, facts in found.items() if facts["size"]}

    def counts(self, tables: Sequence[str]) -> list[int]:
        return [sum(map(self.rows, self.files(table))) for table in tables]

    def rows(self, path: str) -> int:
        if self.file_format != "Parquet":
            return sum(1 for _ in gzip.open(io.BytesIO(filesystem().cat_file(path))))
        with tempfile.NamedTemporaryFile() as copy:
            filesystem().get_file(path, copy.name)
            return int(duckdb.execute("SELECT count(*) FROM read_parquet(?)", [copy.name]).fetchall()[0][0])


@contextmanager
def empty_lake(file_format: str) -> Iterator[Lake]:
    name = setting.bucket()["s3_bucket_name"]
    filesystem().mkdir(name)
    try:
        yield Lake(f"s3://{name}", file_format)
    finally:
        for path in filesystem().find(name):
            filesystem().rm_file(path)
        filesystem().rmdir(name)
