-- The cluster's use over the last week, as JSON. The slots form a ring, so the table never grows past it.
CREATE TABLE samples (
    slot BIGINT PRIMARY KEY,
    at BIGINT NOT NULL,
    sample TEXT NOT NULL
);
