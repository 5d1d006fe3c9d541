package cli

import (
	"bytes"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/spillway/spillway/internal/broker"
	"github.com/spillway/spillway/internal/store"
	"github.com/spillway/spillway/internal/test/storetest"
)

func TestSecuritySettingsAreRefusedRatherThanIgnored(t *testing.T) {
	t.Setenv(broker.PasswordVariable, "secret")
	st := storetest.SQLite(t).Open(t)
	storetest.Pending(t, st, "shop", storetest.Orders(0, 0, 1)...)
	file := func(content string) string {
		path := filepath.Join(t.TempDir(), "client.properties")
		if err := os.WriteFile(path, []byte(content), 0o600); err != nil {
			t.Fatal(err)
		}
		return path
	}
	login := file("security.protocol=SASL_SSL\nsasl.mechanism=PLAIN\nsasl.username=u\nsasl.password=p\n")
	for want, args := range map[string][]string{
		"unencrypted":      {"lag", "-b", "127.0.0.1:1", "--sasl-mechanism", "PLAIN", "--sasl-user", "u", "--command-config", file("consumer.security.protocol=SASL_SSL\n")},
		"would be ignored": {"replay", "--store", st.Location(), "--to", "file:" + file(""), "--to-command-config", login},
		"Kafka's alone":    {"replay", "--store", st.Location(), "--to", "redis://127.0.0.1:1/0/orders", "--to-command-config", login},
		"more than once":   {"status", "--store", "mysql://u@127.0.0.1:1/db?ssl-mode=PREFERRED&ssl-mode=VERIFY_IDENTITY"},
	} {
		var out bytes.Buffer
		if code := run(t.Context(), args, nil, &out, &out); code == exitDone || !strings.Contains(out.String(), want) {
			t.Errorf("%v: exit %d, want a refusal with %q: %s", args, code, want, &out)
		}
	}
}

func TestOneBrokersLoginGoesToNoOther(t *testing.T) {
	st := store.Of(storetest.SQLite(t).Open(t))
	var other *store.Spill
	for _, address := range []string{"127.0.0.1:1", "127.0.0.1:2"} {
		var err error
		if other, err = st.Create(t.Context(), address, "group", address); err != nil {
			t.Fatal(err)
		}
	}
	for _, s := range []*settings{{broker: "kafka://127.0.0.1:1"}, {security: broker.Security{User: "u"}}} {
		if _, err := (&opener{settings: s}).sourceOpener()(t.Context(), other); err == nil || !strings.Contains(err.Error(), "may be another's") {
			t.Errorf("got %v, want a refusal", err)
		}
	}
}
