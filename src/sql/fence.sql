-- leasehold's fence for PostgreSQL. It takes the token of an exclusive lock from any store. It is safe to run again.
--
-- Call it first in the transaction, before any read, once for each lock and in the order of their names:
--
--     SELECT leasehold_fence('payments/account/ann', 4711);
--
-- It raises SQLSTATE LH001 if a later holder has been there. Otherwise a later holder's call waits until this
-- transaction ends.
--
-- A database has one fence. If it has none, it is made in the first schema of the search_path. Another role needs:
--
--     GRANT USAGE ON SCHEMA public TO app;
--     GRANT SELECT, INSERT, UPDATE ON public.leasehold_fences TO app;
--     GRANT EXECUTE ON FUNCTION public.leasehold_fence TO app;

DO $install$
DECLARE
    search_path_before constant text := current_setting('search_path');
    exits_on_error constant text := current_setting('exit_on_error');
    schemas text[];
BEGIN
    -- psql exits with 0 after an error in its input, unless the error ends its session.
    IF current_setting('application_name') = 'psql' THEN
        PERFORM set_config('exit_on_error', 'on', true);
    END IF;
    PERFORM pg_advisory_xact_lock(1818583411, 2);

    SELECT array_agg(relnamespace::regnamespace::text) INTO schemas FROM pg_catalog.pg_class
    WHERE relname = 'leasehold_fences' AND relkind = 'r' AND relpersistence <> 't';
    IF cardinality(schemas) > 1 THEN
        RAISE SQLSTATE 'LH002' USING MESSAGE = format(
            'there is a fence in each of the schemas %s, and one admits the tokens that another refuses; keep each name''s highest token in one leasehold_fences, and drop the other tables with their functions',
            array_to_string(schemas, ' and '));
    END IF;
    PERFORM set_config('search_path', coalesce(schemas[1], quote_ident(current_schema()), '""') || ', pg_temp', true);
    -- A schema that the role may not use is left out of the path without a word.
    IF starts_with(coalesce(current_schema(), 'pg_'), 'pg_') THEN
        RAISE insufficient_privilege USING MESSAGE = coalesce(
            'permission denied for schema ' || schemas[1] || ', which has the fence',
            'the search_path has no schema in which to make the fence');
    END IF;

    -- Never delete a row: that would let an old token in again.
    CREATE TABLE IF NOT EXISTS leasehold_fences (
        name  text COLLATE "C",
        token bigint NOT NULL,
        CONSTRAINT leasehold_fences_pkey PRIMARY KEY (name)
    ) WITH (fillfactor = 70);

    -- Not STRICT, which would let a NULL pass unchecked. It keeps to the table beside it, whoever calls it.
    CREATE OR REPLACE FUNCTION leasehold_fence(name text, token bigint) RETURNS void
    LANGUAGE plpgsql SET search_path FROM CURRENT AS $$
    BEGIN
        IF name IS NULL OR token IS NULL OR token < 1 THEN
            RAISE invalid_parameter_value USING MESSAGE = 'leasehold_fence needs a lock''s name and its token';
        END IF;
        -- Also an equal token writes the row, and so keeps it locked until the transaction ends.
        INSERT INTO leasehold_fences AS seen VALUES (name, token)
        ON CONFLICT ON CONSTRAINT leasehold_fences_pkey
        DO UPDATE SET token = excluded.token WHERE seen.token <= excluded.token;
        IF NOT FOUND THEN
            RAISE SQLSTATE 'LH001' USING MESSAGE = format('token %s of lock %L is stale: a later holder has been here', token, name);
        END IF;
    END
    $$;

    PERFORM set_config('search_path', search_path_before, true);
    PERFORM set_config('exit_on_error', exits_on_error, true);
END
$install$;
