-- What watch last knew of each group, and which watcher tells about it.

CREATE TABLE spillway_watched (
    id text NOT NULL PRIMARY KEY,
    worker integer NOT NULL,
    saved_at integer NOT NULL,
    state text NOT NULL
);
