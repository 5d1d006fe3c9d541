http:
  enabled: false
logger:
  level: WARN
metrics:
  none: {}
input:
  kafka_franz:
    seed_brokers: ["${BROKER}"]
    topics: ["${TOPIC}"]
    consumer_group: ${GROUP}
    start_from_oldest: true
    # Room for several batches of each partition to be in flight.
    checkpoint_limit: ${UNACKNOWLEDGED}
    batching:
      count: ${BATCH}
      period: 100ms
output:
  sql_insert:
    driver: postgres
    dsn: ${DATABASE}
    table: peer_staged
    columns: [part, record_offset, record_time, record_key, record_value]
    args_mapping: root = [@kafka_partition, @kafka_offset, @kafka_timestamp_unix * 1000, @kafka_key.bytes(), content()]
    max_in_flight: 8
    conn_max_idle: 8
