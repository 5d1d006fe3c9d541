package testserver

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"testing"
)

const elasticMQArtifact = "org.elasticmq:elasticmq-server_2.13:1.7.1"

const elasticMQSettings = `node-address {protocol = http, host = "127.0.0.1", port = %d, context-path = ""}
rest-sqs {enabled = true, bind-hostname = "127.0.0.1", bind-port = %[1]d, sqs-limits = strict}
rest-stats.enabled = false
pekko.http.server.request-timeout = 2 minutes
`

// ElasticMQClasspath fetches the emulator's jars, once.
func ElasticMQClasspath(ctx context.Context) (string, error) {
	return fetchJars(ctx, "elasticmq", []string{elasticMQArtifact})
}

// ElasticMQ starts an emulator of Amazon SQS for this test alone, and returns its URL. It takes any credentials.
func ElasticMQ(t testing.TB) string {
	t.Helper()
	jars := Jars(t, "elasticmq", elasticMQArtifact)
	java, err := findJVM()
	must(t, err)
	java.classpath = jars
	port := FreePort(t)
	Program(t, "ElasticMQ", loopback(port), func(dir string) *exec.Cmd {
		must(t, os.WriteFile(filepath.Join(dir, "server.conf"), fmt.Appendf(nil, elasticMQSettings, port), 0o600))
		must(t, os.WriteFile(filepath.Join(dir, "log.xml"), []byte(`<configuration><root level="OFF"/></configuration>`), 0o600))
		cmd := java.command(context.Background(), "warn", "org.elasticmq.server.Main")
		cmd.Args = slices.Insert(cmd.Args, slices.Index(cmd.Args, "-cp"), "-Dconfig.file=server.conf", "-Dlogback.configurationFile=log.xml", "-Djava.io.tmpdir="+dir)
		cmd.Dir = dir
		return cmd
	})
	return "http://" + loopback(port)
}
