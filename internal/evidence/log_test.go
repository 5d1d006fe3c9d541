package evidence

import (
	"encoding/json"
	"fmt"
	"io"
	"os"
	"strings"
	"testing"
	"testing/iotest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func joins(format string, times int) (log string) {
	for i := range times {
		log += fmt.Sprintf(format+" INFO [Consumer clientId=app-1, groupId=shop] Successfully joined group with generation Generation{generationId=%[1]d}\n", i+1)
	}
	return log
}

var logs = map[string]string{
	"03:00:00 INFO max.poll.interval.ms = 300000 onError=skip":                                                                           "log_summary: In 1 line: nothing that Spillway knows as a cause of lag. The client that wrote it is not known",
	"ERROR failed\njava.sql.SQLException: password=hunter2\n\tat shop.BadException.of(A.java:1)\nCaused by: java.net.ConnectException\n": "exceptions: The log names 1 exception: java.sql.SQLException (1). Their causes: java.net.ConnectException (1).",
	`{"level":"ERROR","stack":"shop.StockException: hunter2\n\tat shop.A.a(A.java:1)"}`:                                                  "exceptions: The log names 1 exception: shop.StockException (1).",
	"INFO up\r\njava.lang.OutOfMemoryError: Java heap space\r\n":                                                                         "out_of_memory: The log has 1 out-of-memory error, the last on line 2 of 2 (its time could not be read).",
	joins("2026-12-25 03:0%d:00", 5):                                                                                                     "rebalancing: The log has 5 rebalances, the last on line 5 of 5 (2026-12-25 03:05:00).",
	joins("2026-12-0%d 03:00:00", 5):                                                                                                     "log_summary: In 5 lines: 5 rebalances.",
	strings.Repeat(joins("2026-12-25 03:0%d:00", 1), 8):                                                                                  "log_summary: In 8 lines: 1 rebalance.",
	"costTime=10\ncostTime: 20 ms\n{\"costTime\":30}\ncost_time=0.04s\ncostTime=50000us":                                                 "processing_time: costTime of 5 records: median 30ms, p90 50ms, p99 50ms, most 50ms. At the mean of 30ms, one thread handles at most 33.3/s",
	"costTime=5,000ms key=hunter2\ncostTime：5000, shop":                                                                                  "slow_processing: costTime of 2 records: median 5s",
	"INFO " + strings.Repeat("x", maxLine+9) + "\ncostTime=7":                                                                            "processing_time: costTime of 1 record: median 7ms",
}

func TestLog(t *testing.T) {
	for input, want := range logs {
		log, err := ParseLog(strings.NewReader(input))
		if err != nil {
			t.Fatalf("%.200s: %v", input, err)
		}
		wantFirst(t, input, log.Findings(), nil, want)
	}
}

func FuzzLog(f *testing.F) {
	for input := range logs {
		f.Add(input[:min(len(input), 1000)])
	}
	f.Fuzz(func(t *testing.T, input string) {
		if log, err := ParseLog(strings.NewReader(input)); err == nil {
			wantPrintable(t, log.Findings())
			if log.Cost() < 0 {
				t.Errorf("a cost of %v", log.Cost())
			}
		}
	})
}

func TestALongLogIsReadWholeWithAnyLineEnd(t *testing.T) {
	for _, end := range []string{"\n", "\r\n", "\r"} {
		log, err := ParseLog(strings.NewReader(strings.Repeat("INFO costTime=5"+end, 5000)))
		require.NoError(t, err)
		if log.lines != 5000 || len(log.costs) != 5000 {
			t.Errorf("with %q: %d lines and %d costs, want 5000 of each", end, log.lines, len(log.costs))
		}
	}
}

func diagnoseLog(t *testing.T, input string) string {
	t.Helper()
	log, err := ParseLog(strings.NewReader(input))
	require.NoError(t, err, "%.300s", input)
	return all(log.Findings())
}

// wantInOrder checks that got begins with the first part, and has the others after it.
func wantInOrder(t *testing.T, input, got string, parts ...string) {
	t.Helper()
	rest, ok := strings.CutPrefix(got, parts[0])
	for _, part := range parts[1:] {
		var found bool
		_, rest, found = strings.Cut(rest, part)
		ok = ok && found
	}
	if !ok || strings.Contains(got, "hunter2") {
		t.Errorf("%.1500s\n got %s\nwant %q", input, got, parts)
	}
}

// These are the logs of real consumers that were made to time out on Kafka 4.4, less some lines about connections and
// metadata: confluent-kafka 2.16 for Python, KafkaJS 2.2, Sarama 1.62, kafka-go 0.4.51 and franz-go 1.22.
func TestLogsOfRealClients(t *testing.T) {
	for name, want := range map[string][]string{
		"librdkafka":        {"poll_timeouts: The log has 3 poll time-outs", "Raise max.poll.interval.ms", "The client is librdkafka. No rebalance is logged"},
		"librdkafka-python": {"poll_timeouts: The log has 3 poll time-outs", "Raise max.poll.interval.ms", "3 refused commits"},
		"kafkajs":           {"poll_timeouts: The log has 2 lost group memberships", "Raise sessionTimeout", "2 rebalances"},
		"sarama":            {"poll_timeouts: The log has 3 lost group memberships", "Raise Consumer.Group.Rebalance.Timeout", "slow_processing: The log has 8", "3 rebalances"},
		"kafka-go":          {"session_timeouts: The log has 2 lost group memberships", "the reader's SessionTimeout", "3 rebalances"},
		"franz-go":          {"poll_timeouts: The log has 3 lost group memberships", "Raise kgo.RebalanceTimeout", "4 rebalances"},
	} {
		content, err := os.ReadFile("testdata/" + name + ".log")
		require.NoError(t, err)
		got := diagnoseLog(t, string(content))
		wantInOrder(t, name, got, want...)
		assert.NotContains(t, got, "max.poll.records", name)
	}
}

// everyMinute writes lines so many times, with each @ as a time.
func everyMinute(times int, lines ...string) (log string) {
	for i := range times {
		log += strings.ReplaceAll(strings.Join(lines, "\n"), "@", fmt.Sprintf("2026-12-25 03:%02d:00", i)) + "\n"
	}
	return log
}

func TestEachEventCountsOnce(t *testing.T) {
	const (
		java    = "@ [Consumer clientId=app-1, groupId=shop] "
		warning = java + "consumer poll timeout has expired. This means the time between subsequent calls to poll() was longer"
		leaving = java + "Member app-1-9f2c sending LeaveGroup request to coordinator kafka:9092 due to consumer poll timeout has expired."
		three   = "poll_timeouts: The log has 3 poll time-outs"
		six     = "rebalancing: The log has 6 rebalances"
	)
	for input, want := range map[string][]string{
		everyMinute(3, leaving):                            {three, "Lower max.poll.records"},
		everyMinute(3, warning, leaving):                   {three},
		everyMinute(1, warning, warning, leaving, leaving): {"poll_timeouts: The log has 2 poll"},
		strings.Repeat(warning+"\n"+leaving+"\n", 3):       {three, "its time could not be read"},
		everyMinute(3, java+"This member will leave the group because consumer poll timeout has expired."):                                                           {three},
		everyMinute(3, warning, java+"Time between subsequent calls to poll() was longer than the configured max.poll.interval.ms, exceeded approximately by 9 ms."): {three},
		everyMinute(3, "@ WARN Auto offset commit failed for group shop: Commit cannot be completed since the group has already rebalanced"):                         {"poll_timeouts: The log has 3 refused commits"},
		everyMinute(3, "@ fail: Confluent.Kafka.ConsumeException: Application maximum poll interval (9000ms) exceeded by 7ms"):                                       {three, "MaxPollIntervalMs", "Confluent.Kafka.ConsumeException (3)"},
		everyMinute(3, "@ WARN shop: Message consumption error: PollExceeded (Local: Maximum application poll interval (max.poll.interval.ms) exceeded)"):            {three, "is librdkafka"},
		everyMinute(3, "@ WARNING Heartbeat poll expired, leaving group"):                                                                                            {three, "max_poll_records"},
		"%4|1798167600.500|SESSTMOUT|rdkafka#consumer-1| [thrd:main]: Consumer group session timed out (in join-state steady) after 45000 ms":                        {"session_timeouts: The log has 1 lost", "2026-12-25 03:00:00 UTC", "session.timeout.ms"},
		everyMinute(6, java+"Attempt to heartbeat failed since group is rebalancing", java+"(Re-)joining group", java+"Successfully joined group"):                   {six, "6 within 5m", "group.instance.id"},
		everyMinute(6, `{"timestamp":"@","logger":"kafkajs","message":"[Connection] Response Heartbeat(key: 12)","error":"The group is rebalancing, so a rejoin is needed"}`,
			`{"timestamp":"@","logger":"kafkajs","message":"[Runner] The group is rebalancing, re-joining","groupId":"shop"}`): {six, "sessionTimeout"},
		everyMinute(6, "@ kafka server: A rebalance for the group is in progress. Please re-join the group"):                                            {six, "Consumer.Group.InstanceId"},
		everyMinute(6, "@ commit failed: [27] Rebalance In Progress: the coordinator has begun rebalancing the group"):                                  {six, "is kafka-go"},
		everyMinute(6, "@ heartbeat errored; group: shop, err: REBALANCE_IN_PROGRESS: The group is rebalancing, so a rejoin is needed."):                {six, "kgo.InstanceID"},
		everyMinute(6, "@ INFO rebalanced result changed. group=shop, topic=orders", "@ INFO rebalanced result changed. group=shop, topic=%RETRY%shop"): {six, "is RocketMQ"},
		everyMinute(3, "@ WARNING Heartbeat failed: local member_id was not recognized; resetting and re-joining group"):                                {"session_timeouts: The log has 3", "session_timeout_ms"},
		everyMinute(6, "@ Attempt to heart beat failed since the group is rebalancing, try to re-join group."):                                          {six},
		everyMinute(6, "@ Joined group 'shop' (generation -) with member_id aiokafka-1"):                                                                {six, "is kafka-python"},
		// Six processes tell of one rebalance, and three whose logs were joined tell of two.
		ofMembers(`{"timestamp":"2026-12-25T03:00:0%dZ","message":"[Runner] The group is rebalancing, re-joining","memberId":"m-%[1]d"}`): {"log_summary: In 6 lines: 2 rebalances."},
		ofMembers("[pod/shop-%d/app] 2026-12-25T03:00:00Z [Runner] The group is rebalancing, re-joining"):                                 {"log_summary: In 6 lines: 1 rebalance."},
		strings.Repeat(everyMinute(2, "@ new group session begun"), 3):                                                                    {"log_summary: In 6 lines: 2 rebalances."},
		strings.Repeat(everyMinute(6, "@ new group session begun"), 3):                                                                    {six},
		everyMinute(6, "@ loop check partition number coroutine will exit, topics [orders]"):                                              {six, "is Sarama"},
		everyMinute(6, "@ Rebalance In Progress: the coordinator has begun rebalancing the group"):                                        {six, "is kafka-go"},
		// Healthy starts.
		everyMinute(1, "@ JoinGroup response: GenerationId -1, Protocol", "@ JoinGroup response: GenerationId 1, Protocol range"):           {"log_summary: In 2 lines: 1 rebalance."},
		ofMembers("INFO [Consumer clientId=app-%d] Join group failed with org.apache.kafka.common.errors.MemberIdRequiredException: no ID"): {"log_summary: In 6 lines: nothing"},
		// One application that starts the consumers of six groups.
		joinsOfGroups(6): {"log_summary: In 6 lines: 6 rebalances.", "No group had 5"},
	} {
		wantInOrder(t, input, diagnoseLog(t, input), want...)
	}
}

func ofMembers(format string) (log string) {
	for i := range 6 {
		log += fmt.Sprintf(format+"\n", i)
	}
	return log
}

func joinsOfGroups(n int) (log string) {
	for i := range n {
		log += strings.Replace(joins("2026-12-25 03:0%d:00", 1), "shop", fmt.Sprint("shop-", i), 1)
	}
	return log
}

func TestSpellingsOfTimes(t *testing.T) {
	spellings := []func(time.Time) string{
		func(at time.Time) string { return fmt.Sprintf("%%4|%d.120|CGRP|", at.Unix()) },
		func(at time.Time) string {
			return fmt.Sprintf(`{"msg":"due at 09:00:00","ts":%d.5,"text":"`, at.Unix())
		},
		func(at time.Time) string { return fmt.Sprintf(`{"level":30,"time":%d,"msg":"`, at.UnixMilli()) },
		func(at time.Time) string { return fmt.Sprintf(`{"instant":{"epochSecond":%d},"message":"`, at.Unix()) },
		func(at time.Time) string { return fmt.Sprintf("%.9e\tinfo", float64(at.Unix())) },
		func(at time.Time) string { return fmt.Sprint(at.UnixNano()) },
		func(at time.Time) string { return fmt.Sprint("EVENTS\t", at.UnixMilli()) },
		func(at time.Time) string {
			return fmt.Sprintf(`{"__REALTIME_TIMESTAMP":"%d","MESSAGE":"`, at.UnixMicro())
		},
		func(at time.Time) string {
			return fmt.Sprintf(`{"build":{"time":1700000000},"time":%d,"msg":"`, at.Unix())
		},
		func(at time.Time) string {
			return fmt.Sprintf(`{"timestamp":1700000000,"@timestamp":%d,"msg":"`, at.Unix())
		},
		func(at time.Time) string { return at.In(time.FixedZone("", -at.Minute()%2*9000)).Format(time.RFC3339) },
	}
	for _, layout := range []string{
		time.RFC3339Nano, "[2006-01-02 15:04:05,000]", "2006/01/02 15:04:05", "06/01/02 15:04:05", "02.01.2006 15:04:05", "01/02/2006 3:04:05 PM",
		"02-Jan-2006 15:04:05.000", "[02/Jan/2006:15:04:05 -0700]", time.Stamp, "Jan 02, 2006 3:04:05 PM", time.RFC1123, time.ANSIC, "I0102 15:04:05.000000",
		"15:04:05.000", "[15:04:05 INF]", "01-02 15:04:05", "20060102 15:04:05", "20060102T150405Z", "20060102150405", "Jan 2, 2006 @ 15:04:05.000",
		"app  | 2006-01-02T15:04:05Z", `level=info time="2006-01-02T15:04:05Z"`, "\x1b[m15:04:05\x1b[m", "2006-01-02 15:04:05 time=1798167600",
	} {
		spellings = append(spellings, func(at time.Time) string { return at.Format(layout) })
	}
	for _, spell := range spellings {
		for gap, want := range map[time.Duration][]string{
			time.Minute:   {"rebalancing: The log has 5", "5 within 4m"},
			3 * time.Hour: {"log_summary", "No group had 5"},
		} {
			for _, start := range []string{"2026-12-25 12:58:00", "2026-03-04 23:58:00", "2026-02-28 23:58:00", "2026-12-31 23:58:00"} {
				at, err := time.Parse(time.DateTime, start)
				require.NoError(t, err)
				var log string
				for i := range 5 {
					log += spell(at.Add(time.Duration(i)*gap)) + " Successfully joined group\n"
				}
				wantInOrder(t, log, diagnoseLog(t, log), want...)
			}
		}
	}
	for log, want := range map[string][]string{
		joins("0%d/12/2026 03:00:00", 5):                                          {"log_summary", "No group had 5"},
		strings.Replace(joins("00:0%d:00", 5), "00:01:00", "23:59:00", 1):         {"rebalancing", "5 within 6m", "no date"},
		strings.ReplaceAll(joins("03:0%d:00", 9), "\n", "\n15:00:00 INFO busy\n"): {"log_summary", "No group had 5"},
		joins("tick %d", 9): {"log_summary", "The time of 9 rebalances could not be read, so their rate is not known"},
		strings.Repeat("INFO [Consumer clientId=a] (Re-)joining group\n", 2) + joins("%d", 1): {"log_summary: In 3 lines: 1 rebalance."},
	} {
		wantInOrder(t, log, diagnoseLog(t, log), want...)
	}
}

func TestRootCauses(t *testing.T) {
	const trace = `shop.ListenerException: hunter2\n\tat shop.BadException.of(A.java:1)\nCaused by: java.net.ConnectException: hunter2\n`
	for _, input := range []string{
		`{"error.type":"shop.ListenerException","error.stack_trace":"` + trace + `"}`,
		`app-1  | {"message":"failed\n` + strings.Replace(trace, `\n`, strings.Repeat(`\n\tat shop.A.a(A.java:1)`, 2000)+`\n`, 1) + `"}`,
		`{"thrown":{"cause":{"name":"java.net.ConnectException"},"name":"shop.ListenerException","extendedStackTrace":[{"class":"shop.BadException"}]}}`,
		`{"exception":{"exceptionType":"shop.ListenerException","causedBy":{"exception":{"exceptionType":"java.net.ConnectException"}}}}`,
		fmt.Sprintf(`{"log":%q}`, `{"stack_trace":"`+trace+`"}`),
		`{"log":"shop.ListenerException: x\n"}` + "\n" + `{"log":"\tat shop.BadException: 1\n"}` + "\n" + `{"log":"Caused by: java.net.ConnectException\n"}`,
		`{"stack_trace":"` + trace + `\tat cut`,
		"shop.ListenerException: x\n ---> java.net.ConnectException: y",
		`level=error err="` + trace + `"`,
		"{\n  \"thrown\" : {\n    \"name\" : \"shop.ListenerException\",\n    \"cause\" : {\n      \"name\" : \"java.net.ConnectException\"\n    }\n  }\n}\n{\n}",
		"java.net.ConnectException: x\n\tat shop.A.a(A.java:1)\nWrapped by: shop.ListenerException: y",
		`{"stack_trace":"java.net.ConnectException: x\nWrapped by: shop.ListenerException: y"}`,
		`{"message":"shop.ListenerException: x; nested exception is java.net.ConnectException: y"}`,
		"shop.ListenerException: x; nested exception is java.net.ConnectException: y\nCaused by: java.net.ConnectException: y",
		"java.net.ConnectException: x\n\nThe above exception was the direct cause of the following exception:\n\n    raise shop.ListenerException from e\nshop.ListenerException: y",
		`{"exc_info":"java.net.ConnectException: x\n\nDuring handling of the above exception, another exception occurred:\n\nshop.ListenerException: y"}`,
	} {
		wantInOrder(t, input, diagnoseLog(t, input), "exceptions: The log names 1 exception: shop.ListenerException (1). Their causes: java.net.ConnectException (1).")
	}
}

func TestJSONThatIsNotOneObjectALine(t *testing.T) {
	var entries []map[string]any
	var spread string
	for i := range 6 {
		entry := map[string]any{"message": "Successfully joined group", "timestamp": 1798167600 + 60*i}
		indented, err := json.MarshalIndent(entry, "", "  ")
		require.NoError(t, err)
		entries, spread = append(entries, entry), spread+string(indented)+"\n"
	}
	list, err := json.Marshal(entries)
	require.NoError(t, err)
	export, err := json.MarshalIndent(map[string]any{"events": entries}, "", "  ")
	require.NoError(t, err)
	for _, log := range []string{spread, string(list), string(export), string(list[:len(list)-1])} {
		wantInOrder(t, log, diagnoseLog(t, log), "rebalancing: The log has 6 rebalances, the last in entry 6 of 6", "6 within 5m", "In 6 entries")
	}
	for _, log := range []string{spread + "WARN poll timeout has expired", "{\n  \"message\": \"poll timeout has expired"} {
		wantInOrder(t, log, diagnoseLog(t, log), "poll_timeouts: The log has 1 poll")
	}
	assert.Contains(t, diagnoseLog(t, strings.Replace(string(export), "events", "hits", 1)), "6 rebalances")
	_, err = ParseLog(io.MultiReader(strings.NewReader(strings.Repeat(spread, 100)), iotest.ErrReader(os.ErrClosed)))
	require.ErrorIs(t, err, os.ErrClosed)
}

func TestALogThatWasRotatedInPlace(t *testing.T) {
	line := everyMinute(1, "@ WARN consumer poll timeout has expired.")
	for _, size := range []int{4, 500, 2 * maxLine} {
		hole := strings.Repeat("\x00", size)
		wantInOrder(t, "a hole", diagnoseLog(t, hole+line+hole+line), "poll_timeouts: The log has 2 poll time-outs, the last on line 2 of 2")
	}
}
