// Servers runs one Kafka and one PostgreSQL on loopback ports until it is
// interrupted, for trying Spillway by hand. Their data is removed at the end.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/signal"
	"syscall"

	"github.com/spillway/spillway/internal/test/testserver"
)

func main() {
	kafkaPort := flag.Int("kafka-port", 9092, "Kafka's port, or 0 for a free one")
	postgresPort := flag.Int("postgres-port", 15432, "PostgreSQL's port, or 0 for a free one")
	prepare := flag.Bool("prepare", false, "fetch what the servers need, and start nothing")
	flag.Parse()

	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	classpath, err := testserver.KafkaClasspath(ctx, "")
	if err == nil && *prepare {
		err = testserver.PrepareKafka(ctx)
	}
	for _, fetch := range []func(context.Context) (string, error){
		testserver.NodePackages, testserver.PythonPackages, testserver.PulsarClasspath, testserver.ElasticMQClasspath, testserver.SpringClasspath,
	} {
		if err == nil && *prepare {
			_, err = fetch(ctx)
		}
	}
	if err == nil && !*prepare {
		err = serve(ctx, *kafkaPort, *postgresPort, classpath)
	}
	stop()
	if err != nil {
		fmt.Fprintln(os.Stderr, "servers:", err)
		os.Exit(1)
	}
}

func serve(ctx context.Context, kafkaPort, postgresPort int, classpath string) (err error) {
	postgres, err := testserver.StartPostgres(ctx, postgresPort)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, postgres.Close()) }()
	kafka, err := testserver.StartKafka(ctx, testserver.KafkaOptions{Port: kafkaPort})
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, kafka.Close()) }()

	fmt.Printf("Kafka       %s\nPostgreSQL  %s\nClass path  %s\n\nCtrl-C stops both and removes their data.\n",
		kafka.Addr, postgres.URL, classpath)
	<-ctx.Done()
	return nil
}
