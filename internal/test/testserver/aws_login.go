package testserver

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
)

// AWSLogin gives this test, and the programs that it starts, a made-up key with this secret in the place of
// all the machine's AWS settings. A client without an endpoint of its own finds only a closed loopback port.
func AWSLogin(t testing.TB, secret string) {
	t.Helper()
	for _, variable := range os.Environ() {
		if name, _, _ := strings.Cut(variable, "="); strings.HasPrefix(name, "AWS_") {
			t.Setenv(name, "") // This restores it afterwards.
			must(t, os.Unsetenv(name))
		}
	}
	none := filepath.Join(t.TempDir(), "none")
	for name, value := range map[string]string{
		"AWS_ACCESS_KEY_ID": "test", "AWS_SECRET_ACCESS_KEY": secret, "AWS_EC2_METADATA_DISABLED": "true",
		"AWS_CONFIG_FILE": none, "AWS_SHARED_CREDENTIALS_FILE": none, "AWS_ENDPOINT_URL": "http://" + loopback(FreePort(t)),
	} {
		t.Setenv(name, value)
	}
}
