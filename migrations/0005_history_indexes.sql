-- The history is read newest first, by one of these columns. The indexes and the queries both say
-- "id + 0", so that no planner can choose to walk the primary key past millions of other entries.
CREATE INDEX history_actor ON history (actor, (id + 0));
CREATE INDEX history_action ON history (action, (id + 0));
CREATE INDEX history_actor_action ON history (actor, action, (id + 0));
CREATE INDEX history_job ON history (job, (id + 0)) WHERE job <> '';

-- The next two tables are derived from history. They are filled at start and in a restore, and a
-- backup leaves them out.

-- The entries that concern a node or a range of nodes. src/store/history/node_keys.rs has the keys.
CREATE TABLE history_nodes (
    node_key BIGINT NOT NULL,
    id BIGINT NOT NULL,
    PRIMARY KEY (node_key, id)
);

-- The times in each block of 1,024 ids. Clocks step, so times do not always rise with ids.
CREATE TABLE history_blocks (
    block BIGINT PRIMARY KEY,
    earliest BIGINT NOT NULL,
    latest BIGINT NOT NULL,
    last_id BIGINT NOT NULL
);

-- The hashes of revoked tokens. A restore adds to them and removes none.
CREATE TABLE revoked_tokens (
    hash TEXT PRIMARY KEY
);

-- One row. trusted_time is the time, in seconds, by which the history is aged, or 0 before the first
-- start. restores counts restores. ballast is written to learn whether a full disk has room again.
CREATE TABLE housekeeping (
    trusted_time BIGINT NOT NULL,
    restores BIGINT NOT NULL,
    ballast TEXT NOT NULL
);
INSERT INTO housekeeping VALUES (0, 0, '');
