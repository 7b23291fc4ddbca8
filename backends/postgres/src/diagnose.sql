-- The facts behind `leasehold check`, as one row. Any role may read them, though not all of each standby's.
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
), needs (relation, privilege) AS (
    SELECT to_regclass(name), privilege
    FROM unnest('{leasehold_claims,leasehold_marks,leasehold_records}'::text[]) name, unnest('{SELECT,INSERT,UPDATE,DELETE}'::text[]) privilege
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
       (SELECT format('database %I, schema %s', current_database(), relnamespace::regnamespace) FROM pg_class
        WHERE oid = to_regclass('leasehold_claims')) AS place,
       coalesce(has_schema_privilege(current_schema(), 'CREATE'), false) AS may_create,
       (SELECT string_agg(relname, ' and ') FROM pg_class
        WHERE relname LIKE 'leasehold\_%' AND relkind IN ('r', 'S') AND relpersistence <> 'p'
          AND pg_table_is_visible(oid)) AS unlogged,
       (SELECT string_agg(format('%s ON %s', privilege, relation), ', ') FROM (
            SELECT * FROM needs WHERE NOT has_table_privilege(relation, privilege)
            UNION ALL SELECT to_regclass('leasehold_sequence'), 'UPDATE'
            WHERE NOT has_sequence_privilege(to_regclass('leasehold_sequence'), 'UPDATE')
        ) lacking) AS missing_rights
