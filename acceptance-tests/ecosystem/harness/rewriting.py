"""How the Airbyte platform rewrites a catalog and a message on their way to the destination.

The facts are from `DestinationCatalogGenerator`, `FieldGenerator`, `CatalogConverter` and `Jsons` in airbyte-platform.
"""

import json
from decimal import Context, Decimal
from typing import Any, Self

from harness.connectors import Json, configure

EXACT = Context(prec=10_000)
# The platform's string types, by `format` and `airbyte_type`. Any other string is copied as it is.
STRING_TYPES: dict[tuple[str | None, str | None], Json] = {
    (None, None): {},
    ("date", None): {"format": "date"},
    ("date-time", None): {"format": "date-time", "airbyte_type": "timestamp_with_timezone"},
} | {
    (name, f"{prefix}_{zone}_timezone"): {"format": name, "airbyte_type": f"{prefix}_{zone}_timezone"}
    for name, prefix in [("date-time", "timestamp"), ("time", "time")]
    for zone in ["with", "without"]
}


class ParsedNumber(float):
    """A number with a point or an exponent, which the platform holds as a decimal."""

    digits: Decimal

    def __new__(cls, text: str) -> Self:
        number = super().__new__(cls, text)
        number.digits = Decimal(text)
        return number


def serialize_message(value: Any) -> str:
    """Writes JSON in which no number has an exponent, a trailing zero, or the sign of a zero."""
    match value:
        case ParsedNumber():
            return f"{value.digits.normalize(EXACT):f}" if value.digits else "0"
        case dict():
            return "{" + ",".join(f"{json.dumps(name)}:{serialize_message(item)}" for name, item in value.items()) + "}"
        case list():
            return "[" + ",".join(map(serialize_message, value)) + "]"
        case _:
            return json.dumps(value, ensure_ascii=False)


def rebuild_schema(json_schema: Json) -> Json:
    """Keeps only the properties of the root, and only the Airbyte type of each scalar among them."""
    properties = {name: rebuild_field(field) for name, field in json_schema.get("properties", {}).items()}
    root = {"type": "object", "$schema": "http://json-schema.org/schema#"}
    return {**root, "properties": properties, "additionalProperties": True}


def rebuild_field(field: Json) -> Json:
    listed = field.get("type", [])
    types = [name for name in ([listed] if isinstance(listed, str) else listed) if name != "null"]
    string_type = STRING_TYPES.get((field.get("format"), field.get("airbyte_type")))
    match types:
        case _ if "oneOf" in field or "anyOf" in field:
            return field
        case ["number"] if field.get("airbyte_type") == "integer":
            return {"type": "integer"}
        case ["boolean" | "integer" | "number" as name]:
            return {"type": name}
        case ["string"] if string_type is not None:
            return {"type": "string", **string_type}
        case _:
            return field


def configure_by_default(stream: Json) -> Json:
    """The sync mode that the platform gives a new stream."""
    if stream.get("source_defined_cursor") and stream.get("source_defined_primary_key"):
        return configure(stream, "incremental", "append_dedup")
    return configure(stream, "full_refresh", "overwrite")
