CREATE TABLE threads (
    number INTEGER PRIMARY KEY,
    id TEXT NOT NULL UNIQUE,
    key TEXT NOT NULL,
    owner TEXT NOT NULL,
    agent TEXT NOT NULL,
    name TEXT,
    preview TEXT NOT NULL,
    created_at INTEGER NOT NULL,
    updated_at INTEGER NOT NULL,
    version INTEGER NOT NULL,
    standing TEXT NOT NULL
) STRICT;
CREATE INDEX threads_by_owner ON threads (owner, updated_at, key);

CREATE TABLE states (thread INTEGER PRIMARY KEY, body TEXT NOT NULL) STRICT;

CREATE TABLE messages (
    place INTEGER PRIMARY KEY,
    thread INTEGER NOT NULL,
    id TEXT NOT NULL,
    superseded INTEGER NOT NULL DEFAULT 0,
    body TEXT NOT NULL
) STRICT;
CREATE INDEX messages_by_thread ON messages (thread);

CREATE TABLE runs (thread INTEGER NOT NULL, id TEXT NOT NULL, PRIMARY KEY (thread, id)) STRICT, WITHOUT ROWID;

CREATE TABLE files (
    id TEXT PRIMARY KEY,
    owner TEXT NOT NULL,
    name TEXT,
    mime_type TEXT NOT NULL,
    created_at INTEGER NOT NULL,
    size INTEGER NOT NULL,
    body BLOB NOT NULL
) STRICT;
CREATE INDEX files_by_owner ON files (owner, size);

CREATE TABLE thread_files (thread INTEGER NOT NULL, file TEXT NOT NULL, PRIMARY KEY (thread, file)) STRICT, WITHOUT ROWID;
CREATE INDEX thread_files_by_file ON thread_files (file);

CREATE TABLE spending (
    account TEXT NOT NULL,
    day INTEGER NOT NULL,
    tokens INTEGER NOT NULL,
    PRIMARY KEY (account, day)
) STRICT, WITHOUT ROWID;
