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

-- A run of an earlier format has only its id, unless it is its thread's last. The table has row ids, since without them a
-- record of over 1 KB would take a page of its own. `booked` is what the ledger has of a run that is under way or was lost.
CREATE TABLE runs_3 (
    thread INTEGER NOT NULL,
    id TEXT NOT NULL,
    agent TEXT,
    outcome TEXT,
    started_at INTEGER,
    duration INTEGER,
    booked TEXT,
    record TEXT,
    PRIMARY KEY (thread, id)
) STRICT;
INSERT INTO runs_3 (thread, id) SELECT thread, id FROM runs;
DROP TABLE runs;
ALTER TABLE runs_3 RENAME TO runs;
-- Few values stand before the time, so a search reads each of their stretches and merges them, and one index serves
-- every filter.
CREATE INDEX runs_by_time ON runs (agent, outcome, started_at, thread, duration, id);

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

DROP INDEX files_by_owner;
CREATE INDEX files_by_owner ON files (caller, id);

-- A digest of the address that an upload came from, if its caller was not signed in. It has a total too.
ALTER TABLE files ADD COLUMN origin TEXT;

-- What an upload is checked against, so that it takes no longer for more files.
CREATE TABLE file_totals (caller TEXT PRIMARY KEY, files INTEGER NOT NULL, bytes INTEGER NOT NULL) STRICT, WITHOUT ROWID;
INSERT INTO file_totals SELECT caller, count(*), sum(size) FROM files GROUP BY caller;
CREATE TRIGGER file_added AFTER INSERT ON files BEGIN
    INSERT INTO file_totals SELECT account, 1, new.size FROM (SELECT new.caller AS account UNION ALL SELECT new.origin)
    WHERE account IS NOT NULL
    ON CONFLICT DO UPDATE SET files = files + 1, bytes = bytes + new.size;
END;
CREATE TRIGGER file_deleted AFTER DELETE ON files BEGIN
    UPDATE file_totals SET files = files - 1, bytes = bytes - old.size WHERE caller IN (old.caller, old.origin);
    DELETE FROM file_totals WHERE caller IN (old.caller, old.origin) AND files = 0;
END;
CREATE TRIGGER file_claimed AFTER UPDATE OF caller ON files BEGIN
    INSERT INTO file_totals VALUES (new.caller, 1, new.size)
    ON CONFLICT DO UPDATE SET files = files + 1, bytes = bytes + new.size;
    UPDATE file_totals SET files = files - 1, bytes = bytes - old.size WHERE caller = old.caller;
    DELETE FROM file_totals WHERE caller = old.caller AND files = 0;
END;

-- Those that are still to be deleted, of threads that are gone here.
CREATE TABLE upstream_copies (
    uuid TEXT PRIMARY KEY,
    agent TEXT NOT NULL,
    since INTEGER NOT NULL,
    due_at INTEGER NOT NULL,
    pause INTEGER NOT NULL,
    record TEXT NOT NULL
) STRICT;
CREATE INDEX upstream_copies_due ON upstream_copies (agent, due_at);
CREATE INDEX upstream_copies_by_age ON upstream_copies (since);

-- `lease_process` is the process that looks after the run.
CREATE TABLE queued_runs (
    thread INTEGER NOT NULL,
    id TEXT NOT NULL,
    place INTEGER NOT NULL,
    ends_pause INTEGER NOT NULL,
    lease_process INTEGER,
    record TEXT NOT NULL,
    PRIMARY KEY (thread, id)
) STRICT;

-- One is open while it has no decision, and needs its sequel only until then.
CREATE TABLE approvals (
    id TEXT PRIMARY KEY,
    thread INTEGER NOT NULL,
    permission TEXT NOT NULL,
    requested_at INTEGER NOT NULL,
    expires_at INTEGER NOT NULL,
    decision TEXT,
    request TEXT NOT NULL,
    sequel TEXT
) STRICT;
CREATE INDEX approvals_by_thread ON approvals (thread, requested_at, id);
CREATE INDEX approvals_open ON approvals (requested_at, id, permission) WHERE decision IS NULL;
CREATE INDEX approvals_by_expiry ON approvals (expires_at) WHERE decision IS NULL;

-- An event outlives its thread, whose number only keeps new rows together. It goes with its caller.
CREATE TABLE hook_events (
    thread INTEGER NOT NULL,
    id TEXT NOT NULL,
    hook TEXT NOT NULL,
    at INTEGER NOT NULL,
    due_at INTEGER NOT NULL,
    tries INTEGER NOT NULL,
    body TEXT NOT NULL,
    caller TEXT NOT NULL,
    PRIMARY KEY (thread, id, hook)
) STRICT, WITHOUT ROWID;
CREATE INDEX hook_events_due ON hook_events (hook, due_at);

-- Messages of earlier formats have neither.
ALTER TABLE messages ADD COLUMN run TEXT;
ALTER TABLE messages ADD COLUMN created_at INTEGER;
-- The same for all that one commit sets aside, which tells the versions of a conversation apart.
ALTER TABLE messages ADD COLUMN superseded_at INTEGER;

-- `run` is the message's, or empty. With it, a message that takes the id of a set-aside one has a rating of its own.
CREATE TABLE feedback (
    thread INTEGER NOT NULL,
    message TEXT NOT NULL,
    run TEXT NOT NULL,
    trace_id TEXT,
    rating TEXT NOT NULL,
    created_at INTEGER NOT NULL,
    updated_at INTEGER NOT NULL,
    comment TEXT,
    run_started_at INTEGER,
    PRIMARY KEY (thread, message, run)
) STRICT;
CREATE INDEX feedback_by_run ON feedback (rating, run_started_at, thread);
CREATE INDEX feedback_by_time ON feedback (updated_at, thread, message);

-- One process at a time renews a grant, until `locked_until`.
CREATE TABLE grants (
    owner TEXT NOT NULL,
    server TEXT NOT NULL,
    version TEXT NOT NULL,
    connected_at INTEGER NOT NULL,
    used_at INTEGER NOT NULL,
    scopes TEXT NOT NULL,
    sealed BLOB NOT NULL,
    locked_until INTEGER NOT NULL,
    PRIMARY KEY (owner, server)
) STRICT;
CREATE INDEX grants_by_use ON grants (used_at);

CREATE TABLE registrations (id TEXT PRIMARY KEY, expires_at INTEGER NOT NULL, sealed BLOB NOT NULL) STRICT;
