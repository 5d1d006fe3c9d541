//go:build unix

package e2e

import (
	"encoding/pem"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/youmark/pkcs8"
	"software.sslmate.com/src/go-pkcs12"

	"github.com/spillway/spillway"
	"github.com/spillway/spillway/internal/demo/orders"
	"github.com/spillway/spillway/internal/test/testserver"
	"github.com/spillway/spillway/source/kafka"
)

// Every secret of these tests holds secretMark, right or wrong, so that one search finds any.
const (
	secretMark    = "Zq7hush"
	loginPassword = "login " + secretMark + ",=;#"
	storePassword = "store-" + secretMark
	keyPassword   = "key-" + secretMark
	clientSecret  = "client+" + secretMark
	kafkaUser     = "oncall"
)

// secured is a Kafka with ACLs on, and a folder with kafkaUser's certificates in every format.
type secured struct {
	*testserver.SecureKafka
	dir    string
	client testserver.Certificate
}

func newSecured(t *testing.T) *secured {
	s := &secured{SecureKafka: testserver.NewSecureKafka(t, kafkaUser, loginPassword), dir: t.TempDir()}
	s.Issuer.Register(kafkaUser, clientSecret, time.Hour)
	s.client = s.CA.Issue(t, kafkaUser)
	encrypted, err := pkcs8.MarshalPrivateKey(s.client.Key, []byte(keyPassword), nil)
	must(t, err)
	bundle, err := pkcs12.Modern.Encode(s.client.Key, s.client.Certificate, nil, storePassword)
	must(t, err)
	for name, content := range map[string]string{
		"ca.pem": s.CA.PEM(), "other-ca.pem": testserver.NewCA(t, "another CA").PEM(), "client.pem": s.client.PEM(), "bundle.p12": string(bundle),
		"client.key": string(pem.EncodeToMemory(&pem.Block{Type: "ENCRYPTED PRIVATE KEY", Bytes: encrypted})), "password": loginPassword + "\r\n",
	} {
		must(t, os.WriteFile(s.path(name), []byte(content), 0o600))
	}
	for _, line := range []string{
		"-importcert -file ca.pem -keystore trust.jks -storetype JKS -storepass STORE",
		"-importcert -file ca.pem -keystore trust.p12 -storetype PKCS12 -storepass STORE",
		"-importkeystore -srckeystore bundle.p12 -srcstorepass STORE -alias 1 -destkeystore client.jks -deststoretype JKS -deststorepass STORE -destkeypass " + keyPassword,
		// As Kafka's manual has it, the CA is in the key store too, and before the key.
		"-importcert -file ca.pem -keystore client.p12 -storetype PKCS12 -storepass STORE",
		"-importkeystore -srckeystore bundle.p12 -srcstorepass STORE -destkeystore client.p12 -deststorepass STORE",
	} {
		testserver.Keytool(t, s.dir, strings.Fields(strings.ReplaceAll(line, "STORE", storePassword))...)
	}
	return s
}

func (s *secured) path(name string) string { return filepath.Join(s.dir, name) }

// config writes a client.properties, where DIR is the folder of the certificates, and returns its path.
func (s *secured) config(t *testing.T, lines ...string) string {
	path := filepath.Join(t.TempDir(), "client.properties")
	must(t, os.WriteFile(path, []byte(strings.ReplaceAll(strings.Join(lines, "\n"), "DIR/", s.dir+"/")), 0o600))
	return path
}

func (s *secured) withPassword(t *testing.T, mechanism, password string) string {
	module := "scram.ScramLoginModule"
	if mechanism == "PLAIN" {
		module = "plain.PlainLoginModule"
	}
	return s.config(t, "security.protocol=SASL_SSL", "sasl.mechanism: "+mechanism, "ssl.truststore.location=DIR/trust.jks", "acks=all",
		`sasl.jaas.config=org.apache.kafka.common.security.`+module+` required \`, `  username="`+kafkaUser+`" \`, `  password="`+password+`";`)
}

func (s *secured) withToken(t *testing.T, id, secret, scope string) string {
	return s.config(t, "security.protocol=SASL_SSL", "sasl.mechanism=OAUTHBEARER", "ssl.truststore.location=DIR/ca.pem", "ssl.truststore.type=PEM",
		"sasl.oauthbearer.token.endpoint.url="+s.Issuer.TokenURL,
		"sasl.login.callback.handler.class=org.apache.kafka.common.security.oauthbearer.OAuthBearerLoginCallbackHandler",
		fmt.Sprintf(`sasl.jaas.config=org.apache.kafka.common.security.oauthbearer.OAuthBearerLoginModule required clientId=%q clientSecret=%q scope=%q;`, id, secret, scope))
}

// incidentOn is newIncident on a cluster of the test's own.
func incidentOn(t *testing.T, k *testserver.KafkaServer, s store, backlog int64, spec orders.Spec) *incident {
	t.Helper()
	in := &incident{shell: newShell(t), kafka: k}
	in.env = append(in.env, "SPILLWAY_STORE="+s.address)
	in.topic = orders.Topic{Connection: kafka.Connection{Brokers: k.Addrs}, Name: k.Topic(t, 3, nil), Orders: orders.NewGenerator(spec)}
	in.group = in.topic.Name + "-service"
	var err error
	in.service, err = orders.Serve(testserver.FreePort(t))
	must(t, err)
	t.Cleanup(func() { in.service.Close() })
	must(t, in.topic.Consume(t.Context(), consumed, in.group, in.service.Inventory))
	must(t, in.topic.Produce(t.Context(), backlog, nil))
	return in
}

// allowed returns an incident, and an empty topic, on which the user has just the rights that docs/reference/security.md lists.
func (s *secured) allowed(t *testing.T, user string, st store, backlog int64, spec orders.Spec) (in *incident, target string) {
	in, target = incidentOn(t, s.KafkaServer, st, backlog, spec), s.Topic(t, 2, nil)
	s.Grant(t, user, kadm.OpRead, "topic", in.topic.Name)
	s.Grant(t, user, kadm.OpRead, "group", in.group)
	s.Grant(t, user, kadm.OpWrite, "topic", target)
	return in, target
}

func TestSecuredKafka(t *testing.T) {
	t.Parallel()
	s := newSecured(t)
	// Alone, since a token of five seconds can expire in the queue of a broker that is busy with the other logins.
	t.Run("sessions end", s.testSessionsEnd)
	for name, test := range map[string]func(*testing.T){
		"two clusters": s.testTwoClusters,
		"doctor":       s.testDoctor, "doctor on rights": s.testDoctorOnRights, "secrets": s.testSecrets,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(t)
		})
	}

	inline := func(pem string) string { return strings.ReplaceAll(strings.TrimSpace(pem), "\n", " \\\n  ") }
	file := func(path string) []string { return []string{"--command-config", path} }
	for name, c := range map[string]struct {
		listener string
		flags    []string
	}{
		"TLS":             {"TLS", []string{"--tls-ca", s.path("ca.pem")}},
		"mutual TLS, PEM": {"MTLS", []string{"--tls-ca", s.path("ca.pem"), "--tls-cert", s.path("client.pem"), "--tls-key", s.path("client.key")}},
		"mutual TLS, inline": {"MTLS", file(s.config(t, "security.protocol=SSL", "ssl.truststore.certificates="+inline(s.CA.PEM()),
			"ssl.keystore.certificate.chain="+inline(s.client.PEM()), "ssl.keystore.key="+inline(s.client.KeyPEM(t))))},
		"mutual TLS, JKS": {"MTLS", file(s.config(t, "security.protocol=SSL", "ssl.truststore.location=DIR/trust.jks", "ssl.truststore.password="+storePassword,
			"ssl.keystore.location=DIR/client.jks", "ssl.keystore.password="+storePassword, "ssl.key.password="+keyPassword))},
		"mutual TLS, PKCS12": {"MTLS", file(s.config(t, "security.protocol=SSL", "ssl.truststore.location=DIR/trust.p12", "ssl.truststore.password="+storePassword,
			"ssl.keystore.type=PKCS12", "ssl.keystore.location=DIR/client.p12", "ssl.keystore.password="+storePassword))},
		"PLAIN":         {"PLAIN", file(s.withPassword(t, "PLAIN", loginPassword))},
		"SCRAM-SHA-512": {"SCRAM", file(s.withPassword(t, "SCRAM-SHA-512", loginPassword))},
		"SCRAM-SHA-256, flags": {"SCRAM", []string{
			"--tls-ca", s.path("trust.jks"), "--sasl-mechanism", "scram-sha-256", "--sasl-user", kafkaUser, "--sasl-password-file", s.path("password"),
		}},
		"OAUTHBEARER": {"OAUTH", file(s.withToken(t, kafkaUser, clientSecret, "kafka"))},
		"OAUTHBEARER, Strimzi": {"OAUTH", file(s.config(t, "security.protocol=SASL_SSL", "sasl.mechanism=OAUTHBEARER", "ssl.truststore.location=DIR/ca.pem",
			"sasl.login.callback.handler.class=io.strimzi.kafka.oauth.client.JaasClientOauthLoginCallbackHandler", "compression.type=gzip",
			`sasl.jaas.config=org.apache.kafka.common.security.oauthbearer.OAuthBearerLoginModule required oauth.scope=kafka \`,
			fmt.Sprintf(`oauth.client.id=%q oauth.client.secret=%q oauth.token.endpoint.uri=%q;`, kafkaUser, clientSecret, s.Issuer.TokenURL)))},
		"OAUTHBEARER, librdkafka": {"OAUTH", file(s.config(t, "security.protocol=sasl_ssl", "sasl.mechanisms=OAUTHBEARER", "ssl.ca.location=DIR/ca.pem",
			"sasl.oauthbearer.method=oidc", "sasl.oauthbearer.client.id="+kafkaUser, "sasl.oauthbearer.client.secret="+clientSecret,
			"sasl.oauthbearer.scope=kafka", "sasl.oauthbearer.extensions=logicalCluster=a,pool=b", "sasl.oauthbearer.token.endpoint.url="+s.Issuer.TokenURL))},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			const backlog = 300
			in, target := s.allowed(t, kafkaUser, sqliteStore(t), backlog, orders.Spec{})
			if name == "mutual TLS, PEM" {
				in.env = append(in.env, "SPILLWAY_TLS_KEY_PASSWORD="+keyPassword)
			}
			addr := s.Listeners[c.listener]
			run := func(args ...string) *process { return in.run(0, append(args, c.flags...)...) }
			if found := run("doctor", "-b", addr, "-g", in.group, "--json").findings(); found.result("Read on group "+in.group) != "passed" {
				t.Errorf("doctor found %+v", found)
			}
			drained := run("drain", "-b", addr, "-g", in.group, "--json")
			drained.wantLedger(states{spillway.Pending: backlog})
			wantText(t, drained.text(), strings.Join(c.flags, " ")) // in the command that it suggests
			if lag := in.lag(); lag != 0 {
				t.Errorf("the lag is %d after the claim", lag)
			}
			run("replay", "--to", "kafka://"+addr+"/"+target, "--json").wantLedger(states{spillway.Delivered: backlog})
			if got := len(readTopic(t, s.KafkaServer, target)); got != backlog {
				t.Errorf("the target has %d records, want %d", got, backlog)
			}
		})
	}
}

// The broker cuts off a connection whose session has ended, so both clients must log in again, with a new token.
func (s *secured) testSessionsEnd(t *testing.T) {
	const user, backlog = "brief", 100
	s.Issuer.Register(user, clientSecret, 5*time.Second)
	in, target := s.allowed(t, user, sqliteStore(t), backlog, orders.Spec{})
	in.env = append(in.env, "SPILLWAY_COMMAND_CONFIG="+s.withToken(t, user, clientSecret, "kafka"))

	drain := in.start("drain", "-b", s.Listeners["OAUTH"], "-g", in.group, "--follow", "--json")
	// The broker shows a claim before the store has confirmed it.
	claimed := func(n int64) func() bool {
		return func() bool { return in.lag() == 0 && in.run(0, "status", "--json").ledger()[spillway.Pending] == n }
	}
	drain.until("the first claim", claimed(backlog))
	first := len(s.Issuer.Tokens(user))
	drain.until("two more tokens", func() bool { return len(s.Issuer.Tokens(user)) >= first+2 })
	must(t, in.topic.Produce(t.Context(), backlog, nil))
	drain.until("the second claim", claimed(2*backlog))
	drain.signal(syscall.SIGTERM)
	<-drain.ended
	if strings.Contains(drain.stderr.String(), "unavailable") {
		t.Errorf("the end of a session passed for an outage: %s", drain)
	}

	before := len(s.Issuer.Tokens(user))
	in.run(0, "replay", "--to", "kafka://"+s.Listeners["OAUTH"]+"/"+target, "--rate", "25", "--json").wantLedger(states{spillway.Delivered: 2 * backlog})
	if got, tokens := len(readTopic(t, s.KafkaServer, target)), len(s.Issuer.Tokens(user))-before; got != 2*backlog || tokens < 2 {
		t.Errorf("the target has %d records after %d tokens, want %d after two or more", got, tokens, 2*backlog)
	}
}

func (s *secured) testTwoClusters(t *testing.T) {
	in, target := s.allowed(t, kafkaUser, sqliteStore(t), 30, orders.Spec{})
	in.env = append(in.env, "SPILLWAY_COMMAND_CONFIG="+s.withPassword(t, "SCRAM-SHA-256", loginPassword))
	in.run(0, "drain", "-b", s.Listeners["SCRAM"], "-g", in.group)

	// The source's own file would do for this listener, but for its mechanism. It must not be tried.
	other := "kafka://" + s.Listeners["PLAIN"] + "/" + target
	wantText(t, in.run(1, "replay", "--to", other).text(), "expects TLS", "--to-command-config")
	in.run(0, "replay", "--to", other, "--to-command-config", s.withPassword(t, "PLAIN", loginPassword), "--limit", "10")

	open := testserver.Embedded(t)
	copies := open.Topic(t, 1, nil)
	in.run(0, "replay", "--to", "kafka://"+open.Addr+"/"+copies, "--dlq-topic", target, "--json").wantLedger(states{spillway.Delivered: 30})
	if a, b := len(readTopic(t, s.KafkaServer, target)), len(readTopic(t, open, copies)); a != 10 || b != 20 {
		t.Errorf("the two clusters have %d and %d records, want 10 and 20", a, b)
	}
}
