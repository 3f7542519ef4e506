  -- Postgres will not change a column that a view reads. So the views go, and come back as they were.
  views oid[];
  view_id oid;
  restore text[] := '{}';
  -- For each command of `restore`, the name of its view.
  view_names text[] := '{}';
  command text;
BEGIN
  EXECUTE format('LOCK TABLE %s', target);
  WITH RECURSIVE dependent (id, depth) AS (
    SELECT ev_class, 1
    FROM pg_depend
    JOIN pg_rewrite ON classid = 'pg_rewrite'::regclass AND pg_rewrite.oid = objid
    JOIN pg_attribute ON attrelid = refobjid AND attnum = refobjsubid
    WHERE refobjid = target AND attname = changed
    UNION
    SELECT ev_class, depth + 1
    FROM dependent
    JOIN pg_depend ON refobjid = id
    JOIN pg_rewrite ON classid = 'pg_rewrite'::regclass AND pg_rewrite.oid = objid AND ev_class <> id
  )
  SELECT coalesce(array_agg(id ORDER BY depth), '{}') INTO views
  FROM (SELECT id, max(depth) AS depth FROM dependent GROUP BY id) AS deepest;

  FOREACH view_id IN ARRAY views LOOP
    restore := restore || ARRAY(
      WITH saved AS (
        SELECT *, oid::regclass AS name, CASE relkind WHEN 'm' THEN 'MATERIALIZED VIEW' ELSE 'VIEW' END AS kind
        FROM pg_class WHERE oid = view_id
      ), granted AS (
        SELECT '' AS columns, (aclexplode(relacl)).* FROM saved
        UNION ALL
        SELECT format('(%I)', attname), (aclexplode(attacl)).* FROM pg_attribute WHERE attrelid = view_id
      ), commands (step, text) AS (
        SELECT 1, format('CREATE %s %s %s AS %s %s', kind, name,
                         'WITH (' || array_to_string(reloptions, ', ') || ')', rtrim(pg_get_viewdef(view_id), ';'),
                         CASE WHEN NOT relispopulated THEN 'WITH NO DATA' END)
        FROM saved
        UNION ALL SELECT 2, format('COMMENT ON %s %s IS %L', kind, name, obj_description(view_id, 'pg_class')) FROM saved
        UNION ALL SELECT 2, format('COMMENT ON COLUMN %s.%I IS %L', name, attname, col_description(view_id, attnum))
                  FROM saved, pg_attribute WHERE attrelid = view_id AND col_description(view_id, attnum) IS NOT NULL
        UNION ALL SELECT 2, pg_get_indexdef(indexrelid) FROM pg_index WHERE indrelid = view_id
        UNION ALL SELECT 2, pg_get_triggerdef(oid) FROM pg_trigger WHERE tgrelid = view_id
        UNION ALL SELECT 2, pg_get_ruledef(oid) FROM pg_rewrite WHERE ev_class = view_id AND rulename <> '_RETURN'
        -- Our own default privileges must not open a view that was closed.
        UNION ALL SELECT DISTINCT 3, format('REVOKE ALL ON %s FROM %s', name,
                                            CASE grantee WHEN 0 THEN 'PUBLIC' ELSE grantee::regrole::text END)
                  FROM saved, pg_default_acl, aclexplode(defaclacl)
                  WHERE defaclobjtype = 'r' AND grantee NOT IN (relowner, defaclrole)
        UNION ALL SELECT 4, format('GRANT %s %s ON %s TO %s %s', privilege_type, columns, name,
                                   CASE grantee WHEN 0 THEN 'PUBLIC' ELSE grantee::regrole::text END,
                                   CASE WHEN is_grantable THEN 'WITH GRANT OPTION' END)
                  FROM saved, granted
        UNION ALL SELECT 5, format('ALTER %s %s OWNER TO %s', kind, name, relowner::regrole) FROM saved
      )
      SELECT text FROM commands ORDER BY step
    );
    view_names := view_names || array_fill(view_id::regclass::text, ARRAY[cardinality(restore) - cardinality(view_names)]);
  END LOOP;

  FOR command IN
    SELECT format('DROP %s %s', CASE relkind WHEN 'm' THEN 'MATERIALIZED VIEW' ELSE 'VIEW' END, id::regclass)
    FROM unnest(views) WITH ORDINALITY AS listed (id, place) JOIN pg_class ON oid = id
    ORDER BY place DESC
  LOOP
    EXECUTE command;
  END LOOP;
  EXECUTE alteration;
  FOR command_index IN 1..cardinality(restore) LOOP
    BEGIN
      EXECUTE restore[command_index];
    EXCEPTION WHEN syntax_error_or_access_rule_violation THEN
      RAISE '%, in the view %', SQLERRM, view_names[command_index] USING ERRCODE = SQLSTATE;
    END;
  END LOOP;
END
