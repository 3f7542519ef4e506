"""Merges a database into a DuckDB file or a Postgres URL with dlt, or copies it to S3, arrays as child tables.

This is dlt at its fastest on nested documents: whole pages, BSON decoded in the driver, and bulk-load file formats.
"""

import itertools
import sys
import tempfile
from collections.abc import Iterator
from decimal import Decimal
from typing import Any

import dlt
from bson import Decimal128, ObjectId
from bson.codec_options import TypeDecoder, TypeRegistry
from pymongo import MongoClient

from bench import setting

PAGE = 10_000


class IdAsText(TypeDecoder):
    bson_type = ObjectId

    def transform_bson(self, value: ObjectId) -> str:
        return str(value)


class ExactDecimal(TypeDecoder):
    bson_type = Decimal128

    def transform_bson(self, value: Decimal128) -> Decimal:
        return value.to_decimal()


def main(uri: str, database: str, target: str) -> None:
    types = TypeRegistry([IdAsText(), ExactDecimal()])
    source = MongoClient[dict[str, Any]](uri, tz_aware=True, type_registry=types)[database]
    names = source.list_collection_names()

    def pages(name: str) -> Iterator[list[dict[str, Any]]]:
        yield from map(list, itertools.batched(source[name].find(batch_size=PAGE), PAGE, strict=False))

    if target.startswith("postgresql://"):
        has_binary = any(isinstance(value, bytes) for value in source[names[0]].find().limit(1).next().values())
        destination, file_format = dlt.destinations.postgres(target), "insert_values" if has_binary else "csv"
    elif target.startswith("s3://"):
        bucket = setting.bucket()
        keys = {"aws_access_key_id": bucket["access_key_id"], "aws_secret_access_key": bucket["secret_access_key"]}
        credentials = {"endpoint_url": bucket["s3_endpoint"], "region_name": "us-east-1", **keys}
        destination, file_format = dlt.destinations.filesystem(target, credentials), "parquet"
    else:
        destination, file_format = dlt.destinations.duckdb(target), "parquet"
    with tempfile.TemporaryDirectory() as work:
        pipeline = dlt.pipeline("peer", pipelines_dir=work, destination=destination, dataset_name=database)
        mode = "replace" if target.startswith("s3://") else "merge"
        tables = [dlt.resource(pages(name), name=name, write_disposition=mode, primary_key="_id") for name in names]
        pipeline.run(tables, loader_file_format=file_format)


if __name__ == "__main__":
    main(*sys.argv[1:])
