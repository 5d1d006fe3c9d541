# The harness follows the count of records that the output has sent.
http:
  address: 127.0.0.1:${PORT}
logger:
  level: WARN
metrics:
  json_api: {}
input:
  kafka_franz:
    seed_brokers: ["${BROKER}"]
    topics: ["${TOPIC}"]
    consumer_group: ${GROUP}
    start_from_oldest: true
    # So high that no partition is ever paused.
    checkpoint_limit: 1000000
    batching: ${INPUT_BATCHING}
pipeline:
  processors: ${PIPELINE}
output:
  aws_s3:
    endpoint: ${URL}
    region: ${REGION}
    credentials:
      id: ${KEY_ID}
      secret: ${SECRET}
    force_path_style_urls: true
    bucket: ${BUCKET}
    path: ${GROUP}/orders/${!count("files")}
    # An upload that timed out would be repeated.
    timeout: 1m
    batching: ${OUTPUT_BATCHING}
