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
-- A function in plain SQL would be parsed and planned anew for each statement that calls it.
CREATE FUNCTION is_erased(caller_digest text, asked_at bigint) RETURNS boolean LANGUAGE plpgsql VOLATILE AS $$
BEGIN
    PERFORM pg_advisory_xact_lock_shared(hashtextextended(caller_digest, 3));
    RETURN EXISTS (SELECT FROM erasures WHERE digest = caller_digest AND until >= asked_at);
END
$$;

DROP INDEX audit_by_caller, audit_by_owner, files_by_owner;
CREATE INDEX audit_by_caller ON audit_events (caller, at, id);
CREATE INDEX audit_by_owner ON audit_events (owner, at, id) WHERE owner IS NOT NULL;
CREATE INDEX files_by_owner ON files (caller, id);

-- A digest of the address that an upload came from, if its caller was not signed in. It has a total too.
ALTER TABLE files ADD COLUMN origin text;

-- What an upload is checked against, so that it takes no longer for more files.
CREATE TABLE file_totals (caller text PRIMARY KEY, files bigint NOT NULL, bytes bigint NOT NULL);
INSERT INTO file_totals SELECT caller, count(*), sum(size) FROM files GROUP BY caller;
CREATE FUNCTION count_file() RETURNS trigger LANGUAGE plpgsql SET search_path FROM CURRENT AS $$
BEGIN
    IF TG_OP != 'INSERT' THEN
        UPDATE file_totals SET files = files - 1, bytes = bytes - old.size WHERE caller = old.caller;
        UPDATE file_totals SET files = files - 1, bytes = bytes - old.size WHERE caller = old.origin;
        DELETE FROM file_totals WHERE caller IN (old.caller, old.origin) AND files = 0;
    END IF;
    IF TG_OP != 'DELETE' THEN
        INSERT INTO file_totals SELECT account, 1, new.size FROM unnest(ARRAY[new.caller, new.origin]) AS account
        WHERE account IS NOT NULL
        ON CONFLICT (caller) DO UPDATE SET files = file_totals.files + 1, bytes = file_totals.bytes + new.size;
    END IF;
    RETURN NULL;
END
$$;
CREATE TRIGGER counted AFTER INSERT OR DELETE OR UPDATE OF caller ON files FOR EACH ROW EXECUTE FUNCTION count_file();

-- Those that are still to be deleted, of threads that are gone here.
CREATE TABLE upstream_copies (
    uuid text PRIMARY KEY,
    agent text NOT NULL,
    since bigint NOT NULL,
    due_at bigint NOT NULL,
    pause bigint NOT NULL,
    record text NOT NULL
);
CREATE INDEX upstream_copies_due ON upstream_copies (agent, due_at);
CREATE INDEX upstream_copies_by_age ON upstream_copies (since);

-- The tokens that runs under way are expected to use. A budget is named by a digest.
CREATE UNLOGGED TABLE holds (
    id text NOT NULL,
    budget text NOT NULL,
    tokens bigint NOT NULL,
    expires_at timestamptz NOT NULL,
    PRIMARY KEY (id, budget)
);
CREATE INDEX holds_by_budget ON holds (budget);

-- Returns what others hold of each budget. The locks make each holder see all that came before it.
CREATE FUNCTION hold_tokens(hold text, budgets text[], amount bigint, seconds float8) RETURNS SETOF bigint
LANGUAGE plpgsql VOLATILE AS $$
BEGIN
    PERFORM pg_advisory_xact_lock(hashtextextended(wanted, 4)) FROM unnest(budgets) AS wanted;
    INSERT INTO holds
    SELECT hold, wanted, amount, clock_timestamp() + make_interval(secs => seconds) FROM unnest(budgets) AS wanted;
    RETURN QUERY SELECT (
        SELECT coalesce(sum(tokens), 0)::bigint FROM holds
        WHERE budget = wanted AND id != hold AND expires_at > clock_timestamp()
    ) FROM unnest(budgets) WITH ORDINALITY AS listed (wanted, n) ORDER BY n;
END
$$;

-- A replica looks after the run until `kept_until`.
CREATE TABLE queued_runs (
    thread bigint NOT NULL REFERENCES threads ON DELETE CASCADE,
    id text NOT NULL,
    place bigint NOT NULL,
    ends_pause boolean NOT NULL,
    kept_until timestamptz NOT NULL DEFAULT '-infinity',
    record text NOT NULL,
    PRIMARY KEY (thread, id)
);

-- One is open while it has no decision, and needs its sequel only until then.
CREATE TABLE approvals (
    id text PRIMARY KEY,
    thread bigint NOT NULL REFERENCES threads ON DELETE CASCADE,
    permission text NOT NULL,
    requested_at bigint NOT NULL,
    expires_at bigint NOT NULL,
    decision text,
    request text NOT NULL,
    sequel text
);
CREATE INDEX approvals_by_thread ON approvals (thread, requested_at, id);
CREATE INDEX approvals_open ON approvals (requested_at, id, permission) WHERE decision IS NULL;
CREATE INDEX approvals_by_expiry ON approvals (expires_at) WHERE decision IS NULL;

-- An event outlives its thread, whose number only keeps new rows together. It goes with its caller.
CREATE TABLE hook_events (
    thread bigint NOT NULL,
    id text NOT NULL,
    hook text NOT NULL,
    at bigint NOT NULL,
    due_at bigint NOT NULL,
    tries bigint NOT NULL,
    body text NOT NULL,
    caller text NOT NULL,
    PRIMARY KEY (thread, id, hook)
);
CREATE INDEX hook_events_due ON hook_events (hook, due_at);

-- What runs are found by. A run without a record has none of them. Few values stand before the time in the index, so a
-- search reads each of their stretches and merges them, and one index serves every filter.
ALTER TABLE runs ADD COLUMN agent text;
ALTER TABLE runs ADD COLUMN outcome text;
ALTER TABLE runs ADD COLUMN started_at bigint;
ALTER TABLE runs ADD COLUMN duration bigint;
CREATE INDEX runs_by_time ON runs (agent, outcome, started_at, thread, duration);

-- Messages of earlier formats have neither.
ALTER TABLE messages ADD COLUMN run text;
ALTER TABLE messages ADD COLUMN created_at bigint;
-- The same for all that one commit sets aside, which tells the versions of a conversation apart.
ALTER TABLE messages ADD COLUMN superseded_at bigint;

-- `run` is the message's, or empty. With it, a message that takes the id of a set-aside one has a rating of its own.
CREATE TABLE feedback (
    thread bigint NOT NULL REFERENCES threads ON DELETE CASCADE,
    message text COLLATE "C" NOT NULL,
    run text NOT NULL,
    trace_id text,
    rating text NOT NULL,
    created_at bigint NOT NULL,
    updated_at bigint NOT NULL,
    comment text,
    run_started_at bigint,
    PRIMARY KEY (thread, message, run)
);
CREATE INDEX feedback_by_run ON feedback (rating, run_started_at, thread);
CREATE INDEX feedback_by_time ON feedback (updated_at, thread, message);

-- One replica at a time renews a grant, until `locked_until`.
CREATE TABLE grants (
    owner text NOT NULL,
    server text NOT NULL,
    version text NOT NULL,
    connected_at bigint NOT NULL,
    used_at bigint NOT NULL,
    scopes text NOT NULL,
    sealed bytea NOT NULL,
    locked_until bigint NOT NULL,
    PRIMARY KEY (owner, server)
);
CREATE INDEX grants_by_use ON grants (used_at);

CREATE TABLE registrations (id text PRIMARY KEY, expires_at bigint NOT NULL, sealed bytea NOT NULL);
