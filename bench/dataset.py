"""A reference collection in MongoDB. It is kept between runs."""

import itertools
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cache, cached_property
from typing import Protocol

from pymongo import MongoClient
from pymongo.collection import Collection

from bench import setting
from bench.shapes import CURSOR, Document, Shape

CURSOR_INDEX = [(CURSOR, 1), ("_id", 1)]


@cache
def client() -> MongoClient[Document]:
    return MongoClient(setting.mongodb_uri())


class Database(Protocol):
    """What a sync copies."""

    @property
    def database(self) -> str: ...

    @property
    def rows(self) -> dict[str, int]:
        """The rows that each table and child table must have."""


@dataclass(frozen=True)
class Dataset:
    shape: Shape
    count: int
    database: str

    @property
    def name(self) -> str:
        return self.shape.name

    @property
    def collection(self) -> Collection[Document]:
        return client()[self.database][self.name]

    @cached_property
    def rows(self) -> dict[str, int]:
        sizes = {f"{self.name}__{array}": {"$sum": {"$size": f"${array}"}} for array in self.shape.arrays}
        totals = self.collection.aggregate([{"$group": {"_id": None, self.name: {"$sum": 1}, **sizes}}]).next()
        return {table: rows for table, rows in totals.items() if table != "_id"}

    @cached_property
    def bson_bytes(self) -> int:
        """The documents' size. Working it out reads them all, which also warms MongoDB's cache."""
        size = {"$sum": {"$bsonSize": "$$ROOT"}}
        return int(self.collection.aggregate([{"$group": {"_id": None, "bytes": size}}]).next()["bytes"])

    @contextmanager
    def scratch_copy(self) -> Iterator["Dataset"]:
        """A copy that a comparison may change."""
        copy = replace(self, database="scratch")
        self.collection.aggregate([{"$out": {"db": copy.database, "coll": copy.name}}])
        copy.collection.create_index(CURSOR_INDEX)
        try:
            yield copy
        finally:
            client().drop_database(copy.database)


def prepare(shape: Shape, scale: float) -> Dataset:
    count = max(1, round(shape.count * scale))
    dataset = Dataset(shape, count, database=f"{shape.name}_{count}")
    # The index is made last, so a collection without it is left from an interrupted run.
    if len(dataset.collection.index_information()) < 2:
        print(f"Making {count:,} {shape.name} documents", file=sys.stderr)
        dataset.collection.drop()
        for batch in itertools.batched(shape.documents(count), 5000, strict=False):
            dataset.collection.insert_many(batch)
        dataset.collection.create_index(CURSOR_INDEX)
        client().admin.command("fsync")
    print(f"{shape.name}: {count:,} documents, {dataset.bson_bytes / 1e6:,.0f} MB", file=sys.stderr)
    return dataset
