-- leasehold's locks in PostgreSQL 12 or later, layout 1. It is safe to run again.
--
-- A client makes all of this at its first use, in the first schema of its search_path. If it may not, run this as
-- a role that may, and then:
--
--     GRANT SELECT, INSERT, UPDATE, DELETE ON leasehold_claims, leasehold_marks, leasehold_records TO app;
--     GRANT USAGE, UPDATE ON SEQUENCE leasehold_sequence TO app;
--
-- Applications call only leasehold_assert_held. The advisory locks last for one transaction. A name's has a 64-bit
-- hash for its key, and the others are of the classes 1818583409 and 1818583411.

-- A cache would hand out values out of order.
CREATE SEQUENCE IF NOT EXISTS leasehold_sequence CACHE 1 NO CYCLE;

-- A lock is the queue of its name's claims, in the order of their sequences. Those granted are at the front.
-- No index has `expires` and pages are half empty, so that a renewal touches no index.
CREATE TABLE IF NOT EXISTS leasehold_claims (
    id        uuid PRIMARY KEY,
    sequence  bigint NOT NULL,
    expires   timestamptz NOT NULL,
    tolerates integer NOT NULL,           -- how many holders, itself included; 0 is any number
    granted   boolean NOT NULL,
    listens   boolean NOT NULL,           -- whether a NOTIFY reaches its client
    client    text NOT NULL,              -- the client's channel
    namespace text COLLATE "C" NOT NULL,
    name      bytea NOT NULL,             -- UTF-8, which may hold a NUL
    details   bytea NOT NULL
) WITH (fillfactor = 50, autovacuum_vacuum_scale_factor = 0, autovacuum_vacuum_threshold = 10000);

-- IF NOT EXISTS would stop every write to the table until a migration commits, even if the index exists.
DO $$ BEGIN
    IF to_regclass(format('%I.leasehold_queues', current_schema())) IS NULL THEN
        CREATE INDEX leasehold_queues ON leasehold_claims (name, namespace, sequence);
    END IF;
END $$;

-- A mark says that a run of the name has succeeded, for "once per period".
CREATE TABLE IF NOT EXISTS leasehold_marks (
    namespace text COLLATE "C",
    name      bytea,
    expires   timestamptz NOT NULL,
    details   bytea NOT NULL,
    PRIMARY KEY (namespace, name)
);

CREATE TABLE IF NOT EXISTS leasehold_records (
    namespace text COLLATE "C" PRIMARY KEY,
    version   bigint NOT NULL,
    content   bytea NOT NULL
);

-- Raises SQLSTATE LH001 unless the claim with this token is granted and has not expired. Until the caller's
-- transaction ends, the claim cannot be deleted, and so nobody is granted in its place.
CREATE OR REPLACE FUNCTION leasehold_assert_held(name text, token bigint) RETURNS void
LANGUAGE plpgsql SET enable_seqscan = off AS $$
BEGIN
    -- The top byte of a token is its generation. This kind of row lock lets renewals pass.
    PERFORM FROM leasehold_claims claim
    WHERE claim.name = convert_to(leasehold_assert_held.name, 'UTF8')
      AND token > 0 AND claim.sequence = token & ((1::bigint << 56) - 1)
      AND claim.granted AND claim.expires > clock_timestamp()
    FOR KEY SHARE;
    IF NOT FOUND THEN
        RAISE SQLSTATE 'LH001' USING MESSAGE = format('lock %L is not held with token %s', name, token);
    END IF;
END
$$;

-- It keeps to the table beside it, whoever calls it.
DO $$ BEGIN
    EXECUTE format('ALTER FUNCTION leasehold_assert_held(text, bigint) SET search_path = %I, pg_temp', current_schema());
END $$;

-- Gives a transaction the settings that the rest depends on, whatever the role's defaults. Each procedure
-- commits before it answers, so that no lock is held while the server waits for a client.
CREATE OR REPLACE PROCEDURE leasehold_begin(patience_ms integer) LANGUAGE plpgsql AS $$
DECLARE
    ignored text;
BEGIN
    -- Each statement must see what was committed while the one before waited for a lock.
    IF current_setting('transaction_isolation') <> 'read committed' THEN
        COMMIT;
        SET TRANSACTION ISOLATION LEVEL READ COMMITTED;
    END IF;
    ignored := set_config('synchronous_commit', 'on', true)
        -- A commit that no standby has acknowledged says so only in a warning.
        || set_config('client_min_messages', 'warning', true)
        || set_config('lock_timeout', patience_ms::text, true)
        -- A plan is made while the table is empty, and kept while it grows.
        || set_config('plan_cache_mode', 'force_generic_plan', true)
        || set_config('enable_seqscan', 'off', true)
        || set_config('enable_bitmapscan', 'off', true)
        || set_config('jit', 'off', true);
END
$$;

-- The next sequence. It keeps up with the clock in microseconds, so that tokens rise even after a restore, or a
-- failover that lost commits.
CREATE OR REPLACE FUNCTION leasehold_draw() RETURNS bigint LANGUAGE plpgsql AS $$
DECLARE
    clock bigint := date_part('epoch', clock_timestamp()) * 1000000;
    drawn bigint := nextval('leasehold_sequence');
BEGIN
    IF drawn < clock - 100000 THEN
        -- Whoever else begins to draw now is as far behind, and waits here. So setval never goes back.
        BEGIN
            PERFORM pg_advisory_xact_lock(1818583411, 0);
            drawn := nextval('leasehold_sequence');
            IF drawn < clock - 100000 THEN
                drawn := setval('leasehold_sequence', clock);
            END IF;
            -- Rolling back frees the lock now, and not at the commit. It does not undo setval.
            RAISE SQLSTATE 'LH000';
        EXCEPTION WHEN SQLSTATE 'LH000' THEN
        END;
    END IF;
    RETURN drawn;
END
$$;

-- Deletes the expired claims at the front of a queue, and grants those whose turn it is. The caller holds the
-- name's advisory lock.
--   holders   how many claims are granted
--   smallest  the least that they tolerate
--   blocked   whether a claim waits
--   due       when the first of the holders and the foremost waiter expires
--   woken     "ID SEQUENCE" of the caller's claims that were granted. Other clients get that by NOTIFY.
CREATE OR REPLACE FUNCTION leasehold_advance(
    space text, lock_name bytea, caller text, moment timestamptz,
    OUT holders integer, OUT smallest integer, OUT blocked boolean, OUT due timestamptz, OUT woken text[]
) LANGUAGE plpgsql AS $$
DECLARE
    claim record;
BEGIN
    holders := 0;
    blocked := false;
    FOR claim IN
        SELECT id, sequence, expires, nullif(tolerates, 0) AS tolerates, granted, listens, client
        FROM leasehold_claims WHERE name = lock_name AND namespace = space ORDER BY sequence
    LOOP
        IF claim.expires <= moment THEN
            -- One that is pinned or being renewed keeps its place, and counts as live.
            DELETE FROM leasehold_claims WHERE id = (
                SELECT id FROM leasehold_claims WHERE id = claim.id AND expires <= moment FOR UPDATE SKIP LOCKED);
            CONTINUE WHEN FOUND;
        END IF;
        due := least(due, claim.expires);
        IF holders >= least(smallest, claim.tolerates) THEN
            blocked := true;
            EXIT;
        END IF;
        holders := holders + 1;
        smallest := least(smallest, claim.tolerates);
        CONTINUE WHEN claim.granted;
        UPDATE leasehold_claims SET granted = true WHERE id = claim.id;
        IF FOUND AND claim.client = caller THEN
            woken := woken || (claim.id || ' ' || claim.sequence);
        ELSIF FOUND AND claim.listens THEN
            PERFORM pg_notify(claim.client, claim.id || ' ' || claim.sequence);
        END IF;
    END LOOP;
END
$$;

-- Takes a batch of steps, each on one claim. They are sorted by name, which rules out a deadlock.
--   acquire  places the claim, or extends it if it is there; its number is the record's version
--   try      the same, but places no claim that would wait
--   check    looks whether the claim is granted
--   amend    replaces the details of a claim that is granted
--   mark     sets the name's mark if the claim is granted; its number is how many milliseconds that lasts
--   clear    removes the name's mark, and answers 1 if there was one
--   release  removes the claim
-- The answer to a step is in two arrays:
--   sequences  the claim's; 0 if it is not there, or was not before a release; -1 if the record has another version
--   delays     NULL if it is granted, and otherwise the milliseconds until a claim ahead may expire
CREATE OR REPLACE PROCEDURE leasehold_step(
    patience_ms integer, space text, caller text, hears boolean, ttl_ms integer,
    verbs text[], names bytea[], ids uuid[], limits integer[], texts bytea[], numbers bigint[],
    INOUT sequences bigint[], INOUT delays integer[], INOUT woken text[]
) LANGUAGE plpgsql AS $$
DECLARE
    moment timestamptz;
    ends timestamptz;
    recorded bigint;
    front record;
    front_known boolean := false;
    admitted boolean;
    placed bigint;
    holds boolean;
    several boolean := names[1] <> names[cardinality(names)];
    ignored text;
    lock_name bytea;
    early_ids uuid[];
    early_sequences bigint[];
BEGIN
    CALL leasehold_begin(patience_ms);
    -- An assignment costs a fraction of a PERFORM.
    IF verbs && '{acquire,try}' THEN
        -- No record is written between this read and the commit.
        ignored := pg_advisory_xact_lock_shared(1818583409, hashtext(space));
        SELECT version INTO recorded FROM leasehold_records WHERE namespace = space;
    END IF;
    -- An empty queue has no row to lock.
    FOREACH lock_name IN ARRAY names LOOP
        ignored := pg_advisory_xact_lock(hashtextextended(space || encode(lock_name, 'hex'), 0));
    END LOOP;
    moment := clock_timestamp();
    ends := moment + ttl_ms * interval '1 millisecond';

    -- Most claims are alone, in their queue and in the batch. Of several names, two statements take all of those.
    IF recorded IS NOT NULL AND several THEN
        -- This brings the sequence up to the clock for all of them.
        ignored := leasehold_draw();
        WITH early AS (
            INSERT INTO leasehold_claims
            SELECT step.id, nextval('leasehold_sequence'), ends, step.tolerates, true, hears, caller, space,
                   step.name, step.details
            FROM unnest(verbs, names, ids, limits, texts, numbers) step (verb, name, id, tolerates, details, version)
            WHERE verb IN ('acquire', 'try') AND version = recorded AND cardinality(array_positions(names, step.name)) = 1
              AND (SELECT true FROM leasehold_claims WHERE name = step.name AND namespace = space LIMIT 1) IS NULL
            RETURNING id, sequence
        ) SELECT array_agg(id), array_agg(sequence) INTO early_ids, early_sequences FROM early;
    END IF;
    IF 'release' = ANY (verbs) AND several THEN
        WITH early AS (
            DELETE FROM leasehold_claims WHERE ctid = ANY (ARRAY(
                SELECT (SELECT ctid FROM leasehold_claims WHERE id = step.id AND expires > moment FOR UPDATE SKIP LOCKED)
                FROM unnest(verbs, names, ids) step (verb, name, id)
                WHERE verb = 'release' AND cardinality(array_positions(names, step.name)) = 1
                  AND ARRAY[step.id] = ARRAY(SELECT id FROM leasehold_claims WHERE name = step.name AND namespace = space LIMIT 2)))
            RETURNING id, sequence
        ) SELECT early_ids || array_agg(id), early_sequences || array_agg(sequence) INTO early_ids, early_sequences FROM early;
    END IF;

    FOR step IN 1 .. cardinality(verbs) LOOP
        sequences[step] := early_sequences[array_position(early_ids, ids[step])];
        delays[step] := NULL;
        CONTINUE WHEN sequences[step] IS NOT NULL;

        IF verbs[step] = 'release' THEN
            -- IS TRUE keeps the planner from the queue's index, where it would read the whole queue.
            DELETE FROM leasehold_claims WHERE id = (
                SELECT id FROM leasehold_claims WHERE id = ids[step] AND (name = names[step] AND namespace = space) IS TRUE
                FOR UPDATE SKIP LOCKED)
            RETURNING sequence, expires > moment INTO placed, holds;
            IF NOT FOUND THEN
                -- If it is pinned or being renewed, it ends for good, and is deleted when it can be.
                UPDATE leasehold_claims SET expires = 'epoch'
                WHERE id = ids[step] AND (name = names[step] AND namespace = space) IS TRUE AND expires > moment
                RETURNING sequence, true INTO placed, holds;
            END IF;
            sequences[step] := CASE WHEN holds THEN placed ELSE 0 END;
            front_known := false;
            CONTINUE WHEN names[step + 1] = names[step];
        END IF;

        IF NOT front_known OR names[step - 1] <> names[step] THEN
            front := leasehold_advance(space, names[step], caller, moment);
            front_known := true;
            woken := woken || front.woken;
        END IF;
        CONTINUE WHEN verbs[step] = 'release';

        admitted := NOT front.blocked AND (front.holders >= least(front.smallest, nullif(limits[step], 0))) IS NOT TRUE;
        IF verbs[step] = 'check' THEN
            SELECT sequence, granted INTO placed, holds FROM leasehold_claims WHERE id = ids[step] AND expires > moment;
            -- The commit that granted it may have been cancelled before the standby had it. This one waits again.
            UPDATE leasehold_claims SET granted = true WHERE id = ids[step] AND holds;
        ELSIF verbs[step] = 'amend' THEN
            UPDATE leasehold_claims SET details = texts[step] WHERE id = ids[step] AND granted
            RETURNING sequence, granted INTO placed, holds;
        ELSIF verbs[step] = 'mark' THEN
            SELECT sequence, granted INTO placed, holds FROM leasehold_claims
            WHERE id = ids[step] AND granted AND expires > moment;
            IF FOUND THEN
                INSERT INTO leasehold_marks
                VALUES (space, names[step], moment + numbers[step] * interval '1 millisecond', texts[step])
                ON CONFLICT (namespace, name) DO UPDATE SET expires = excluded.expires, details = excluded.details;
            END IF;
        ELSIF verbs[step] = 'clear' THEN
            DELETE FROM leasehold_marks WHERE namespace = space AND name = names[step] AND expires > moment
            RETURNING 1, true INTO placed, holds;
        ELSIF recorded IS DISTINCT FROM numbers[step] THEN
            placed := -1;
        ELSIF verbs[step] = 'try' AND NOT admitted THEN
            UPDATE leasehold_claims SET expires = ends WHERE id = ids[step] AND expires > 'epoch'
            RETURNING sequence, granted INTO placed, holds;
        ELSE
            -- A repeat writes too, so that its commit waits for the standby as the first one's would have.
            INSERT INTO leasehold_claims
            VALUES (ids[step], leasehold_draw(), ends, limits[step], admitted, hears, caller, space, names[step], texts[step])
            ON CONFLICT (id) DO UPDATE SET expires = ends, listens = hears WHERE leasehold_claims.expires > 'epoch'
            RETURNING sequence, granted INTO placed, holds;
            IF placed IS DISTINCT FROM currval('leasehold_sequence') THEN
                front_known := false;
            ELSIF admitted THEN
                front.holders := front.holders + 1;
                front.smallest := least(front.smallest, nullif(limits[step], 0));
            ELSE
                front.blocked := true;
            END IF;
        END IF;
        sequences[step] := coalesce(placed, 0);
        delays[step] := CASE WHEN holds IS NOT TRUE
            THEN ceil(least(greatest(date_part('epoch', coalesce(front.due, ends) - moment), 0), 86400) * 1000) END;
    END LOOP;
    COMMIT;
END
$$;

-- Extends the claims that have not expired. It waits for no row while it has locked another, which rules out a
-- deadlock with a batch of steps: only for the first, and only if `waits`.
--   renewed  the sequences of those that it extended
--   skipped  those of the claims that another transaction has locked
CREATE OR REPLACE PROCEDURE leasehold_renew(
    patience_ms integer, ttl_ms integer, ids uuid[], waits boolean, INOUT renewed bigint[], INOUT skipped bigint[]
) LANGUAGE plpgsql AS $$
DECLARE
    moment timestamptz;
BEGIN
    CALL leasehold_begin(patience_ms);
    IF waits THEN
        PERFORM FROM leasehold_claims WHERE id = ids[1] FOR NO KEY UPDATE;
    END IF;
    moment := clock_timestamp();
    WITH extended AS (
        UPDATE leasehold_claims SET expires = moment + ttl_ms * interval '1 millisecond'
        WHERE id = ANY (ARRAY(
            SELECT id FROM leasehold_claims WHERE id = ANY (ids) AND expires > moment FOR NO KEY UPDATE SKIP LOCKED))
        RETURNING id, sequence
    )
    SELECT ARRAY(SELECT sequence FROM extended),
           ARRAY(SELECT sequence FROM leasehold_claims
                 WHERE id = ANY (ARRAY(SELECT unnest(ids) EXCEPT SELECT id FROM extended)) AND expires > moment)
    INTO renewed, skipped;
    COMMIT;
END
$$;

-- Deletes up to `most` expired claims of any namespace, and as many marks. `swept` is the larger count.
CREATE OR REPLACE PROCEDURE leasehold_sweep(patience_ms integer, most integer, INOUT swept integer)
LANGUAGE plpgsql AS $$
DECLARE
    moment timestamptz := clock_timestamp();
BEGIN
    CALL leasehold_begin(patience_ms);
    WITH claims AS (
        DELETE FROM leasehold_claims WHERE id = ANY (ARRAY(
            SELECT id FROM leasehold_claims WHERE expires <= moment LIMIT most FOR UPDATE SKIP LOCKED))
        RETURNING 1
    ), marks AS (
        DELETE FROM leasehold_marks WHERE ctid = ANY (ARRAY(
            SELECT ctid FROM leasehold_marks WHERE expires <= moment LIMIT most FOR UPDATE SKIP LOCKED))
        RETURNING 1
    )
    SELECT greatest((SELECT count(*) FROM claims), (SELECT count(*) FROM marks)) INTO swept;
    COMMIT;
END
$$;

-- Replaces a namespace's record if it has the expected version. NULL stands for no record.
CREATE OR REPLACE PROCEDURE leasehold_write_record(
    patience_ms integer, space text, expected bigint, replacement bytea, INOUT written boolean
) LANGUAGE plpgsql AS $$
BEGIN
    CALL leasehold_begin(patience_ms);
    PERFORM pg_advisory_xact_lock(1818583409, hashtext(space));
    written := expected IS NOT DISTINCT FROM (SELECT version FROM leasehold_records WHERE namespace = space);
    IF written THEN
        INSERT INTO leasehold_records VALUES (space, leasehold_draw(), replacement)
        ON CONFLICT (namespace) DO UPDATE SET version = excluded.version, content = excluded.content;
    END IF;
    COMMIT;
END
$$;

-- Removes what is kept for a namespace that has no live claim.
CREATE OR REPLACE PROCEDURE leasehold_erase(patience_ms integer, space text) LANGUAGE plpgsql AS $$
BEGIN
    CALL leasehold_begin(patience_ms);
    PERFORM pg_advisory_xact_lock(1818583409, hashtext(space));
    DELETE FROM leasehold_claims WHERE id = ANY (ARRAY(
        SELECT id FROM leasehold_claims WHERE namespace = space AND expires <= clock_timestamp() FOR UPDATE SKIP LOCKED));
    DELETE FROM leasehold_marks WHERE namespace = space;
    DELETE FROM leasehold_records WHERE namespace = space;
    COMMIT;
END
$$;

-- Commits a row lock, which a primary that has been replaced cannot do: it has lost its synchronous standby.
CREATE OR REPLACE PROCEDURE leasehold_confirm(patience_ms integer) LANGUAGE plpgsql AS $$
BEGIN
    CALL leasehold_begin(patience_ms);
    PERFORM FROM leasehold_records LIMIT 1 FOR KEY SHARE;
    COMMIT;
END
$$;

-- The live claims of the first `most` names from `low` to `high`, and those that have ended but still keep one waiting.
CREATE OR REPLACE FUNCTION leasehold_list(space text, low bytea, high bytea, most integer)
RETURNS SETOF leasehold_claims
LANGUAGE sql STABLE SET enable_seqscan = off SET enable_bitmapscan = off SET enable_hashagg = off SET jit = off AS $$
    SELECT * FROM leasehold_claims claim
    WHERE namespace = space AND (expires > statement_timestamp() OR granted AND EXISTS (
        SELECT FROM leasehold_claims
        WHERE name = claim.name AND namespace = space AND NOT granted AND expires > statement_timestamp()
    )) AND name BETWEEN low AND (
        SELECT name FROM (
            SELECT DISTINCT name FROM leasehold_claims
            WHERE namespace = space AND expires > statement_timestamp() AND name BETWEEN low AND high
            ORDER BY name LIMIT most
        ) page ORDER BY name DESC LIMIT 1)
    ORDER BY name, namespace, sequence
$$;
