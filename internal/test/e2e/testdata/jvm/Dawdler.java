import java.time.Duration;
import java.util.List;
import java.util.Map;
import org.apache.kafka.clients.consumer.CommitFailedException;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.common.serialization.StringDeserializer;

/** Takes longer over a record than max.poll.interval.ms allows, so that the client logs what follows. */
public class Dawdler {
    public static void main(String[] args) throws Exception {
        Map<String, Object> settings = Map.of("bootstrap.servers", args[0], "group.id", args[1], "auto.offset.reset", "earliest",
                "enable.auto.commit", "false", "enable.metrics.push", "false", "max.poll.interval.ms", "3000", "heartbeat.interval.ms", "200");
        var consumer = new KafkaConsumer<>(settings, new StringDeserializer(), new StringDeserializer());
        consumer.subscribe(List.of(args[1]));
        for (int i = 0; i < 1200 && consumer.poll(Duration.ofMillis(100)).isEmpty(); i++) {
            continue;
        }
        for (int i = 0; i < 120; i++) {
            Thread.sleep(500);
            try {
                consumer.commitSync();
            } catch (CommitFailedException e) {
                e.printStackTrace();
                Runtime.getRuntime().halt(0);
            }
        }
        Runtime.getRuntime().halt(1);
    }
}
