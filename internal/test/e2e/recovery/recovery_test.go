//go:build unix

package recovery

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

const (
	pauseLimit = 10 * time.Second
	// immediateStop has a listener stop after the record in hand, and not after the 500 of its poll.
	immediateStop = "spring.kafka.listener.immediate-stop=true"
	autoCommit    = "spring.kafka.consumer.enable-auto-commit=true"
	kip848        = "spring.kafka.consumer.properties.group.protocol=consumer"
)

// recoverBacklog is a recovery that nothing disturbs.
func recoverBacklog(t *testing.T, s setting, pauseLimit time.Duration) {
	in := newIncident(t, s)
	in.produce(in.backlog)
	in.startRecovery()
	in.measure(in.finish(0), time.Time{}, pauseLimit)

	in.start("purge", "--yes").wait(0)
	in.until("the catch-up topics were gone", func() bool {
		topics, err := in.admin.ListTopics(t.Context())
		require.NoError(t, err)
		left := false
		for _, topic := range in.producer.topics {
			require.True(t, topics.Has(topic), "purge has removed the application's topic")
			left = left || topics.Has(topic+"-catchup")
		}
		return !left
	})
	groups, err := in.admin.ListGroups(t.Context())
	require.NoError(t, err)
	assert.Contains(t, groups.Groups(), in.group)
	assert.NotContains(t, groups.Groups(), in.group+"-catchup")
}

// onlyInFull keeps the short form to two cases, since one on Spring takes a minute of the cores to start its applications.
func onlyInFull(t *testing.T) {
	if !*full {
		t.Skip("it runs with -full")
	}
}

// With every default, Spring Boot gives up on its listeners 30 s after SIGTERM. They commit nothing of their last poll, and
// stay members until their sessions end. Nothing is handled for those 45 s.
func TestSpringDefaults(t *testing.T) {
	onlyInFull(t)
	recoverBacklog(t, setting{}, 45*time.Second+pauseLimit)
}

func TestSpringThatStopsAtOnce(t *testing.T) {
	onlyInFull(t)
	recoverBacklog(t, setting{spring: []string{immediateStop}}, pauseLimit)
}

func TestAutoCommit(t *testing.T) {
	onlyInFull(t)
	recoverBacklog(t, setting{spring: []string{immediateStop, autoCommit}}, pauseLimit)
}

func TestKIP848(t *testing.T) {
	onlyInFull(t)
	recoverBacklog(t, setting{spring: []string{immediateStop, kip848}}, pauseLimit)
}

func TestLibrdkafka(t *testing.T) {
	recoverBacklog(t, setting{librdkafka: true, topics: sized(2, 1)}, pauseLimit)
}

func TestTwoTopics(t *testing.T) {
	onlyInFull(t)
	recoverBacklog(t, setting{spring: []string{immediateStop}, topics: 2}, pauseLimit)
}

func TestConsumersThatCrashRebalanceAndMeetAPoisonRecord(t *testing.T) {
	in := newIncident(t, setting{catchUpReplicas: 2, spring: []string{
		immediateStop, "orders.retry=true", "spring.kafka.consumer.properties.session.timeout.ms=10000",
	}})
	in.produce(in.backlog * 2 / 3)
	poison := in.producer.poison()
	in.produce(in.backlog / 3)
	in.startRecovery()

	in.until("the catch-up consumers were at work", func() bool { return len(in.catchUpRows()) > in.backlog/4 })
	disturbed := time.Now()
	in.catchUp.killOne()
	in.awaitMembers(in.group+"-catchup", catchUpPartitions()/2)
	require.NoError(t, in.catchUp.start(nil))
	in.awaitMembers(in.group+"-catchup", catchUpPartitions())

	var forwardedAs string
	in.until("status showed the poison record", func() bool {
		forwardedAs = in.stalled()[poison]
		return forwardedAs != ""
	})
	in.start("skip", forwardedAs, "-b", in.kafka.Addr, "-g", in.group+"-catchup", "--reason", "no event number",
		"--stop-command", in.catchUp.stopCommand, "--start-command", in.catchUp.startCommand).wait(0)
	in.measure(in.finish(3), disturbed, pauseLimit)
}

// stalled returns, for each record at which status says that a partition stands, its place in the catch-up topic.
func (in *incident) stalled() map[string]string {
	var status struct {
		Running []struct {
			Progress struct {
				Consumers struct{ Stalled []struct{ ID, Record string } }
			}
		}
	}
	in.start("status", "--json").decode(0, &status)
	places := map[string]string{}
	for _, running := range status.Running {
		for _, stalled := range running.Progress.Consumers.Stalled {
			places[stalled.Record] = stalled.ID
		}
	}
	return places
}
