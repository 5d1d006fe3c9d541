import java.util.concurrent.TimeUnit;
import org.apache.pulsar.client.api.AuthenticationFactory;
import org.apache.pulsar.client.api.CompressionType;
import org.apache.pulsar.client.api.PulsarClient;
import org.apache.pulsar.client.api.Schema;
import org.apache.pulsar.client.api.SubscriptionInitialPosition;
import org.apache.pulsar.common.schema.KeyValue;
import org.apache.pulsar.common.schema.KeyValueEncodingType;

/** An application on Pulsar's Java client, which alone has binary keys and KeyValue schemas. */
public class PulsarApplication {
    public static class Key {
        public int id;
    }

    public static class Row {
        public int qty;
    }

    static final Schema<KeyValue<Key, Row>> PAIR = Schema.KeyValue(Schema.AVRO(Key.class), Schema.AVRO(Row.class), KeyValueEncodingType.SEPARATED);

    /** The arguments are the address, a token, produce or consume, a topic of pairs, one of bytes, and how many messages each holds. */
    public static void main(String[] args) throws Exception {
        // The client's threads would keep the process alive after a failure.
        Thread.currentThread().setUncaughtExceptionHandler((thread, failure) -> {
            failure.printStackTrace();
            System.exit(1);
        });
        var client = PulsarClient.builder().serviceUrl(args[0]).authentication(AuthenticationFactory.token(args[1])).operationTimeout(2, TimeUnit.MINUTES).build();
        if (args[2].equals("produce")) {
            produce(client, args[3], args[4]);
        } else {
            consume(client, args[3], args[4], Integer.parseInt(args[5]));
        }
        System.exit(0);
    }

    static void produce(PulsarClient client, String pairs, String bytes) throws Exception {
        int n = 0;
        for (var batching : new boolean[] {true, false}) {
            for (var compression : CompressionType.values()) {
                var typed = client.newProducer(PAIR).topic(pairs).compressionType(compression).enableBatching(batching).batchingMaxPublishDelay(1, TimeUnit.HOURS).create();
                var plain = client.newProducer().topic(bytes).compressionType(compression).enableBatching(batching).batchingMaxPublishDelay(1, TimeUnit.HOURS).create();
                for (int i = 0; i < 3; i++, n++) {
                    var key = new Key();
                    var row = new Row();
                    key.id = n;
                    row.qty = 100 + n;
                    typed.newMessage().value(new KeyValue<>(key, i == 2 ? null : row)).sendAsync();
                    // The two keys have the same text, so only the flag tells them apart. A small message is not compressed.
                    var message = i == 1 ? plain.newMessage().key("AP8B") : plain.newMessage().keyBytes(new byte[] {0, -1, 1});
                    message.value(new byte[i == 2 ? 0 : 5000 + n]).sendAsync();
                }
                typed.flush();
                plain.flush();
            }
        }
    }

    static void consume(PulsarClient client, String pairs, String bytes, int count) throws Exception {
        var typed = client.newConsumer(PAIR).topic(pairs).subscriptionName("java").subscriptionInitialPosition(SubscriptionInitialPosition.Earliest).subscribe();
        var plain = client.newConsumer().topic(bytes).subscriptionName("java").subscriptionInitialPosition(SubscriptionInitialPosition.Earliest).subscribe();
        for (int i = 0; i < count; i++) {
            var pair = typed.receive(2, TimeUnit.MINUTES).getValue();
            System.out.println("got id=" + pair.getKey().id + " qty=" + (pair.getValue() == null ? "null" : pair.getValue().qty));
            var message = plain.receive(2, TimeUnit.MINUTES);
            System.out.println("got key=" + java.util.Arrays.toString(message.getKeyBytes()) + " size=" + message.getData().length);
        }
    }
}
