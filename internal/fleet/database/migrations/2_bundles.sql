-- A bundle is the files of an image or a snapshot. Another table keeps one alive with a foreign key to id, on an indexed column.
CREATE TABLE bundles (
    id             text PRIMARY KEY,
    manifest       jsonb NOT NULL DEFAULT '{}',
    disk_bytes     bigint NOT NULL DEFAULT 0,
    snapshot_bytes bigint NOT NULL DEFAULT 0,
    -- All of its chunks are in the bucket.
    committed      boolean NOT NULL DEFAULT false,
    -- When a sweep found that nothing refers to it. For an upload, the time at which it counts as abandoned.
    unused_since   timestamptz
);
CREATE INDEX bundles_unused ON bundles (unused_since) WHERE unused_since IS NOT NULL;

-- A chunk is one object in the bucket. Two uploads of the same bytes at once make two, so that neither can spoil the other's.
CREATE TABLE chunks (
    id             uuid PRIMARY KEY,
    sha256         bytea NOT NULL,
    bytes          bigint NOT NULL,
    -- The object has been checked, and other bundles may use it.
    verified       boolean NOT NULL DEFAULT false,
    -- Until then, its presigned URL may still create the object.
    writable_until timestamptz NOT NULL
);
CREATE INDEX chunks_by_sha256 ON chunks (sha256);

CREATE TABLE bundle_chunks (
    bundle      text NOT NULL REFERENCES bundles (id),
    in_snapshot boolean NOT NULL,
    chunk       uuid NOT NULL REFERENCES chunks (id),
    PRIMARY KEY (bundle, in_snapshot, chunk)
);
CREATE INDEX bundle_chunks_by_chunk ON bundle_chunks (chunk);

-- Chunks that no bundle has. A row stays until its object has been deleted and cannot come back.
CREATE TABLE dropped_chunks (
    id             uuid PRIMARY KEY,
    sha256         bytea NOT NULL,
    writable_until timestamptz NOT NULL,
    delete_at      timestamptz NOT NULL DEFAULT now()
);
CREATE INDEX dropped_chunks_due ON dropped_chunks (delete_at);

-- The programs of every release that has run as a gateway. A bundle may bring no others for a host to run.
CREATE TABLE trusted_programs (
    digest text PRIMARY KEY
);
