package main

import (
	"context"
	"embed"
	"errors"
	"fmt"
	"hash/crc32"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/spillway/spillway/internal/test/testserver"
)

const (
	benthosVersion  = "v4.27.0"
	debeziumVersion = "3.2.0.Final"
	parallelVersion = "0.5.3.3"
	// The collector with the best throughput, and a heap that never has to grow.
	peerJVM = "-Xms1g -Xmx1g -XX:+UseParallelGC -Djava.net.preferIPv4Stack=true -Dorg.slf4j.simpleLogger.defaultLogLevel=warn"
)

// peerTable is the store's table, but for the timestamp, which Kafka Connect is spared.
const peerTable = `CREATE TABLE peer_staged (record_offset bigint NOT NULL, record_time bigint, part integer NOT NULL,
	record_key bytea, record_value bytea, headers text, native_id text, PRIMARY KEY (part, record_offset))`

//go:embed peers
var peerFiles embed.FS

// peer is the command that runs one, or why there is none.
type peer struct {
	command []string
	err     error
}

func (b *bench) fetchPeer(ctx context.Context, name string) error {
	if _, tried := b.peers[name]; !tried && name != "" {
		note("preparing %s", name)
		command, err := b.buildPeer(ctx, name)
		b.peers[name] = peer{command, err}
	}
	return b.peers[name].err
}

func (b *bench) buildPeer(ctx context.Context, name string) ([]string, error) {
	if name == "benthos" {
		return b.buildBenthos(ctx)
	}
	jars, err := testserver.FetchJars(ctx, strings.ToLower(name), map[string][]string{
		"connect":  {"io.debezium:debezium-connector-jdbc:" + debeziumVersion},
		"Playbook": {"org.postgresql:postgresql:42.7.13"},
		"Parallel": {"io.confluent.parallelconsumer:parallel-consumer-core:" + parallelVersion},
	}[name]...)
	if err != nil {
		return nil, err
	}
	if name != "Parallel" { // That one brings the Kafka client that it was made for.
		kafka, err := testserver.KafkaClasspath(ctx, kafkaVersion)
		if err != nil {
			return nil, err
		}
		jars = kafka + ":" + jars
	}
	java := append(strings.Fields("java "+peerJVM), "-cp", b.path("classes")+":"+jars)
	if name == "connect" {
		return append(java, "org.apache.kafka.connect.cli.ConnectStandalone", "worker.properties", "sink.properties"), nil
	}
	if err := b.unpack(name+".java", name+".java", nil); err != nil {
		return nil, err
	}
	return append(java, name), tool(ctx, b.dir, "javac", "-J-XX:TieredStopAtLevel=1", "-proc:none", "-cp", jars, "-d", "classes", name+".java")
}

// buildBenthos builds only the components that are needed, in a module of its own.
func (b *bench) buildBenthos(ctx context.Context) ([]string, error) {
	source, err := peerFiles.ReadFile("peers/benthos.go.txt")
	if err != nil {
		return nil, err
	}
	program, module := b.path(fmt.Sprintf("benthos-%s-%08x", benthosVersion, crc32.ChecksumIEEE(source))), b.path("benthos")
	command := []string{program, "-c", "benthos.yaml"}
	if _, err := os.Stat(program); err == nil {
		return command, nil
	}
	defer func() { _ = os.RemoveAll(module) }()
	if err := errors.Join(os.MkdirAll(module, 0o755),
		os.WriteFile(filepath.Join(module, "go.mod"), []byte("module peer\n\ngo 1.22\n\nrequire github.com/benthosdev/benthos/v4 "+benthosVersion+"\n"), 0o644),
		b.unpack("benthos.go.txt", filepath.Join("benthos", "main.go"), nil)); err != nil {
		return nil, err
	}
	return command, tool(ctx, module, "go", "build", "-mod=mod", "-buildvcs=false", "-o", program)
}

// unpack copies a peer's file, with each ${NAME} of the settings filled in.
func (b *bench) unpack(name, to string, settings []string) error {
	file, err := peerFiles.ReadFile("peers/" + name)
	if err != nil {
		return err
	}
	filled := string(file)
	for _, setting := range settings {
		key, value, _ := strings.Cut(setting, "=")
		filled = strings.ReplaceAll(filled, "${"+key+"}", value)
	}
	return os.WriteFile(b.path(to), []byte(filled), 0o600)
}

func (b *bench) startPeer(ctx context.Context, name string, t task, setting int, endpoint string) (*process, error) {
	database, err1 := url.Parse(b.near().store)
	port, err2 := testserver.ReservePort(0)
	if err := errors.Join(err1, err2); err != nil {
		return nil, err
	}
	password, _ := database.User.Password()
	settings := []string{
		"BROKER=" + b.Kafka, "TOPIC=" + t.topic(), "GROUP=" + newGroup(), fmt.Sprint("PORT=", port), "URL=" + endpoint,
		fmt.Sprint("THREADS=", setting), fmt.Sprint("BATCH=", setting), fmt.Sprint("UNACKNOWLEDGED=", 4*setting),
		"DATABASE=" + database.String(), "DATABASE_USER=" + database.User.Username(), "DATABASE_PASSWORD=" + password,
		"JDBC=jdbc:postgresql://" + database.Host + database.RequestURI(),
	}
	for _, file := range []string{"benthos.yaml", "worker.properties", "sink.properties"} {
		if err := b.unpack(file, file, settings); err != nil {
			return nil, err
		}
	}
	command := b.peers[name].command
	return b.start(ctx, settings, command[0], command[1:]...)
}

// peerDrain follows each partition's highest offset, which costs the database
// next to nothing. The clock thus stops a little early, to the peer's advantage.
func (b *bench) peerDrain(name string, setting int) runner {
	return func(ctx context.Context, t task) (s sample, err error) {
		if err := errors.Join(b.empty(ctx), testserver.Execute(ctx, b.near().store, peerTable)); err != nil {
			return s, err
		}
		conn, err := pgx.Connect(ctx, b.near().store)
		if err != nil {
			return s, err
		}
		defer conn.Close(ctx)
		// A plan that was made for the empty table might scan the full one.
		if _, err := conn.Exec(ctx, "SET enable_seqscan = off; SET enable_bitmapscan = off; SET jit = off"); err != nil {
			return s, err
		}
		count := func(query string) func() (int64, error) {
			return func() (n int64, err error) {
				err = conn.QueryRow(ctx, query).Scan(&n)
				return n, err
			}
		}
		p, err := b.startPeer(ctx, name, t, setting, "")
		if err != nil {
			return s, err
		}
		s, err = p.follow(t.Want.Records, 50*time.Millisecond, count(fmt.Sprintf(`SELECT coalesce(sum((SELECT record_offset + 1 FROM peer_staged
			WHERE part = p ORDER BY record_offset DESC LIMIT 1)), 0)::bigint FROM generate_series(0, %d) p`, t.Partitions-1)))
		if err == nil {
			_, err = p.follow(t.Want.Records, 100*time.Millisecond, count("SELECT count(*) FROM peer_staged"))
		}
		s.Peak = p.stop(os.Kill).Peak
		if err != nil {
			return s, err
		}
		return s, checkTable(ctx, b.near().store, "peer_staged", t)
	}
}

func (b *bench) parallelConsumer(latency time.Duration, workers int) runner {
	return func(ctx context.Context, t task) (sample, error) {
		e := newEndpoint(t, latency)
		defer e.Close()
		p, err := b.startPeer(ctx, "Parallel", t, workers, e.URL)
		if err != nil {
			return sample{}, err
		}
		s, err := e.receive(p)
		s.Peak = p.stop(os.Kill).Peak
		return s, errors.Join(err, e.check())
	}
}
