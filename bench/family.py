"""Small documents under two levels of parents. They are kept between runs."""

import datetime as dt
import itertools
import random
import sys
from collections.abc import Iterator
from dataclasses import dataclass

from bson import ObjectId

from bench.dataset import client
from bench.shapes import CITIES, START, Document

VISITS = 10_000_000
REFERENCES = {"addresses": ("company_id", "companies"), "visits": ("address_id", "addresses")}


def key(collection: str, number: int) -> ObjectId:
    return ObjectId((1_704_067_200 + number).to_bytes(4, "big") + collection.encode()[:4] + number.to_bytes(4, "big"))


@dataclass(frozen=True)
class Family:
    """A database with ten addresses to a company, and a hundred visits to an address, in no order."""

    visits: int

    @property
    def database(self) -> str:
        return f"migration_{self.visits}"

    @property
    def rows(self) -> dict[str, int]:
        return {"companies": self.visits // 1000 + 1, "addresses": self.visits // 100 + 1, "visits": self.visits}

    def documents(self, name: str) -> Iterator[Document]:
        rng, counts = random.Random(name), self.rows
        for number in range(counts[name]):
            document: Document = {"_id": key(name, number)}
            if name in REFERENCES:
                field, parent = REFERENCES[name]
                document[field] = key(parent, rng.randrange(counts[parent]))
            if name == "visits":
                at = START + dt.timedelta(seconds=number)
                yield document | {"kind": rng.choice(["call", "repair"]), "minutes": rng.randrange(240), "at": at}
            else:
                yield document | ({"city": rng.choice(CITIES)} if name == "addresses" else {"name": f"Firm {number}"})

    def prepare(self) -> None:
        """The documents are kept between runs. Counting them all also warms MongoDB's cache."""
        for name, count in self.rows.items():
            collection = client()[self.database][name]
            if collection.count_documents({}) != count:
                print(f"Making {count:,} {name}", file=sys.stderr)
                collection.drop()
                for batch in itertools.batched(self.documents(name), 10_000, strict=False):
                    collection.insert_many(batch)
                client().admin.command("fsync")
