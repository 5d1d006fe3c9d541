//go:build unix

package e2e

import (
	"encoding/base64"
	"encoding/hex"
	"fmt"
	"io/fs"
	"net/http"
	"net/http/httptest"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/spillway/spillway/internal/demo/orders"
)

// testSecrets gives secrets in every way there is, right, wrong and malformed, and looks for them in all that comes out.
func (s *secured) testSecrets(t *testing.T) {
	st := postgresStore(t)
	db := st.open(t)
	address, err := url.Parse(st.address)
	must(t, err)
	role := "secret_" + strings.TrimPrefix(address.Path, "/")
	_, err = db.Exec(fmt.Sprintf("CREATE ROLE %s LOGIN PASSWORD 'db-%s'; GRANT ALL ON SCHEMA public TO %[1]s", role, secretMark))
	must(t, err)
	address.User = url.UserPassword(role, "db-"+secretMark)
	in, target := s.allowed(t, kafkaUser, store{address: address.String()}, 12, orders.Spec{})

	// This server repeats all that it was sent in its answer, which becomes a dead letter's error.
	web := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		_, password, _ := r.BasicAuth()
		http.Error(w, fmt.Sprint(r.URL.RawQuery, " ", password, " ", r.Header.Get("Authorization"), " ", r.Header.Get("X-Api-Key")), http.StatusBadRequest)
	}))
	defer web.Close()
	host := web.Listener.Addr().String()
	secrets := []string{secretMark, hex.EncodeToString([]byte(secretMark))}
	for _, password := range []string{"web-" + secretMark, "registry-" + secretMark} {
		secrets = append(secrets, base64.RawStdEncoding.EncodeToString([]byte("user:"+password)))
	}
	search := func(where, content string) {
		t.Helper()
		for _, secret := range slices.Concat(secrets, s.Issuer.Tokens(kafkaUser)) {
			if i := strings.Index(strings.ToLower(content), strings.ToLower(secret)); i >= 0 {
				t.Errorf("a secret is in %s: %q", where, content[max(0, i-150):min(len(content), i+50)])
			}
		}
	}
	run := func(exit int, args ...string) {
		t.Helper()
		search("the output of "+strings.Join(args, " "), in.run(exit, args...).text())
	}
	both := func(exit int, args ...string) {
		t.Helper()
		run(exit, args...)
		run(exit, append(args, "--json")...)
	}

	scram, wrong := s.withPassword(t, "SCRAM-SHA-512", loginPassword), "wrong-"+secretMark
	keystore := func(name, storePassword, keyPassword string) string {
		return s.config(t, "security.protocol=SSL", "ssl.ca.location=DIR/ca.pem", "ssl.keystore.location=DIR/"+name, "ssl.keystore.password="+storePassword, "ssl.key.password="+keyPassword)
	}
	for _, c := range []struct {
		exit           int
		listener, file string
	}{
		{0, "OAUTH", s.withToken(t, kafkaUser, clientSecret, "kafka")},
		{0, "MTLS", keystore("client.jks", storePassword, keyPassword)},
		{1, "PLAIN", s.withPassword(t, "PLAIN", wrong)},
		{1, "SCRAM", s.withPassword(t, "SCRAM-SHA-256", wrong)},
		{1, "OAUTH", s.withToken(t, kafkaUser, wrong, "kafka")},
		{1, "OAUTH", s.withToken(t, kafkaUser, clientSecret, "billing")},
		{2, "PLAIN", s.withPassword(t, "PLAIN", `a"`+wrong)},
		{2, "MTLS", keystore("client.jks", wrong, keyPassword)},
		{2, "MTLS", keystore("client.jks", storePassword, wrong)},
		{2, "MTLS", keystore("client.p12", wrong, wrong)},
	} {
		flags := []string{"-b", s.Listeners[c.listener], "-g", in.group, "--command-config", c.file}
		run(c.exit, append([]string{"doctor"}, flags...)...)
		run(c.exit, append([]string{"drain", "--copy-only", "--json", "--store", c.listener + ".db"}, flags...)...)
	}
	both(2, "doctor", "-b", "user:"+wrong+"@"+s.Addr)
	both(2, "doctor", "-b", "ssl://user:"+wrong+"@"+s.Addr)
	both(2, "doctor", "-b", s.Addr, "--sasl-mechanism", "PLAIN", "--sasl-user", "u", "--sasl-password-file", wrong)
	both(2, "doctor", "-b", s.Addr, "--sasl-password="+wrong)
	both(2, "status", "--config", scram)
	for _, password := range []string{wrong, "a%zz" + wrong, "a/" + wrong, "a#" + wrong} {
		both(1, "doctor", "--store", "postgres://"+role+":"+password+"@"+address.Host+address.Path)
	}
	both(2, "status", "--store", "host=127.0.0.1 password="+wrong)

	to := "http://user:web-" + secretMark + "@" + host + "/orders?token=query-" + secretMark
	settings := filepath.Join(t.TempDir(), "spillway.yaml")
	must(t, os.WriteFile(settings, fmt.Appendf(nil, "command-config: %s\nreplay:\n  header: ['X-Api-Key: header-%s']\n", scram, secretMark), 0o600))
	in.env = append(in.env, "SPILLWAY_CONFIG="+settings, "SPILLWAY_SASL_PASSWORD="+loginPassword)
	for _, where := range []string{address.String(), "file.db"} {
		in.env = append(in.env, "SPILLWAY_STORE="+where)
		run(0, "drain", "-b", s.Listeners["SCRAM"], "-t", in.topic.Name, "--from", "earliest", "--max-records", "12", "--store", where)
		both(2, "replay", "--to", "http://user:a%zz"+wrong+"@"+host)
		both(2, "replay", "--to", "kafka://user:"+wrong+"@"+s.Addr+"/"+target)
		both(2, "replay", "--to", "kafka://user:a/"+wrong+"@"+s.Addr+"/"+target)
		both(2, "replay", "--to", to, "--header", "Bearer "+wrong)
		both(2, "replay", "--to", to, "--schema-registry", "http://user:a%zz"+wrong+"@"+host)
		both(0, "replay", "--to", to, "--dry-run")
		both(3, "replay", "--to", to, "--dlq-topic", target, "--schema-registry", "http://user:registry-"+secretMark+"@"+host)
		for _, command := range [][]string{{"status"}, {"doctor"}, {"audit"}, {"dlq", "list"}, {"dlq", "summary"}} {
			both(0, command...)
		}
		run(0, "dlq", "export")
		run(0, "report", "--out", "-")
		run(0, "report", "--force")
	}

	letters := readTopic(t, s.KafkaServer, target)
	if len(letters) == 0 {
		t.Error("no dead letter was published, so there is none to search")
	}
	for _, r := range letters {
		search("the dead-letter topic", fmt.Sprintf("%s", r.Headers))
	}
	must(t, filepath.WalkDir(in.dir, func(path string, d fs.DirEntry, err error) error {
		if err != nil || d.IsDir() {
			return err
		}
		content, err := os.ReadFile(path)
		search(d.Name(), string(content))
		return err
	}))
	var tables, all string
	must(t, db.QueryRow(`SELECT string_agg(format('SELECT t::text FROM %I t', tablename), ' UNION ALL ') FROM pg_tables WHERE schemaname = 'public'`).Scan(&tables))
	must(t, db.QueryRow(`SELECT string_agg(t, ' ') FROM (`+tables+`) AS everything (t)`).Scan(&all))
	wantText(t, all, "spillway drain", "--store") // The audit trail is among what is searched.
	search("PostgreSQL", all)
}
