package testserver

import (
	"errors"
	"fmt"
	"io"
	"strings"
	"testing"

	docker "github.com/moby/moby/api/types/container"
	"github.com/testcontainers/testcontainers-go"
)

func TestChoiceOfContainers(t *testing.T) {
	answers := func() error { return nil }
	silent := func() error { return errors.New("no engine") }
	for _, c := range []struct {
		mode   string
		engine func() error
		want   string
	}{
		{"", answers, "true <nil>"},
		{"", silent, "false <nil>"},
		{"local", nil, "false <nil>"},
		{"docker", answers, "true <nil>"},
		{"docker", silent, "false TEST_SERVERS is docker: no engine"},
		{"dokcer", nil, `false TEST_SERVERS is "dokcer"`},
	} {
		if got := fmt.Sprint(chooseContainers(c.mode, c.engine)); !strings.HasPrefix(got, c.want) {
			t.Errorf("mode %q: got %s, want %s", c.mode, got, c.want)
		}
	}
}

func TestContainersPublishOnlyOnLoopback(t *testing.T) {
	layout, err := layOutKafka(KafkaOptions{})
	must(t, err)
	kafka, port := kafkaContainer(layout), layout.nodes[0].port
	for _, request := range []testcontainers.ContainerRequest{kafka, postgresContainer(port)} {
		must(t, request.Validate())
		var host docker.HostConfig
		request.HostConfigModifier(&host)
		// testcontainers publishes an exposed port that has no binding on every interface.
		want := fmt.Sprintf("map[%s:[{127.0.0.1 %d}]]", strings.Join(request.ExposedPorts, " "), port)
		if got := fmt.Sprint(host.PortBindings); got != want {
			t.Errorf("%s publishes %s, want %s", request.Image, got, want)
		}
	}
	properties, err := io.ReadAll(kafka.Files[0].Reader)
	must(t, err)
	if want := "advertised.listeners=PLAINTEXT://" + loopback(port) + "\n"; !strings.Contains(string(properties), want) {
		t.Errorf("want %q in:\n%s", want, properties)
	}
}
