-- SQLite and PostgreSQL both run these files, so they keep to TEXT and BIGINT.

-- One row. Every write updates it first, which is what orders writers.
CREATE TABLE head (
    instance TEXT NOT NULL,
    revision BIGINT NOT NULL,
    checkpoint_revision BIGINT NOT NULL,
    access_revision BIGINT NOT NULL,
    history_id BIGINT NOT NULL
);
INSERT INTO head VALUES ('', 0, 0, 0, 0);

-- The inventory is the checkpoint, followed by the changes after head.checkpoint_revision.
-- deltas is a JSON list of {"nodes": hostlist, "info": description or null, "updated_at": seconds}.
CREATE TABLE checkpoint (
    part BIGINT PRIMARY KEY,
    deltas TEXT NOT NULL
);

CREATE TABLE changes (
    revision BIGINT NOT NULL,
    part BIGINT NOT NULL,
    deltas TEXT NOT NULL,
    PRIMARY KEY (revision, part)
);

-- entry is the JSON that /v1/history returns; the other columns repeat parts of it for filters.
CREATE TABLE history (
    id BIGINT PRIMARY KEY,
    at BIGINT NOT NULL,
    actor TEXT NOT NULL,
    action TEXT NOT NULL,
    job TEXT NOT NULL,
    entry TEXT NOT NULL
);
CREATE INDEX history_at ON history (at);
