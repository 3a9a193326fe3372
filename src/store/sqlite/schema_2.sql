ALTER TABLE threads ADD COLUMN archived INTEGER NOT NULL DEFAULT 0;
ALTER TABLE threads ADD COLUMN deleting_since INTEGER;
-- What lists show of `standing`, and the version of the thread that it is true of.
ALTER TABLE threads ADD COLUMN status TEXT;
ALTER TABLE threads ADD COLUMN status_version INTEGER;

-- The new columns lie behind `standing`, which can be long, so lists find them in the index.
DROP INDEX threads_by_owner;
CREATE INDEX threads_by_owner ON threads (owner, updated_at, key, archived, deleting_since, status, status_version);
CREATE INDEX threads_being_deleted ON threads (deleting_since) WHERE deleting_since IS NOT NULL;
CREATE INDEX threads_with_recoverable_runs ON threads (number) WHERE status = 'running';

-- One process owns the file, so this is emptied whenever the file is opened.
CREATE TABLE leases (thread INTEGER PRIMARY KEY, token TEXT NOT NULL) STRICT;

-- One row for a day's runs, so that a report takes no longer for more of them.
CREATE TABLE usage (
    day INTEGER NOT NULL,
    caller TEXT NOT NULL,
    agent TEXT NOT NULL,
    tier TEXT NOT NULL,
    model TEXT NOT NULL,
    runs INTEGER NOT NULL,
    input_tokens INTEGER NOT NULL,
    output_tokens INTEGER NOT NULL,
    cached_input_tokens INTEGER NOT NULL,
    estimated_runs INTEGER NOT NULL,
    estimated_tokens INTEGER NOT NULL,
    cost REAL NOT NULL,
    PRIMARY KEY (day, caller, agent, tier, model)
) STRICT, WITHOUT ROWID;
CREATE INDEX usage_by_caller ON usage (caller, day);

CREATE TABLE audit (
    at INTEGER NOT NULL,
    id TEXT NOT NULL,
    action TEXT NOT NULL,
    caller TEXT NOT NULL,
    owner TEXT,
    agent TEXT,
    thread TEXT,
    run TEXT,
    details TEXT NOT NULL,
    PRIMARY KEY (at, id)
) STRICT, WITHOUT ROWID;
CREATE INDEX audit_by_caller ON audit (caller);
CREATE INDEX audit_by_owner ON audit (owner) WHERE owner IS NOT NULL;
