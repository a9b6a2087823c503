-- Numbers that only ever rise. They are in no backup, and a restore leaves them as they are, since
-- agents remember the last ones that they saw.
CREATE TABLE counters (
    name TEXT PRIMARY KEY,
    value BIGINT NOT NULL
);
