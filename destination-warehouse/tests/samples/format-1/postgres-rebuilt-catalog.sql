CREATE SCHEMA sample;
CREATE SCHEMA sample_raw;
CREATE TABLE sample.c (
    _ab_key text COLLATE pg_catalog."C",
    _ab_cdc_cursor bigint,
    _ab_cdc_deleted_at timestamp with time zone,
    _id text,
    price numeric,
    _ab_extra__by__oid text,
    _airbyte_raw_id uuid,
    _airbyte_extracted_at timestamp with time zone,
    _airbyte_meta jsonb,
    _airbyte_generation_id bigint,
    _ab_merged_at timestamp with time zone,
    _ab_position text COLLATE pg_catalog."C"
);
CREATE TABLE sample.c___ab_extra__links (
    _root_id text COLLATE pg_catalog."C",
    _index bigint,
    value bigint,
    _airbyte_raw_id uuid
);
CREATE TABLE sample.c__tags (
    _root_id text COLLATE pg_catalog."C",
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
INSERT INTO sample.c VALUES ('650000000000000000000001', 10, NULL, '650000000000000000000001', 1, '650000000000000000000099', '2ea7a567-dc4f-4ae6-a25b-82f9d3490ff8', '2024-01-02 03:04:05.678+00', '{"changes": []}', 0, '2027-01-08 13:56:49.434668+00', '001p50021');
INSERT INTO sample.c VALUES ('650000000000000000000002', 10, NULL, '650000000000000000000002', 2, '650000000000000000000099', '05a6796f-3ff3-4b73-885f-4868ff9978c1', '2024-01-02 03:04:05.678+00', '{"changes": []}', 0, '2027-01-08 13:56:49.434668+00', '001p50021');
INSERT INTO sample.c___ab_extra__links VALUES ('650000000000000000000001', 0, 1, '2ea7a567-dc4f-4ae6-a25b-82f9d3490ff8');
INSERT INTO sample.c___ab_extra__links VALUES ('650000000000000000000002', 0, 2, '05a6796f-3ff3-4b73-885f-4868ff9978c1');
INSERT INTO sample.c__tags VALUES ('650000000000000000000001', 0, 1, '2ea7a567-dc4f-4ae6-a25b-82f9d3490ff8');
INSERT INTO sample.c__tags VALUES ('650000000000000000000002', 0, 2, '05a6796f-3ff3-4b73-885f-4868ff9978c1');
INSERT INTO sample_raw._airbyte_raw_c VALUES ('2ea7a567-dc4f-4ae6-a25b-82f9d3490ff8', '2024-01-02 03:04:05.678+00', 0, 1, 0, false, '', '650000000000000000000001', '001p50021', '{"changes":[]}', '{"_id":"650000000000000000000001","price":1,"tags":[1],"_ab_extra":{"by":{"$oid":"650000000000000000000099"},"links":[1]},"_ab_cdc_cursor":10}', '{"_id":"650000000000000000000001","price":1,"tags":[1],"_ab_extra":{"by":{"$field_9":"650000000000000000000099"},"links":[1]},"_ab_cdc_cursor":10}');
INSERT INTO sample_raw._airbyte_raw_c VALUES ('05a6796f-3ff3-4b73-885f-4868ff9978c1', '2024-01-02 03:04:05.678+00', 0, 1, 1, false, '', '650000000000000000000002', '001p50021', '{"changes":[]}', '{"_id":"650000000000000000000002","price":2,"tags":[2],"_ab_extra":{"by":{"$oid":"650000000000000000000099"},"links":[2]},"_ab_cdc_cursor":10}', '{"_id":"650000000000000000000002","price":2,"tags":[2],"_ab_extra":{"by":{"$field_9":"650000000000000000000099"},"links":[2]},"_ab_cdc_cursor":10}');
INSERT INTO sample_raw.columns VALUES ('c', 'c', '_ab_cdc_cursor', '["_ab_cdc_cursor"]', 'long', false);
INSERT INTO sample_raw.columns VALUES ('c', 'c', '_ab_cdc_deleted_at', '["_ab_cdc_deleted_at"]', 'timestamp', false);
INSERT INTO sample_raw.columns VALUES ('c', 'c', '_id', '["_id"]', 'string', false);
INSERT INTO sample_raw.columns VALUES ('c', 'c', 'price', '["price"]', 'decimal', false);
INSERT INTO sample_raw.columns VALUES ('c', 'c__tags', 'value', '[]', 'long', false);
INSERT INTO sample_raw.columns VALUES ('c', 'c', '_ab_extra__by__oid', '["_ab_extra","by","$oid"]', 'string', false);
INSERT INTO sample_raw.columns VALUES ('c', 'c___ab_extra__links', 'value', '[]', 'long', false);
INSERT INTO sample_raw.loads VALUES ('c', 'c', '', 1, 'records', 2, 284, 'a', '2027-01-08 13:56:49.414379+00', 1, '{"object":{"_ab_cdc_cursor":"long","_ab_cdc_deleted_at":"timestamp","_ab_extra":{"object":{}},"_id":"string","price":"decimal","tags":{"array":"long"}}}', '{"type":"STREAM","stream":{"stream_descriptor":{"name":"c","namespace":"sample"},"stream_state":{"marks":{"format":1,"lineage":"a","number":1,"resumes":false,"snapshot":{"id":"a","complete":true,"position":"10"}}}},"destinationStats":{"recordCount":2.0}}', NULL, 'dacf4be6-ade2-499d-8034-9f82a6015b68');
INSERT INTO sample_raw.metatable VALUES ('c', 'c', 'sample', '', 1, 1, '10', 2, 2, 0, '2027-01-08 13:56:49.444069+00', '2027-01-08 13:56:49.434668+00', 3, 'dacf4be6-ade2-499d-8034-9f82a6015b68', '{"type":"STREAM","stream":{"stream_descriptor":{"name":"c","namespace":"sample"},"stream_state":{"marks":{"format":1,"lineage":"a","number":1,"resumes":false,"snapshot":{"id":"a","complete":true,"position":"10"}}}},"destinationStats":{"recordCount":2.0}}', '{"format":1,"stream":{"stream":{"name":"c","namespace":"sample","json_schema":{"properties":{"_ab_extra":{"type":"object","bson_type":"json"},"_ab_cdc_cursor":{"type":"integer"},"_ab_cdc_deleted_at":{"type":"string","format":"date-time","airbyte_type":"timestamp_with_timezone"}}}},"sync_mode":"incremental","destination_sync_mode":"append_dedup","cursor_field":["_ab_cdc_cursor"],"primary_key":[["_id"]]},"slice":{"shard":null,"window":null},"era":0,"base":0,"replaced_at":0,"watermark":1,"is_deferred":false,"deferred":null,"checkpoint":1,"last_load":1,"pending":{"records":0,"bytes":0,"record_bytes":0,"flagged_values":0,"highest_cursor":null,"lowest_position":null,"lowest_generation":null},"merged":{"records":2,"bytes":284,"record_bytes":0,"flagged_values":0,"highest_cursor":{"rank":"000p50021","shown":"10"},"lowest_position":"001p50021","lowest_generation":0},"held":null,"published":null,"sweeps":[],"floor":null,"swept_ranges":[],"lineages":[["a",1]],"state":"{\"type\":\"STREAM\",\"stream\":{\"stream_descriptor\":{\"name\":\"c\",\"namespace\":\"sample\"},\"stream_state\":{\"marks\":{\"format\":1,\"lineage\":\"a\",\"number\":1,\"resumes\":false,\"snapshot\":{\"id\":\"a\",\"complete\":true,\"position\":\"10\"}}}},\"destinationStats\":{\"recordCount\":2.0}}","collection":null,"former_collections":[],"runs":[],"built":10,"has_rows":true,"filled_children":[1,2],"is_deduplicated":true,"has_mixed_keys":false,"has_retyped_column":false,"expired_through":0,"thinning":{"removed":0,"lost":null,"compacted_at":0,"copy_start":null},"needs_rebuild":false,"needs_copy":false,"rows_before_snapshot":null}');
INSERT INTO sample_raw.schema_changes VALUES ('c', 'c', NULL, 'new table', NULL, '2027-01-08 13:56:49.414379+00');
INSERT INTO sample_raw.schema_changes VALUES ('c', 'c', '_ab_cdc_cursor', 'new column', 'long', '2027-01-08 13:56:49.414379+00');
INSERT INTO sample_raw.schema_changes VALUES ('c', 'c', '_ab_cdc_deleted_at', 'new column', 'timestamp', '2027-01-08 13:56:49.414379+00');
INSERT INTO sample_raw.schema_changes VALUES ('c', 'c', '_id', 'new column', 'string', '2027-01-08 13:56:49.414379+00');
INSERT INTO sample_raw.schema_changes VALUES ('c', 'c', 'price', 'new column', 'decimal', '2027-01-08 13:56:49.414379+00');
INSERT INTO sample_raw.schema_changes VALUES ('c', 'c__tags', NULL, 'new table', NULL, '2027-01-08 13:56:49.414379+00');
INSERT INTO sample_raw.schema_changes VALUES ('c', 'c__tags', 'value', 'new column', 'long', '2027-01-08 13:56:49.414379+00');
INSERT INTO sample_raw.schema_changes VALUES ('c', 'c', '_ab_extra__by__oid', 'new column', 'string', '2027-01-08 13:56:49.414379+00');
INSERT INTO sample_raw.schema_changes VALUES ('c', 'c___ab_extra__links', NULL, 'new table', NULL, '2027-01-08 13:56:49.414379+00');
INSERT INTO sample_raw.schema_changes VALUES ('c', 'c___ab_extra__links', 'value', 'new column', 'long', '2027-01-08 13:56:49.414379+00');
INSERT INTO sample_raw.streams VALUES ('c', 'c', 'sample', 2, 'dacf4be6-ade2-499d-8034-9f82a6015b68', '{"format":1,"edition":1,"naming":"native","key":{"paths":[["_id"]],"is_id":false,"pinned":"string","is_integer":false,"is_sparse":false,"has_long_keys":false},"order":{"path":["_ab_cdc_cursor"],"epoch":1},"has_deletes":false,"next_serial":10,"tables":[{"name":"c","serial":0,"row":0,"overflow":null,"width":136},{"name":"c__tags","serial":5,"row":7,"overflow":null,"width":8},{"name":"c___ab_extra__links","serial":8,"row":11,"overflow":null,"width":8}],"nodes":[{"name":null,"parent":null,"table":0,"role":"object"},{"name":"_ab_cdc_cursor","parent":0,"table":0,"role":{"column":{"name":"_ab_cdc_cursor","kind":"long","serial":1}},"seen":{"plain":true,"direct":true}},{"name":"_ab_cdc_deleted_at","parent":0,"table":0,"role":{"column":{"name":"_ab_cdc_deleted_at","kind":"timestamp","serial":2}}},{"name":"_ab_extra","parent":0,"table":0,"role":"object","seen":{"direct":true}},{"name":"_id","parent":0,"table":0,"role":{"column":{"name":"_id","kind":"string","serial":3}},"seen":{"plain":true,"direct":true}},{"name":"price","parent":0,"table":0,"role":{"column":{"name":"price","kind":"decimal","serial":4,"digits":{"whole":1,"scale":0}}},"seen":{"plain":true,"direct":true}},{"name":"tags","parent":0,"table":0,"role":{"array":1},"seen":{"direct":true}},{"name":null,"parent":6,"table":1,"role":{"column":{"name":"value","kind":"long","serial":6}},"seen":{"plain":true}},{"name":"by","parent":3,"table":0,"role":"object"},{"name":"$oid","parent":8,"table":0,"role":{"column":{"name":"_ab_extra__by__oid","kind":"string","serial":7}},"alias":"$field_9","seen":{"plain":true}},{"name":"links","parent":3,"table":0,"role":{"array":2}},{"name":null,"parent":10,"table":2,"role":{"column":{"name":"value","kind":"long","serial":9}},"seen":{"plain":true}}]}');
INSERT INTO sample_raw.tables VALUES ('c', 'c', NULL, '[]');
INSERT INTO sample_raw.tables VALUES ('c', 'c__tags', 'c', '["tags"]');
INSERT INTO sample_raw.tables VALUES ('c', 'c___ab_extra__links', 'c', '["_ab_extra","links"]');
CREATE INDEX _ab_btree_c ON sample.c USING btree (_ab_key);
CREATE INDEX _ab_btree_c___ab_extra__links ON sample.c___ab_extra__links USING btree (_root_id);
CREATE INDEX _ab_btree_c__tags ON sample.c__tags USING btree (_root_id);
CREATE INDEX _ab_btree__airbyte_raw_c ON sample_raw._airbyte_raw_c USING btree (_ab_load);
