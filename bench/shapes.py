"""The reference collections, and some others. A shape and a count always give the same documents."""

import datetime as dt
import random
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

from bson import Decimal128, Int64, ObjectId

type Document = dict[str, Any]

CURSOR = "updated_at"
START = dt.datetime(2024, 1, 1)
PHRASE = 'the quick order ships from north depot café 東京 "rush" line\nbreak naïve 😀 back\\slash on time'
WORDS = PHRASE.split(" ")
CITIES = ["Lisbon", "São Paulo", "Osaka", "Nairobi", "Toronto", "Kraków"]


def text(rng: random.Random, words: int) -> str:
    return " ".join(rng.choices(WORDS, k=words))


def orders(rng: random.Random, i: int, at: dt.datetime) -> Document:
    """About 600 bytes: nested objects, an array of objects, an array of strings."""
    return {
        "customer_id": ObjectId(rng.randrange(100_000).to_bytes(12, "big")),
        "number": Int64(10**10 + i),
        "status": rng.choice(["new", "paid", "shipped", "returned"]),
        "total": Decimal128(f"{rng.randrange(100_000) / 100:.2f}"),
        "gift": rng.random() < 0.1,
        "note": text(rng, 10) if rng.random() < 0.7 else None,
        "address": {
            "street": f"{rng.randrange(1, 999)} {text(rng, 2)}",
            "city": rng.choice(CITIES),
            "postcode": f"{rng.randrange(100_000):05}",
            "geo": {"lat": rng.uniform(-90, 90), "lng": rng.uniform(-180, 180)},
        },
        "items": [
            {
                "sku": f"SKU-{rng.randrange(10**6):06}",
                "name": text(rng, 3),
                "qty": rng.randrange(1, 9),
                "price": rng.randrange(10_000) / 100,
            }
            for _ in range(rng.randrange(1, 6))
        ],
        "tags": rng.sample(["web", "app", "promo", "b2b", "repeat"], rng.randrange(4)),
        "created_at": at,
        "updated_at": at + dt.timedelta(milliseconds=rng.randrange(86_400_000)),
    }


def events(rng: random.Random, i: int, at: dt.datetime) -> Document:
    """About 100 bytes, flat."""
    return {
        "kind": rng.choice(["view", "click", "bid"]),
        "user": rng.randrange(10**6),
        "amount": rng.randrange(10**5) / 100,
        "created_at": at,
        "updated_at": at,
    }


def wide(rng: random.Random, i: int, at: dt.datetime) -> Document:
    """About 100 of 300 possible fields in each document."""
    makers: list[Callable[[], object]] = [lambda: rng.randrange(10**6), rng.random, lambda: text(rng, 2), lambda: at]
    fields = {f"field{k:03}": makers[k % 4]() for k in sorted(rng.sample(range(300), 100))}
    return {**fields, "created_at": at, "updated_at": at}


def articles(rng: random.Random, i: int, at: dt.datetime) -> Document:
    """About 10 kB of text and binary."""
    return {
        "title": text(rng, 8),
        "body": text(rng, 1500),
        "thumbnail": rng.randbytes(1024),
        "created_at": at,
        "updated_at": at,
    }


def nested(rng: random.Random, i: int, at: dt.datetime) -> Document:
    """Forty levels of objects."""
    level: Document = {"note": text(rng, 2)}
    for _ in range(40):
        level = {"n": rng.randrange(1000), "inner": level}
    return {"tree": level, "updated_at": at}


def series(rng: random.Random, i: int, at: dt.datetime) -> Document:
    """An array of a thousand numbers."""
    return {"readings": [rng.randrange(10**4) / 10 for _ in range(1000)], "updated_at": at}


def accounts(rng: random.Random, i: int, at: dt.datetime) -> Document:
    """A string key, in no order."""
    return {"_id": f"{rng.randbytes(6).hex()}-{i}@example.com", "name": text(rng, 3), "updated_at": at}


def escapes(rng: random.Random, i: int, at: dt.datetime) -> Document:
    """A kilobyte of text, of which JSON must escape half."""
    return {"log": "".join(rng.choices('"\\\n\t\x1babcdé', k=1000)), "updated_at": at}


def blobs(rng: random.Random, i: int, at: dt.datetime) -> Document:
    """A megabyte, half text and half binary."""
    return {"page": text(rng, 80_000), "image": rng.randbytes(500_000), "updated_at": at}


@dataclass(frozen=True)
class Shape:
    fields: Callable[[random.Random, int, dt.datetime], Document]
    count: int
    arrays: tuple[str, ...] = ()

    @property
    def name(self) -> str:
        return self.fields.__name__

    def documents(self, count: int) -> Iterator[Document]:
        rng = random.Random(self.name)
        for i in range(count):
            object_id = ObjectId((1_704_067_200 + 30 * i).to_bytes(4, "big") + rng.randbytes(8))
            yield {"_id": object_id, **self.fields(rng, i, START + dt.timedelta(seconds=30 * i))}


SHAPES = [
    Shape(orders, 500_000, arrays=("items", "tags")),
    Shape(events, 1_000_000),
    Shape(wide, 50_000),
    Shape(articles, 20_000),
]
OTHER_SHAPES = [
    Shape(nested, 100_000),
    Shape(series, 4_000, arrays=("readings",)),
    Shape(accounts, 500_000),
    Shape(escapes, 50_000),
    Shape(blobs, 100),
]
