package testserver

import (
	"bytes"
	"cmp"
	"context"
	"crypto/sha256"
	_ "embed"
	"fmt"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
)

var (
	//go:embed java/OrderService.java
	springSource string
	//go:embed python/order_service.py
	librdkafkaSource string
)

// OrderTable is a database to which instances of an [OrderService] write what they have handled.
type OrderTable struct{ url string }

// OrderRow is one handling of a record.
type OrderRow struct {
	Order    string
	Event    int
	Instance string
	// Topic, Partition and Offset are where the instance read it.
	Topic     string
	Partition int32
	Offset    int64
	// At is when the work on it ended.
	At time.Time
}

// NewOrderTable returns an empty table on the shared PostgreSQL.
func NewOrderTable(t testing.TB) OrderTable {
	t.Helper()
	table := OrderTable{Postgres(t)}
	// Unlogged, so that a busy disk does not add to the time that a record takes.
	must(t, Execute(t.Context(), table.url, `CREATE UNLOGGED TABLE handled (id bigserial, order_id text, event int, instance text,
		topic text, kafka_partition int, kafka_offset bigint, at timestamptz DEFAULT clock_timestamp())`))
	return table
}

// Rows returns the table in the order in which it was written.
func (o OrderTable) Rows(t testing.TB) []OrderRow {
	t.Helper()
	conn, err := pgx.Connect(t.Context(), o.url)
	must(t, err)
	defer conn.Close(t.Context())
	result, err := conn.Query(t.Context(), "SELECT order_id, event, instance, topic, kafka_partition, kafka_offset, at FROM handled ORDER BY id")
	must(t, err)
	rows, err := pgx.CollectRows(result, pgx.RowToStructByPos[OrderRow])
	must(t, err)
	return rows
}

// OrderServiceOptions is the configuration of an [OrderService]. What it does not set has the client's default, so
// a group without offsets starts at the end.
type OrderServiceOptions struct {
	Table OrderTable
	// Instance is the name that it writes to the table.
	Instance string
	Group    string
	Topics   []string
	// Consumers is how many members of the group it runs. The default is 1.
	Consumers int
	// PerRecord is how long a record takes to handle. The default is 200 ms.
	PerRecord time.Duration
	// Librdkafka runs the Python application in the place of the Spring Boot one.
	Librdkafka bool
	// Spring holds more properties of Spring Boot, each as name=value. With
	// orders.retry=true, a record that fails is tried again for ever.
	Spring []string
}

// OrderService is one process of an application that has a Kafka listener and no endpoint. A record's key is
// an order and its value is the number of an event. Any other value makes the listener fail.
type OrderService struct {
	cmd     *exec.Cmd
	process *process
	started time.Time
}

// StartOrderService starts an instance, and does not wait for it. The caller kills it.
func (k *KafkaServer) StartOrderService(ctx context.Context, opts OrderServiceOptions, logDir string) (*OrderService, error) {
	command := k.springCommand
	if opts.Librdkafka {
		command = k.librdkafkaCommand
	}
	cmd, err := command(ctx, opts)
	if err != nil {
		return nil, err
	}
	cmd.Env = append(cmd.Env, "ORDERS_INSTANCE="+opts.Instance, "ORDERS_TOPICS="+strings.Join(opts.Topics, ","),
		fmt.Sprint("ORDERS_MILLIS=", cmp.Or(opts.PerRecord, 200*time.Millisecond).Milliseconds()))
	s := &OrderService{cmd: cmd, started: time.Now()}
	s.process = &process{command: func() *exec.Cmd { return cmd }, log: filepath.Join(logDir, opts.Instance+".log"), fatal: syscall.SIGKILL}
	return s, s.process.start(ctx)
}

func (k *KafkaServer) springCommand(ctx context.Context, opts OrderServiceOptions) (*exec.Cmd, error) {
	java, err := springJVM(ctx)
	if err != nil {
		return nil, err
	}
	database, err := url.Parse(opts.Table.url)
	if err != nil {
		return nil, err
	}
	java = java.with("-Xms64m", "-Xmx256m", "-Dspring.main.banner-mode=off", "-Dlogging.level.root=warn")
	for _, property := range opts.Spring {
		java = java.with("-D" + property)
	}
	cmd := java.command(context.Background(), "warn", "orders.OrderService")
	cmd.Env = append(os.Environ(),
		"SPRING_KAFKA_BOOTSTRAP_SERVERS="+strings.Join(k.Addrs, ","),
		"SPRING_KAFKA_CONSUMER_GROUP_ID="+opts.Group,
		fmt.Sprint("SPRING_KAFKA_LISTENER_CONCURRENCY=", max(opts.Consumers, 1)),
		"SPRING_DATASOURCE_URL=jdbc:postgresql://"+database.Host+database.RequestURI(),
		"SPRING_DATASOURCE_USERNAME="+postgresUser,
		"SPRING_DATASOURCE_PASSWORD="+postgresPassword,
	)
	return cmd, nil
}

func (k *KafkaServer) librdkafkaCommand(ctx context.Context, opts OrderServiceOptions) (*exec.Cmd, error) {
	packages, err := PythonPackages(ctx)
	if err != nil {
		return nil, err
	}
	cmd := exec.Command("python3", "-c", librdkafkaSource)
	cmd.Env = append(os.Environ(), "PYTHONPATH="+packages, "DATABASE_URL="+opts.Table.url,
		"KAFKA_BROKERS="+strings.Join(k.Addrs, ","), "KAFKA_GROUP="+opts.Group, fmt.Sprint("ORDERS_CONSUMERS=", max(opts.Consumers, 1)))
	return cmd, nil
}

// StartUp returns when the process was launched, and when it had started its consumers, which then have yet to
// join their group. The second time is zero until then.
func (s *OrderService) StartUp() (launched, ready time.Time) {
	log, _ := os.ReadFile(s.process.log) // Without a log it is not ready.
	_, after, _ := bytes.Cut(log, []byte("Started at "))
	var millis int64
	if _, err := fmt.Fscan(bytes.NewReader(after), &millis); err == nil {
		ready = time.UnixMilli(millis)
	}
	return s.started, ready
}

// Stop sends SIGTERM, and waits until the process has ended.
func (s *OrderService) Stop() error {
	if err := s.Crashed(); err != nil {
		return err
	}
	_ = s.cmd.Process.Signal(syscall.SIGTERM) // It fails only if the process has ended.
	select {
	case <-s.process.exited:
		return s.process.kill()
	case <-time.After(waitLimit):
		return fmt.Errorf("the order service does not stop\n%s", s.process.logTail())
	}
}

// Kill ends the process as kill -9 does. Its consumers stay members until their sessions end.
func (s *OrderService) Kill() { _ = s.process.kill() }

// Crashed returns an error if the process has ended without Stop or Kill.
func (s *OrderService) Crashed() error {
	if err := s.process.crashed(); err != nil {
		return fmt.Errorf("the order service: %w\n%s", err, s.process.logTail())
	}
	return nil
}

// SpringClasspath returns the class path of the Spring Boot application, which it fetches and compiles once.
func SpringClasspath(ctx context.Context) (string, error) {
	java, err := springJVM(ctx)
	return java.classpath, err
}

func springJVM(ctx context.Context) (jvm, error) {
	java, err := newJVM(ctx, func(ctx context.Context) (string, error) {
		return FetchJars(ctx, "spring-boot",
			"org.springframework.boot:spring-boot-starter-kafka:4.2.0",
			"org.springframework.boot:spring-boot-starter-jdbc:4.2.0",
			"org.postgresql:postgresql:42.7.15",
		)
	})
	if err != nil {
		return java, err
	}
	return java.compile(ctx, "OrderService", springSource)
}

// PythonPackages returns a folder in the cache that holds librdkafka's Python client and a PostgreSQL driver. pip
// fetches them once for each version of Python, and builds nothing.
func PythonPackages(ctx context.Context) (string, error) {
	packages := []string{"confluent-kafka==2.16.1", "psycopg[binary]==3.3.9"}
	version, err := run(exec.CommandContext(ctx, "python3", "--version"))
	if err != nil {
		return "", fmt.Errorf("%w; install Python 3 with: make setup", err)
	}
	return cached(fmt.Sprintf("python-%.6x", sha256.Sum256(fmt.Append(nil, version, packages))), func(work string) error {
		args := []string{"-m", "pip", "install", "--quiet", "--disable-pip-version-check", "--only-binary=:all:", "--target", filepath.Join(work, "out")}
		if _, err := run(exec.CommandContext(ctx, "python3", append(args, packages...)...)); err != nil {
			return fmt.Errorf("fetch confluent-kafka and psycopg (install Python 3.10 or later and pip with: make setup): %w", err)
		}
		return nil
	})
}
