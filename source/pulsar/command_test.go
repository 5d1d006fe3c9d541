package pulsar_test

import (
	"bufio"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"time"

	client "github.com/apache/pulsar-client-go/pulsar"
	"github.com/stretchr/testify/require"

	"github.com/spillway/spillway/internal/test/brokertest"
	"github.com/spillway/spillway/internal/test/sourcetest"
	"github.com/spillway/spillway/internal/test/testserver"
)

// incident takes a backlog of batches on four partitions from a dead application, through a drain that is killed.
func (b *broker) incident(t *testing.T) {
	const total, keys, batch = 100_000, 500, 50
	b.topic(t, "orders", 4)
	messages := make([]*client.ProducerMessage, total)
	for i := range messages {
		messages[i] = &client.ProducerMessage{Key: strconv.Itoa(i % keys), Payload: fmt.Appendf(nil, "%0200d", i)}
	}
	b.produce(t, "orders", batch, messages...)
	s, from := b.shell(t), " -b pulsar://"+b.Addr+" -g app -t orders"
	app := b.subscribe(t, "orders", client.Failover)
	require.Contains(t, s.run(3, "drain"+from), "worker")
	b.stop(t, app, "orders/partitioned-stats")

	require.Contains(t, s.run(0, "lag --sample 0s --json"+from), `"lag":100000,`)
	require.Contains(t, s.run(0, "lag --sample 0s"+from), "2,000 in msgBacklog: batches of about 50 messages")
	require.Contains(t, s.run(0, "plan --sample 0s --produce-rate 10 --consumer-rate 100 --consumers 2"+from), "100,000")
	require.Contains(t, s.run(0, "drain --dry-run"+from), "100,000")

	staged := func() int64 {
		ledger, err := s.Store.Ledger(t.Context(), group)
		require.NoError(t, err)
		return ledger.Staged
	}
	before := s.KillWhen(group, func() bool { return staged() > 300 }, strings.Fields("drain --write-batch 7"+from)...)
	require.Less(t, before, int64(total))
	rest, began := s.command("drain --wait 2m"), time.Time{}
	require.NoError(t, rest.Start())
	sourcetest.Await(t, "the next drain to take over", func() bool { began = time.Now(); return staged() > before })
	taken := staged()
	require.NoError(t, rest.Wait())
	t.Logf("killed at %d; then drained %.0f messages a second", before, float64(staged()-taken)/time.Since(began).Seconds())
	require.LessOrEqual(t, staged(), int64(total+batch), "only the batch in hand may be staged twice")
	require.Zero(t, b.stats(t, "orders/partitioned-stats").MsgBacklog)

	require.Contains(t, s.run(2, "replay --to pulsar://"+b.Addr+"/public/default/orders-partition-1"), "own source topic")
	s.run(0, "replay --to file:out.jsonl")
	out, err := os.Open(filepath.Join(s.Dir, "out.jsonl"))
	require.NoError(t, err)
	defer out.Close()
	inOrder, seen := brokertest.KeyOrder(t)
	for lines := bufio.NewScanner(out); lines.Scan(); {
		var r struct{ Key, Value string }
		require.NoError(t, json.Unmarshal(lines.Bytes(), &r))
		i, err := strconv.Atoi(r.Value)
		require.NoError(t, err)
		require.Equal(t, []string{messages[i].Key, string(messages[i].Payload)}, []string{r.Key, r.Value})
		inOrder(r.Key, r.Value)
	}
	require.Len(t, seen, total)

	app = b.subscribe(t, "orders", client.Failover)
	b.produce(t, "orders", 1, messages[0], messages[1], messages[2], messages[3])
	for _, m := range receive(t, app, 4) {
		require.True(t, m.PublishTime().After(began) && m.ID().BatchSize() <= 1, "the application got an old message")
	}
	require.Contains(t, s.run(0, "verify"), "queue")
	require.Contains(t, s.run(2, "undo --yes"), "undo is impossible")
	require.Contains(t, s.run(2, "drain --copy-only"+from), "cannot copy without consuming")
	s.run(0, "status")
}

func (b *broker) diagnose(t *testing.T) {
	b.Admin(t, "PUT", "namespaces/public/capped", "")
	b.Admin(t, "POST", "namespaces/public/capped/maxUnackedMessagesPerConsumer", "10")
	b.Admin(t, "POST", "namespaces/public/capped/messageTTL", "7200")
	app := b.subscribe(t, "public/capped/jobs", client.KeyShared)
	b.produce(t, "public/capped/jobs", 1, ofOneKey(numbers(60)...)...)
	receive(t, app, 10)
	s, from := b.shell(t), " -b pulsar://"+b.Addr+"/public/capped -g app"
	sourcetest.Await(t, "the cap", func() bool {
		return strings.Contains(b.Admin(t, "GET", "persistent/public/capped/jobs/stats", ""), `"blockedConsumerOnUnackedMsgs":true`)
	})
	out := s.run(0, "diagnose --sample 300ms"+from)
	require.Contains(t, out, "The cap on unacknowledged messages is reached")
	require.Contains(t, out, "24 have the same key. key hot")
	out = s.run(0, "lag --sample 0s --json"+from)
	require.Contains(t, out, `"retention_seconds":7200`)
	require.Regexp(t, `"age_seconds":\d`, out)
	require.Contains(t, s.run(0, "lag --sample 300ms"+from), "Key_Shared")

	// The cap holds for a drain too, which goes on as it acknowledges.
	app.Close()
	require.Contains(t, s.run(0, "drain --wait 2m"+from), "Claimed 60")
}

// refusals mistypes every name, at a broker that creates whatever a client asks for.
func (b *broker) refusals(t *testing.T) {
	b.topic(t, "kept", 0)
	b.produce(t, "kept", 1, ofOneKey(numbers(3)...)...)
	state := func() string {
		return b.Admin(t, "GET", topics, "") + b.Admin(t, "GET", topics+"partitioned", "") + b.Admin(t, "GET", topics+"kept/subscriptions", "")
	}
	s, url, before := b.shell(t), "pulsar://"+b.Addr, state()
	for _, command := range []string{"lag --sample 0s", "drain", "doctor"} {
		for names, want := range map[string]string{"-g ap -t kept": "one of: app", "-g app -t kepd": "kept"} {
			out, _ := s.command(command + " -b " + url + " " + names).CombinedOutput() // Doctor only reports.
			t.Logf("%s %s: %s", command, names, out)
			require.Contains(t, strings.Join(strings.Fields(string(out)), " "), want)
		}
	}
	require.Contains(t, s.run(0, "doctor -g app -t kept -b "+url), "the role may consume")
	require.Equal(t, 3, b.stats(t, "kept/stats").MsgBacklog)
	require.Contains(t, s.run(2, "relay -g app -b "+url+" --to "+url+"/kept"), "own source topic")
	s.run(0, "drain -g app -t persistent://public/default/kept -b "+url)
	require.Contains(t, s.run(1, "replay --to "+url+"/missing"), "no such topic")
	require.Equal(t, before, state())
	require.Contains(t, s.run(2, "replay --to "+url+"/kept"), "own source topic")
	s.run(0, "replay --force --to "+url+"/kept")
	require.Equal(t, 3, b.stats(t, "kept/stats").MsgBacklog)
}

func (b *broker) security(t *testing.T) {
	b.topic(t, "secure", 0)
	b.topic(t, "side", 2)
	b.produce(t, "secure", 1, ofOneKey(numbers(4)...)...)
	b.Admin(t, "POST", topics+"secure/permissions/reader", `["consume"]`)
	b.Admin(t, "POST", topics+"secure/permissions/writer", `["produce"]`)
	certificate := b.CA.Issue(t, testserver.PulsarAdmin)
	s, url, admin := b.shell(t), "pulsar+ssl://"+b.SecureAddr, "SPILLWAY_PULSAR_ADMIN=https://"+b.SecureWeb
	testserver.WriteFiles(t, s.Dir, map[string]string{"ca": b.CA.PEM(), "cert": certificate.PEM(), "key": certificate.KeyPEM(t), "token": b.Token("reader") + "\n"})
	from := " -g app -t secure --tls-ca ca -b " + url
	require.Contains(t, s.run(0, "lag --sample 0s"+from), "goes in clear text to http://"+b.Web)

	s.Env = []string{admin}
	require.Contains(t, s.run(1, "lag --sample 0s"+from), "login was refused")
	require.Contains(t, s.run(0, "drain --max-records 1 --tls-cert cert --tls-key key"+from), "Claimed 1")
	s.Env = []string{admin, "SPILLWAY_PULSAR_TOKEN=" + b.Token("writer")}
	out, _ := s.command("doctor" + from).CombinedOutput()
	require.Contains(t, string(out), "the role may not consume")
	require.Contains(t, s.run(1, "drain"+from), "grant the role")
	s.Env = []string{admin, "SPILLWAY_PULSAR_TOKEN_FILE=token"}
	require.Contains(t, s.run(1, "drain"), "certificate of its authority")
	require.NotContains(t, s.run(0, "drain --max-records 1"+from), "clear text")
	s.Env = []string{admin}
	s.run(0, "drain --tls-ca ca -b pulsar+ssl://token:"+b.Token("reader")+"@"+b.SecureAddr)
	s.RequireNotStored(b.Token("reader"))

	// The plain port stands for another cluster.
	s.Env = []string{admin, "SPILLWAY_PULSAR_TARGET_ADMIN=http://" + b.Web, "SPILLWAY_PULSAR_TOKEN=" + b.Token(testserver.PulsarAdmin)}
	said := s.run(1, "replay --to pulsar://"+b.Addr+"/side")
	require.Contains(t, said, "neither the source's TLS nor its login")
	require.Contains(t, said, "login was refused")
	s.run(0, "replay --limit 1 --to pulsar://token:"+b.Token(testserver.PulsarAdmin)+"@"+b.Addr+"/side")
	s.run(0, "replay --tls-ca ca --to "+url+"/side")
	require.Equal(t, 4, b.stats(t, "side/partitioned-stats").MsgBacklog)
}
