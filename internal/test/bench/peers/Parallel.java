import io.confluent.parallelconsumer.ParallelConsumerOptions;
import io.confluent.parallelconsumer.ParallelStreamProcessor;
import java.io.IOException;
import java.io.UncheckedIOException;
import java.net.HttpURLConnection;
import java.net.URI;
import java.util.List;
import java.util.Map;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.common.serialization.ByteArrayDeserializer;
import org.apache.kafka.common.serialization.StringDeserializer;

/** Posts each record with the Parallel Consumer, in key order. */
public class Parallel {
    public static void main(String[] args) throws Exception {
        var env = System.getenv();
        int threads = Integer.parseInt(env.get("THREADS"));
        System.setProperty("http.maxConnections", env.get("THREADS"));
        var url = URI.create(env.get("URL")).toURL();
        Map<String, Object> settings = Map.of("bootstrap.servers", env.get("BROKER"), "group.id", env.get("GROUP"),
            "auto.offset.reset", "earliest", "enable.auto.commit", "false", "max.poll.records", "5000", "enable.metrics.push", "false");
        var processor = ParallelStreamProcessor.createEosStreamProcessor(ParallelConsumerOptions.<String, byte[]>builder()
            .consumer(new KafkaConsumer<>(settings, new StringDeserializer(), new ByteArrayDeserializer()))
            .ordering(ParallelConsumerOptions.ProcessingOrder.KEY)
            .maxConcurrency(threads)
            .messageBufferSize(10 * threads)
            .build());
        processor.subscribe(List.of(env.get("TOPIC")));
        processor.poll(context -> {
            try {
                var request = (HttpURLConnection) url.openConnection();
                request.setDoOutput(true);
                request.setRequestProperty("Content-Type", "application/json");
                try (var body = request.getOutputStream()) {
                    body.write(context.value());
                }
                request.getInputStream().close(); // It throws if the status is an error.
            } catch (IOException e) {
                throw new UncheckedIOException(e);
            }
        });
        Thread.currentThread().join();
    }
}
