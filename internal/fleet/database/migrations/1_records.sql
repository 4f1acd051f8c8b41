-- The one row whose lock orders the changes to records.
CREATE TABLE revision (
    only_row boolean PRIMARY KEY DEFAULT true CHECK (only_row),
    latest bigint NOT NULL,
    -- The newest tombstone that has been deleted. A mirror that is behind it must read everything.
    swept bigint NOT NULL
);
INSERT INTO revision (latest, swept) VALUES (0, 0);

-- Images, connectors and keys, which every gateway mirrors.
CREATE TABLE records (
    kind text NOT NULL,
    key bytea NOT NULL,
    revision bigint NOT NULL UNIQUE,
    -- JSON, or NULL for a tombstone. Users' text may hold NUL, which jsonb refuses.
    record bytea,
    changed_at timestamptz NOT NULL DEFAULT now(),
    PRIMARY KEY (kind, key)
);

-- Changes to keys that no gateway has put in its audit log yet.
CREATE TABLE key_changes (
    name text COLLATE "C" PRIMARY KEY,
    change bytea NOT NULL
);

CREATE TABLE secrets (
    name text PRIMARY KEY,
    secret bytea NOT NULL
);

-- Leases, by the SHA-256 of their keys. Unlogged, so that taking one waits for no disk or standby.
CREATE UNLOGGED TABLE turns (
    key bytea PRIMARY KEY,
    holder text NOT NULL,
    -- Who gets it next, so that a busy gateway cannot keep it from the others.
    waiter text,
    expires_at timestamptz NOT NULL
);

CREATE TABLE memos (
    key bytea PRIMARY KEY,
    value bytea NOT NULL,
    expires_at timestamptz NOT NULL
);
CREATE INDEX memos_by_expiry ON memos (expires_at);
