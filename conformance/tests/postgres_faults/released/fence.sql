-- leasehold's fence for PostgreSQL. It takes the token of an exclusive lock from any store. It is safe to run again.
--
-- Call it first in the transaction, before any read, once for each lock and in the order of their names:
--
--     SELECT leasehold_fence('payments/account/ann', 4711);
--
-- It raises SQLSTATE LH001 if a later holder has been there. Otherwise a later holder's call waits until this
-- transaction ends. The caller needs SELECT, INSERT and UPDATE on the table.

-- Never delete a row: that would let an old token in again.
CREATE TABLE IF NOT EXISTS leasehold_fences (
    name  text COLLATE "C",
    token bigint NOT NULL,
    CONSTRAINT leasehold_fences_pkey PRIMARY KEY (name)
) WITH (fillfactor = 70);

-- Not STRICT, which would let a NULL pass unchecked.
CREATE OR REPLACE FUNCTION leasehold_fence(name text, token bigint) RETURNS void
LANGUAGE plpgsql AS $$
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

-- It keeps to the table beside it, whoever calls it.
DO $$ BEGIN
    EXECUTE format('ALTER FUNCTION leasehold_fence(text, bigint) SET search_path = %I, pg_temp', current_schema());
END $$;
