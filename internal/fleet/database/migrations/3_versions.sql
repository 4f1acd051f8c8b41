-- The versions that can be launched. A row keeps its bundle, and a MicroVM keeps the row.
CREATE TABLE versions (
    bundle text PRIMARY KEY REFERENCES bundles (id),
    image text NOT NULL
);
CREATE INDEX versions_by_image ON versions (image);
