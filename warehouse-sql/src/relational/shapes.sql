SELECT coalesce(json_object_agg(asked.name, json_build_object(
  'oid', class.oid::bigint,
  'file', relfilenode::bigint,
  'bytes', pg_relation_size(class.oid),
  'columns', ARRAY(
    SELECT json_build_object(
      'name', attname,
      'sql_type', format_type(atttypid, atttypmod),
      'bare_type', format_type(coalesce(nullif(typbasetype, 0), atttypid), -1),
      'has_modifier', atttypmod <> -1 OR typtypmod <> -1,
      'is_required', attnotnull,
      'is_generated', attgenerated <> '',
      'default', CASE WHEN attidentity <> '' THEN format('nextval(%L)', counter.name)
        ELSE coalesce(pg_get_expr(adbin, adrelid), typdefault) END,
      'is_constant', adbin IS NOT NULL AND adbin::text !~ 'SQLVALUEFUNCTION' AND NOT EXISTS (
        SELECT FROM regexp_matches(adbin::text, ':funcid (\d+)', 'g') AS called (id)
        JOIN pg_proc ON pg_proc.oid = id[1]::oid WHERE provolatile <> 'i'
      ),
      'sequence', counter.name
    )
    FROM pg_attribute
    JOIN pg_type ON pg_type.oid = atttypid
    LEFT JOIN pg_attrdef ON adrelid = attrelid AND adnum = attnum
    CROSS JOIN LATERAL (
      SELECT CASE WHEN attidentity <> '' THEN pg_get_serial_sequence(asked.name, attname) ELSE (
        SELECT refobjid::regclass::text FROM pg_depend JOIN pg_sequence ON seqrelid = refobjid
        WHERE classid = 'pg_attrdef'::regclass AND objid = pg_attrdef.oid LIMIT 1
      ) END
    ) AS counter (name)
    WHERE attrelid = class.oid AND attnum > 0 AND NOT attisdropped
    ORDER BY attnum
  ),
  'primary_key', ARRAY(
    SELECT attname FROM pg_constraint JOIN pg_attribute ON attrelid = conrelid AND attnum = ANY (conkey)
    WHERE conrelid = class.oid AND contype = 'p'
  ),
  'indexed', ARRAY(
    SELECT attname FROM pg_index JOIN pg_attribute ON attrelid = indrelid AND attnum = indkey[0]
    WHERE indrelid = class.oid
  ),
  'constrained', ARRAY(
    SELECT attname FROM pg_constraint JOIN pg_attribute ON attrelid = conrelid AND attnum = conkey[1]
    WHERE conrelid = class.oid AND contype = 'f'
  ),
  'referrers', ARRAY(
    SELECT json_build_object('table', conrelid::regclass::text, 'condition', (
      SELECT string_agg(format('referrer.%I = stored.%I', own.attname, other.attname), ' AND ')
      FROM unnest(conkey, confkey) AS pair (own, other)
      JOIN pg_attribute AS own ON own.attrelid = conrelid AND own.attnum = pair.own
      JOIN pg_attribute AS other ON other.attrelid = confrelid AND other.attnum = pair.other
    ))
    FROM pg_depend JOIN pg_constraint ON pg_constraint.oid = objid
    WHERE classid = 'pg_constraint'::regclass AND refclassid = 'pg_class'::regclass AND refobjid = class.oid
      AND confrelid = class.oid AND conparentid = 0
    GROUP BY pg_constraint.oid
  ),
  'triggers', ARRAY(SELECT tgname FROM pg_trigger WHERE tgrelid = class.oid AND NOT tgisinternal),
  -- The bits stand for BEFORE INSERT FOR EACH ROW.
  'edits_rows', EXISTS (SELECT FROM pg_trigger WHERE tgrelid = class.oid AND tgtype & 7 = 7)
)), '{}')
FROM asked JOIN pg_class AS class ON class.oid = to_regclass(asked.name) AND relkind IN ('r', 'p')
