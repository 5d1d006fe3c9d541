package orders;

import org.apache.kafka.clients.consumer.ConsumerRecord;
import org.springframework.beans.factory.annotation.Value;
import org.springframework.boot.SpringApplication;
import org.springframework.boot.autoconfigure.SpringBootApplication;
import org.springframework.boot.autoconfigure.condition.ConditionalOnBooleanProperty;
import org.springframework.context.annotation.Bean;
import org.springframework.jdbc.core.JdbcTemplate;
import org.springframework.kafka.annotation.KafkaListener;
import org.springframework.kafka.listener.DefaultErrorHandler;
import org.springframework.util.backoff.FixedBackOff;

/**
 * A service whose only way in is its listener. It knows nothing of Spillway.
 * A record's key is an order, and its value is the number of an event of that order.
 */
@SpringBootApplication(proxyBeanMethods = false)
public class OrderService {
    private final JdbcTemplate database;
    private final String instance;
    private final long millisPerRecord;

    OrderService(JdbcTemplate database, @Value("${orders.instance}") String instance, @Value("${orders.millis}") long millisPerRecord) {
        this.database = database;
        this.instance = instance;
        this.millisPerRecord = millisPerRecord;
    }

    public static void main(String[] args) {
        SpringApplication.run(OrderService.class, args);
        System.out.println("Started at " + System.currentTimeMillis());
    }

    @KafkaListener(topics = "#{'${orders.topics}'.split(',')}")
    void handle(ConsumerRecord<String, String> record) throws InterruptedException {
        int event = Integer.parseInt(record.value());
        Thread.sleep(millisPerRecord);
        database.update("INSERT INTO handled (order_id, event, instance, topic, kafka_partition, kafka_offset) VALUES (?, ?, ?, ?, ?, ?)",
                record.key(), event, instance, record.topic(), record.partition(), record.offset());
    }

    /** Spring's own handler gives up after ten attempts, and commits past the record. */
    @Bean
    @ConditionalOnBooleanProperty("orders.retry")
    static DefaultErrorHandler retryForEver() {
        return new DefaultErrorHandler(new FixedBackOff(1000, FixedBackOff.UNLIMITED_ATTEMPTS));
    }
}
