"""Behind the platform, every table equals that of a plain pipe, also after the upgrade from version 0.1.0."""

import json
import os
import subprocess
import uuid
from datetime import UTC, datetime
from pathlib import Path

import pytest
from bson import Binary, Decimal128, Int64, ObjectId, Regex, Timestamp, json_util
from harness.connectors import PROJECT, configure, open_folder
from harness.pipe import Pipe
from harness.platform import Connection
from harness.rewriting import configure_by_default
from harness.servers import order, order_id

DEDUP = ("incremental", "append_dedup")
RELATIONAL = {
    "surrogate_keys": True,
    "streams": [{"name": "orders", "references": [{"field": "customer", "stream": "customers"}]}],
}
CASES = {
    "dedup": (DEDUP, {}),
    "soft_deletes": (DEDUP, {"cdc_deletion_mode": "Soft delete"}),
    "append": (("incremental", "append"), {}),
    "overwrite": (("full_refresh", "overwrite"), {}),
    "airbyte_layout": (DEDUP, {"layout": "airbyte"}),
    "relational": (DEDUP, RELATIONAL),
    "relational_overwrite": (("full_refresh", "overwrite"), RELATIONAL),
}
# These say when a row was read or written.
TIMING_COLUMNS = {"_airbyte_raw_id", "_airbyte_extracted_at", "_ab_merged_at", "_ab_position"}
TIMING_COLUMNS |= {"_ab_cdc_cursor", "_ab_cdc_updated_at"}


def build_values():
    """A value of each type that the platform's catalog or its numbers would lose."""
    return {
        "owner": ObjectId("650000000000000000000099"),
        "token": Binary.from_uuid(uuid.UUID(int=7)),
        "blob": Binary(b"\x00\x01", 128),
        "whole": 5.0,
        "zero": -0.0,
        "tiny": 1e-7,
        "huge": 1e300,
        "not_a_number": float("nan"),
        "money": Decimal128("19.90"),
        "wide": Int64(2**63 - 1),
        "seen": datetime(2024, 5, 6, tzinfo=UTC),
        "rare": Timestamp(1, 2),
        "pattern": Regex("^a"),
        "links": [{"weight": 2.0, "to": order_id(3)}],
    }


def dump_tables(postgres, schema):
    """Returns each table's columns with their types, and its rows as text."""
    tables = {}
    listing = (
        f"SELECT table_name, column_name, data_type FROM information_schema.columns WHERE table_schema = '{schema}'"
    )
    for table, column, data_type in sorted(postgres.query(listing)):
        tables.setdefault(table, {})[column] = data_type
    for table, columns in tables.items():
        values = [
            f"{name} IS NULL" if name == "_ab_cdc_deleted_at" else f'"{name}"::text'
            for name in columns
            if name not in TIMING_COLUMNS
        ]
        rows = postgres.query(f'SELECT {", ".join(values)} FROM {schema}."{table}"')
        tables[table] = columns, sorted(rows, key=str)
    return tables


@pytest.fixture
def connect_both(source, destination, postgres, shop):
    """Connects the same collections to two databases: behind the platform, and in a plain pipe."""

    def connect_both(case):
        mode, settings = CASES[case]
        shop.orders.update_many({}, {"$set": {**build_values(), "customer": 1}})
        streams = [configure(stream, *mode) for stream in source.discover(shop.config())]
        databases = postgres.create_database(), postgres.create_database()
        platform = Connection(source, shop.config(), destination, databases[0].config(**settings), streams)
        pipe = Pipe(source, shop.config(), destination, databases[1].config(**settings), streams)
        return platform, pipe, databases

    return connect_both


@pytest.mark.parametrize("case", CASES)
def test_the_tables_equal_those_of_a_plain_pipe(connect_both, shop, case):
    platform, pipe, databases = connect_both(case)

    def sync_and_compare():
        platform.sync()
        pipe.sync()
        actual, expected = (dump_tables(database, shop.name) for database in databases)
        assert "orders" in expected
        assert actual == expected

    sync_and_compare()
    shop.change()
    shop.orders.insert_one(order(50) | {f"new_{name}": value for name, value in build_values().items()})
    shop.orders.insert_one({"_id": None, "number": 51})
    sync_and_compare()
    # Only the sweep after a new snapshot can see this delete.
    shop.orders.delete_one({"number": 2})
    platform.saved.clear()
    pipe.saved.clear()
    sync_and_compare()


@pytest.mark.parametrize("case", ["dedup", "soft_deletes", "overwrite", "airbyte_layout", "relational"])
def test_the_tables_of_version_0_1_0_are_upgraded_to_those_of_a_plain_pipe(connect_both, shop, case):
    platform, pipe, databases = connect_both(case)
    platform.is_source_outdated = True
    # A deleted document keeps the number formats that the platform left it with.
    shop.orders.update_many({}, {"$unset": {"zero": 1, "money": 1, "total": 1}})
    shop.orders.insert_one(order(50) | {"by": order_id(1), "notes": [{"text": "a"}]})
    platform.sync()
    pipe.sync()
    shop.change()
    platform.sync()
    pipe.sync()
    assert dump_tables(databases[0], shop.name) != dump_tables(databases[1], shop.name)

    platform.is_source_outdated = False
    shop.orders.delete_one({"number": 2})
    platform.sync()
    pipe.sync()
    actual, expected = (dump_tables(database, shop.name) for database in databases)
    assert actual == expected


def test_sample_collections_are_synced_twice_and_verified(source, destination, postgres, new_shop, folder):
    """TEST_SAMPLES can name another directory of collections, each a file with one Extended JSON document a line."""
    shop = new_shop(1)
    for path in Path(os.environ.get("TEST_SAMPLES", PROJECT / "examples/migration")).glob("*.json"):
        shop.database[f"sample_{path.stem}"].insert_many(map(json_util.loads, path.read_text().splitlines()))
    streams = [configure_by_default(stream) for stream in source.discover(shop.config())]
    assert {stream["destination_sync_mode"] for stream in streams} == {"append_dedup"}
    connection = Connection(source, shop.config(), destination, postgres.config(), streams)
    connection.sync()
    collections = [shop.database[name] for name in shop.database.list_collection_names()]
    for collection in collections:
        collection.delete_one({})
        collection.update_many({}, {"$set": {"review": build_values()}})
        collection.insert_one({"added": True})
    connection.sync()

    pipeline = open_folder(folder) / "pipeline.json"
    pipeline.write_text(json.dumps({"source": shop.config(), "destination": postgres.config()}))
    verified = subprocess.run([*destination.build_command("verify"), pipeline, "--json"], capture_output=True)
    assert verified.returncode == 0, verified
    counts = [stream["documents"] for stream in json.loads(verified.stdout)["streams"]]
    assert sorted(counts) == sorted(collection.count_documents({}) for collection in collections)
