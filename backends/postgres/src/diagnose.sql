-- The facts behind `leasehold check`, as one row. Any role may read them, though not all of each standby's.
-- $1 is the schema of the tables, if there are any, and $2 the `lock_schema`.
WITH standbys AS (
    SELECT sync_state FROM pg_stat_replication
    WHERE NOT EXISTS (SELECT FROM pg_replication_slots WHERE slot_type = 'logical' AND active_pid = pid)
), snapshots AS (
    -- A standby with hot_standby_feedback shows here, without a database.
    SELECT format('process %s', pid) AS keeper, greatest(age(backend_xmin), age(backend_xid)) AS behind, xact_start AS since
    FROM pg_stat_activity WHERE datname IS NULL OR datname = current_database()
    UNION ALL SELECT format('replication slot %s', slot_name), age(xmin), NULL FROM pg_replication_slots
    UNION ALL SELECT format('prepared transaction %L', gid), age(transaction), prepared
    FROM pg_prepared_xacts WHERE database = current_database()
), relations AS (
    SELECT class.oid, relname, relkind, relpersistence
    FROM pg_class class JOIN pg_namespace space ON space.oid = relnamespace
    WHERE nspname = $1 AND starts_with(relname, 'leasehold_')
)
SELECT current_setting('server_version') AS version,
       current_setting('fsync')::boolean AS fsync,
       current_setting('autovacuum')::boolean AS autovacuum,
       current_setting('synchronous_standby_names') <> '' AS waits_for_standbys,
       (SELECT count(*) FROM standbys) AS standbys,
       (SELECT count(*) FROM standbys WHERE sync_state IS NULL) AS hidden_standbys,
       -- A commit waits for only some of a quorum, unless it has no more standbys than it needs.
       (SELECT count(*) FROM standbys WHERE sync_state IN ('async', 'potential') OR sync_state = 'quorum'
        AND (SELECT count(*) FROM standbys) > substring(current_setting('synchronous_standby_names') FROM '[0-9]+')::numeric
       ) AS lagging_standbys,
       (SELECT format('%s keeps a snapshot that is %s transactions old', keeper, behind) FROM snapshots
        WHERE behind >= 10000 OR behind > 0 AND since < now() - interval '1 minute'
        ORDER BY behind DESC LIMIT 1) AS old_snapshot,
       current_database()::text AS database,
       coalesce(CASE WHEN $2 IS NULL THEN has_schema_privilege(current_schema(), 'CREATE')
                     ELSE (SELECT has_schema_privilege(oid, 'CREATE') FROM pg_namespace WHERE nspname = $2) END,
                $2 IS NOT NULL AND has_database_privilege(current_database(), 'CREATE')) AS may_create,
       (SELECT string_agg(relnamespace::regnamespace::text, ' and ') FROM pg_class
        WHERE relname = 'leasehold_fences' AND relkind = 'r' AND relpersistence <> 't' HAVING count(*) > 1) AS fences,
       (SELECT string_agg(relname, ' and ') FROM relations WHERE relkind IN ('r', 'S') AND relpersistence <> 'p') AS unlogged,
       (SELECT string_agg(name, ' and ')
        FROM unnest('{leasehold_queues,leasehold_claims_pkey,leasehold_marks_pkey,leasehold_records_pkey}'::text[]) name
        WHERE NOT EXISTS (SELECT FROM relations JOIN pg_index ON indexrelid = oid WHERE relname = name AND indisvalid)
       ) AS missing_indexes,
       (SELECT string_agg(format('%s ON %s', privilege, name), ', ') FROM (
            SELECT privilege, relname FROM relations, unnest('{SELECT,INSERT,UPDATE,DELETE}'::text[]) privilege
            WHERE relname IN ('leasehold_claims', 'leasehold_marks', 'leasehold_records')
              AND NOT has_table_privilege(oid, privilege)
            UNION ALL SELECT 'UPDATE', relname FROM relations
            WHERE relname = 'leasehold_sequence' AND NOT has_table_privilege(oid, 'UPDATE')
            UNION ALL SELECT 'EXECUTE', proname FROM pg_proc routine JOIN pg_namespace space ON space.oid = pronamespace
            WHERE nspname = $1 AND starts_with(proname, 'leasehold_') AND proname <> 'leasehold_fence'
              AND NOT has_function_privilege(routine.oid, 'EXECUTE')
        ) lacking (privilege, name)) AS missing_rights
