"""A stand-in for what the Airbyte platform does between a custom source and a custom destination.

It is stricter than the platform in one way: a wrong count, a skipped state or a line on stderr fails the test.
"""

import json
from collections import Counter, defaultdict, deque
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import Literal

from harness.connectors import Connector, Json, Outcome
from harness.pod import Pod
from harness.rewriting import rebuild_schema, serialize_message

type StreamId = tuple[str | None, str]
type Victim = Literal["source", "destination"]

ATTEMPTS = 3
# Two queues of 1,000 messages lie between the source and the destination.
QUEUE_CAPACITY = 2000
# The states of all streams are saved in one request.
MAX_REQUEST_BYTES = 10_000_000


def stream_id(descriptor: Json) -> StreamId:
    return descriptor.get("namespace"), descriptor["name"]


def read_through_queues(source: Pod) -> Iterator[Json]:
    """Delays records and states by the capacity of the queues. If the source fails, what they hold is discarded."""
    queued: deque[Json] = deque()
    for message in source.read():
        if message["type"] in ("RECORD", "STATE"):
            queued.append(message)
        if len(queued) > QUEUE_CAPACITY:
            yield queued.popleft()
    if source.wait().code == 0:
        yield from queued


@dataclass
class Attempt:
    source: Outcome
    destination: Outcome
    records: int

    @property
    def is_success(self) -> bool:
        return self.source.code == 0 and self.destination.code == 0

    @property
    def errors(self) -> list[Json]:
        return self.source.errors + self.destination.errors


@dataclass
class Connection:
    source: Connector
    source_config: Json
    destination: Connector
    destination_config: Json
    streams: list[Json]
    # The UI's "custom format". None is its "destination-defined".
    namespace: str | None = "${SOURCE_NAMESPACE}"
    prefix: str = ""
    # Whether the destination reads so slowly that the queues are always full.
    is_destination_slow: bool = False
    # Whether to remove what version 0.1.0 of the source did not send.
    is_source_outdated: bool = False
    # Only states that the destination echoed.
    saved: dict[StreamId, Json] = field(default_factory=dict)

    def sync(self, kill: Victim | None = None) -> list[Attempt]:
        """Runs a job to success. `kill` ends one side of its first attempt, once some records are saved."""
        attempts = [self.attempt(kill)]
        while not attempts[-1].is_success:
            errors = attempts[-1].errors
            assert len(attempts) < ATTEMPTS and not (errors and errors[0]["failure_type"] == "config_error"), errors
            attempts.append(self.attempt())
        return attempts

    def attempt(self, kill: Victim | None = None) -> Attempt:
        for configured in self.streams:
            if configured["sync_mode"] == "full_refresh":
                self.saved.pop(stream_id(configured["stream"]), None)
        state = list(self.saved.values()) or None
        source = Pod(self.source, "read", config=self.source_config, catalog={"streams": self.streams}, state=state)
        source.close_input()
        relay = Relay(self, self.streams)
        victim = {"source": source, "destination": relay.destination, None: None}[kill]
        try:
            written = relay.run(read_through_queues(source) if self.is_destination_slow else source.read(), victim)
        except BaseException:
            source.kill()
            raise
        if written.code != 0:
            source.kill()
        read = source.wait()
        assert read.stderr == "", "the platform shows stderr as errors"
        return Attempt(read, written, relay.records)

    def clear(self, name: str) -> None:
        """A Clear job: no source runs, and the destination gets an overwrite with only a null state."""
        [cleared] = [configured for configured in self.streams if configured["stream"]["name"] == name]
        cleared = {**cleared, "sync_mode": "full_refresh", "destination_sync_mode": "overwrite"}
        states = []
        if saved := self.saved.get(stream_id(cleared["stream"])):
            state = {"type": "STREAM", "stream": {**saved["stream"], "stream_state": None}}
            states.append({"type": "STATE", "state": {**state, "sourceStats": {"recordCount": 0.0}}})
        Relay(self, [cleared]).run(states).succeeded()

    def rename(self, descriptor: Json, key: str = "name") -> Json:
        """The same object, under the destination's namespace and name."""
        renamed = {**descriptor, key: self.prefix + descriptor[key]}
        source_namespace = renamed.pop("namespace", None) or ""
        if self.namespace is not None:
            renamed["namespace"] = self.namespace.replace("${SOURCE_NAMESPACE}", source_namespace)
        return renamed

    def save(self, descriptor: Json, stream_state: Json | None) -> None:
        if stream_state is None:
            self.saved.pop(stream_id(descriptor), None)
            return
        # The platform stores JSONB, which forgets the order of keys.
        stream = {"stream_descriptor": descriptor, "stream_state": json.loads(json.dumps(stream_state, sort_keys=True))}
        self.saved[stream_id(descriptor)] = {"type": "STREAM", "stream": stream}
        assert len(json.dumps(list(self.saved.values()))) < MAX_REQUEST_BYTES, "the platform would save no state"


class Relay:
    """One attempt's way from the source's messages to the destination, and of the echoes back."""

    def __init__(self, connection: Connection, streams: list[Json]) -> None:
        self.connection = connection
        self.streams = {stream_id(configured["stream"]): configured for configured in streams}
        renamed = [{**configured, "stream": connection.rename(configured["stream"])} for configured in streams]
        for configured in renamed:
            configured["stream"]["json_schema"] = rebuild_schema(configured["stream"]["json_schema"])
        self.destination = Pod(
            connection.destination, "write", config=connection.destination_config, catalog={"streams": renamed}
        )
        self.records = 0
        self.states = 0
        self.since_state: Counter[StreamId] = Counter()
        # By the destination's name for the stream: each state as it was sent, and the source's name.
        self.unechoed: defaultdict[StreamId, deque[tuple[Json, Json]]] = defaultdict(deque)

    def run(self, messages: Iterable[Json], victim: Pod | None = None) -> Outcome:
        with ThreadPoolExecutor(1) as pool:
            echoes = pool.submit(self.take_echoes, victim)
            try:
                for message in messages:
                    if echoes.done():
                        break
                    if message["type"] == "RECORD":
                        self.forward_record(message["record"])
                    elif message["type"] == "STATE":
                        self.forward_state(message["state"])
            finally:
                # Whether the source finished or crashed, this is all that the destination sees of it.
                self.destination.close_input()
            echoes.result()
        written = self.destination.wait()
        assert written.stderr == "", "the platform shows stderr as errors"
        assert written.code != 0 or not any(self.unechoed.values()), "a state was not echoed"
        return written

    def forward_record(self, record: Json) -> None:
        stream = record.get("namespace"), record["stream"]
        configured = self.streams[stream]
        declared = configured["stream"]["json_schema"]["properties"]
        assert record["data"], "the platform would drop this record in silence"
        if configured["destination_sync_mode"] == "append_dedup":
            assert any(path[0] in record["data"] for path in configured["primary_key"]), "a null counts as a key"
        data = {name: value for name, value in record["data"].items() if name in declared}
        self.records += 1
        self.since_state[stream] += 1
        record = self.connection.rename({**record, "data": data}, "stream")
        if self.connection.is_source_outdated:
            record.pop("number_formats", None)
        self.destination.send(serialize_message({"type": "RECORD", "record": record}))

    def forward_state(self, state: Json) -> None:
        assert state["type"] == "STREAM" and "id" not in state
        descriptor = state["stream"]["stream_descriptor"]
        assert state["sourceStats"]["recordCount"] == self.since_state.pop(stream_id(descriptor), 0)
        if self.connection.is_source_outdated:
            for name in ("scalar_types", "last_snapshot"):
                state["stream"]["stream_state"]["marks"].pop(name, None)
        self.states += 1
        renamed = self.connection.rename(descriptor)
        sent = {**state, "id": self.states, "stream": {**state["stream"], "stream_descriptor": renamed}}
        self.unechoed[stream_id(renamed)].append((sent, descriptor))
        self.destination.send(serialize_message({"type": "STATE", "state": sent}))

    def take_echoes(self, victim: Pod | None) -> None:
        for message in self.destination.read():
            if message["type"] != "STATE":
                continue
            echo = dict(message["state"])
            written = echo.pop("destinationStats")["recordCount"]
            sent, descriptor = self.unechoed[stream_id(echo["stream"]["stream_descriptor"])].popleft()
            assert echo == sent, "states come back unchanged and in order"
            assert written == sent["sourceStats"]["recordCount"]
            self.connection.save(descriptor, echo["stream"]["stream_state"])
            if victim and written:
                victim.kill()
                victim = None
