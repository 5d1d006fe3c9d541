import java.sql.DriverManager;
import java.sql.PreparedStatement;
import java.time.Duration;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.concurrent.ArrayBlockingQueue;
import java.util.concurrent.Callable;
import java.util.concurrent.Executors;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.common.serialization.ByteArrayDeserializer;

/** Polls 1,000 records, has a pool of threads insert each, and commits the poll. */
public class Playbook {
    public static void main(String[] args) throws Exception {
        var env = System.getenv();
        int threads = Integer.parseInt(env.get("THREADS"));
        var inserts = new ArrayBlockingQueue<PreparedStatement>(threads);
        for (int i = 0; i < threads; i++) {
            inserts.add(DriverManager.getConnection(env.get("JDBC"), env.get("DATABASE_USER"), env.get("DATABASE_PASSWORD"))
                .prepareStatement("INSERT INTO peer_staged (part, record_offset, record_time, record_key, record_value) VALUES (?, ?, ?, ?, ?)"));
        }
        var pool = Executors.newFixedThreadPool(threads);
        Map<String, Object> settings = Map.of("bootstrap.servers", env.get("BROKER"), "group.id", env.get("GROUP"),
            "auto.offset.reset", "earliest", "enable.auto.commit", "false", "max.poll.records", "1000", "enable.metrics.push", "false");
        try (var consumer = new KafkaConsumer<>(settings, new ByteArrayDeserializer(), new ByteArrayDeserializer())) {
            consumer.subscribe(List.of(env.get("TOPIC")));
            while (true) {
                var work = new ArrayList<Callable<Void>>();
                for (var record : consumer.poll(Duration.ofMillis(100))) {
                    work.add(() -> {
                        var insert = inserts.take();
                        insert.setInt(1, record.partition());
                        insert.setLong(2, record.offset());
                        insert.setLong(3, record.timestamp());
                        insert.setBytes(4, record.key());
                        insert.setBytes(5, record.value());
                        insert.executeUpdate();
                        inserts.put(insert);
                        return null;
                    });
                }
                for (var result : pool.invokeAll(work)) {
                    result.get();
                }
                if (!work.isEmpty()) {
                    consumer.commitAsync();
                }
            }
        } finally {
            pool.shutdownNow();
        }
    }
}
