package evidence

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

const (
	boot = "spring.kafka.consumer."
	// tight is what 1,000 records in 10 s give.
	tight      = "max.poll.records=1000 and max.poll.interval.ms=10000 leave 10ms for each record. A backlog"
	bootNested = "spring:\n  kafka:\n    consumer:\n      group-id: shop\n      maxPollRecords: 1_000 # many\n      properties:\n"
)

// block is what the Java client logs, with a prefix on each line.
func block(prefix, kind, group string, records int) string {
	return strings.ReplaceAll(fmt.Sprintf("@INFO %sConfig values: \n@\tgroup.id = %s\n@\tmax.poll.interval.ms = 10000\n@\tmax.poll.records = %d\n@\tssl.key.password = hunter2\n@\n",
		kind, group, records), "@", prefix)
}

// tightConfigs each set one consumer to tight, and nothing else that is flagged.
var tightConfigs = []string{
	"max.poll.records = 1000\nmax.poll.interval.ms: 10000\nssl.key.password=hunter2",
	"max.poll.records=1000\nmax.poll.interval.ms=10000\nmetadata.broker.list=kafka:9092",
	"\tmax.poll.records = 1000\nmax.poll.interval.ms=10000",
	boot + "max-poll-records=1000\n" + boot + "max-poll-interval=10s",
	boot + "max_poll_records=1000\n" + boot + "maxPollInterval=PT10S\nspring.kafka.properties.max.poll.interval.ms=900000",
	boot + "properties.max.poll.records=1000\n" + boot + "max-poll-records=1\nspring.kafka.properties[max.poll.interval.ms]=10000",
	"export SPRING_KAFKA_CONSUMER_MAXPOLLRECORDS=1000\nSPRING_KAFKA_CONSUMER_PROPERTIES_MAX_POLL_INTERVAL_MS='10000'",
	"batch=1000\n" + boot + "max-poll-records=${batch:5}\n" + boot + "max-poll-interval=${wait}s\nwait=10",
	bootNested + "        max:\n          poll.interval:\n            ms: 10000\n    producer:\n      properties:\n        max.poll.records: 1\n",
	bootNested + "        \"[max.poll.interval.ms]\": \"10000\"\nversion: @project.version@\nserver.servlet.session.timeout: 30m\n",
	"shared: &shared\n  wait: 10000\n" + bootNested + "        <<: {max.poll.interval.ms: '${shared.wait}'}\n",
	"```yaml\n" + bootNested + "        max.poll.interval.ms: 10000\n```",
	`{"spring":{"kafka":{"consumer":{"max-poll-records":1000,"max-poll-interval":"10s"}}}}`,
	"services:\n  shop:\n    environment:\n      - KAFKA_MAX_POLL_RECORDS=1000\n      - KAFKA_CONSUMER_MAX_POLL_INTERVAL_MS=10000\n",
	"env:\n- name: SPRING_KAFKA_CONSUMER_MAX_POLL_RECORDS\n  value: '1000'\n- name: SPRING_KAFKA_CONSUMER_MAX_POLL_INTERVAL\n  value: 10s\n",
	"metadata:\n  name: shop\ndata:\n  application.properties: |\n    " + boot + "max-poll-records=1000\n    " + boot + "max-poll-interval=10s\n",
	"spring.cloud.stream.kafka.binder.consumerProperties.max.poll.records=1000\nspring.cloud.stream.kafka.binder.configuration.max.poll.interval.ms=10000",
	"application.id=shop\nconsumer.max.poll.interval.ms=10000",
	block("", "Consumer", "shop", 1000) + block("", "Producer", "other", 1) + block("", "Consumer", "shop", 1000),
	block("2026-12-25T03:00:00.1Z ", "Consumer", "shop", 1000),
	block("[pod/shop-0/app] ", "Consumer", "shop", 1000),
	strings.Replace(block("shop-1  | ", "Consumer", "shop", 1000), "\n", "\n"+block("mail-1  | ", "Producer", "other", 1), 1),
	fmt.Sprintf(`{"message":%q}`, block("", "Consumer", "shop", 1000)),
	strings.Join(strings.Fields(block("", "Consumer", "shop", 1000)), " "),
	strings.ReplaceAll(block("", "Consumer", "shop", 1000), "records = ", "records=") + "INFO max.poll.records=1\n",
	"services:\n  admin:\n    environment:\n      KAFKA_MAX_POLL_RECORDS: 1000\n      KAFKA_MAX_POLL_INTERVAL_MS: 10000\n",
	`{"log":"ConsumerConfig values: \n"}` + "\n" + `{"log":"\u0009max.poll.interval.ms = 10000\n"}` + "\n" + `{"log":"\u0009max.poll.records = 1000\n"}`,
	bootNested + "        ssl.key.password: ******\n        ...\n        max.poll.interval.ms: 10000\n...\nhosts:\n  - ***\n",
	bootNested + "{{- if .Values.tight }}\n        max.poll.interval.ms: 10000\n{{- end }}\n",
	"shop-1  | \tmax.poll.interval.ms = 10000\nshop-1  | \tmax.poll.records = 1000\n",
}

var configs = map[string][]string{
	"max.poll.records=100":                                         {"The poll, fetch and session settings look sound.", "From the file: max.poll.records=100. Not in the file, so the default of the Java client: max.poll.interval.ms=300000,"},
	"group.id=shop\nssl.key.password=hunter2":                      {"The file has no poll, fetch or session setting"},
	"max.poll.records=5000":                                        {"max.poll.records=5000 and max.poll.interval.ms=300000 leave 60ms", "default of the Java client: max.poll.interval.ms=300000."},
	boot + "fetch-min-size=1MB":                                    {"fetch.min.bytes=1048576 makes"},
	boot + "properties[session.timeout.ms]=6000":                   {"With session.timeout.ms=6000"},
	"session.timeout.ms=6000\ngroup.protocol=consumer":             {"The poll, fetch and session settings look sound."},
	"KAFKA_SESSION_TIMEOUT_MS=600000":                              {"With session.timeout.ms=600000, the partitions"},
	"partition.assignment.strategy=org.apache.kafka.RangeAssignor": {"partition.assignment.strategy names no cooperative"},
	"max.poll.records=${hunter2}":                                  {"Not checked, since the value is a placeholder that the file does not fill in: max.poll.records."},
	"kafka:\n  max.poll.records: {{ .Values.batch }}":              {"Not checked, since the value is a placeholder"},
	"max.poll.records=${BATCH:10}":                                 {"What the environment gives for max.poll.records is not known."},
	"max.poll.records=${A:${B:-5000}}":                             {"max.poll.records=5000", "From the default of a placeholder"},
	"max.poll.records=9000\n" + boot + "max-poll-records=5":        {"Set more than once"},
	"ConsumerConfig values:\n\tfetch.min.bytes = 1":                {"The block lacks a poll setting"},
	boot + "properties.max.poll.interval.ms=5m":                    {"Not checked, since the value is no number"},
	"max.poll.interval.ms=10000":                                   {"max.poll.records=500 and", "If it is librdkafka, there is no max.poll.records"},
	"max.poll.records=0":                                           {"Not checked, since the value is no number"},
	"max.poll.records=9000\nmax.poll.records=5":                    {"Set more than once", "max.poll.records=5 and"},
	"max.poll.records=5\nmax.pol.interval.ms=9":                    {"Not understood, and so not checked: max.pol.interval.ms."},
	"groupId: shop\nsessionTimeout: 6000":                          {"Not understood, and so not checked: sessionTimeout."},
	"JAVA_OPTS=-Dx=hunter2 -Dmax.poll.records=9":                   {"Not understood, and so not checked: JAVA_OPTS."},
	boot + "max-poll-interval-ms=1000":                             {"If the application's own code passes on", "leave 2ms", "Spring does not pass spring.kafka.consumer.max-poll-interval-ms"},
	boot + "properties.max-poll-records=1":                         {"Spring does not pass", "max.poll.records=500 and"},
	"max.poll.interval.ms=500\nqueued.min.messages=9":              {"max.poll.interval.ms=500 leaves 500ms for each record, or for each batch", "Raise max.poll.interval.ms"},
	`{"Kafka":{"MaxPollIntervalMs":60000}}`:                        {"The poll", "default of librdkafka: fetch.min.bytes=1, fetch.wait.max.ms=500"},

	"a.max.poll.records=9000\nb.max.poll.records=2":                                    {"For the consumer (under a): max.poll.records=9000", "For the consumer (under b): The poll"},
	block("", "Consumer", "shop", 1000) + block("", "Consumer", "audit", 1):            {"For group shop (logged at line 1): " + tight, "For group audit (logged at line 7)", "leave 10s"},
	"group.id = shop\nmax.poll.records = 9000\ngroup.id = audit\nmax.poll.records = 1": {"For group shop", "leave 33ms", "For group audit"},
	bootNested + "---\nspring.config.activate.on-profile: live\nspring.kafka.properties.max.poll.interval.ms: 10000\n---\nspring:\n  profiles: [dev, test]\n  kafka.consumer.max-poll-records: 1\n": {
		"For group shop (no profile): ", "leave 300ms", "For group shop (profile live): " + tight, "For group shop (profile dev) and group shop (profile test): The poll",
	},
	"max.poll.records=1\n#---\nspring.config.activate.on-profile=live\nmax.poll.records=9000":                              {"For the consumer (profile live): max.poll.records=9000"},
	"spring.profiles.active=a,b\n%a.max.poll.records=400\n%b.max.poll.interval.ms=40000\nmax.poll.records=1":               {"For the consumer (profile a and b): ", "leave 100ms"},
	"kafka.max.poll.interval.ms=10000\nkafka.max.poll.records=1\n%prod.mp.messaging.incoming.orders.max.poll.records=1000": {"For the consumer (under orders, profile prod): " + tight},
	boot + "max-poll-interval=10s\n" + boot + "max-poll-records=1\nspring.cloud.stream.kafka.bindings.orders-in-0.consumer.configuration.max.poll.records=1000": {
		"For the consumer (under binder.orders-in-0): " + tight, "For any consumer without settings of its own: The poll",
	},
}

func judgeConfig(cost time.Duration, writer *client, files ...string) (string, error) {
	var documents []document
	for _, content := range files {
		more, err := parseDocuments(strings.NewReader(content))
		if err != nil {
			return "", err
		}
		documents = append(documents, more...)
	}
	c, err := newConfig(documents)
	if err != nil {
		return "", err
	}
	return all(c.findings(cost, writer)), nil
}

func TestSpellingsOfSettings(t *testing.T) {
	for _, content := range tightConfigs {
		got, err := judgeConfig(0, unknownClient, content)
		require.NoError(t, err, content)
		wantInOrder(t, content, got, "consumer_config: "+tight)
		assert.Equal(t, 1, strings.Count(got, "\n"), "%s\n%s", content, got)
	}
}

func TestConfig(t *testing.T) {
	for content, want := range configs {
		got, err := judgeConfig(0, unknownClient, content)
		require.NoError(t, err, content)
		wantInOrder(t, content, strings.TrimPrefix(got, "consumer_config: "), want...)
		if !strings.Contains(strings.Join(want, ""), "The poll") && !strings.HasPrefix(want[0], "For ") {
			assert.NotContains(t, got, "sound", content)
		}
	}
}

func TestSettingsBesideOtherEvidence(t *testing.T) {
	got, _ := judgeConfig(5*time.Second, javaClient, "group.id=shop")
	assert.Contains(t, got, "Set max.poll.records to 30 or less")
	got, _ = judgeConfig(5*time.Second, librdkafka, "max.poll.interval.ms=4000")
	assert.Contains(t, got, "Raise max.poll.interval.ms to 10000 or more")
	assert.NotContains(t, got, "max.poll.records")
	got, _ = judgeConfig(0, librdkafka, "max.poll.records=5")
	assert.Contains(t, got, "librdkafka, which has no such setting")
	got, _ = judgeConfig(0, &client{name: "Sarama"}, "group.id=shop")
	assert.Contains(t, got, "Not checked: the log was written by Sarama")
	got, _ = judgeConfig(0, unknownClient, bootNested, boot+"max-poll-interval=10s")
	assert.Contains(t, got, tight)
}

func TestSettingsThatAreRefused(t *testing.T) {
	bomb := "a0: &a0\n  k: v\n"
	for i := range 30 {
		bomb += fmt.Sprintf("a%d: &a%[1]d [*a%d, *a%[2]d]\n", i+1, i)
	}
	for content, want := range map[string]string{
		"":                                   "no setting",
		"server.port=80":                     "no setting",
		block("", "Producer", "shop", 1):     "no setting",
		"spring:\n\tkafka: hunter2\n":        "not valid YAML near line 2",
		"spring:\n  kafka: *hunter2\n":       "not valid YAML",
		"a: &a\n  b: *a\n":                   "limit",
		bomb:                                 "limit",
		strings.Repeat("x=1\n", maxConfig/3): "limit of 1 MiB",
	} {
		_, err := judgeConfig(0, unknownClient, content)
		require.ErrorContains(t, err, want, "%.200s", content)
		assert.NotContains(t, err.Error(), "hunter2")
	}
}

func FuzzConfig(f *testing.F) {
	for content := range configs {
		f.Add(content, int64(time.Second))
	}
	for _, content := range tightConfigs {
		f.Add(content, int64(0))
	}
	f.Fuzz(func(t *testing.T, content string, cost int64) {
		got, err := judgeConfig(time.Duration(cost), unknownClient, content)
		if (err == nil) == (got == "") || strings.ContainsFunc(got, func(c rune) bool { return c < ' ' && c != '\n' }) {
			t.Errorf("got %q, %v", got, err)
		}
	})
}
