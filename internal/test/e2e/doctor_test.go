//go:build unix

package e2e

import (
	"net/http"
	"net/http/httptest"
	"net/url"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kadm"

	"github.com/spillway/spillway/internal/demo/orders"
	"github.com/spillway/spillway/internal/test/testserver"
	"github.com/spillway/spillway/source"
)

type doctorChecks []source.Check

func (p *process) findings() doctorChecks {
	p.t.Helper()
	var found struct {
		OK            bool
		Broker, Store doctorChecks
	}
	if p.decode(&found); found.OK != (p.exit == 0) {
		p.t.Errorf("ok is %v at exit %d", found.OK, p.exit)
	}
	return slices.Concat(found.Broker, found.Store)
}

func (checks doctorChecks) result(name string) source.Result {
	if i := slices.IndexFunc(checks, func(c source.Check) bool { return c.Name == name }); i >= 0 {
		return checks[i].Result
	}
	return ""
}

// wantFailed fails unless just this check failed, and has the parts in its words.
func (checks doctorChecks) wantFailed(t *testing.T, name string, parts ...string) {
	t.Helper()
	failed := slices.DeleteFunc(slices.Clone(checks), func(c source.Check) bool { return c.Result != source.Failed })
	if len(failed) != 1 || failed[0].Name != name {
		t.Errorf("want only %q to fail, got %+v", name, failed)
		return
	}
	t.Logf("%+v", failed[0])
	wantText(t, failed[0].Detail+" "+failed[0].Fix+" "+failed[0].Command, parts...)
}

func (s *secured) testDoctor(t *testing.T) {
	web := httptest.NewServer(http.NotFoundHandler())
	defer web.Close()
	ca, file := "--tls-ca="+s.path("ca.pem"), func(path string) string { return "--command-config=" + path }
	_, port, _ := strings.Cut(s.Listeners["TLS"], ":")
	for _, c := range []struct{ addr, flag, check, words string }{
		{s.Listeners["SCRAM"], file(s.withPassword(t, "SCRAM-SHA-512", "wrong")), "Login", "Check the user and the password"},
		{s.Listeners["PLAIN"], file(s.withPassword(t, "PLAIN", "wrong")), "Login", "Invalid username or password"},
		{s.Listeners["SCRAM"], file(s.withPassword(t, "PLAIN", loginPassword)), "Login", "SCRAM-SHA-512"},
		{s.Listeners["TLS"], file(s.withPassword(t, "PLAIN", loginPassword)), "Login", "takes none"},
		{s.Listeners["OAUTH"], file(s.withToken(t, kafkaUser, "wrong", "kafka")), "Login", "invalid_client"},
		{s.Listeners["OAUTH"], file(s.withToken(t, kafkaUser, clientSecret, "billing")), "Login", "audience"},
		{s.Listeners["PLAIN"], ca, "Login", "expects a SASL login, with PLAIN"},
		{s.Listeners["TLS"], "--tls-ca=" + s.path("other-ca.pem"), "TLS", "unknown CA, CN=Kafka test CA"},
		{"localhost:" + port, ca, "TLS", "a name that is in the certificate"},
		{s.Listeners["TLS"], "--tls=false", "TLS", "expects TLS"},
		{s.Addr, ca, "TLS", "TLS port"},
		{s.Listeners["MTLS"], ca, "TLS", "client certificate"},
		{s.Listeners["HIDDEN"], "--tls=false", "Advertised broker " + s.Hidden, "advertised.listeners"},
		{s.Hidden, ca, "TCP", "no connection"},
		{web.Listener.Addr().String(), "--tls=false", "Kafka protocol", "an HTTP server answered"},
	} {
		sh := newShell(t)
		found := sh.run(1, "doctor", "-b", c.addr, "-g", "any", c.flag, "--json").findings()
		found.wantFailed(t, c.check, c.words)
		if got := found.result("Topics, group and rights"); got != source.Unchecked {
			t.Errorf("without a connection the rights are %q", got)
		}
		sh.wantEmpty()
	}
}

// Each right is needed: without it doctor names it, and so does the command that fails.
func (s *secured) testDoctorOnRights(t *testing.T) {
	st := sqliteStore(t)
	in := incidentOn(t, s.KafkaServer, st, 10, orders.Spec{})
	in.env = append(in.env, "SPILLWAY_BROKER="+s.Listeners["SCRAM"], "SPILLWAY_COMMAND_CONFIG="+s.withPassword(t, "SCRAM-SHA-256", loginPassword))
	examine := func(exit int, group string) doctorChecks {
		return in.run(exit, "doctor", "-g", group, "-t", in.topic.Name, "--json").findings()
	}
	if found := examine(1, in.group); found.result("Read on topic "+in.topic.Name) != source.Failed || found.result("Read on group "+in.group) != source.Failed {
		t.Errorf("with no right at all: %+v", found)
	}
	s.Grant(t, kafkaUser, kadm.OpDescribe, "topic", in.topic.Name)
	s.Grant(t, kafkaUser, kadm.OpDescribe, "group", in.group)
	t.Log(in.run(1, "doctor", "-g", in.group).text())
	wantText(t, in.run(1, "drain", "-g", in.group, "--copy-only", "--store", "other.db").text(), "lacks the Read right on topic")

	s.Grant(t, kafkaUser, kadm.OpRead, "topic", in.topic.Name)
	examine(1, in.group).wantFailed(t, "Read on group "+in.group,
		"kafka-acls.sh --bootstrap-server "+s.Listeners["SCRAM"]+" --command-config /", "--operation Read --group "+in.group)
	in.run(0, "drain", "-g", in.group, "--copy-only", "--store", "other.db")
	wantText(t, in.run(1, "drain", "-g", in.group, "--store", "other.db").text(), "lacks the Read right on group")

	s.Grant(t, kafkaUser, kadm.OpRead, "group", in.group)
	examine(0, in.group)
	mistyped := in.group + "s"
	s.Grant(t, kafkaUser, kadm.OpRead, "group", mistyped)
	examine(1, mistyped).wantFailed(t, "Group "+mistyped, "Did you mean "+in.group)

	groups, err := s.Admin(t).ListGroups(t.Context())
	must(t, err)
	_, created := groups[mistyped]
	if _, err := os.Stat(st.address); created || err == nil || in.lag() != 10 {
		t.Errorf("doctor changed something: group created %v, store's absence %v, lag %d", created, err, in.lag())
	}
}

func TestDoctorOnPostgres(t *testing.T) {
	t.Parallel()
	st, sh := postgresStore(t), newShell(t)
	db := st.open(t)
	address, err := url.Parse(st.address)
	must(t, err)
	role := "doctor_" + strings.TrimPrefix(address.Path, "/")
	exec := func(statement string) {
		t.Helper()
		_, err := db.Exec(strings.ReplaceAll(statement, "THE_ROLE", role))
		must(t, err)
	}
	examine := func(exit int, password string) doctorChecks {
		address.User = url.UserPassword(role, password)
		return sh.run(exit, "doctor", "--store", address.String(), "--json").findings()
	}
	exec("CREATE ROLE THE_ROLE LOGIN PASSWORD 'right'; REVOKE CREATE ON SCHEMA public FROM PUBLIC; ALTER ROLE THE_ROLE SET synchronous_commit = off")
	examine(1, "wrong").wantFailed(t, "Access", "Check the user and the password")
	examine(1, "right").wantFailed(t, "Rights", "CREATE SCHEMA")

	exec("GRANT CREATE ON SCHEMA public TO THE_ROLE")
	if found := examine(0, "right"); found.result("fsync") != source.Passed || found.result("Connection") != source.Unchecked {
		t.Errorf("got %+v", found)
	}
	var tables int
	if must(t, db.QueryRow("SELECT count(*) FROM pg_tables WHERE schemaname = 'public'").Scan(&tables)); tables != 0 {
		t.Errorf("doctor created %d tables", tables)
	}

	// A store that another role made, whose spill tells doctor the broker and the group.
	in := incidentOn(t, testserver.Embedded(t), st, 5, orders.Spec{})
	in.run(0, in.drain()...)
	examine(1, "right").wantFailed(t, "Access", "permission denied", "grant this role")
	exec("GRANT SELECT ON ALL TABLES IN SCHEMA public TO THE_ROLE")
	examine(1, "right").wantFailed(t, "Rights", "GRANT SELECT, INSERT, UPDATE, DELETE ON spillway_")
	exec("GRANT ALL ON ALL TABLES IN SCHEMA public TO THE_ROLE; ALTER ROLE THE_ROLE SET default_transaction_read_only = on")
	found := examine(1, "right")
	if found.wantFailed(t, "Writable", "primary"); found.result("TCP") != source.Passed {
		t.Errorf("the spill's broker was not checked: %+v", found)
	}
}

func TestDoctorOnPostgresWithoutFsync(t *testing.T) {
	t.Parallel()
	server := testserver.NewPostgres(t)
	_, err := store{driver: "pgx", dsn: server.URL}.open(t).Exec("ALTER SYSTEM SET fsync = off")
	must(t, err)
	server.Restart(t)
	newShell(t).run(1, "doctor", "--store", server.URL, "--json").findings().wantFailed(t, "fsync", "lose records")
}
