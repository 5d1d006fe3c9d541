-- The state forwarded, and where in the target's log each forwarded record lies.

ALTER TABLE spillway_partitions ADD COLUMN forwarded bigint NOT NULL DEFAULT 0;

CREATE TABLE spillway_forwards (
    spill integer NOT NULL,
    serial bigint NOT NULL,
    topic varbinary(255) NOT NULL,
    number integer NOT NULL,
    first_offset bigint NOT NULL,
    in_doubt integer NOT NULL,
    records longblob NOT NULL,
    PRIMARY KEY (spill, serial)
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
        WHEN 9 THEN 'superseded' WHEN 10 THEN 'dead' WHEN 11 THEN 'discarded' WHEN 12 THEN 'forwarded'
    END AS state
FROM spillway_staged r
JOIN spillway_partitions p ON p.id = r.part
JOIN spillway_spills s ON s.id = p.spill
JOIN spillway_blocks b ON b.part = r.part AND b.block = r.record_offset DIV 1024;
