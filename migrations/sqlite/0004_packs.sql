-- Packs, each of which holds a run of records, and the folders of packs that a purge has yet to delete.

CREATE TABLE spillway_packs (
    part integer NOT NULL,
    first_offset integer NOT NULL,
    end_offset integer NOT NULL,
    records integer NOT NULL,
    bytes integer NOT NULL,
    earliest integer NOT NULL,
    latest integer NOT NULL,
    checksum integer NOT NULL,
    length integer NOT NULL,
    object text,
    object_at integer NOT NULL,
    sizes blob,
    data blob,
    PRIMARY KEY (part, first_offset)
);

CREATE INDEX spillway_packs_by_object ON spillway_packs (object);

CREATE TABLE spillway_purged_folders (
    uuid text NOT NULL PRIMARY KEY,
    address text NOT NULL
);
