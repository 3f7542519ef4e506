CREATE SCHEMA sample;
CREATE SCHEMA sample_raw;
CREATE TABLE sample.c (
    _id bigint,
    _ab_cdc_deleted_at timestamp with time zone,
    n bigint,
    _airbyte_raw_id uuid,
    _airbyte_extracted_at timestamp with time zone,
    _airbyte_meta jsonb,
    _airbyte_generation_id bigint,
    _ab_merged_at timestamp with time zone,
    _ab_position text COLLATE pg_catalog."C"
);
CREATE TABLE sample.c__tags (
    _root_id bigint,
    _index bigint,
    value bigint,
    _airbyte_raw_id uuid
);
CREATE TABLE sample_raw._airbyte_raw_c (
    _airbyte_raw_id uuid,
    _airbyte_extracted_at timestamp with time zone,
    _airbyte_generation_id bigint,
    _ab_load bigint,
    _ab_line bigint,
    _ab_deleted boolean,
    _ab_part text,
    _ab_key text COLLATE pg_catalog."C",
    _ab_position text COLLATE pg_catalog."C",
    _airbyte_meta text,
    _airbyte_data text,
    _ab_cleaned text
);
CREATE TABLE sample_raw.columns (
    stream text,
    table_name text,
    column_name text,
    path text,
    type text,
    is_sibling boolean
);
CREATE TABLE sample_raw.loads (
    stream text,
    table_name text,
    part text,
    load_number bigint,
    kind text,
    records bigint,
    bytes bigint,
    snapshot_id text,
    committed_at timestamp with time zone,
    schema_revision bigint,
    declared text,
    state text,
    detail text,
    writer text
);
CREATE TABLE sample_raw.metatable (
    stream text,
    table_name text,
    namespace text,
    part text,
    watermark bigint,
    last_load bigint,
    highest_cursor text,
    records_landed bigint,
    records_merged bigint,
    values_flagged bigint,
    synced_at timestamp with time zone,
    merged_at timestamp with time zone,
    revision bigint,
    writer text,
    state text,
    progress text
);
CREATE TABLE sample_raw.schema_changes (
    stream text,
    table_name text,
    column_name text,
    change text,
    type text,
    changed_at timestamp with time zone
);
CREATE TABLE sample_raw.streams (
    stream text,
    table_name text,
    namespace text,
    revision bigint,
    writer text,
    learned text
);
CREATE TABLE sample_raw.tables (
    stream text,
    table_name text,
    parent_table text,
    path text
);
INSERT INTO sample.c VALUES (1, NULL, 1, 'f333a1ac-131d-4c3e-8fe4-8a41d1b8a26a', '2024-01-02 03:04:05.678+00', '{"changes": []}', 0, '2027-01-02 11:21:35.885037+00', '001p50011');
INSERT INTO sample.c__tags VALUES (1, 0, 1, 'f333a1ac-131d-4c3e-8fe4-8a41d1b8a26a');
INSERT INTO sample_raw._airbyte_raw_c VALUES ('f333a1ac-131d-4c3e-8fe4-8a41d1b8a26a', '2024-01-02 03:04:05.678+00', 0, 1, 0, false, '', '1', '001p50011', '{"changes":[]}', '{"_id":1,"_ab_cdc_cursor":1,"tags":[1],"n":1}', NULL);
INSERT INTO sample_raw._airbyte_raw_c VALUES ('beb76f02-f248-4cb9-b600-f66547304625', '2024-01-02 03:04:05.678+00', 0, 3, 0, false, '', '2', '001p50012', '{"changes":[{"field":"n","change":"NULLED","reason":"DESTINATION_TYPECAST_ERROR"}]}', '{"_id":2,"_ab_cdc_cursor":2,"tags":[2],"n":"two","_ab_extra":{"at":{"$date":"2024-01-02T03:04:05.000Z"}}}', '{"_id":2,"_ab_cdc_cursor":2,"tags":[2],"n":{"$as_string":"two"},"_ab_extra":{"at":{"$date":"2024-01-02T03:04:05.000Z"}}}');
INSERT INTO sample_raw.columns VALUES ('c', 'c', '_ab_cdc_deleted_at', '["_ab_cdc_deleted_at"]', 'timestamp', false);
INSERT INTO sample_raw.columns VALUES ('c', 'c', 'n', '["n"]', 'long', false);
INSERT INTO sample_raw.columns VALUES ('c', 'c__tags', 'value', '[]', 'long', false);
INSERT INTO sample_raw.columns VALUES ('c', 'c', 'n__as_string', '["n"]', 'string', true);
INSERT INTO sample_raw.columns VALUES ('c', 'c', 'at', '["at"]', 'timestamp', false);
INSERT INTO sample_raw.loads VALUES ('c', 'c', '', 1, 'records', 1, 45, 'a', '2027-01-02 11:21:35.868642+00', 1, '{"object":{"_ab_cdc_cursor":"long","_ab_cdc_deleted_at":"timestamp","_ab_extra":"json","_id":"long","n":"long","tags":{"array":"long"}}}', '{"type":"STREAM","stream":{"stream_descriptor":{"name":"c","namespace":"sample"},"stream_state":{"marks":{"format":1,"lineage":"a","number":1,"resumes":false,"snapshot":{"id":"a","complete":true,"position":"1"}}}},"destinationStats":{"recordCount":1.0}}', NULL, '570ae1cd-9f8e-4ee7-98c5-530533219d16');
INSERT INTO sample_raw.loads VALUES ('c', 'c', '', 2, 'sweep', NULL, NULL, 'a', '2027-01-02 11:21:35.885037+00', NULL, NULL, NULL, '{"position":"001p50011","range":null,"part":null}', '570ae1cd-9f8e-4ee7-98c5-530533219d16');
INSERT INTO sample_raw.loads VALUES ('c', 'c', '', 3, 'records', 1, 105, NULL, '2027-01-02 11:21:36.189312+00', 3, '{"object":{"_ab_cdc_cursor":"long","_ab_cdc_deleted_at":"timestamp","_ab_extra":"json","_id":"long","n":"long","tags":{"array":"long"}}}', '{"type":"STREAM","stream":{"stream_descriptor":{"name":"c","namespace":"sample"},"stream_state":{"marks":{"format":1,"lineage":"a","number":2,"resumes":false,"snapshot":null}}},"destinationStats":{"recordCount":1.0}}', NULL, '48c4d024-8523-4983-a11a-cafc41868870');
INSERT INTO sample_raw.metatable VALUES ('c', 'c', 'sample', '', 2, 3, '1', 2, 1, 0, '2027-01-02 11:21:36.189312+00', '2027-01-02 11:21:35.885037+00', 4, '48c4d024-8523-4983-a11a-cafc41868870', '{"type":"STREAM","stream":{"stream_descriptor":{"name":"c","namespace":"sample"},"stream_state":{"marks":{"format":1,"lineage":"a","number":2,"resumes":false,"snapshot":null}}},"destinationStats":{"recordCount":1.0}}', '{"format":1,"stream":{"stream":{"name":"c","namespace":"sample","json_schema":{"properties":{"_ab_extra":{"bson_type":"json"},"_ab_cdc_cursor":{"bson_type":"long"},"_ab_cdc_deleted_at":{"bson_type":"date"}},"mongodb":{"format":1,"fields":[]}}},"sync_mode":"incremental","destination_sync_mode":"append_dedup","cursor_field":["_ab_cdc_cursor"],"primary_key":[["_id"]]},"slice":{"shard":null,"window":null},"era":0,"base":0,"replaced_at":0,"watermark":2,"is_deferred":false,"checkpoint":3,"last_load":3,"pending":{"records":1,"bytes":105,"flagged_values":1,"highest_cursor":{"rank":"000p50012","shown":"2"},"lowest_position":"001p50012","lowest_generation":0},"merged":{"records":1,"bytes":45,"flagged_values":0,"highest_cursor":{"rank":"000p50011","shown":"1"},"lowest_position":"001p50011","lowest_generation":0},"held":null,"published":null,"sweeps":[],"floor":"001p50011","swept_ranges":[],"lineages":[["a",2]],"state":"{\"type\":\"STREAM\",\"stream\":{\"stream_descriptor\":{\"name\":\"c\",\"namespace\":\"sample\"},\"stream_state\":{\"marks\":{\"format\":1,\"lineage\":\"a\",\"number\":2,\"resumes\":false,\"snapshot\":null}}},\"destinationStats\":{\"recordCount\":1.0}}","runs":[],"built":5,"has_rows":true,"is_deduplicated":true,"has_mixed_keys":false,"has_retyped_column":false,"expired_through":0,"thinning":{"removed":0,"lost":null,"compacted_at":0},"needs_rebuild":false,"needs_copy":false,"rows_before_snapshot":null}');
INSERT INTO sample_raw.schema_changes VALUES ('c', 'c', NULL, 'new table', NULL, '2027-01-02 11:21:35.868642+00');
INSERT INTO sample_raw.schema_changes VALUES ('c', 'c', '_ab_cdc_deleted_at', 'new column', 'timestamp', '2027-01-02 11:21:35.868642+00');
INSERT INTO sample_raw.schema_changes VALUES ('c', 'c', 'n', 'new column', 'long', '2027-01-02 11:21:35.868642+00');
INSERT INTO sample_raw.schema_changes VALUES ('c', 'c__tags', NULL, 'new table', NULL, '2027-01-02 11:21:35.868642+00');
INSERT INTO sample_raw.schema_changes VALUES ('c', 'c__tags', 'value', 'new column', 'long', '2027-01-02 11:21:35.868642+00');
INSERT INTO sample_raw.schema_changes VALUES ('c', 'c', 'n__as_string', 'new column', 'string', '2027-01-02 11:21:36.189312+00');
INSERT INTO sample_raw.schema_changes VALUES ('c', 'c', 'at', 'new column', 'timestamp', '2027-01-02 11:21:36.189312+00');
INSERT INTO sample_raw.streams VALUES ('c', 'c', 'sample', 3, '48c4d024-8523-4983-a11a-cafc41868870', '{"format":1,"edition":2,"naming":"native","key":{"paths":[["_id"]],"is_id":true,"pinned":"long","is_integer":true,"is_sparse":false,"has_long_keys":false},"order":{"path":["_ab_cdc_cursor"],"epoch":1},"has_deletes":false,"next_serial":7,"tables":[{"name":"c","serial":0,"row":0,"overflow":null,"width":72},{"name":"c__tags","serial":3,"row":4,"overflow":null,"width":8}],"nodes":[{"name":null,"parent":null,"table":0,"role":"object"},{"name":"_ab_cdc_deleted_at","parent":0,"table":0,"role":{"column":{"name":"_ab_cdc_deleted_at","kind":"timestamp","serial":1}}},{"name":"n","parent":0,"table":0,"role":{"column":{"name":"n","kind":"long","serial":2}},"siblings":[{"name":"n__as_string","kind":"string","serial":5}],"seen":{"plain":true,"direct":true}},{"name":"tags","parent":0,"table":0,"role":{"array":1},"seen":{"direct":true}},{"name":null,"parent":3,"table":1,"role":{"column":{"name":"value","kind":"long","serial":4}},"seen":{"plain":true}},{"name":"at","parent":0,"table":0,"role":{"column":{"name":"at","kind":"timestamp","serial":6}},"seen":{"wrappers":["$date"],"extra":true}}]}');
INSERT INTO sample_raw.tables VALUES ('c', 'c', NULL, '[]');
INSERT INTO sample_raw.tables VALUES ('c', 'c__tags', 'c', '["tags"]');
CREATE INDEX _ab_btree_c ON sample.c USING btree (_id);
CREATE INDEX _ab_btree_c__tags ON sample.c__tags USING btree (_root_id);
CREATE INDEX _ab_btree__airbyte_raw_c ON sample_raw._airbyte_raw_c USING btree (_ab_load);
