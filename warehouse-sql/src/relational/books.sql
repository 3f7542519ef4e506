CREATE TABLE {books}.migration (format integer NOT NULL, finished_at timestamptz);

-- `relation` is a regclass so that it survives a dump and a restore, but not a table that is dropped and made again.
CREATE TABLE {books}.mappings (
  table_name text PRIMARY KEY, target text, relation regclass, file bigint, columns jsonb, fingerprint text
);

CREATE TABLE {books}.changed_keys (table_name text, key text COLLATE "C");

CREATE TABLE {books}.dangling (
  table_name text, key text COLLATE "C", place bigint[], column_name text, parent_key text COLLATE "C"
);
CREATE INDEX ON {books}.dangling (key, table_name);
CREATE INDEX ON {books}.dangling (parent_key);

-- `reason` never quotes a value. `detail` may.
CREATE TABLE {books}.set_aside (
  table_name text, key text COLLATE "C", place bigint[], action text, code text, reason text, detail text,
  set_aside_at timestamptz DEFAULT now(), PRIMARY KEY (key, table_name, place)
);

-- The rows whose documents are gone. A document that comes back gets its id again.
CREATE TABLE {books}.retired_ids (
  table_name text, key text COLLATE "C", place bigint[], id text, is_deleted boolean,
  PRIMARY KEY (key, table_name, place)
);
CREATE INDEX ON {books}.retired_ids (table_name) WHERE NOT is_deleted;

-- Its arguments are the stream's table and the column of the key. The lock keeps merges out while a load reads.
CREATE OR REPLACE FUNCTION {books}._ab_note_changes() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
  PERFORM pg_advisory_xact_lock_shared({loading});
  EXECUTE format(
    'INSERT INTO {books}.changed_keys SELECT DISTINCT %L, %I::text FROM %s', TG_ARGV[0], TG_ARGV[1],
    CASE TG_OP WHEN 'TRUNCATE' THEN TG_RELID::regclass::text ELSE 'changed' END
  );
  RETURN NULL;
END $$;

CREATE OR REPLACE FUNCTION {books}._ab_refuse(reason text) RETURNS boolean LANGUAGE plpgsql AS $$
BEGIN
  RAISE '%', reason USING ERRCODE = '{refused}';
END $$;

-- A JSON value as text, without the wrapper that carries its type.
CREATE OR REPLACE FUNCTION {books}._ab_text(value jsonb) RETURNS text LANGUAGE sql IMMUTABLE AS $$
  SELECT CASE WHEN jsonb_typeof(value) = 'object' THEN coalesce(
    value ->> '$oid', value ->> '$uuid', value ->> '$date', value ->> '$string', value ->> '$numberLong',
    value ->> '$numberDouble', value ->> '$numberDecimal', value::text
  ) ELSE value #>> '{}' END
$$;

CREATE OR REPLACE FUNCTION {books}._ab_array(value jsonb, name text) RETURNS text[] LANGUAGE plpgsql STRICT AS $$
BEGIN
  IF jsonb_typeof(value) <> 'array' THEN
    PERFORM {books}._ab_refuse(format('the value for the column %s is not an array', name));
  END IF;
  RETURN ARRAY(
    SELECT {books}._ab_text(element) FROM jsonb_array_elements(value) WITH ORDINALITY AS item (element, place)
    ORDER BY place
  );
END $$;

-- The text of an hstore, so that the extension need not be on the search path.
CREATE OR REPLACE FUNCTION {books}._ab_hstore(object jsonb, name text) RETURNS text LANGUAGE plpgsql STRICT AS $$
BEGIN
  IF jsonb_typeof(object) <> 'object' THEN
    PERFORM {books}._ab_refuse(format('the value for the column %s is not an object', name));
  END IF;
  RETURN array_to_string(ARRAY(
    SELECT '"' || regexp_replace(key, '["\\]', '\\\&', 'g') || '"=>'
      || coalesce('"' || regexp_replace({books}._ab_text(value), '["\\]', '\\\&', 'g') || '"', 'NULL')
    FROM jsonb_each(object)
  ), ',');
END $$
