package testserver

import (
	"context"
	"fmt"
	"os/exec"
	"testing"
)

const elasticMQSettings = `node-address {protocol = http, host = "127.0.0.1", port = %d, context-path = ""}
rest-sqs {enabled = true, bind-hostname = "127.0.0.1", bind-port = %[1]d, sqs-limits = strict}
rest-stats.enabled = false
pekko.http.server.request-timeout = 2 minutes
`

// ElasticMQClasspath fetches the emulator's jars, once.
func ElasticMQClasspath(ctx context.Context) (string, error) {
	return FetchJars(ctx, "elasticmq", "org.elasticmq:elasticmq-server_2.13:1.7.1")
}

// ElasticMQ starts an emulator of Amazon SQS for this test alone, and returns its URL. It takes any credentials.
func ElasticMQ(t testing.TB) string {
	t.Helper()
	skipIfShort(t, "Java and Maven")
	java, err := newJVM(t.Context(), ElasticMQClasspath)
	must(t, err)
	port := FreePort(t)
	Program(t, "ElasticMQ", loopback(port), func(dir string) *exec.Cmd {
		WriteFiles(t, dir, map[string]string{"server.conf": fmt.Sprintf(elasticMQSettings, port), "log.xml": noLogs})
		cmd := java.with("-Dconfig.file=server.conf", "-Dlogback.configurationFile=log.xml", "-Djava.io.tmpdir="+dir).
			command(context.Background(), "warn", "org.elasticmq.server.Main")
		cmd.Dir = dir
		return cmd
	})
	return "http://" + loopback(port)
}
