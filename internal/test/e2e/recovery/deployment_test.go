//go:build unix

package recovery

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"strings"
	"sync"
	"testing"

	"github.com/samber/lo"
	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"github.com/spillway/spillway/internal/test/testserver"
)

// deployment runs the replicas of one configuration of the application, as an orchestrator does.
type deployment struct {
	t         *testing.T
	kafka     *testserver.KafkaServer
	name, dir string
	replicas  int
	// startCommand returns once the replicas are launched, and stopCommand once they have ended. Both can be repeated.
	startCommand, stopCommand string

	mu      sync.Mutex
	options testserver.OrderServiceOptions
	running []*testserver.OrderService
	all     []*testserver.OrderService
}

// newDeployment starts nothing. If options name no group, the group and topics come from the start command's environment.
func newDeployment(t *testing.T, name string, replicas int, options testserver.OrderServiceOptions) *deployment {
	d := &deployment{t: t, kafka: testserver.Kafka(t), name: name, dir: t.TempDir(), replicas: replicas, options: options}
	t.Cleanup(func() {
		for _, instance := range d.instances() {
			instance.Kill()
		}
	})
	d.startCommand = command(t, d.start)
	d.stopCommand = command(t, func(map[string]string) error { return d.stop() })
	return d
}

func (d *deployment) start(env map[string]string) error {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.options.Group == "" {
		d.options.Group = env[lo.Ternary(d.options.Librdkafka, "SPILLWAY_CATCHUP_GROUP", "SPRING_KAFKA_CONSUMER_GROUP_ID")]
		d.options.Topics = strings.Split(env["SPILLWAY_CATCHUP_TOPIC"], ",")
	}
	for len(d.running) < d.replicas {
		d.options.Instance = fmt.Sprintf("%s-%d", d.name, len(d.all)+1)
		instance, err := d.kafka.StartOrderService(d.t.Context(), d.options, d.dir)
		if err != nil {
			return err
		}
		d.running, d.all = append(d.running, instance), append(d.all, instance)
	}
	return nil
}

func (d *deployment) stop() error {
	d.mu.Lock()
	defer d.mu.Unlock()
	var stops errgroup.Group
	for _, instance := range d.running {
		stops.Go(instance.Stop)
	}
	d.running = nil
	return stops.Wait()
}

// killOne ends the oldest replica as kill -9 does. The next start replaces it.
func (d *deployment) killOne() {
	d.mu.Lock()
	defer d.mu.Unlock()
	require.NotEmpty(d.t, d.running, "no replica of %s is left to kill", d.name)
	d.running[0].Kill()
	d.running = d.running[1:]
}

// instances returns every process that it has started.
func (d *deployment) instances() []*testserver.OrderService {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.all
}

func (d *deployment) live() int {
	d.mu.Lock()
	defer d.mu.Unlock()
	return len(d.running)
}

func (d *deployment) crashed() error {
	d.mu.Lock()
	defer d.mu.Unlock()
	return errors.Join(lo.Map(d.running, func(s *testserver.OrderService, _ int) error { return s.Crashed() })...)
}

// askArgument makes the test binary call [ask], and run no test.
const askArgument = "ask"

// command returns a shell command that has this test call do with the command's environment. The application is
// then a child of the test, which can kill it and which it cannot outlive.
func command(t *testing.T, do func(env map[string]string) error) string {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		var env map[string]string
		err := json.NewDecoder(r.Body).Decode(&env)
		if err == nil {
			err = do(env)
		}
		if err != nil {
			http.Error(w, err.Error(), http.StatusInternalServerError)
		}
	}))
	t.Cleanup(server.Close)
	self, err := os.Executable()
	require.NoError(t, err)
	return fmt.Sprintf("'%s' %s %s", strings.ReplaceAll(self, "'", `'\''`), askArgument, server.URL)
}

// ask is the other end of [command].
func ask(url string) error {
	env, err := json.Marshal(lo.SliceToMap(os.Environ(), func(setting string) (string, string) {
		name, value, _ := strings.Cut(setting, "=")
		return name, value
	}))
	if err != nil {
		return err
	}
	response, err := http.Post(url, "application/json", bytes.NewReader(env))
	if err != nil {
		return err
	}
	defer response.Body.Close()
	reason, err := io.ReadAll(response.Body)
	if response.StatusCode != http.StatusOK {
		return errors.New(string(reason))
	}
	return err
}
