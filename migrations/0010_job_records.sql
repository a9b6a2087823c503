-- The key of a job is now its number and its task, which is -1 outside an array. The tasks of an
-- array share one row of queue_payloads. Backups now hold the queue's tables.
CREATE TABLE queue_tasks (
    number BIGINT NOT NULL,
    task BIGINT NOT NULL,
    record TEXT NOT NULL,
    PRIMARY KEY (number, task)
);
INSERT INTO queue_tasks (number, task, record) SELECT id, -1, record FROM queue_jobs;
DROP TABLE queue_jobs;

-- version rises with each write to the queue, so a gateway can tell whether its memory is still true.
ALTER TABLE queue_head ADD COLUMN version BIGINT NOT NULL DEFAULT 0;
-- The panels of witnesses, as JSON.
ALTER TABLE queue_head ADD COLUMN witnesses TEXT NOT NULL DEFAULT '[]';
-- The instance of the database in which these jobs began. It is empty if that is this one.
ALTER TABLE queue_head ADD COLUMN lineage TEXT NOT NULL DEFAULT '';

-- One row for each attempt that has ended, with either back end. Times are in seconds.
CREATE TABLE job_attempts (
    number BIGINT NOT NULL,
    task BIGINT NOT NULL,
    attempt BIGINT NOT NULL,
    -- Slurm gives a number out again after a time, so this is part of the key.
    submitted_at BIGINT NOT NULL,
    started_at BIGINT,
    ended_at BIGINT NOT NULL,
    suspended_seconds BIGINT NOT NULL,
    name TEXT NOT NULL,
    user_name TEXT NOT NULL,
    group_name TEXT NOT NULL,
    account TEXT NOT NULL,
    partition_name TEXT NOT NULL,
    qos TEXT NOT NULL,
    nodes TEXT NOT NULL,
    -- What the attempt held on all its nodes together.
    cpus BIGINT NOT NULL,
    gpus BIGINT NOT NULL,
    memory_mb BIGINT NOT NULL,
    limit_minutes BIGINT,
    outcome TEXT NOT NULL,
    is_requeued BIGINT NOT NULL,
    exit_code BIGINT,
    reason TEXT NOT NULL,
    cpu_milliseconds BIGINT,
    peak_memory_mb BIGINT,
    -- What the job asked for, as JSON, without the fields that have their defaults.
    request TEXT NOT NULL,
    PRIMARY KEY (number, task, attempt, submitted_at)
);
CREATE INDEX job_attempts_ended_at ON job_attempts (ended_at);
