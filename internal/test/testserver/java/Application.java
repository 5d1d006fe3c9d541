import java.io.IOException;
import java.time.Duration;
import java.util.Collection;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.Properties;
import java.util.stream.Collectors;

import org.apache.kafka.clients.consumer.CommitFailedException;
import org.apache.kafka.clients.consumer.ConsumerRebalanceListener;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.clients.consumer.OffsetAndMetadata;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.errors.RebalanceInProgressException;
import org.apache.kafka.common.serialization.ByteArrayDeserializer;

/**
 * A consumer that commits only what it has handled, and prints a line for each thing that happens to it.
 * It leaves when its standard input ends.
 *
 * Arguments: topic, whether to assign by hand, microseconds a record, milliseconds between commits,
 * and then the consumer's settings as name=value.
 */
public final class Application implements ConsumerRebalanceListener {
    private final KafkaConsumer<byte[], byte[]> consumer;
    private final Map<TopicPartition, OffsetAndMetadata> uncommitted = new HashMap<>();
    private volatile boolean stopping;

    private Application(Properties settings) {
        consumer = new KafkaConsumer<>(settings, new ByteArrayDeserializer(), new ByteArrayDeserializer());
    }

    public static void main(String[] args) throws InterruptedException {
        var settings = new Properties();
        for (String setting : List.of(args).subList(4, args.length)) {
            String[] pair = setting.split("=", 2);
            settings.setProperty(pair[0], pair[1]);
        }
        var application = new Application(settings);
        application.stopAtEndOfInput();
        application.join(args[0], Boolean.parseBoolean(args[1]));
        application.consume(Long.parseLong(args[2]), Long.parseLong(args[3]));
    }

    private void stopAtEndOfInput() {
        var watcher = new Thread(() -> {
            try {
                System.in.readAllBytes();
            } catch (IOException e) {
                e.printStackTrace();
            }
            stopping = true;
        });
        watcher.setDaemon(true);
        watcher.start();
    }

    private void join(String topic, boolean byHand) {
        if (byHand) {
            consumer.assign(consumer.partitionsFor(topic).stream().map(p -> new TopicPartition(topic, p.partition())).toList());
        } else {
            consumer.subscribe(List.of(topic), this);
        }
    }

    private void consume(long microsEach, long commitMillis) throws InterruptedException {
        long lastCommit = System.nanoTime();
        int generation = -1;
        try (consumer) {
            while (!stopping) {
                for (var record : consumer.poll(Duration.ofMillis(100))) {
                    if (stopping) {
                        break;
                    }
                    if (microsEach > 0) {
                        Thread.sleep(microsEach / 1000, (int) (microsEach % 1000) * 1000);
                    }
                    System.out.println("handled " + record.partition() + " " + record.offset());
                    uncommitted.put(new TopicPartition(record.topic(), record.partition()), new OffsetAndMetadata(record.offset() + 1));
                }
                if (generation != consumer.groupMetadata().generationId()) {
                    generation = consumer.groupMetadata().generationId();
                    System.out.println("generation " + generation);
                }
                if ((System.nanoTime() - lastCommit) / 1_000_000 >= commitMillis) {
                    commit();
                    lastCommit = System.nanoTime();
                }
            }
            commit();
        }
    }

    private void commit() {
        if (uncommitted.isEmpty()) {
            return;
        }
        try {
            consumer.commitSync(uncommitted);
            uncommitted.clear();
        } catch (RebalanceInProgressException | CommitFailedException e) {
            System.err.println("Not committed: " + e);
        }
    }

    @Override
    public void onPartitionsAssigned(Collection<TopicPartition> partitions) {
        report("assigned", partitions);
    }

    @Override
    public void onPartitionsRevoked(Collection<TopicPartition> partitions) {
        commit();
        uncommitted.keySet().removeAll(partitions);
        report("revoked", partitions);
    }

    @Override
    public void onPartitionsLost(Collection<TopicPartition> partitions) {
        uncommitted.keySet().removeAll(partitions);
        report("lost", partitions);
    }

    private static void report(String callback, Collection<TopicPartition> partitions) {
        System.out.println(callback + partitions.stream().map(p -> " " + p.partition()).sorted().collect(Collectors.joining()));
    }
}
