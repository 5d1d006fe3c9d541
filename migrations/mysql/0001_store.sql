-- Times are milliseconds since 1970, by the database's clock. docs/store.md describes each table.
-- Names and keys are binary, so that no collation takes two of them for one.

CREATE TABLE spillway_spills (
    id integer NOT NULL AUTO_INCREMENT PRIMARY KEY,
    name varbinary(255) NOT NULL UNIQUE,
    uuid varchar(36) NOT NULL,
    group_name blob NOT NULL,
    address longtext NOT NULL,
    created_at bigint NOT NULL,
    settings longtext NOT NULL
) ENGINE = InnoDB ROW_FORMAT = DYNAMIC CHARACTER SET utf8mb4 COLLATE utf8mb4_bin;

CREATE TABLE spillway_partitions (
    id integer NOT NULL AUTO_INCREMENT PRIMARY KEY,
    spill integer NOT NULL,
    topic varbinary(1024) NOT NULL,
    number integer NOT NULL,
    checkpoint longtext NOT NULL,
    revision bigint NOT NULL DEFAULT 0,
    offered bigint NOT NULL DEFAULT 0,
    drainer bigint NOT NULL DEFAULT 0,
    replayer bigint NOT NULL DEFAULT 0,
    staged bigint NOT NULL DEFAULT 0,
    bytes bigint NOT NULL DEFAULT 0,
    unclaimed bigint NOT NULL DEFAULT 0,
    released bigint NOT NULL DEFAULT 0,
    pending bigint NOT NULL DEFAULT 0,
    held bigint NOT NULL DEFAULT 0,
    delivered bigint NOT NULL DEFAULT 0,
    degraded bigint NOT NULL DEFAULT 0,
    filtered bigint NOT NULL DEFAULT 0,
    duplicate bigint NOT NULL DEFAULT 0,
    superseded bigint NOT NULL DEFAULT 0,
    dead bigint NOT NULL DEFAULT 0,
    discarded bigint NOT NULL DEFAULT 0,
    UNIQUE (spill, topic, number)
) ENGINE = InnoDB ROW_FORMAT = DYNAMIC CHARACTER SET utf8mb4 COLLATE utf8mb4_bin;

CREATE TABLE spillway_staged (
    record_offset bigint NOT NULL,
    record_time bigint NOT NULL,
    part integer NOT NULL,
    record_key longblob,
    record_value longblob,
    headers longtext,
    native_id blob,
    PRIMARY KEY (part, record_offset)
) ENGINE = InnoDB ROW_FORMAT = DYNAMIC CHARACTER SET utf8mb4 COLLATE utf8mb4_bin;

CREATE TABLE spillway_blocks (
    part integer NOT NULL,
    block bigint NOT NULL,
    kinds integer NOT NULL,
    changed_at bigint NOT NULL,
    states varbinary(1024) NOT NULL,
    PRIMARY KEY (part, block)
) ENGINE = InnoDB ROW_FORMAT = DYNAMIC CHARACTER SET utf8mb4 COLLATE utf8mb4_bin;

CREATE TABLE spillway_dead_letters (
    part integer NOT NULL,
    record_offset bigint NOT NULL,
    state varchar(16) NOT NULL,
    class varchar(32) NOT NULL,
    error longtext NOT NULL,
    cause blob NOT NULL,
    cause_id bigint NOT NULL,
    attempts integer NOT NULL,
    first_at bigint NOT NULL,
    last_at bigint NOT NULL,
    history longtext NOT NULL,
    published integer NOT NULL,
    redrive bigint NOT NULL,
    correction integer NOT NULL,
    corrected_value longblob,
    reason longtext NOT NULL,
    PRIMARY KEY (part, record_offset)
) ENGINE = InnoDB ROW_FORMAT = DYNAMIC CHARACTER SET utf8mb4 COLLATE utf8mb4_bin;

-- A summary reads this alone, and not the wide rows.
CREATE INDEX spillway_dead_letters_by_cause ON spillway_dead_letters (part, cause_id, record_offset, state, first_at, last_at);

CREATE TABLE spillway_held (
    part integer NOT NULL,
    holder bigint NOT NULL,
    record_offset bigint NOT NULL,
    PRIMARY KEY (part, holder, record_offset)
) ENGINE = InnoDB ROW_FORMAT = DYNAMIC CHARACTER SET utf8mb4 COLLATE utf8mb4_bin;

CREATE TABLE spillway_unique_keys (
    spill integer NOT NULL,
    digest binary(16) NOT NULL,
    part integer NOT NULL,
    record_offset bigint NOT NULL,
    lane bigint NOT NULL,
    payload bigint NOT NULL,
    taken integer NOT NULL,
    PRIMARY KEY (spill, digest)
) ENGINE = InnoDB ROW_FORMAT = DYNAMIC CHARACTER SET utf8mb4 COLLATE utf8mb4_bin;

CREATE TABLE spillway_conflicts (
    part integer NOT NULL,
    record_offset bigint NOT NULL,
    taker_part integer NOT NULL,
    taker_offset bigint NOT NULL,
    PRIMARY KEY (part, record_offset)
) ENGINE = InnoDB ROW_FORMAT = DYNAMIC CHARACTER SET utf8mb4 COLLATE utf8mb4_bin;

CREATE TABLE spillway_workers (
    id bigint NOT NULL AUTO_INCREMENT PRIMARY KEY,
    spill integer NOT NULL,
    role varchar(16) NOT NULL,
    process longtext NOT NULL,
    started_at bigint NOT NULL,
    seen_at bigint NOT NULL,
    ended integer NOT NULL,
    report longtext NOT NULL
) ENGINE = InnoDB ROW_FORMAT = DYNAMIC CHARACTER SET utf8mb4 COLLATE utf8mb4_bin;

CREATE TABLE spillway_events (
    id bigint NOT NULL AUTO_INCREMENT PRIMARY KEY,
    spill integer NOT NULL,
    happened_at bigint NOT NULL,
    who longtext NOT NULL,
    command longtext NOT NULL,
    action longtext NOT NULL,
    detail longtext NOT NULL
) ENGINE = InnoDB ROW_FORMAT = DYNAMIC CHARACTER SET utf8mb4 COLLATE utf8mb4_bin;

CREATE TABLE spillway_samples (
    spill integer NOT NULL,
    taken_at bigint NOT NULL,
    sample longtext NOT NULL,
    PRIMARY KEY (spill, taken_at)
) ENGINE = InnoDB ROW_FORMAT = DYNAMIC CHARACTER SET utf8mb4 COLLATE utf8mb4_bin;

CREATE OR REPLACE SQL SECURITY INVOKER VIEW spillway_records AS
SELECT s.name AS spill, p.topic, p.number AS `partition`, r.record_offset AS `offset`,
    -- A producer may send any number, and one past the year 9999 must not fail the whole query.
    CASE WHEN r.record_time BETWEEN -62135596800000 AND 253402300799999
        THEN TIMESTAMP '1970-01-01 00:00:00' + INTERVAL (r.record_time * 1000) MICROSECOND
    END AS `timestamp`,
    r.record_key AS `key`, r.record_value AS `value`, r.headers, r.native_id,
    CASE ascii(substring(b.states, r.record_offset % 1024 + 1, 1)) & 15
        WHEN 1 THEN 'unclaimed' WHEN 2 THEN 'released' WHEN 3 THEN 'pending' WHEN 4 THEN 'held'
        WHEN 5 THEN 'delivered' WHEN 6 THEN 'degraded' WHEN 7 THEN 'filtered' WHEN 8 THEN 'duplicate'
        WHEN 9 THEN 'superseded' WHEN 10 THEN 'dead' WHEN 11 THEN 'discarded'
    END AS state
FROM spillway_staged r
JOIN spillway_partitions p ON p.id = r.part
JOIN spillway_spills s ON s.id = p.spill
JOIN spillway_blocks b ON b.part = r.part AND b.block = r.record_offset DIV 1024;

-- Last, since it says that the store exists.
CREATE TABLE spillway_store (
    version integer NOT NULL
) ENGINE = InnoDB ROW_FORMAT = DYNAMIC CHARACTER SET utf8mb4 COLLATE utf8mb4_bin;
