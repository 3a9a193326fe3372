-- Each statement with which an earlier release writes names one of these, so a replica that is still up writes nothing.
ALTER TABLE threads RENAME COLUMN key TO uuid;
ALTER TABLE threads DROP COLUMN status_version;
ALTER TABLE leases RENAME COLUMN token TO run_uuid;
ALTER TABLE signals RENAME COLUMN token TO run_uuid;
ALTER TABLE pieces RENAME COLUMN token TO run_uuid;
ALTER TABLE files RENAME COLUMN owner TO caller;
ALTER TABLE usage RENAME COLUMN number TO slot;
ALTER TABLE rates RENAME COLUMN account TO digest;
ALTER TABLE replicas RENAME COLUMN id TO replica;
ALTER TABLE audit RENAME TO audit_events;
DROP TABLE IF EXISTS schema_additions;
DELETE FROM rates;
DELETE FROM replicas;
DELETE FROM leases;
DELETE FROM pieces;

ALTER TABLE pieces ADD COLUMN thread bigint NOT NULL REFERENCES threads ON DELETE CASCADE;
CREATE INDEX pieces_by_thread ON pieces (thread);

ALTER TABLE threads ADD COLUMN last_run text;

-- Runs of earlier formats have only their id, apart from each thread's last.
ALTER TABLE runs
    ADD COLUMN record text,
    -- What the ledger has of a run that has not ended.
    ADD COLUMN booked text;

CREATE TABLE calls (
    thread bigint NOT NULL REFERENCES threads ON DELETE CASCADE,
    run text NOT NULL,
    id text NOT NULL,
    is_needed boolean NOT NULL,
    record text NOT NULL,
    PRIMARY KEY (thread, run, id)
);
CREATE INDEX calls_needed ON calls (thread) WHERE is_needed;

-- Where this is set, `body` lists the digests of the state's pieces.
ALTER TABLE states ADD COLUMN size_in_pieces bigint;
CREATE TABLE state_pieces (
    thread bigint NOT NULL REFERENCES threads ON DELETE CASCADE,
    digest text NOT NULL,
    body bytea NOT NULL,
    PRIMARY KEY (thread, digest)
);

CREATE TABLE erasures (digest text PRIMARY KEY, until bigint NOT NULL);

-- The lock makes an erasure wait for the transactions that have been told no.
CREATE FUNCTION is_erased(caller_digest text, asked_at bigint) RETURNS boolean LANGUAGE sql VOLATILE AS $$
    SELECT pg_advisory_xact_lock_shared(hashtextextended(caller_digest, 3));
    SELECT EXISTS (SELECT FROM erasures WHERE digest = caller_digest AND until >= asked_at);
$$;
