-- Jobs that the gateway has set out to start, with the user's own fields as JSON.
CREATE TABLE starts (
    job TEXT PRIMARY KEY,
    start TEXT NOT NULL
);
