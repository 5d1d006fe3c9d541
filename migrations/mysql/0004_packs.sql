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
    object varchar(64),
    object_at bigint NOT NULL,
    sizes longblob,
    data longblob,
    PRIMARY KEY (part, first_offset)
) ENGINE = InnoDB ROW_FORMAT = DYNAMIC CHARACTER SET utf8mb4 COLLATE utf8mb4_bin;

CREATE INDEX spillway_packs_by_object ON spillway_packs (object);

CREATE TABLE spillway_purged_folders (
    uuid varchar(64) NOT NULL PRIMARY KEY,
    address longtext NOT NULL
) ENGINE = InnoDB ROW_FORMAT = DYNAMIC CHARACTER SET utf8mb4 COLLATE utf8mb4_bin;
