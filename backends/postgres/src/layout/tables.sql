-- A cache would hand out values out of order.
CREATE SEQUENCE IF NOT EXISTS @schema@.leasehold_sequence CACHE 1 NO CYCLE;

-- A lock is the queue of its name's claims, in the order of their sequences. Those granted are at the front.
-- No index has `expires` and pages are half empty, so that a renewal touches no index.
CREATE TABLE IF NOT EXISTS @schema@.leasehold_claims (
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

-- A mark says that a run of the name has succeeded, for "once per period".
CREATE TABLE IF NOT EXISTS @schema@.leasehold_marks (
    namespace text COLLATE "C",
    name      bytea,
    expires   timestamptz NOT NULL,
    details   bytea NOT NULL,
    PRIMARY KEY (namespace, name)
);

CREATE TABLE IF NOT EXISTS @schema@.leasehold_records (
    namespace text COLLATE "C" PRIMARY KEY,
    version   bigint NOT NULL,
    content   bytea NOT NULL
);

