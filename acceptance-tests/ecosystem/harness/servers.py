"""A database of a test's own in MongoDB, and the warehouses."""

import os
import secrets
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import duckdb
import psycopg
from bson import Decimal128, ObjectId
from psycopg.conninfo import conninfo_to_dict, make_conninfo
from pymongo import MongoClient

from harness.connectors import Json


def unique_name() -> str:
    return f"shop_{secrets.randbelow(10**12)}"


def order_id(number: int) -> ObjectId:
    return ObjectId(f"{0x65000000:08x}{number:016x}")


def order(number: int) -> Json:
    return {
        "_id": order_id(number),
        "number": number,
        "status": "new",
        "paid": number % 2 == 0,
        "total": Decimal128("19.90"),
        "placed": datetime(2024, 1, 2, 3, 4, 5, tzinfo=UTC),
        "address": {"city": "Osaka"},
        "items": [{"sku": "a"}, {"sku": "b"}],
    }


class Shop:
    """A database with the collections `orders` and `customers`."""

    def __init__(self, client: MongoClient[Json], orders: int) -> None:
        self.name = unique_name()
        self.database = client[self.name]
        self.orders = self.database.orders
        self.orders.insert_many(order(number) for number in range(orders))
        self.database.customers.insert_many([{"_id": 1, "name": "Ann"}, {"_id": 2, "name": "Bo"}])

    def config(self, **settings: Any) -> Json:
        cluster = {"cluster_type": "SELF_MANAGED_REPLICA_SET", "connection_string": os.environ["TEST_MONGODB"]}
        return {"database_config": {**cluster, "databases": [self.name]}, **settings}

    def change(self) -> None:
        """One update, one delete and one insert."""
        self.orders.update_one({"number": 0}, {"$set": {"status": "sent"}, "$pop": {"items": 1}})
        self.orders.delete_one({"number": 1})
        self.orders.insert_one(order(1_000_000))

    def assert_copied(self, warehouse: "Warehouse", table: str | None = None) -> None:
        table = table or f"{self.name}.orders"
        documents = list(self.orders.find().sort("number"))
        rows = warehouse.query(f"SELECT _id, number, status, placed = '2024-01-02 03:04:05Z' FROM {table} ORDER BY 2")
        assert rows == [(str(found["_id"]), found["number"], found["status"], True) for found in documents]
        items = warehouse.query(f"SELECT _root_id, sku FROM {table}__items ORDER BY 1, 2")
        assert items == [(str(found["_id"]), item["sku"]) for found in documents for item in found["items"]]


class Warehouse:
    settings: Json

    def config(self, **settings: Any) -> Json:
        return {"warehouse": self.settings, **settings}

    def query(self, sql: str) -> list[tuple[Any, ...]]:
        raise NotImplementedError

    def column(self, sql: str) -> list[Any]:
        return [value for (value,) in self.query(sql)]


class Postgres(Warehouse):
    def __init__(self, url: str | None = None) -> None:
        self.url = url or os.environ["TEST_POSTGRES"]
        parts = conninfo_to_dict(self.url)
        self.settings = {
            "type": "postgres",
            "host": parts["host"],
            "port": int(parts["port"]),
            "database": parts["dbname"],
            "username": parts["user"],
            "password": parts["password"],
        }

    def query(self, sql: str) -> list[tuple[Any, ...]]:
        with psycopg.connect(self.url) as connection:
            return connection.execute(sql).fetchall()

    def create_database(self) -> "Postgres":
        name = unique_name()
        with psycopg.connect(self.url, autocommit=True) as connection:
            connection.execute(f"CREATE DATABASE {name}")
        return Postgres(make_conninfo(self.url, dbname=name))


class DuckDb(Warehouse):
    def __init__(self, path: Path) -> None:
        self.settings = {"type": "duckdb", "path": str(path)}

    def query(self, sql: str) -> list[tuple[Any, ...]]:
        offline = {"autoinstall_known_extensions": False}
        with duckdb.connect(self.settings["path"], read_only=True, config=offline) as connection:
            return connection.execute(sql).fetchall()
