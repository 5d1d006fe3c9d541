# A relay with all that it needs, to try on one machine. See docs/reference/deploy.md.
# Its passwords are for that only, and its ports are open only on loopback.
name: spillway

services:
  kafka:
    image: apache/kafka:4.4.0
    ports: ["127.0.0.1:9092:9092"]
    environment:
      KAFKA_NODE_ID: "1"
      KAFKA_PROCESS_ROLES: broker,controller
      KAFKA_LISTENERS: HOST://:9092,INTERNAL://:19092,CONTROLLER://:9093
      KAFKA_ADVERTISED_LISTENERS: HOST://localhost:9092,INTERNAL://kafka:19092
      KAFKA_LISTENER_SECURITY_PROTOCOL_MAP: HOST:PLAINTEXT,INTERNAL:PLAINTEXT,CONTROLLER:PLAINTEXT
      KAFKA_INTER_BROKER_LISTENER_NAME: INTERNAL
      KAFKA_CONTROLLER_LISTENER_NAMES: CONTROLLER
      KAFKA_CONTROLLER_QUORUM_VOTERS: 1@localhost:9093
      KAFKA_OFFSETS_TOPIC_REPLICATION_FACTOR: "1"
      KAFKA_TRANSACTION_STATE_LOG_REPLICATION_FACTOR: "1"
      KAFKA_TRANSACTION_STATE_LOG_MIN_ISR: "1"
    healthcheck:
      test: [CMD, /opt/kafka/bin/kafka-topics.sh, --bootstrap-server, "kafka:19092", --list]
      interval: 10s
      timeout: 20s
      retries: 12

  topic:
    image: apache/kafka:4.4.0
    entrypoint: [/opt/kafka/bin/kafka-topics.sh]
    command: [--bootstrap-server, "kafka:19092", --create, --if-not-exists, --topic, orders, --partitions, "8"]
    depends_on:
      kafka: {condition: service_healthy}

  postgres:
    image: postgres:17-alpine
    ports: ["127.0.0.1:15432:5432"]
    environment:
      POSTGRES_USER: spillway
      POSTGRES_PASSWORD: spillway
    volumes: ["store:/var/lib/postgresql/data"]
    healthcheck:
      test: [CMD, pg_isready, -h, localhost, -U, spillway]
      interval: 3s
      retries: 20

  relay:
    build: {context: .., dockerfile: deploy/Dockerfile}
    command: [relay, --from, earliest, --metrics, ":9464"]
    restart: on-failure
    stop_grace_period: 30s
    environment:
      SPILLWAY_BROKER: kafka:19092
      SPILLWAY_GROUP: order-service
      SPILLWAY_TOPIC: orders
      SPILLWAY_STORE: postgres://spillway@postgres/spillway
      PGPASSWORD: spillway
      # Without TARGET, the records go to this container's output.
      SPILLWAY_RELAY_TO: ${TARGET:-file:/dev/stdout}
    depends_on:
      topic: {condition: service_completed_successfully}
      postgres: {condition: service_healthy}

  prometheus:
    image: prom/prometheus:v3.5.0
    ports: ["127.0.0.1:9090:9090"]
    volumes: ["./prometheus:/etc/prometheus:ro"]

  grafana:
    image: grafana/grafana:12.1.0
    ports: ["127.0.0.1:3000:3000"]
    environment:
      GF_AUTH_ANONYMOUS_ENABLED: "true"
      GF_ANALYTICS_REPORTING_ENABLED: "false"
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /var/lib/spillway/dashboard.json
    volumes:
      - ./grafana/datasource.yaml:/etc/grafana/provisioning/datasources/spillway.yaml:ro
      - ./grafana/provider.yaml:/etc/grafana/provisioning/dashboards/spillway.yaml:ro
      - ./grafana/dashboard.json:/var/lib/spillway/dashboard.json:ro

volumes:
  store:
