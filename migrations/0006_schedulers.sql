-- What each client of the Wiki socket has said about itself and has been told, as JSON.
CREATE TABLE schedulers (
    client TEXT PRIMARY KEY,
    scheduler TEXT NOT NULL,
    changed_at BIGINT NOT NULL
);
