package testserver

import (
	"context"
	"fmt"
	"io"
	"net/netip"
	"os"
	"strconv"
	"strings"
	"sync"
	"time"

	docker "github.com/moby/moby/api/types/container"
	"github.com/moby/moby/api/types/network"
	"github.com/testcontainers/testcontainers-go"
)

const postgresImage = "postgres:17-alpine"

// inContainers reports whether the shared servers run in containers.
var inContainers = sync.OnceValues(func() (bool, error) {
	return chooseContainers(os.Getenv("TEST_SERVERS"), findEngine)
})

func chooseContainers(mode string, findEngine func() error) (bool, error) {
	switch mode {
	case "":
		return findEngine() == nil, nil
	case "local":
		return false, nil
	case "docker":
		if err := findEngine(); err != nil {
			return false, fmt.Errorf("TEST_SERVERS is docker: %w; start Docker on this machine, or unset it", err)
		}
		return true, nil
	}
	return false, fmt.Errorf("TEST_SERVERS is %q; set it to docker or local, or unset it", mode)
}

// findEngine succeeds if a Docker engine answers whose ports appear on this
// machine's loopback. Those of a remote engine, or of the host of the container
// that runs the tests, do not.
func findEngine() (err error) {
	defer func() {
		if cause := recover(); cause != nil { // testcontainers panics at some faults of Docker's set-up.
			err = fmt.Errorf("find a Docker engine: %v", cause)
		}
	}()
	provider, err := testcontainers.NewDockerProvider()
	if err != nil {
		return err
	}
	defer provider.Close()
	ctx, cancel := context.WithTimeout(context.Background(), waitLimit)
	defer cancel()
	if err := provider.Health(ctx); err != nil {
		return err
	}
	host, err := provider.DaemonHost(ctx)
	if err == nil && host != "localhost" && host != "127.0.0.1" {
		err = fmt.Errorf("the engine's ports are on %s, not on loopback", host)
	}
	return err
}

// kafkaContainer describes a layout's only node. Its port is the same inside
// and outside, so the address that it advertises is right for both.
func kafkaContainer(layout kafkaLayout) testcontainers.ContainerRequest {
	const config = "/tmp/server.properties"
	n := layout.nodes[0]
	request := publish("apache/kafka:"+layout.Version, n.port, n.port)
	request.Files = []testcontainers.ContainerFile{{
		Reader:            strings.NewReader(layout.properties(n, "0.0.0.0", "/tmp/kafka-data")),
		ContainerFilePath: config,
		FileMode:          0o644,
	}}
	request.Env = map[string]string{"KAFKA_HEAP_OPTS": jvmHeap, "KAFKA_JVM_PERFORMANCE_OPTS": jvmQuickStart}
	request.Entrypoint = []string{"/bin/sh", "-c"}
	request.Cmd = []string{fmt.Sprintf("/opt/kafka/bin/kafka-storage.sh format --ignore-formatted -t %s -c %s && "+
		"exec /opt/kafka/bin/kafka-server-start.sh %[2]s", kafkaClusterID, config)}
	return request
}

// postgresContainer describes a PostgreSQL like the local one. While the image
// sets up its data it listens on no TCP port, so the first answer means ready.
func postgresContainer(port int) testcontainers.ContainerRequest {
	request := publish(postgresImage, 5432, port)
	request.Env = map[string]string{
		"POSTGRES_USER":        postgresUser,
		"POSTGRES_PASSWORD":    postgresPassword,
		"POSTGRES_INITDB_ARGS": postgresInitFlags,
	}
	request.Cmd = []string{"postgres", "-c", postgresConnections}
	return request
}

// publish puts a container's port on a fixed loopback port, which a restart keeps.
func publish(image string, inside, outside int) testcontainers.ContainerRequest {
	port := strconv.Itoa(inside) + "/tcp"
	return testcontainers.ContainerRequest{
		Image:        image,
		ExposedPorts: []string{port},
		HostConfigModifier: func(host *docker.HostConfig) {
			host.PortBindings = network.PortMap{network.MustParsePort(port): {
				{HostIP: netip.MustParseAddr("127.0.0.1"), HostPort: strconv.Itoa(outside)},
			}}
		},
	}
}

// container is a node that Docker runs. If this program dies, the reaper of
// testcontainers removes it.
type container struct {
	request testcontainers.ContainerRequest

	mu      sync.Mutex
	created testcontainers.Container // nil before the first start
	started bool
}

func (c *container) start(ctx context.Context) (err error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	switch {
	case c.started:
	case c.created == nil:
		c.created, err = testcontainers.GenericContainer(ctx,
			testcontainers.GenericContainerRequest{ContainerRequest: c.request, Started: true})
	default:
		err = c.created.Start(ctx)
	}
	if err != nil {
		return fmt.Errorf("run %s: %w; TEST_SERVERS=local uses no containers", c.request.Image, err)
	}
	c.started = true
	return nil
}

func (c *container) kill() error {
	c.mu.Lock()
	defer c.mu.Unlock()
	if !c.started {
		return nil
	}
	c.started = false
	var noGrace time.Duration
	return c.created.Stop(context.Background(), &noGrace)
}

func (c *container) remove() error {
	c.mu.Lock()
	defer c.mu.Unlock()
	created := c.created
	c.created, c.started = nil, false
	return testcontainers.TerminateContainer(created, testcontainers.StopTimeout(0))
}

func (c *container) crashed() error {
	c.mu.Lock()
	defer c.mu.Unlock()
	if !c.started {
		return nil
	}
	state, err := c.created.State(context.Background())
	if err == nil && !state.Running {
		err = fmt.Errorf("%s ended with exit status %d", c.request.Image, state.ExitCode)
	}
	return err
}

func (c *container) logTail() string {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.created == nil {
		return ""
	}
	logs, err := c.created.Logs(context.Background())
	if err != nil {
		return err.Error()
	}
	defer logs.Close()
	log, _ := io.ReadAll(logs) // A part of the log still helps.
	return tail(log)
}
