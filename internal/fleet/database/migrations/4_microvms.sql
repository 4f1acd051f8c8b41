CREATE TABLE gateways (
    id       text PRIMARY KEY,
    address  text NOT NULL,
    heard_at timestamptz NOT NULL
) WITH (fillfactor = 20);

CREATE TABLE workers (
    id       text PRIMARY KEY,
    profile  bytea NOT NULL,
    pod      bytea NOT NULL,
    -- joins is drawn at random at each join, so that gateways read the profile only then.
    joins    bigint NOT NULL,
    load     bytea NOT NULL,
    heard_at timestamptz NOT NULL,
    -- A lost worker is deleted once no MicroVM names it, and may then join again.
    lost     boolean NOT NULL DEFAULT false,
    -- A lost worker that was drained has said that it runs nothing.
    drained  boolean NOT NULL DEFAULT false
) WITH (fillfactor = 20);

CREATE TABLE microvms (
    id           text PRIMARY KEY,
    -- Every write is conditional on the revision that its writer read.
    revision     bigint NOT NULL,
    -- document is the JSON of the whole row. The other columns only repeat parts of it, for keys and queries.
    document     bytea NOT NULL,

    position     text COLLATE "C" NOT NULL,
    started_at   timestamptz NOT NULL,
    image        text NOT NULL,
    owner        text NOT NULL,
    name         text,
    labels       text[],
    memory_mib   integer NOT NULL,
    client_token bytea,
    copy         integer NOT NULL,

    state        text NOT NULL,
    live         boolean NOT NULL,
    worker       text CONSTRAINT microvms_worker REFERENCES workers,
    version      text CONSTRAINT microvms_version REFERENCES versions,
    snapshot     text CONSTRAINT microvms_snapshot REFERENCES bundles,
    previews     text[],
    -- due_at is when a gateway must next look at it.
    due_at       timestamptz,
    ended_at     timestamptz
) WITH (autovacuum_vacuum_scale_factor = 0.05);

CREATE INDEX microvms_by_position ON microvms (position);
CREATE INDEX microvms_by_image ON microvms (image, position);
CREATE INDEX microvms_by_owner ON microvms (owner, position);
-- There may be ten that have ended for each that has not.
CREATE INDEX microvms_unended_by_position ON microvms (position) WHERE ended_at IS NULL;
-- Quotas and metrics are counted from this one and from microvms_by_version, without reading the rows.
CREATE INDEX microvms_live_by_owner ON microvms (owner, state, memory_mib) WHERE live;
CREATE INDEX microvms_by_name ON microvms (owner, name, position) WHERE name IS NOT NULL;
CREATE UNIQUE INDEX microvms_name ON microvms (owner, name) WHERE name IS NOT NULL AND live;
CREATE UNIQUE INDEX microvms_client_token ON microvms (client_token, copy) WHERE client_token IS NOT NULL;
CREATE INDEX microvms_by_label ON microvms USING gin (labels) WHERE labels IS NOT NULL;
CREATE INDEX microvms_by_preview ON microvms USING gin (previews) WITH (fastupdate = off) WHERE previews IS NOT NULL;
CREATE INDEX microvms_by_worker ON microvms (worker) WHERE worker IS NOT NULL;
CREATE INDEX microvms_by_version ON microvms (version, state) WHERE version IS NOT NULL;
CREATE INDEX microvms_by_snapshot ON microvms (snapshot) WHERE snapshot IS NOT NULL;
CREATE INDEX microvms_by_due ON microvms (due_at) WHERE due_at IS NOT NULL;
CREATE INDEX microvms_by_end ON microvms (ended_at) WHERE ended_at IS NOT NULL;
