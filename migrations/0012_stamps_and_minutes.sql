-- A random number for each revision. A database that was copied back gives revision numbers out
-- again, and this tells the new changes from the lost ones.
ALTER TABLE head ADD COLUMN stamp BIGINT NOT NULL DEFAULT 0;
ALTER TABLE changes ADD COLUMN stamp BIGINT NOT NULL DEFAULT 0;
ALTER TABLE changes ADD COLUMN previous_stamp BIGINT NOT NULL DEFAULT 0;

-- A replica of release 0.2 does not look for later migrations while it runs. With these names, one
-- that was left running can neither write nor keep a lease.
ALTER TABLE head RENAME COLUMN checkpoint_revision TO checkpointed_revision;
ALTER TABLE leases RENAME TO replica_leases;

-- As samples, but one for each minute of the last hour.
CREATE TABLE minute_samples (
    slot BIGINT PRIMARY KEY,
    at BIGINT NOT NULL,
    sample TEXT NOT NULL
);

-- For a user's own jobs, and their hours.
CREATE INDEX job_attempts_user_name ON job_attempts (user_name, ended_at);
