-- Packs, each of which holds a run of records, and the folders of packs that a purge has yet to delete.

CREATE TABLE spillway_packs (
    part integer NOT NULL,
    first_offset bigint NOT NULL,
    end_offset bigint NOT NULL,
    records integer NOT NULL,
    bytes bigint NOT NULL,
    earliest bigint NOT NULL,
    latest bigint NOT NULL,
    checksum bigint NOT NULL,
    length bigint NOT NULL,
    object text,
    object_at bigint NOT NULL,
    sizes bytea,
    data bytea,
    PRIMARY KEY (part, first_offset)
);

-- A pack is compressed already.
ALTER TABLE spillway_packs ALTER data SET STORAGE EXTERNAL;

CREATE INDEX spillway_packs_by_object ON spillway_packs (object);

CREATE TABLE spillway_purged_folders (
    uuid text NOT NULL PRIMARY KEY,
    address text NOT NULL
);
