package cli

import (
	"bytes"
	"crypto/tls"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/spillway/spillway/internal/broker"
	"github.com/spillway/spillway/internal/store"
	"github.com/spillway/spillway/internal/test/storetest"
	"github.com/spillway/spillway/internal/test/testserver"
)

func TestSecuritySettingsAreRefusedRatherThanIgnored(t *testing.T) {
	t.Setenv(broker.PasswordVariable, "secret")
	st := storetest.SQLite(t).Open(t)
	storetest.Pending(t, st, "shop", storetest.Orders(0, 0, 1)...)
	file := func(content string) string { return tempFile(t, "client.properties", content) }
	login := file("security.protocol=SASL_SSL\nsasl.mechanism=PLAIN\nsasl.username=u\nsasl.password=p\n")
	for want, args := range map[string][]string{
		"unencrypted":                  {"lag", "-b", "127.0.0.1:1", "--sasl-mechanism", "PLAIN", "--sasl-user", "u", "--command-config", file("consumer.security.protocol=SASL_SSL\n")},
		"would be ignored":             {"replay", "--store", st.Location(), "--to", "file:" + file(""), "--to-command-config", login},
		"Kafka's alone":                {"replay", "--store", st.Location(), "--to", "redis://127.0.0.1:1/0/orders", "--to-command-config", login},
		"--oauth-scope is for an HTTP": {"replay", "--store", st.Location(), "--to", "file:" + file(""), "--oauth-scope", "a"},
		"--pass-header is for an HTTP": {"replay", "--store", st.Location(), "--to", "kafka://127.0.0.1:1/copy", "--pass-header", "a"},
		"both needed":                  {"replay", "--store", st.Location(), "--to", "http://127.0.0.1:1", "--oauth-scope", "a"},
		"compression.type must be":     {"replay", "--store", st.Location(), "--to", "kafka://127.0.0.1:1/copy", "--to-command-config", file("Compression.Type=zip")},
		"more than once":               {"status", "--store", "mysql://u@127.0.0.1:1/db?ssl-mode=PREFERRED&ssl-mode=VERIFY_IDENTITY"},
	} {
		var out bytes.Buffer
		if code := run(t.Context(), args, nil, &out, &out); code == exitDone || !strings.Contains(out.String(), want) {
			t.Errorf("%v: exit %d, want a refusal with %q: %s", args, code, want, &out)
		}
	}
}

func TestAdviceForACertificateWithOnlyACommonName(t *testing.T) {
	r, ca := rigOf(t), testserver.NewCA(t, "ca")
	server := ca.IssueToCommonName(t, "localhost")
	k := testserver.Embedded(t, kfake.TLS(&tls.Config{Certificates: []tls.Certificate{{Certificate: [][]byte{server.Raw}, PrivateKey: server.Key}}}))
	trusting := func(c testserver.Certificate) []string {
		return []string{"doctor", "-b", k.Addr, "--tls-ca", tempFile(t, "ca.pem", c.PEM())}
	}
	const line = "ssl.endpoint.identification.algorithm="
	r.says(r.run(trusting(ca), 1), "only in its common name (localhost)", "put the line "+line+" (with no value) in a file, and give that with --command-config")
	advised := "--command-config=" + tempFile(t, "client.properties", line)
	r.run(append(trusting(ca), advised), 0)
	r.says(r.run(append(trusting(testserver.NewCA(t, "other")), advised), 1), "unknown CA")
}

func TestOneBrokersLoginGoesToNoOther(t *testing.T) {
	st := store.Of(storetest.SQLite(t).Open(t))
	var other *store.Spill
	for _, address := range []string{"127.0.0.1:1", "127.0.0.1:2"} {
		var err error
		other, err = st.Create(t.Context(), address, "group", address)
		require.NoError(t, err)
	}
	for _, s := range []*settings{{broker: "kafka://127.0.0.1:1"}, {security: broker.Security{User: "u"}}} {
		if _, err := (&opener{settings: s}).sourceOpener()(t.Context(), other); err == nil || !strings.Contains(err.Error(), "may be another's") {
			t.Errorf("got %v, want a refusal", err)
		}
	}
}

func TestServeRefusesAnEmptyToken(t *testing.T) {
	for _, flag := range []string{"--token", "--token-file"} {
		var output bytes.Buffer
		assert.Equal(t, exitUsage, run(t.Context(), []string{"serve", "--listen", "a:b:c", flag, ""}, strings.NewReader(""), &output, &output))
		assert.Contains(t, output.String(), flag+" is empty")
	}
}

func TestOwnTopicIsRefusedWhereTheClusterCannotBeAsked(t *testing.T) {
	r, k := rigOf(t), testserver.Embedded(t)
	topic := k.Topic(t, 1, nil)
	require.NoError(t, k.Client(t).ProduceSync(t.Context(), &kgo.Record{Topic: topic, Value: []byte("{}")}).FirstErr())
	r.run([]string{"drain", "-b", k.Addr, "-t", topic, "--from", "earliest"}, 0)

	// The topic is created again, so its ID says nothing, and the source's address does not answer.
	_, err := k.Admin(t).DeleteTopic(t.Context(), topic)
	require.NoError(t, err)
	k.CreateTopic(t, topic, 1, nil)
	away := testserver.Proxy(t, k.Addr)
	away.SetDown(true)
	to := "kafka://" + k.Addr + "/" + topic
	r.run([]string{"replay", "-b", away.Addr, "--to", to}, 2, "cannot be told", "--force")
	require.Zero(t, recordsIn(t, k, topic))

	r.run([]string{"replay", "--to", to, "--force"}, 0, "own source topic "+topic+", which --force allows")
	require.EqualValues(t, 1, recordsIn(t, k, topic))
}
