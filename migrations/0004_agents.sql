-- The agents' certificate authority, as JSON under the name 'authority'.
CREATE TABLE secrets (
    name TEXT PRIMARY KEY,
    secret TEXT NOT NULL
);

-- Enrolment tokens. Times here are in microseconds, since a node's last enrolment is compared with a token's making.
CREATE TABLE invitations (
    hash TEXT PRIMARY KEY,
    nodes TEXT NOT NULL,
    created_at BIGINT NOT NULL,
    expires_at BIGINT NOT NULL
);

-- A revoked agent keeps its row, with an empty identity, so that an older token cannot enrol its name again.
CREATE TABLE agents (
    name TEXT PRIMARY KEY,
    identity TEXT NOT NULL,
    node_key TEXT NOT NULL,
    address TEXT NOT NULL,
    enrolled_at BIGINT NOT NULL
);
