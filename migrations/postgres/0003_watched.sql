-- What watch last knew of each group, and which watcher tells about it.

CREATE TABLE spillway_watched (
    id text PRIMARY KEY,
    worker bigint NOT NULL,
    saved_at bigint NOT NULL,
    state text NOT NULL
);
