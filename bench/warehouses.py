"""The targets of a sync. Each starts empty, and is removed on leaving its `with` block."""

import tempfile
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol
from urllib.parse import urlsplit

import duckdb
import psycopg2

from bench import setting
from bench.dataset import Database
from bench.measure import expect
from bench.shapes import Document


class Warehouse(Protocol):
    @property
    def address(self) -> str:
        """A path or URL, for peers."""

    def config(self) -> Document:
        """The `warehouse` of the destination's config."""

    def counts(self, tables: Sequence[str]) -> list[int]:
        """The rows in each table, which is named with its schema."""


class Engine(Protocol):
    def __call__(self) -> AbstractContextManager[Warehouse]: ...


class SqlWarehouse(ABC):
    @abstractmethod
    def numbers(self, queries: Sequence[str]) -> list[int]: ...

    def number(self, query: str) -> int:
        return self.numbers([query])[0]

    def counts(self, tables: Sequence[str]) -> list[int]:
        return self.numbers([f"SELECT count(*) FROM {table}" for table in tables])


def check_rows(warehouse: Warehouse, source: Database, tables: Iterable[str]) -> None:
    names, wanted = list(tables), source.rows
    for table, found in zip(names, warehouse.counts([f"{source.database}.{name}" for name in names]), strict=True):
        expect(f"rows of {table}", found, wanted[table])


@dataclass
class DuckDb(SqlWarehouse):
    address: str

    def config(self) -> Document:
        return {"type": "duckdb", "path": self.address}

    def numbers(self, queries: Sequence[str]) -> list[int]:
        with duckdb.connect(self.address, read_only=True) as connection:
            return [int(connection.execute(query).fetchall()[0][0]) for query in queries]


@contextmanager
def empty_duckdb() -> Iterator[DuckDb]:
    with tempfile.TemporaryDirectory() as folder:
        yield DuckDb(str(Path(folder, "warehouse.duckdb")))


@dataclass
class Postgres(SqlWarehouse):
    address: str

    def config(self) -> Document:
        url = urlsplit(self.address)
        login = {"username": url.username, "password": url.password}
        return {"type": "postgres", "host": url.hostname, "port": url.port, "database": url.path[1:], **login}

    def numbers(self, queries: Sequence[str]) -> list[int]:
        with closing(psycopg2.connect(self.address)) as connection, connection.cursor() as cursor:
            cursor.execute("SELECT " + ", ".join(f"({query})" for query in queries))
            return [int(number) for number in cursor.fetchone()]


@contextmanager
def empty_postgres() -> Iterator[Postgres]:
    with closing(psycopg2.connect(setting.postgres_url())) as connection, connection.cursor() as cursor:
        connection.autocommit = True
        cursor.execute("CREATE DATABASE bench")
        # So that no run pays for writing out what the one before it left.
        cursor.execute("CHECKPOINT")
        try:
            yield Postgres(urlsplit(setting.postgres_url())._replace(path="/bench").geturl())
        finally:
            cursor.execute("DROP DATABASE bench WITH (FORCE)")


ENGINES: dict[str, Callable[[], AbstractContextManager[DuckDb | Postgres]]] = {
    "DuckDB": empty_duckdb,
    "Postgres": empty_postgres,
}
