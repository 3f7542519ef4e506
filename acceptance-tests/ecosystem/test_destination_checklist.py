"""What the `DestinationAcceptanceTest` of Airbyte's Java CDK asks of a destination."""

import json
import subprocess
import uuid
from datetime import UTC, date, datetime, time

import pytest
from harness.connectors import TIMEOUT_SECONDS, configure, file_options, open_folder, parse
from harness.servers import unique_name

EMITTED_AT = 1_700_000_000_123
TEXT, INTEGER = {"type": "string"}, {"type": "integer"}


class Stream:
    def __init__(self, name="events", namespace=None, **properties):
        self.name, self.namespace = name, namespace or unique_name()
        self.table = f"{self.namespace}.{name}"
        self.descriptor = {"name": name, "namespace": self.namespace}
        self.schema = {"type": "object", "properties": {"id": INTEGER, "note": TEXT, **properties}}

    def configured(self, mode="append", **more):
        stream = {
            **self.descriptor,
            "json_schema": self.schema,
            "supported_sync_modes": ["full_refresh", "incremental"],
        }
        return configure(stream, "full_refresh" if mode == "overwrite" else "incremental", mode, **more)

    def record(self, meta=None, **data):
        record = {"stream": self.name, "namespace": self.namespace, "emitted_at": EMITTED_AT, "data": data}
        return {"type": "RECORD", "record": record | ({"meta": meta} if meta else {})}


@pytest.fixture
def write(destination, warehouse):
    def write(streams, messages):
        return destination.run("write", messages, config=warehouse.config(), catalog={"streams": streams}).succeeded()

    return write


def test_check_prints_one_status_and_exits_0(destination, warehouse):
    wrong = {"password": "wrong"} if "password" in warehouse.settings else {"path": "/dev/null/warehouse.duckdb"}
    for settings, expected in [(warehouse.settings, "SUCCEEDED"), (warehouse.settings | wrong, "FAILED")]:
        [status] = destination.run("check", config={"warehouse": settings}).succeeded().payloads("connectionStatus")
        assert status["status"] == expected


def test_400_batches_read_back_as_sent_and_every_state_returns(write, warehouse):
    stream = Stream()
    notes = ["plain", "a\nb", "a\rb", "a\u2028b", "", "雪 ' \" \\"]
    messages, states = [], []
    for batch in range(400):
        messages += [stream.record(id=batch * 10 + at, note=note, undeclared=1) for at, note in enumerate(notes)]
        states.append({"type": "GLOBAL", "global": {"shared_state": {"batch": batch}, "stream_states": []}})
        messages.append({"type": "STATE", "state": states[-1]})
    echoed = write([stream.configured()], messages).payloads("state")
    assert echoed == [state | {"destinationStats": {"recordCount": len(notes)}} for state in states]
    assert warehouse.column(f"SELECT note FROM {stream.table} ORDER BY id") == notes * 400


def test_each_mode_acts_on_its_own_stream(write, warehouse):
    namespace = unique_name()
    replaced, appended, untouched = (Stream(name, namespace) for name in ["replaced", "appended", "untouched"])
    deduped = Stream("deduped", namespace, day=INTEGER)
    catalog = [
        replaced.configured("overwrite"),
        appended.configured("append"),
        deduped.configured("append_dedup", primary_key=[["id"], ["day"]]),
    ]
    first = [stream.record(id=1, note="old") for stream in (replaced, appended, untouched)]
    first += [deduped.record(id=1, day=day, note="old") for day in (1, 2)]
    write([*catalog, untouched.configured("overwrite")], first)
    second = [stream.record(id=2, note="new") for stream in (replaced, appended)]
    write(catalog, second + [deduped.record(id=1, day=2, note=note) for note in ("newer", "newest")])

    for stream, notes in [(replaced, ["new"]), (appended, ["old", "new"]), (untouched, ["old"])]:
        assert warehouse.column(f"SELECT note FROM {stream.table} ORDER BY id") == notes
    assert warehouse.column(f"SELECT note FROM {deduped.table} ORDER BY day") == ["old", "newest"]


def test_one_name_works_in_many_namespaces_however_awkward(write, warehouse):
    base = unique_name()
    schemas = {base: base, f"{base} Two-Words": f"{base}_two_words", f"9{base}": f"_9{base}", f'{base}";x': f"{base}_x"}
    streams = [Stream(namespace=namespace) for namespace in schemas]
    write([stream.configured() for stream in streams], [stream.record(note=stream.namespace) for stream in streams])
    for namespace, schema in schemas.items():
        assert warehouse.column(f"SELECT note FROM {schema}.events") == [namespace]


def test_rows_carry_airbytes_metadata(write, warehouse):
    stream = Stream()
    upstream = {"field": "note", "change": "NULLED", "reason": "SOURCE_FIELD_SIZE_LIMITATION"}
    configured = stream.configured(generation_id=7, minimum_generation_id=0, sync_id=42)
    write([configured], [stream.record({"changes": [upstream]}, id="not a number")])
    columns = (
        "CAST(_airbyte_raw_id AS TEXT), _airbyte_extracted_at, _airbyte_generation_id, CAST(_airbyte_meta AS TEXT)"
    )
    [(raw_id, extracted_at, generation, meta)] = warehouse.query(f"SELECT {columns} FROM {stream.table}")
    assert uuid.UUID(raw_id).version == 4
    assert (round(extracted_at.timestamp() * 1000), generation) == (EMITTED_AT, 7)
    meta = json.loads(meta)
    assert meta["changes"][0] == upstream and [change["field"] for change in meta["changes"]] == ["note", "id"]
    assert meta["sync_id"] == 42


def test_dates_and_times_read_back(write, warehouse):
    moment = datetime(2024, 2, 29, 1, 2, 3, 456789)
    cases = {
        "a": ("date", None, "2024-02-29", date(2024, 2, 29)),
        "b": ("date-time", "timestamp_with_timezone", "2024-02-29T10:02:03.456789+09:00", moment.replace(tzinfo=UTC)),
        "c": ("date-time", "timestamp_without_timezone", "2024-02-29T01:02:03.456789", moment),
        "d": ("time", "time_without_timezone", "01:02:03.456789", time(1, 2, 3, 456789)),
        "e": ("time", "time_with_timezone", "01:02:03+09:00", "01:02:03+09:00"),
    }
    types = {
        name: TEXT | {"format": form} | ({"airbyte_type": kind} if kind else {})
        for name, (form, kind, _, _) in cases.items()
    }
    stream = Stream(**types)
    write([stream.configured()], [stream.record(**{name: case[2] for name, case in cases.items()})])
    assert warehouse.query(f"SELECT {', '.join(cases)} FROM {stream.table}") == [tuple(c[3] for c in cases.values())]


@pytest.mark.image
def test_a_container_that_waits_for_input_ends_on_sigterm(destination, postgres):
    stream = Stream()
    files = {"config": postgres.config(), "catalog": {"streams": [stream.configured()]}}
    command = [*destination.docker_run(), "write", *file_options(open_folder(destination.folder), files)]
    state = {"type": "STREAM", "stream": {"stream_descriptor": stream.descriptor, "stream_state": {}}}
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as running:
        print(json.dumps({"type": "STATE", "state": state}), file=running.stdin, flush=True)
        assert any(parse(line)["type"] == "STATE" for line in running.stdout)
        running.terminate()
        assert running.wait(TIMEOUT_SECONDS) == 130
