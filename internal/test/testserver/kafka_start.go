package testserver

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"

	"github.com/samber/lo"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"
)

// PrepareKafka fetches the default release and archives its classes, which otherwise the first test to start it does.
func PrepareKafka(ctx context.Context) error {
	_, err := kafkaJVM(ctx, kafkaVersion)
	return err
}

// kafkaJVM returns a JVM for a release's broker, clients and tools. Only the default release starts often enough to repay an archive.
func kafkaJVM(ctx context.Context, version string) (jvm, error) {
	java, err := newJVM(ctx, func(ctx context.Context) (string, error) { return KafkaClasspath(ctx, version) })
	if err != nil || version != kafkaVersion {
		return java, err
	}
	return java.archived(ctx, func(java jvm) error { return rehearseKafka(ctx, java) })
}

// rehearseKafka takes a broker through what most tests ask of one.
func rehearseKafka(ctx context.Context, java jvm) (err error) {
	layout, err := layOutKafka(KafkaOptions{})
	if err != nil {
		return err
	}
	k := kafkaAt(layout)
	defer func() { err = errors.Join(err, k.Close()) }()
	if err := k.createProcesses(ctx, java, layout); err != nil {
		return err
	}
	if err := k.startAll(ctx); err != nil {
		return err
	}
	const name = "rehearsal"
	client, err := k.newClient(kgo.ConsumerGroup(name), kgo.ConsumeTopics(name), kgo.AllowAutoTopicCreation())
	if err != nil {
		return err
	}
	defer client.Close()
	ctx, cancel := context.WithTimeout(ctx, waitLimit)
	defer cancel()
	if err := client.ProduceSync(ctx, &kgo.Record{Topic: name}).FirstErr(); err != nil {
		return err
	}
	if err := client.CommitRecords(ctx, client.PollFetches(ctx).Records()...); err != nil {
		return err
	}
	_, err = kadm.NewClient(client).Lag(ctx, name)
	return err
}

func (k *KafkaServer) createProcesses(ctx context.Context, java jvm, layout kafkaLayout) (err error) {
	if k.dir, err = newScratch("", "kafka"); err != nil {
		return err
	}
	for _, n := range layout.nodes {
		data := filepath.Join(k.dir.path, fmt.Sprint("node", n.id))
		config := data + ".properties"
		if err := os.WriteFile(config, []byte(layout.properties(n, "127.0.0.1", data)), 0o600); err != nil {
			return err
		}
		if err := formatKafka(ctx, java, n, data); err != nil {
			return fmt.Errorf("format its storage (Kafka needs Java 17 or later): %w", err)
		}
		k.nodes = append(k.nodes, &process{
			command: func() *exec.Cmd {
				return java.with(layout.JavaFlags...).command(context.Background(), "warn", "kafka.Kafka", config)
			},
			log:   data + ".log",
			fatal: syscall.SIGKILL,
		})
	}
	return nil
}

// formatKafka copies a folder that Kafka's tool has formatted once for the node's role, and gives it the node's identity.
func formatKafka(ctx context.Context, java jvm, n kafkaNode, data string) error {
	formatted, err := cached(fmt.Sprintf("storage/kafka-%.6x", sha256.Sum256(fmt.Append(nil, java.classpath, n.controller))), func(work string) error {
		layout, err := layOutKafka(KafkaOptions{Brokers: lo.Ternary(n.controller, 1, 2)})
		if err != nil {
			return err
		}
		config := filepath.Join(work, "server.properties")
		if err := os.WriteFile(config, []byte(layout.properties(layout.nodes[0], "127.0.0.1", filepath.Join(work, "out"))), 0o600); err != nil {
			return err
		}
		_, err = run(java.command(ctx, "warn", "kafka.tools.StorageTool", "format", "-t", kafkaClusterID, "-c", config))
		return err
	})
	if err != nil {
		return err
	}
	if err := os.CopyFS(data, os.DirFS(formatted)); err != nil {
		return err
	}
	// Kafka gives the folder its directory.id as it starts.
	return os.WriteFile(filepath.Join(data, "meta.properties"), fmt.Appendf(nil, "version=1\ncluster.id=%s\nnode.id=%d\n", kafkaClusterID, n.id), 0o600)
}
