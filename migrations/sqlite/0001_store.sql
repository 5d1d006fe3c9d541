-- Times are milliseconds since 1970, by the database's clock. docs/store.md describes each table.

CREATE TABLE spillway_store (
    version integer NOT NULL
);

CREATE TABLE spillway_spills (
    id integer PRIMARY KEY AUTOINCREMENT,
    name text NOT NULL UNIQUE,
    uuid text NOT NULL,
    group_name text NOT NULL,
    address text NOT NULL,
    created_at integer NOT NULL,
    settings text NOT NULL
);

CREATE TABLE spillway_partitions (
    id integer PRIMARY KEY AUTOINCREMENT,
    spill integer NOT NULL,
    topic text NOT NULL,
    number integer NOT NULL,
    checkpoint text NOT NULL DEFAULT '{}',
    revision integer NOT NULL DEFAULT 0,
    offered integer NOT NULL DEFAULT 0,
    drainer integer NOT NULL DEFAULT 0,
    replayer integer NOT NULL DEFAULT 0,
    staged integer NOT NULL DEFAULT 0,
    bytes integer NOT NULL DEFAULT 0,
    unclaimed integer NOT NULL DEFAULT 0,
    released integer NOT NULL DEFAULT 0,
    pending integer NOT NULL DEFAULT 0,
    held integer NOT NULL DEFAULT 0,
    delivered integer NOT NULL DEFAULT 0,
    degraded integer NOT NULL DEFAULT 0,
    filtered integer NOT NULL DEFAULT 0,
    duplicate integer NOT NULL DEFAULT 0,
    superseded integer NOT NULL DEFAULT 0,
    dead integer NOT NULL DEFAULT 0,
    discarded integer NOT NULL DEFAULT 0,
    UNIQUE (spill, topic, number)
);

CREATE TABLE spillway_staged (
    part integer NOT NULL,
    record_offset integer NOT NULL,
    record_time integer NOT NULL,
    record_key blob,
    record_value blob,
    headers text,
    native_id text,
    PRIMARY KEY (part, record_offset)
) WITHOUT ROWID;

CREATE TABLE spillway_blocks (
    part integer NOT NULL,
    block integer NOT NULL,
    kinds integer NOT NULL,
    changed_at integer NOT NULL,
    states blob NOT NULL,
    PRIMARY KEY (part, block)
) WITHOUT ROWID;

CREATE TABLE spillway_dead_letters (
    part integer NOT NULL,
    record_offset integer NOT NULL,
    state text NOT NULL,
    class text NOT NULL,
    error text NOT NULL,
    cause text NOT NULL,
    cause_id integer NOT NULL,
    attempts integer NOT NULL,
    first_at integer NOT NULL,
    last_at integer NOT NULL,
    history text NOT NULL,
    published integer NOT NULL,
    redrive integer NOT NULL,
    correction integer NOT NULL,
    corrected_value blob,
    reason text NOT NULL,
    PRIMARY KEY (part, record_offset)
) WITHOUT ROWID;

-- A summary reads this alone, and not the wide rows.
CREATE INDEX spillway_dead_letters_by_cause ON spillway_dead_letters (part, cause_id, record_offset, state, first_at, last_at);

CREATE TABLE spillway_held (
    part integer NOT NULL,
    holder integer NOT NULL,
    record_offset integer NOT NULL,
    PRIMARY KEY (part, holder, record_offset)
) WITHOUT ROWID;

CREATE TABLE spillway_unique_keys (
    spill integer NOT NULL,
    digest blob NOT NULL,
    part integer NOT NULL,
    record_offset integer NOT NULL,
    lane integer NOT NULL,
    payload integer NOT NULL,
    taken integer NOT NULL,
    PRIMARY KEY (spill, digest)
) WITHOUT ROWID;

CREATE TABLE spillway_conflicts (
    part integer NOT NULL,
    record_offset integer NOT NULL,
    taker_part integer NOT NULL,
    taker_offset integer NOT NULL,
    PRIMARY KEY (part, record_offset)
) WITHOUT ROWID;

CREATE TABLE spillway_workers (
    id integer PRIMARY KEY AUTOINCREMENT,
    spill integer NOT NULL,
    role text NOT NULL,
    process text NOT NULL,
    started_at integer NOT NULL,
    seen_at integer NOT NULL,
    ended integer NOT NULL,
    report text NOT NULL
);

CREATE TABLE spillway_events (
    id integer PRIMARY KEY AUTOINCREMENT,
    spill integer NOT NULL,
    happened_at integer NOT NULL,
    who text NOT NULL,
    command text NOT NULL,
    action text NOT NULL,
    detail text NOT NULL
);

CREATE TABLE spillway_samples (
    spill integer NOT NULL,
    taken_at integer NOT NULL,
    sample text NOT NULL,
    PRIMARY KEY (spill, taken_at)
) WITHOUT ROWID;

CREATE VIEW spillway_records AS
SELECT s.name AS spill, p.topic, p.number AS "partition", r.record_offset AS "offset",
    strftime('%Y-%m-%dT%H:%M:%fZ', r.record_time / 1000.0, 'unixepoch') AS "timestamp",
    r.record_key AS "key", r.record_value AS "value", r.headers, r.native_id,
    CASE unicode(substr(b.states, r.record_offset % 1024 + 1, 1)) & 15
        WHEN 1 THEN 'unclaimed' WHEN 2 THEN 'released' WHEN 3 THEN 'pending' WHEN 4 THEN 'held'
        WHEN 5 THEN 'delivered' WHEN 6 THEN 'degraded' WHEN 7 THEN 'filtered' WHEN 8 THEN 'duplicate'
        WHEN 9 THEN 'superseded' WHEN 10 THEN 'dead' WHEN 11 THEN 'discarded'
    END AS state
FROM spillway_staged r
JOIN spillway_partitions p ON p.id = r.part
JOIN spillway_spills s ON s.id = p.spill
JOIN spillway_blocks b ON b.part = r.part AND b.block = r.record_offset / 1024;
