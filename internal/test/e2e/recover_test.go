//go:build unix

package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/samber/lo"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/spillway/spillway"
	"github.com/spillway/spillway/internal/test/testserver"
)

// recovery is a group with a backlog on two partitions, whose application is running and stuck.
type recovery struct {
	*shell
	kafka        *testserver.KafkaServer
	topic, group string
	application  *testserver.Member
	produced     int
}

func newRecovery(t *testing.T, backlog int) *recovery {
	t.Parallel()
	k := testserver.Kafka(t)
	r := &recovery{shell: newShell(t), kafka: k, topic: k.Topic(t, 2, map[string]string{"max.message.bytes": "2000000", "cleanup.policy": "compact,delete"})}
	r.group = r.topic + "-service"
	r.env = append(r.env, "SPILLWAY_STORE="+sqliteStore(t).address, "SPILLWAY_BROKER="+k.Addr)
	require.NoError(t, k.Admin(t).CommitAllOffsets(t.Context(), r.group, kadm.OffsetsList{{Topic: r.topic, LeaderEpoch: -1}, {Topic: r.topic, Partition: 1, LeaderEpoch: -1}}.Offsets()))
	r.produce(backlog)
	r.application = k.Join(t, &testserver.Member{Handle: func(*kgo.Record) bool { return false }}, r.group, r.topic)
	eventually(t, "the application", func() bool { return r.members(r.group) > 0 })
	return r
}

func (r *recovery) produce(n int) {
	records := lo.Times(n, func(i int) *kgo.Record {
		return &kgo.Record{Topic: r.topic, Key: fmt.Append(nil, (r.produced+i)%50), Value: fmt.Append(nil, r.produced+i)}
	})
	require.NoError(r.t, r.kafka.Client(r.t).ProduceSync(r.t.Context(), records...).FirstErr())
	r.produced += n
}

func (r *recovery) members(group string) int {
	groups, _ := r.kafka.Admin(r.t).DescribeGroups(r.t.Context(), group)
	return len(groups[group].Members)
}

func (r *recovery) recover(more ...string) []string {
	return append([]string{"recover", "-g", r.group, "--sample", "0s", "--catchup-partitions", "4"}, more...)
}

func (r *recovery) catchupExists() bool {
	topics, err := r.kafka.Admin(r.t).ListTopics(r.t.Context())
	require.NoError(r.t, err)
	return topics.Has(r.topic + "-catchup")
}

// catchUp does what a recovery without commands asks for, until the application is stopped.
func (r *recovery) catchUp(p *process, m *testserver.Member) *testserver.Member {
	p.untilSays("Start the catch-up consumers now")
	r.kafka.Join(r.t, m, r.group+"-catchup", r.topic+"-catchup")
	p.untilSays("Stop the application now")
	r.application.Stop()
	return m
}

func (p *process) untilSays(words string) {
	p.t.Helper()
	p.until(words, func() bool { return strings.Contains(strings.Join(strings.Fields(p.text()), " "), words) })
}

func TestRecoverWithoutCommandsSaysWhatToDoAndPurgeRemovesWhatItMade(t *testing.T) {
	r := newRecovery(t, 3000)
	wantText(t, r.run(0, r.recover("--dry-run")...).text(), "3,000 records", "spring.kafka.consumer.group-id="+r.group+"-catchup", "Nothing was changed")
	wantText(t, r.run(2, r.recover()...).text(), "add --yes")
	require.False(t, r.catchupExists())

	p := r.start(r.recover("--yes", "--json", "--filter", `key != "7"`)...)
	consumer := r.catchUp(p, &testserver.Member{})
	p.untilSays("Start the application now")
	require.Len(t, consumer.Handled(), 2940)
	for key, records := range lo.GroupBy(consumer.Handled(), func(r *kgo.Record) string { return string(r.Key) }) {
		for i, record := range records {
			require.Equal(t, fmt.Sprint(lo.Must(strconv.Atoi(key))+50*i), string(record.Value))
		}
	}
	r.produce(10)
	application := r.kafka.Join(t, &testserver.Member{}, r.group, r.topic)
	p.wait(0).wantLedger(states{spillway.Delivered: 2940, spillway.Filtered: 60})
	eventually(t, "the new records", func() bool { return len(application.Handled()) == 10 })

	described := lo.Must(r.kafka.Admin(t).DescribeTopicConfigs(t.Context(), r.topic+"-catchup"))[0].Configs
	settings := lo.SliceToMap(described, func(c kadm.Config) (string, string) { return c.Key, c.MaybeValue() })
	assert.Subset(t, settings, map[string]string{"max.message.bytes": "2000000", "cleanup.policy": "delete", "retention.ms": "-1", "retention.bytes": "-1"})

	application.Stop()
	wantText(t, r.run(0, r.recover("--yes", "--stop-command", "false")...).text(), "nothing was done")
	wantText(t, r.run(3, "purge", "--yes").text(), "would make its topics again")
	consumer.Stop()
	wantText(t, r.run(0, "purge", "--yes").text(), "Deleted at "+r.kafka.Addr)
	eventually(t, "the catch-up topic to go", func() bool { return !r.catchupExists() })
	assert.NotContains(t, lo.Must(r.kafka.Admin(t).ListGroups(t.Context())), r.group+"-catchup")
}

func TestRecoverRefusesWhatIsNotItsOwn(t *testing.T) {
	r := newRecovery(t, 10)
	other := r.kafka.Topic(t, 1, nil)
	wantText(t, r.run(2, r.recover("--yes", "--catchup-topic", other)...).text(), "did not make it")
	wantText(t, r.run(2, r.recover("--yes", "--catchup-topic", "{topic}")...).text(), "own source topic")
	wantText(t, r.run(2, r.recover("--yes", "--catchup-group", "{group}")...).text(), "own group")
	wantText(t, r.run(2, r.recover("--yes", "--filter", "key ==")...).text(), "--filter")
	wantText(t, r.run(2, "recover", "-b", "redis://127.0.0.1:1", "-g", "g").text(), "not offered")
	r.run(0, "drain", "-g", r.group, "-t", other, "--from", "earliest", "--copy-only", "--spill", "mixed")
	wantText(t, r.run(2, r.recover("--yes", "--spill", "mixed", "-t", r.topic, "--catchup-topic", "wide")...).text(), "also holds records of")
	r.kafka.Join(t, &testserver.Member{}, r.group+"-catchup", other)
	eventually(t, "a member that came too soon", func() bool { return r.members(r.group+"-catchup") > 0 })
	wantText(t, r.run(3, r.recover("--yes")...).text(), "Stop them")
	assert.False(t, r.catchupExists())
}

func TestRecoverLeavesTheApplicationAloneUntilTheRightConsumersHaveJoined(t *testing.T) {
	r := newRecovery(t, 100)
	ran := filepath.Join(t.TempDir(), "ran")
	command := r.recover("--yes", "--stop-command", "echo stop >>"+ran, "--catchup-stop-command", "echo $SPILLWAY_CATCHUP_GROUP >>"+ran)
	wantText(t, r.run(3, append(command, "--catchup-start-command", "exec sleep 60", "--catchup-start-timeout", "1s")...).text(), "within 1s", "left the application alone")

	p := r.start(command...)
	p.untilSays("Start the catch-up consumers now")
	other := r.kafka.Topic(t, 1, nil)
	r.kafka.Join(t, &testserver.Member{}, r.group+"-catchup", r.topic+"-catchup", other)
	wantText(t, p.wait(3).text(), "were assigned")
	assert.Equal(t, r.group+"-catchup\n", string(lo.Must(os.ReadFile(ran))))
	r.run(0, "status", "--json").wantLedger(states{spillway.Unclaimed: 100})
	status := r.run(0, "status").text()
	wantText(t, status, "A recovery has begun")
	assert.NotContains(t, status, "spillway drain")
}

func TestRecoverFindsAMistypedFieldBeforeItStopsTheApplication(t *testing.T) {
	r := newRecovery(t, 0)
	require.NoError(t, r.kafka.Client(t).ProduceSync(t.Context(), &kgo.Record{Topic: r.topic, Key: []byte("1"), Value: []byte(`{"status":"paid"}`)}).FirstErr())
	p := r.start(r.recover("--yes", "--filter", `value.stauts == "paid"`, "--stop-command", "echo stopping")...)
	p.untilSays("Start the catch-up consumers now")
	r.kafka.Join(t, &testserver.Member{}, r.group+"-catchup", r.topic+"-catchup")
	refused := p.wait(3).text()
	wantText(t, refused, "value.status", "left the application alone")
	assert.NotContains(t, refused, "stopping")
}

func TestStatusSaysHowTheApplicationGetsASkippedRecord(t *testing.T) {
	r := newRecovery(t, 100)
	r.application.Stop()
	r.run(0, "skip", r.topic+":0:0", "-g", r.group, "--reason", "a bug")
	status := r.run(0, "status").text()
	assert.NotContains(t, status, "drain again")
	to := "kafka://" + r.kafka.Addr + "/{topic}"
	wantText(t, status, "spillway dlq redrive --all --to '"+to+"' --force")
	r.run(0, "dlq", "redrive", "--all", "--to", to, "--force")
	assert.Len(t, readTopic(t, r.kafka, r.topic), 101)
}

func TestForwardedRecordsAreNotSettledAndGoBackOnlyWithForce(t *testing.T) {
	r := newRecovery(t, 100)
	p := r.start(r.recover("--yes")...)
	consumer := r.catchUp(p, &testserver.Member{CommitEvery: 1000})
	p.untilSays("does not move")
	p.until("the stall in the status", seldom(func() bool { return strings.Contains(r.run(0, "status").text(), "spillway skip "+r.topic+"-catchup:") }))
	wantText(t, r.run(0, "status").text(), "1 member on 4 partitions", "not moving")
	p.signal(syscall.SIGINT)
	wantText(t, p.wait(130).text(), "Keep the application stopped")
	status := r.run(0, "status").text()
	wantText(t, status, "forwarded", "run the same spillway recover")
	assert.NotContains(t, status, "is settled")
	wantText(t, r.run(3, "purge", "--yes", "--force").text(), "no commit has been seen")
	wantText(t, r.run(3, "undo", "--yes", "--force").text(), "beside the application")
	consumer.Stop()
	r.run(2, "undo", "--yes")
	r.run(0, "undo", "--yes", "--force", "--json").wantLedger(states{spillway.Released: 100})
	wantText(t, r.run(2, r.recover("--yes")...).text(), "spillway purge")
	r.run(0, "purge", "--yes")
}

func TestARerunKeepsTheApplicationStoppedAndNoticesItsStart(t *testing.T) {
	r := newRecovery(t, 100)
	p := r.start(r.recover("--yes")...)
	consumer := r.catchUp(p, &testserver.Member{Handle: func(*kgo.Record) bool { return false }})
	p.until("the claim", seldom(func() bool { return r.run(0, "status", "--json").ledger()[spillway.Forwarded] > 0 }))
	p.signal(syscall.SIGINT)
	p.wait(130)
	consumer.Stop()
	wantText(t, r.run(2, r.recover("--yes", "--catchup-topic", "other")...).text(), r.topic+"-catchup, for group", "kafka://"+r.kafka.Addr+"/NAME", "spillway undo")

	p = r.start(r.recover("--yes")...)
	p.untilSays("Keep the application stopped")
	assert.NotContains(t, p.text(), "Leave the application running")
	r.kafka.Join(t, &testserver.Member{}, r.group, r.topic)
	p.untilSays("THE APPLICATION IS RUNNING")
}

func TestARerunRefusesTheSameTopicsOnAnotherCluster(t *testing.T) {
	r := newRecovery(t, 10)
	other := testserver.NewKafka(t, testserver.KafkaOptions{})
	p := r.start(r.recover("--yes", "--catchup-topic", "kafka://"+other.Addr+"/{topic}-catchup")...)
	p.untilSays("Start the catch-up consumers now")
	p.signal(syscall.SIGINT)
	p.wait(130)
	wantText(t, r.run(2, r.recover("--yes")...).text(), "has a recovery of", "kafka://"+other.Addr+"/NAME")
	assert.False(t, r.catchupExists())
}

func TestRecoverWarnsOfDuplicatesThatDiffer(t *testing.T) {
	r := newRecovery(t, 100)
	p := r.start(r.recover("--yes", "--unique-key", "key", "--start-command", "true")...)
	consumer := r.catchUp(p, &testserver.Member{})
	wantText(t, p.wait(0).text(), "Check --unique-key: 50 duplicates had another value")
	assert.Len(t, consumer.Handled(), 50)
}

func TestADryRunWarnsOfAStoreThatWouldBeRefused(t *testing.T) {
	r := newRecovery(t, 10)
	r.env = append(slices.DeleteFunc(r.env, func(setting string) bool { return strings.HasPrefix(setting, "SPILLWAY_STORE=") }), "KUBERNETES_SERVICE_HOST=127.0.0.1")
	wantText(t, r.run(0, r.recover("--dry-run")...).text(), "this would be refused: this is a container")
	wantText(t, r.run(2, r.recover("--yes")...).text(), "this is a container")
	assert.False(t, r.catchupExists())
}

func TestThePlanOfARecoveryCountsTheRateLimit(t *testing.T) {
	r := newRecovery(t, 1000)
	plan := r.recover("--dry-run", "--consumer-rate", "10")
	wantText(t, r.run(0, plan...).text(), "about 25 s")
	wantText(t, r.run(0, append(plan, "--rate", "20")...).text(), "about 50 s", "--rate that sets the time")
}

func TestRecoverClaimsNoOrderIfTheApplicationRanMeanwhile(t *testing.T) {
	r := newRecovery(t, 100)
	var working atomic.Bool
	p := r.start(r.recover("--yes", "--start-command", "false")...)
	r.catchUp(p, &testserver.Member{Handle: func(*kgo.Record) bool { return working.Load() }})
	p.until("the claim", seldom(func() bool { return r.run(0, "status", "--json").ledger()[spillway.Forwarded] > 0 }))
	early := r.kafka.Join(t, &testserver.Member{}, r.group, r.topic)
	p.untilSays("THE APPLICATION IS RUNNING")
	early.Stop()
	working.Store(true)
	failed := p.wait(1).text()
	wantText(t, failed, "Start it now")
	assert.NotContains(t, failed, "Keep the application stopped")
	wantText(t, r.run(3, r.recover("--yes", "--start-command", "echo starting")...).text(), "starting", "order is NOT assured")
}

func TestRecoverSaysHowManyConsumersWouldGain(t *testing.T) {
	r := newRecovery(t, 500)
	p := r.start(r.recover("--yes")...)
	r.catchUp(p, &testserver.Member{Handle: func(*kgo.Record) bool {
		time.Sleep(50 * time.Millisecond)
		return true
	}})
	advice, began, before := regexp.MustCompile(`do not gain.* About (\d+) consumers would`), time.Now(), r.produced
	p.until("the advice", func() bool {
		if due := int(50*time.Since(began).Seconds()) - (r.produced - before); due >= 25 {
			r.produce(due)
		}
		return advice.MatchString(p.text())
	})
	assert.GreaterOrEqual(t, lo.Must(strconv.Atoi(advice.FindStringSubmatch(p.text())[1])), 3, "50 arrive a second, and one handles 20 at most")
}

func TestARelayToATopicClaimsOrderOnlyWithAGroup(t *testing.T) {
	r := newRecovery(t, 100)
	wide := r.topic + "-wide"
	r.kafka.CreateTopic(t, wide, 4, nil)
	relay := []string{"relay", "-g", r.group, "--to", "kafka://" + r.kafka.Addr + "/{topic}-wide", "--hand-back"}
	wantText(t, r.run(0, append(relay, "--to-group", wide, "--dry-run")...).text(), "Would stage 100 records")
	wantText(t, r.run(2, "relay", "-g", r.group, "--to", "file:out", "--to-group", wide).text(), "offered only")

	early := r.kafka.Join(t, &testserver.Member{}, wide, wide)
	eventually(t, "a member without offsets", func() bool { return r.members(wide) > 0 })
	refused := r.run(3, append(relay, "--to-group", wide, "--stop-command", "echo stopping")...).text()
	wantText(t, refused, "Stop them")
	assert.NotContains(t, refused, "stopping")
	early.Stop()

	r.application.Stop()
	handed := r.run(0, relay...).text()
	wantText(t, handed, "NO promise of order")
	assert.NotContains(t, handed, "goes on in order")
	assert.Len(t, readTopic(t, r.kafka, wide), 100)
}
