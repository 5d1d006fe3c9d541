import java.util.Map;
import org.apache.kafka.common.serialization.ByteArraySerializer;
import org.apache.kafka.common.serialization.ByteArrayDeserializer;
import org.springframework.kafka.core.DefaultKafkaConsumerFactory;
import org.springframework.kafka.core.DefaultKafkaProducerFactory;
import org.springframework.kafka.core.KafkaTemplate;
import org.springframework.kafka.listener.ContainerProperties;
import org.springframework.kafka.listener.DeadLetterPublishingRecoverer;
import org.springframework.kafka.listener.DefaultErrorHandler;
import org.springframework.kafka.listener.KafkaMessageListenerContainer;
import org.springframework.kafka.listener.MessageListener;
import org.springframework.util.backoff.FixedBackOff;

/** Consumes a topic with Spring Kafka, which writes what fails to TOPIC-dlt. Arguments: broker, topic. */
public class SpringOrders {
    public static void main(String[] args) throws Exception {
        Map<String, Object> settings = Map.of("bootstrap.servers", args[0], "group.id", args[1] + "-spring", "auto.offset.reset", "earliest");
        var template = new KafkaTemplate<>(new DefaultKafkaProducerFactory<>(settings, new ByteArraySerializer(), new ByteArraySerializer()));
        var properties = new ContainerProperties(args[1]);
        properties.setMessageListener((MessageListener<byte[], byte[]>) record -> {
            String value = new String(record.value());
            if (!value.startsWith("{")) {
                throw new IllegalArgumentException("order at " + record.offset() + " is not JSON");
            }
            if (value.contains("\"qty\":0")) {
                throw new IllegalStateException("no quantity at offset " + record.offset());
            }
        });
        var container = new KafkaMessageListenerContainer<>(
            new DefaultKafkaConsumerFactory<>(settings, new ByteArrayDeserializer(), new ByteArrayDeserializer()), properties);
        container.setCommonErrorHandler(new DefaultErrorHandler(new DeadLetterPublishingRecoverer(template), new FixedBackOff(0, 0)));
        container.start();
        System.in.readAllBytes(); // It ends when the test does.
        Runtime.getRuntime().halt(0);
    }
}
