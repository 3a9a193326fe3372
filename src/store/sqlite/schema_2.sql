ALTER TABLE threads ADD COLUMN archived INTEGER NOT NULL DEFAULT 0;
ALTER TABLE threads ADD COLUMN deleting_since INTEGER;
-- What lists show of `standing`, and the version of the thread that it is true of.
ALTER TABLE threads ADD COLUMN status TEXT;
ALTER TABLE threads ADD COLUMN status_version INTEGER;

-- The new columns lie behind `standing`, which can be long, so lists find them in the index.
DROP INDEX threads_by_owner;
CREATE INDEX threads_by_owner ON threads (owner, updated_at, key, archived, deleting_since, status, status_version);
CREATE INDEX threads_being_deleted ON threads (deleting_since) WHERE deleting_since IS NOT NULL;

-- One process owns the file, so this is emptied whenever the file is opened.
CREATE TABLE leases (thread INTEGER PRIMARY KEY, token TEXT NOT NULL) STRICT;
