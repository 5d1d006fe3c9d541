package main

import (
	"io"
	"strings"

	"github.com/spillway/spillway/internal/store"
	"github.com/spillway/spillway/replay/target"
	"github.com/spillway/spillway/replay/target/filetarget"
	"github.com/spillway/spillway/replay/target/httptarget"
	"github.com/spillway/spillway/replay/target/kafkatarget"
)

// targets makes a target by the scheme of its address. None of them connects yet.
var targets = map[string]func(a *app, flag, address string) (target.Target, error){
	"http":  newHTTPTarget,
	"https": newHTTPTarget,
	"kafka": newKafkaTarget,
	"file":  newFileTarget,
}

// openTarget returns the target at an address that the flag has given.
func (a *app) openTarget(flag, address string) (target.Target, error) {
	address = strings.TrimSpace(address)
	open := targets[schemeOf(address)]
	if open == nil {
		return nil, usage("%s must be an address such as http://inventory/orders, kafka://host:9092/topic or file:out.jsonl. It may begin with: %s", flag, schemes(targets))
	}
	to, err := open(a, flag, address)
	if err != nil {
		return nil, usage("%s: %v", flag, err)
	}
	if c, ok := to.(io.Closer); ok {
		a.keep(c)
	}
	return to, nil
}

// openDeadLetterTopic returns the target for --dlq-topic: a topic on the spill's own broker, or any target's address.
func (a *app) openDeadLetterTopic(sp *store.Spill, topic string) (target.Target, error) {
	if !strings.Contains(topic, ":") {
		broker := a.brokerOf(sp)
		if !strings.Contains(broker, "://") {
			broker = "kafka://" + broker
		}
		topic = strings.TrimSuffix(broker, "/") + "/" + topic
	}
	return a.openTarget("--dlq-topic", topic)
}

func newHTTPTarget(_ *app, _, address string) (target.Target, error) {
	return httptarget.New(httptarget.Config{URL: address})
}

func newKafkaTarget(a *app, flag, address string) (target.Target, error) {
	_, rest, _ := strings.Cut(address, "://")
	brokers, topic, _ := strings.Cut(rest, "/")
	if topic == "" {
		return nil, usage("name the topic too, as in kafka://host:9092/topic")
	}
	conn, err := a.kafkaConnection(flag, brokers)
	if err != nil {
		return nil, err
	}
	return kafkatarget.New(conn, topic)
}

func newFileTarget(a *app, _, address string) (target.Target, error) {
	path := strings.TrimPrefix(address[len("file:"):], "//")
	if path == "-" {
		path = "/dev/stdout"
	}
	if path == "/dev/stdout" {
		if a.json {
			return nil, usage("the records and --json cannot share standard output: name a file")
		}
		a.stdout = a.stderr
	}
	return filetarget.New(path)
}
