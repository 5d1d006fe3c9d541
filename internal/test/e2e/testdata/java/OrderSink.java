import java.util.Collection;
import java.util.Collections;
import java.util.List;
import java.util.Map;
import org.apache.kafka.common.config.ConfigDef;
import org.apache.kafka.connect.cli.ConnectStandalone;
import org.apache.kafka.connect.connector.Task;
import org.apache.kafka.connect.sink.ErrantRecordReporter;
import org.apache.kafka.connect.sink.SinkConnector;
import org.apache.kafka.connect.sink.SinkRecord;
import org.apache.kafka.connect.sink.SinkTask;

/** A sink connector that reports orders without a quantity, and drops the rest. */
public class OrderSink extends SinkConnector {
    /** Runs a Connect worker, with its own arguments, until standard input ends. */
    public static void main(String[] args) throws Exception {
        new Thread(() -> ConnectStandalone.main(args)).start();
        System.in.readAllBytes();
        Runtime.getRuntime().halt(0);
    }

    public String version() { return "1"; }
    public void start(Map<String, String> settings) {}
    public void stop() {}
    public ConfigDef config() { return new ConfigDef(); }
    public Class<? extends Task> taskClass() { return Writer.class; }
    public List<Map<String, String>> taskConfigs(int tasks) { return Collections.nCopies(tasks, Map.of()); }

    public static class Writer extends SinkTask {
        public String version() { return "1"; }
        public void start(Map<String, String> settings) {}
        public void stop() {}

        public void put(Collection<SinkRecord> records) {
            ErrantRecordReporter reporter = context.errantRecordReporter();
            for (SinkRecord record : records) {
                if (((Map<?, ?>) record.value()).get("qty").equals(0L)) {
                    reporter.report(record, new IllegalStateException("no quantity at offset " + record.kafkaOffset()));
                }
            }
        }
    }
}
