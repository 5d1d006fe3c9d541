import java.nio.charset.StandardCharsets;
import org.apache.rocketmq.acl.common.AclClientRPCHook;
import org.apache.rocketmq.acl.common.SessionCredentials;
import org.apache.rocketmq.broker.BrokerStartup;
import org.apache.rocketmq.client.consumer.DefaultMQPushConsumer;
import org.apache.rocketmq.client.consumer.listener.ConsumeConcurrentlyStatus;
import org.apache.rocketmq.client.consumer.listener.MessageListenerConcurrently;
import org.apache.rocketmq.client.consumer.rebalance.AllocateMessageQueueAveragely;
import org.apache.rocketmq.client.producer.DefaultMQProducer;
import org.apache.rocketmq.common.compression.CompressionType;
import org.apache.rocketmq.common.consumer.ConsumeFromWhere;
import org.apache.rocketmq.common.message.Message;
import org.apache.rocketmq.namesrv.NamesrvStartup;
import org.apache.rocketmq.store.ha.DefaultHAService;

/** RocketMQ's servers, or an application on its Java client. The first argument says which. */
public class Rocket {
    /** The usual replication service listens on every interface, whatever the settings. */
    public static class NoReplication extends DefaultHAService {
        @Override
        public void start() {}
    }

    public static void main(String[] args) throws Exception {
        if (args[0].equals("serve")) {
            NamesrvStartup.main(new String[] {"-c", args[1]});
            BrokerStartup.main(new String[] {"-c", args[2]});
            return;
        }
        var login = new AclClientRPCHook(new SessionCredentials(args[1], args[2]));
        if (args[0].equals("produce")) {
            produce(login, args[3]);
        } else {
            consume(login, args[3], args[4], args[0]);
        }
    }

    /** Sends a message in each kind of compression. */
    static void produce(AclClientRPCHook login, String topic) throws Exception {
        for (var type : CompressionType.values()) {
            System.setProperty("rocketmq.message.compressType", type.name());
            var producer = new DefaultMQProducer("application-" + type, login);
            producer.setSendMsgTimeout(120_000);
            producer.setMqClientApiTimeout(120_000);
            producer.start();
            var message = new Message(topic, "paid", "order-1 order-2", 7, type.name().repeat(5000).getBytes(StandardCharsets.UTF_8), true);
            message.putUserProperty("city", "Z\u00fcrich");
            message.putUserProperty("__SHARDINGKEY", "customer-9");
            System.out.println("sent " + producer.send(message).getMsgId());
        }
        System.exit(0);
    }

    static void consume(AclClientRPCHook login, String group, String topic, String mode) throws Exception {
        var consumer = new DefaultMQPushConsumer(group, login, new AllocateMessageQueueAveragely());
        consumer.setConsumeFromWhere(ConsumeFromWhere.CONSUME_FROM_FIRST_OFFSET);
        consumer.setConsumeThreadMin(2);
        consumer.setMqClientApiTimeout(120_000);
        consumer.subscribe(topic, "*");
        if (mode.equals("refuse")) {
            consumer.setMaxReconsumeTimes(0);
        }
        consumer.registerMessageListener((MessageListenerConcurrently) (messages, context) -> {
            var m = messages.get(0);
            if (mode.equals("refuse") && m.getUserProperty("spillway.id") == null) {
                return ConsumeConcurrentlyStatus.RECONSUME_LATER;
            }
            var from = mode.equals("refuse") ? m.getTopic() + " " + m.getProperty("__SHARDINGKEY") + " " : "";
            System.out.println("got " + from + new String(m.getBody(), StandardCharsets.UTF_8));
            while (mode.equals("hang")) {
                java.util.concurrent.locks.LockSupport.park();
            }
            return ConsumeConcurrentlyStatus.CONSUME_SUCCESS;
        });
        consumer.start();
    }
}
