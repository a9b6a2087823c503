-- The jobs of the gateway's own queue, as JSON. These tables are left out of backups: to restore
-- them would run jobs again that have ended since.
CREATE TABLE queue_jobs (
    id BIGINT PRIMARY KEY,
    record TEXT NOT NULL
);

-- Each job's script and environment, as JSON. A row is removed as soon as its job is over.
CREATE TABLE queue_payloads (
    id BIGINT PRIMARY KEY,
    payload TEXT NOT NULL
);

-- One row, so that no id is given twice even after its job has been removed.
CREATE TABLE queue_head (
    last_id BIGINT NOT NULL
);
INSERT INTO queue_head (last_id) VALUES (0);
