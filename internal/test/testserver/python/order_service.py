"""OrderService.java on librdkafka, with that client's defaults.

Those commit every 5 s whatever poll has returned, which includes the record in hand.
"""

import os
import signal
import threading
import time
import traceback

import psycopg
from confluent_kafka import Consumer, KafkaException

INSERT = "INSERT INTO handled (order_id, event, instance, topic, kafka_partition, kafka_offset) VALUES (%s, %s, %s, %s, %s, %s)"


def consume(database: psycopg.Connection, stopping: threading.Event) -> None:
    consumer = Consumer({"bootstrap.servers": os.environ["KAFKA_BROKERS"], "group.id": os.environ["KAFKA_GROUP"]})
    consumer.subscribe(os.environ["ORDERS_TOPICS"].split(","))
    while not stopping.is_set():
        record = consumer.poll(0.5)
        if record is None:
            continue
        if record.error():
            raise KafkaException(record.error())
        event = int(record.value())
        time.sleep(int(os.environ["ORDERS_MILLIS"]) / 1000)
        database.execute(
            INSERT,
            (record.key().decode(), event, os.environ["ORDERS_INSTANCE"], record.topic(), record.partition(), record.offset()),
        )
    consumer.close()


def crash(failure: threading.ExceptHookArgs) -> None:
    """Ends the process, since a consumer without its thread would still commit the record that failed."""
    traceback.print_exception(failure.exc_value)
    os._exit(1)


def main() -> None:
    stopping = threading.Event()
    signal.signal(signal.SIGTERM, lambda *_: stopping.set())
    threading.excepthook = crash
    with psycopg.connect(os.environ["DATABASE_URL"], autocommit=True) as database:
        threads = [threading.Thread(target=consume, args=(database, stopping)) for _ in range(int(os.environ["ORDERS_CONSUMERS"]))]
        for thread in threads:
            thread.start()
        print("Started at", time.time_ns() // 1_000_000, flush=True)
        for thread in threads:
            thread.join()


if __name__ == "__main__":
    main()
