package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"net/url"
	"os"
	"os/exec"
	"strings"
	"time"

	"github.com/spillway/spillway/internal/test/testserver"
)

const (
	kafkaVersion = "4.4.0"
	roundTrip    = 20 * time.Millisecond
	brokerJVM    = "-Xms1g -Xmx2g -XX:TieredStopAtLevel=4 -XX:-UseSerialGC -XX:+UseG1GC"
)

var postgresSettings = map[string]string{"shared_buffers": "1GB", "max_wal_size": "4GB"}

// servers holds the addresses. The far ones lead to the same servers, a roundTrip away.
type servers struct{ Kafka, FarKafka, Postgres, FarPostgres string }

// connect uses the servers of a running -serve, or else starts its own.
func (b *bench) connect(ctx context.Context) (stop func() error, err error) {
	stop = func() error { return nil }
	if kept, err := os.ReadFile(b.path("servers.json")); err == nil && json.Unmarshal(kept, &b.servers) == nil && testserver.Execute(ctx, b.Postgres, "SELECT 1") == nil {
		if b.serve {
			return stop, errors.New("another -serve has this -dir: use its servers, or stop it")
		}
		return stop, nil
	}
	note("starting PostgreSQL and Kafka")
	postgres, err := testserver.StartPostgres(ctx, 0)
	if err != nil {
		return stop, err
	}
	stop = postgres.Close
	if err := postgres.Configure(ctx, postgresSettings); err != nil {
		return stop, err
	}
	address, err := url.Parse(postgres.URL)
	if err != nil {
		return stop, err
	}
	if address.Host, err = testserver.Distant(ctx, address.Host, roundTrip); err != nil {
		return stop, err
	}
	b.Postgres, b.FarPostgres = postgres.URL, address.String()
	kafka, err := b.startKafka(ctx)
	if err != nil {
		return stop, err
	}
	return func() error { return errors.Join(kafka.Close(), postgres.Close()) }, nil
}

func (b *bench) startKafka(ctx context.Context) (*testserver.KafkaServer, error) {
	port, err1 := testserver.ReservePort(0)
	farPort, err2 := testserver.ReservePort(0)
	behind := net.JoinHostPort("127.0.0.1", fmt.Sprint(farPort))
	far, err3 := testserver.Distant(ctx, behind, roundTrip)
	// This variable outranks the command line, which has the tests' small heap and quick compiler.
	if err := errors.Join(err1, err2, err3, os.Setenv("_JAVA_OPTIONS", brokerJVM)); err != nil {
		return nil, err
	}
	defer func() { _ = os.Unsetenv("_JAVA_OPTIONS") }()
	b.Kafka, b.FarKafka = fmt.Sprint("127.0.0.1:", port), far
	return testserver.StartKafka(ctx, testserver.KafkaOptions{Version: kafkaVersion, Port: port, Listeners: []string{"FAR://" + behind}, Properties: map[string]string{
		"advertised.listeners":            "PLAINTEXT://" + b.Kafka + ",FAR://" + far,
		"listener.security.protocol.map":  "PLAINTEXT:PLAINTEXT,FAR:PLAINTEXT,CONTROLLER:PLAINTEXT",
		"log.retention.check.interval.ms": "300000",
	}})
}

// offerServers offers the servers to other invocations until ctx ends.
func (b *bench) offerServers(ctx context.Context) error {
	addresses, err := json.Marshal(b.servers)
	if err != nil {
		return err
	}
	if err := os.WriteFile(b.path("servers.json"), addresses, 0o600); err != nil {
		return err
	}
	note("other invocations now use Kafka at %s and its PostgreSQL; Ctrl-C stops both and removes their data", b.Kafka)
	<-ctx.Done()
	return os.Remove(b.path("servers.json"))
}

// place says which broker and store a contender uses.
type place struct{ broker, store string }

func (b *bench) near() place   { return place{b.Kafka, benchDatabase(b.Postgres)} }
func (b *bench) far() place    { return place{b.FarKafka, benchDatabase(b.FarPostgres)} }
func (b *bench) inFile() place { return place{b.Kafka, b.path("store.db")} }

func benchDatabase(server string) string { return strings.Replace(server, "/postgres?", "/bench?", 1) }

func isPostgres(store string) bool { return strings.HasPrefix(store, "postgres://") }

// empty removes both stores, and leaves no writing for the next contender to pay for.
func (b *bench) empty(ctx context.Context) error {
	b.pending = ""
	for _, suffix := range []string{"", "-wal", "-shm"} {
		if err := os.RemoveAll(b.inFile().store + suffix); err != nil {
			return err
		}
	}
	return testserver.Execute(ctx, b.Postgres, "DROP DATABASE IF EXISTS bench WITH (FORCE)", "CREATE DATABASE bench", "CHECKPOINT")
}

// flushDisk leaves none of the broker's or the object store's writing for the next contender to pay for.
func flushDisk(ctx context.Context) error {
	if err := exec.CommandContext(ctx, "sync").Run(); err != nil {
		return fmt.Errorf("run sync: %w", err)
	}
	return nil
}
