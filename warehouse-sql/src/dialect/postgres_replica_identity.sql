  -- Postgres refuses to update or delete from a published table that has neither a primary key nor a replica identity.
  final_tables text[];
  target regclass;
BEGIN
  IF NOT EXISTS (SELECT FROM pg_publication WHERE pubupdate OR pubdelete) THEN
    RETURN;
  END IF;
  OPEN table_names;
  FETCH table_names INTO final_tables;
  CLOSE table_names;
  FOR target IN
    SELECT class.oid FROM pg_class AS class
    WHERE (relnamespace = raw_dataset OR (relnamespace = dataset AND relname = ANY (final_tables)))
      AND relkind = 'r' AND relpersistence = 'p' AND relreplident = 'd' AND pg_has_role(relowner, 'USAGE')
      AND NOT EXISTS (SELECT FROM pg_index WHERE indrelid = class.oid AND indisprimary)
      AND (
        EXISTS (SELECT FROM pg_publication WHERE puballtables)
        OR EXISTS (SELECT FROM pg_publication_namespace WHERE pnnspid = relnamespace)
        OR EXISTS (SELECT FROM pg_publication_rel WHERE prrelid = class.oid)
      )
    ORDER BY class.oid
  LOOP
    EXECUTE format('ALTER TABLE %s REPLICA IDENTITY FULL', target);
  END LOOP;
END
