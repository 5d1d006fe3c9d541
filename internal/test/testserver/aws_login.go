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
	for _, name := range awsVariables() {
		t.Setenv(name, "") // This restores it afterwards.
		must(t, os.Unsetenv(name))
	}
	for name, value := range awsLogin(secret, t.TempDir(), FreePort(t)) {
		t.Setenv(name, value)
	}
}

// awsKey is the access key of every made-up login.
const awsKey = "test"

func awsLogin(secret, dir string, closedPort int) map[string]string {
	none := filepath.Join(dir, "none")
	return map[string]string{
		"AWS_ACCESS_KEY_ID": awsKey, "AWS_SECRET_ACCESS_KEY": secret, "AWS_EC2_METADATA_DISABLED": "true",
		"AWS_CONFIG_FILE": none, "AWS_SHARED_CREDENTIALS_FILE": none, "AWS_ENDPOINT_URL": "http://" + loopback(closedPort),
	}
}

// awsVariables returns the names of those that are set.
func awsVariables() (names []string) {
	for _, variable := range os.Environ() {
		if name, _, _ := strings.Cut(variable, "="); strings.HasPrefix(name, "AWS_") {
			names = append(names, name)
		}
	}
	return names
}
