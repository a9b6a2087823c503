CREATE TABLE tokens (
    name TEXT PRIMARY KEY,
    hash TEXT NOT NULL,
    role TEXT NOT NULL,
    created_at BIGINT NOT NULL,
    created_by TEXT NOT NULL
);

-- Work that one replica at a time does. The holder raises beat; whoever sees it stand still may take over.
CREATE TABLE leases (
    duty TEXT PRIMARY KEY,
    holder TEXT NOT NULL,
    replica TEXT NOT NULL,
    beat BIGINT NOT NULL,
    age BIGINT NOT NULL
);
