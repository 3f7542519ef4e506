"""Migrates as a team's own script does: parents first, and for each document a look-up of its parent and an insert.

Each insert commits, as an ORM's `create` does. It prints how many seconds the sample of visits took.
"""

import sys
import time
from typing import Any

import psycopg2
from psycopg2.extras import execute_values
from pymongo import MongoClient

SCHEMA = """
CREATE TABLE companies (id bigserial PRIMARY KEY, mongo_id text UNIQUE, name text);
CREATE TABLE addresses (
  id bigserial PRIMARY KEY, mongo_id text UNIQUE, company_id bigint REFERENCES companies, city text
);
CREATE TABLE visits (
  id bigserial PRIMARY KEY, mongo_id text UNIQUE, address_id bigint REFERENCES addresses,
  kind text, minutes bigint, at timestamptz
);
CREATE INDEX ON addresses (company_id);
CREATE INDEX ON visits (address_id);
"""


def main(uri: str, name: str, url: str, sample: str) -> None:
    database = MongoClient[dict[str, Any]](uri)[name]
    connection = psycopg2.connect(url)
    connection.autocommit = True
    cursor = connection.cursor()
    cursor.execute(SCHEMA)

    # The parents are not timed, so they go in bulk.
    companies = ((str(it["_id"]), it["name"]) for it in database.companies.find())
    execute_values(cursor, "INSERT INTO companies (mongo_id, name) VALUES %s", companies)
    execute_values(
        cursor,
        "INSERT INTO addresses (mongo_id, company_id, city) SELECT given.key, companies.id, city "
        "FROM (VALUES %s) AS given (key, company, city) JOIN companies ON mongo_id = company",
        ((str(it["_id"]), str(it["company_id"]), it["city"]) for it in database.addresses.find()),
    )
    cursor.execute("ANALYZE companies, addresses")

    started = time.perf_counter()
    for visit in database.visits.find().limit(int(sample)):
        cursor.execute("SELECT id FROM addresses WHERE mongo_id = %s", [str(visit["address_id"])])
        cursor.execute(
            "INSERT INTO visits (mongo_id, address_id, kind, minutes, at) VALUES (%s, %s, %s, %s, %s)",
            [str(visit["_id"]), cursor.fetchone()[0], visit["kind"], visit["minutes"], visit["at"]],
        )
    print(time.perf_counter() - started)


if __name__ == "__main__":
    main(*sys.argv[1:])
