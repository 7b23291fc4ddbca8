    -- The version of the procedures above, which the body of leasehold_step states too.
    version constant integer := 2;
    wanted text := nullif(current_setting('leasehold.lock_schema', true), '');
    exits_on_error constant text := current_setting('exit_on_error');
    every_set text[];
    shared_sets text[];
    target text;
    target_id oid;
    step_source text;
    installed integer;
BEGIN
    -- psql exits with 0 after an error in its input, unless the error ends its session.
    IF current_setting('application_name') = 'psql' THEN
        PERFORM set_config('exit_on_error', 'on', true);
    END IF;
    PERFORM pg_advisory_xact_lock(1818583411, 1);

    SELECT array_agg(nspname::text ORDER BY nspname),
           array_agg(nspname::text ORDER BY nspname) FILTER (WHERE NOT EXISTS (
               SELECT FROM pg_catalog.pg_class WHERE relname = 'leasehold_separate' AND relnamespace = space.oid))
    INTO every_set, shared_sets
    FROM pg_catalog.pg_class claims JOIN pg_catalog.pg_namespace space ON space.oid = claims.relnamespace
    WHERE relname = 'leasehold_claims' AND relkind = 'r' AND relpersistence <> 't';

    IF wanted IS NULL AND every_set IS NOT NULL AND cardinality(shared_sets) IS DISTINCT FROM 1 THEN
        RAISE SQLSTATE 'LH002' USING MESSAGE = format(
            'leasehold has tables in the schemas %s, whose locks do not exclude each other; drop all sets but one, or name one as lock_schema',
            array_to_string(every_set, ' and '));
    END IF;
    target := coalesce(wanted, shared_sets[1], (
        SELECT name FROM unnest(current_schemas(false)) name WHERE NOT starts_with(name, 'pg_') LIMIT 1));
    IF target IS NULL THEN
        RAISE insufficient_privilege USING MESSAGE = 'the search_path has no schema in which to make leasehold''s tables';
    ELSIF target ~ '[$''\\[:cntrl:]]' THEN
        RAISE SQLSTATE 'LH002' USING MESSAGE = 'the name of leasehold''s schema can have no dollar sign, apostrophe or backslash';
    END IF;
    IF target <> ALL (every_set) AND lower(target) IN (SELECT lower(name) FROM unnest(every_set) name) THEN
        RAISE SQLSTATE 'LH002' USING MESSAGE = 'lock_schema differs only in letter case from a schema that has leasehold''s tables';
    END IF;
    IF NOT EXISTS (SELECT FROM pg_catalog.pg_namespace WHERE nspname = target) THEN
        EXECUTE format('CREATE SCHEMA %I', target);
    END IF;
    SELECT oid INTO target_id FROM pg_catalog.pg_namespace WHERE nspname = target;

    -- Clients without a lock_schema pass over a set that has this table.
    IF target <> ALL (every_set) THEN
        EXECUTE format('CREATE TABLE IF NOT EXISTS %I.leasehold_separate ()', target);
    END IF;

    SELECT prosrc INTO step_source FROM pg_catalog.pg_proc WHERE proname = 'leasehold_step' AND pronamespace = target_id;
    installed := coalesce(substring(step_source FROM 'procedures, version ([0-9]+)')::integer, 1);
    IF installed < version
        -- The procedures name their schema, which may have been renamed.
        OR strpos(step_source, format(' in %I.', target)) = 0
        OR (SELECT count(*) FROM pg_catalog.pg_class WHERE relnamespace = target_id
            AND relname IN ('leasehold_claims', 'leasehold_marks', 'leasehold_records', 'leasehold_sequence')) < 4
        OR (SELECT count(*) FROM pg_catalog.pg_proc WHERE pronamespace = target_id
            AND proname ~ '^leasehold_(advance|assert_held|begin|confirm|draw|erase|list|renew|step|sweep|write_record)$') < 11
    THEN
        EXECUTE replace(definitions, '@schema@', quote_ident(target));
    END IF;
    -- CREATE INDEX IF NOT EXISTS would stop every write to the table until a migration commits, even if the index exists.
    IF to_regclass(format('%I.leasehold_queues', target)) IS NULL THEN
        EXECUTE format('CREATE INDEX leasehold_queues ON %I.leasehold_claims (name, namespace, sequence)', target);
    END IF;

    PERFORM set_config('exit_on_error', exits_on_error, true);
END
