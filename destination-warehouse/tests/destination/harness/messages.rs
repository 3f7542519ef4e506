//! Catalog entries and messages, written out as a source would.

use serde_json::{Map, Value, json};

use super::Warehouse;

/// A configured stream. It starts as incremental and deduplicated.
#[derive(Clone)]
pub struct Stream {
    pub entry: Value,
}

impl Warehouse {
    /// A stream as `source-mongodb` offers it. `fields` maps each name to a BSON type, or to an object or array of them.
    pub fn collection(&self, name: &str, mut fields: Value) -> Stream {
        fields["_ab_extra"] = "json".into();
        fields["_ab_cdc_cursor"] = "long".into();
        fields["_ab_cdc_deleted_at"] = "date".into();
        let mut schema = bson_schema(&fields);
        schema["mongodb"] = json!({"format": 1, "fields": fields.as_object().unwrap().keys().collect::<Vec<_>>()});
        self.stream(name, schema).set("primary_key", json!([["_id"]])).set("cursor_field", json!(["_ab_cdc_cursor"]))
    }

    /// A stream of another source, keyed by `id`.
    pub fn foreign(&self, name: &str, properties: Value) -> Stream {
        self.stream(name, json!({"type": "object", "properties": properties})).set("primary_key", json!([["id"]]))
    }

    /// The stream `c` as the Airbyte platform passes it on: no `mongodb` key, and no BSON types on top-level scalars.
    pub fn rebuilt_collection(&self) -> Stream {
        let properties = json!({
            "_id": {"type": "string"},
            "price": {"type": "number"},
            "tags": bson_schema(&json!(["long"])),
            "_ab_extra": {"type": "object", "bson_type": "json"},
            "_ab_cdc_cursor": {"type": "integer"},
            "_ab_cdc_deleted_at": {"type": "string", "format": "date-time", "airbyte_type": "timestamp_with_timezone"},
        });
        let mut stream = self.foreign("c", properties);
        stream.entry["stream"]["json_schema"]["properties"]["tags"]["items"]["type"] = "integer".into();
        stream.set("primary_key", json!([["_id"]])).set("cursor_field", json!(["_ab_cdc_cursor"]))
    }

    fn stream(&self, name: &str, schema: Value) -> Stream {
        let stream = json!({"name": name, "namespace": self.namespace, "json_schema": schema});
        let mode = if self.engine.deduplicates() { "append_dedup" } else { "append" };
        Stream { entry: json!({"stream": stream, "sync_mode": "incremental", "destination_sync_mode": mode}) }
    }
}

fn bson_schema(fields: &Value) -> Value {
    match fields {
        Value::Object(members) => {
            let properties: Map<_, _> =
                members.iter().map(|(name, field)| (name.clone(), bson_schema(field))).collect();
            json!({"type": "object", "bson_type": "object", "properties": properties})
        }
        Value::Array(element) => json!({"type": "array", "bson_type": "array", "items": bson_schema(&element[0])}),
        name => json!({"bson_type": name}),
    }
}

impl Stream {
    pub fn set(mut self, key: &str, value: Value) -> Self {
        self.entry[key] = value;
        self
    }

    pub fn append(self) -> Self {
        self.set("destination_sync_mode", "append".into())
    }

    pub fn full_refresh(self) -> Self {
        self.set("sync_mode", "full_refresh".into())
    }

    pub fn overwrite(self) -> Self {
        self.full_refresh().set("destination_sync_mode", "overwrite".into())
    }

    pub fn generation(self, generation: i64, minimum: i64) -> Self {
        self.set("generation_id", generation.into())
            .set("minimum_generation_id", minimum.into())
            .set("sync_id", 7.into())
    }

    pub fn descriptor(&self) -> Value {
        json!({"name": self.entry["stream"]["name"], "namespace": self.entry["stream"]["namespace"]})
    }

    /// `data` is JSON text, so that a test can send what no parser would write.
    pub fn record(&self, data: &str) -> String {
        let (name, namespace) = (&self.entry["stream"]["name"], &self.entry["stream"]["namespace"]);
        format!(
            r#"{{"type":"RECORD","record":{{"stream":{name},"namespace":{namespace},"emitted_at":1704164645678,"data":{data}}}}}"#
        )
    }

    /// A document with an integer key at a position. `rest` is more members, each after a comma.
    pub fn version(&self, id: i64, position: i64, rest: &str) -> String {
        self.record(&format!(r#"{{"_id":{id},"_ab_cdc_cursor":{position}{rest}}}"#))
    }

    pub fn delete(&self, id: i64, position: i64) -> String {
        self.version(id, position, r#","_ab_cdc_deleted_at":"2024-05-06T07:08:09.000Z""#)
    }

    pub fn state(&self, state: Value) -> String {
        let stream = json!({"stream_descriptor": self.descriptor(), "stream_state": state});
        json!({"type": "STATE", "state": {"type": "STREAM", "stream": stream}}).to_string()
    }

    /// A state with marks. `snapshot` is null outside one.
    pub fn marks(&self, lineage: &str, number: u64, resumes: bool, snapshot: Value) -> String {
        self.state(json!({"marks": {"format": 1, "lineage": lineage, "number": number, "resumes": resumes, "snapshot": snapshot}}))
    }

    /// A state within the snapshot `id`, whose lineage has the same name. Number 0 opens it.
    pub fn within(&self, id: &str, number: u64) -> String {
        self.marks(id, number, false, json!({"id": id, "complete": false}))
    }

    pub fn resume(&self, id: &str, number: u64) -> String {
        self.marks(id, number, true, json!({"id": id, "complete": false}))
    }

    pub fn complete(&self, id: &str, number: u64, position: i64) -> String {
        self.marks(id, number, false, json!({"id": id, "complete": true, "position": position.to_string()}))
    }

    /// A whole snapshot of documents with these keys.
    pub fn snapshot(&self, id: &str, position: i64, keys: impl IntoIterator<Item = i64>) -> Vec<String> {
        let records = keys.into_iter().map(|key| self.version(key, position, &format!(r#","tags":[{key}]"#)));
        [self.within(id, 0)].into_iter().chain(records).chain([self.complete(id, 1, position)]).collect()
    }

    pub fn status(&self, status: &str) -> String {
        let status = json!({"stream_descriptor": self.descriptor(), "status": status});
        json!({"type": "TRACE", "trace": {"type": "STREAM_STATUS", "emitted_at": 1, "stream_status": status}})
            .to_string()
    }
}

/// Text that compresses only to half.
pub fn noise(bytes: usize) -> String {
    (0..bytes / 32).map(|_| uuid::Uuid::new_v4().simple().to_string()).collect()
}

pub fn lines(messages: &[String]) -> String {
    messages.iter().map(|message| format!("{message}\n")).collect()
}
