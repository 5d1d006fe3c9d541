-- What watch last knew of each group, and which watcher tells about it.

CREATE TABLE spillway_watched (
    id varchar(64) NOT NULL PRIMARY KEY,
    worker bigint NOT NULL,
    saved_at bigint NOT NULL,
    state longtext NOT NULL
) ENGINE = InnoDB ROW_FORMAT = DYNAMIC CHARACTER SET utf8mb4 COLLATE utf8mb4_bin;
