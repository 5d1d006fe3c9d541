import java.util.Properties;
import org.apache.kafka.common.serialization.Serdes;
import org.apache.kafka.streams.KafkaStreams;
import org.apache.kafka.streams.StreamsBuilder;
import org.apache.kafka.streams.errors.LogAndContinueProcessingExceptionHandler;
import org.apache.kafka.streams.kstream.Consumed;

/** Consumes a topic with Kafka Streams, which writes what fails to TOPIC-dlt. Arguments: broker, topic, a directory for its state. */
public class StreamsOrders {
    static int seen;

    public static void main(String[] args) throws Exception {
        var settings = new Properties();
        settings.put("bootstrap.servers", args[0]);
        settings.put("application.id", args[1] + "-streams");
        settings.put("state.dir", args[2]);
        settings.put("processing.exception.handler", LogAndContinueProcessingExceptionHandler.class);
        settings.put("errors.dead.letter.queue.topic.name", args[1] + "-dlt");
        var builder = new StreamsBuilder();
        builder.stream(args[1], Consumed.with(Serdes.String(), Serdes.String())).foreach((key, value) -> {
            seen++;
            if (!value.startsWith("{")) {
                throw new IllegalArgumentException("order at " + seen + " is not JSON");
            }
            if (value.contains("\"qty\":0")) {
                throw new IllegalStateException("no quantity at offset " + seen);
            }
        });
        new KafkaStreams(builder.build(), settings).start();
        System.in.readAllBytes(); // It ends when the test does.
        Runtime.getRuntime().halt(0);
    }
}
