ALTER TABLE threads
    ADD COLUMN archived boolean NOT NULL DEFAULT false,
    ADD COLUMN deleting_since bigint,
    -- What lists show of `standing`, and the version of the thread that it is true of.
    ADD COLUMN status text,
    ADD COLUMN status_version bigint;
CREATE INDEX threads_being_deleted ON threads (deleting_since) WHERE deleting_since IS NOT NULL;
