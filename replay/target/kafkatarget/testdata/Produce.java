import java.util.HexFormat;
import java.util.Map;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.serialization.ByteArraySerializer;

/** Sends each key with the stock Java producer. Arguments: broker, topic, keys in hex with commas between. */
public class Produce {
    public static void main(String[] args) throws Exception {
        Map<String, Object> config = Map.of("bootstrap.servers", args[0], "linger.ms", 0);
        try (var producer = new KafkaProducer<>(config, new ByteArraySerializer(), new ByteArraySerializer())) {
            for (String key : args[2].split(",", -1)) {
                producer.send(new ProducerRecord<>(args[1], HexFormat.of().parseHex(key), "java".getBytes()));
            }
        }
    }
}
