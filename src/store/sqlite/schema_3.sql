-- `standing` can be long, so it comes last. A lease holds only for the process that took it.
CREATE TABLE threads_3 (
    number INTEGER PRIMARY KEY,
    id TEXT NOT NULL UNIQUE,
    uuid TEXT NOT NULL,
    owner TEXT NOT NULL,
    agent TEXT NOT NULL,
    name TEXT,
    preview TEXT NOT NULL,
    created_at INTEGER NOT NULL,
    updated_at INTEGER NOT NULL,
    version INTEGER NOT NULL,
    archived INTEGER NOT NULL DEFAULT 0,
    deleting_since INTEGER,
    status TEXT NOT NULL,
    last_run TEXT,
    lease TEXT,
    lease_process INTEGER,
    standing TEXT NOT NULL
) STRICT;
INSERT INTO threads_3
SELECT number, id, key, owner, agent, name, preview, created_at, updated_at, version, archived, deleting_since,
    'failed', NULL, NULL, NULL, standing
FROM threads;
DROP TABLE threads;
DROP TABLE leases;
ALTER TABLE threads_3 RENAME TO threads;
CREATE INDEX threads_by_owner ON threads (owner, updated_at, uuid);
CREATE INDEX threads_being_deleted ON threads (deleting_since) WHERE deleting_since IS NOT NULL;
CREATE INDEX threads_with_recoverable_runs ON threads (number) WHERE status = 'running';

-- Runs of earlier formats have only their id, apart from each thread's last.
ALTER TABLE runs ADD COLUMN record TEXT;
-- What the ledger has of a run that has not ended.
ALTER TABLE runs ADD COLUMN booked TEXT;

CREATE TABLE calls (
    thread INTEGER NOT NULL,
    run TEXT NOT NULL,
    id TEXT NOT NULL,
    is_needed INTEGER NOT NULL,
    record TEXT NOT NULL,
    PRIMARY KEY (thread, run, id)
) STRICT, WITHOUT ROWID;
CREATE INDEX calls_needed ON calls (thread) WHERE is_needed;

-- Where this is set, `body` lists the digests of the state's pieces.
ALTER TABLE states ADD COLUMN size_in_pieces INTEGER;
CREATE TABLE state_pieces (
    thread INTEGER NOT NULL,
    digest TEXT NOT NULL,
    body BLOB NOT NULL,
    PRIMARY KEY (thread, digest)
) STRICT;

CREATE TABLE erasures (digest TEXT PRIMARY KEY, until INTEGER NOT NULL) STRICT, WITHOUT ROWID;

ALTER TABLE files RENAME COLUMN owner TO caller;
ALTER TABLE audit RENAME TO audit_events;
