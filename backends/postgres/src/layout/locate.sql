-- What a client must know of a server, as one JSON object. Any role may read it, whatever its search_path.
-- A proxy that sends reads to standbys sends a script of two statements to the primary.
SET LOCAL jit = off;
SELECT json_build_object(
    'is_standby', pg_is_in_recovery(),
    'process', pg_backend_pid(),
    'started', (date_part('epoch', pg_postmaster_start_time()) * 1000000)::bigint,
    'next_transaction', txid_snapshot_xmax(txid_current_snapshot()),
    'sets', ARRAY(
        SELECT json_build_object(
            'schema', nspname,
            'table', claims.oid::bigint,
            'is_separate', EXISTS (
                SELECT FROM pg_catalog.pg_class WHERE relname = 'leasehold_separate' AND relnamespace = space.oid),
            'version', coalesce(substring(step.prosrc FROM 'procedures, version ([0-9]+)')::integer, 1),
            'may_update', coalesce(pg_has_role(step.proowner, 'USAGE') AND has_schema_privilege(space.oid, 'CREATE'), false))
        FROM pg_catalog.pg_class claims
        JOIN pg_catalog.pg_namespace space ON space.oid = claims.relnamespace
        LEFT JOIN pg_catalog.pg_proc step ON step.proname = 'leasehold_step' AND step.pronamespace = space.oid
        WHERE claims.relname = 'leasehold_claims' AND claims.relkind = 'r' AND claims.relpersistence <> 't'
        ORDER BY nspname))
