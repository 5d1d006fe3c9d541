package cli

import (
	"io"
	"strings"

	"github.com/spillway/spillway/internal/errkind"
	"github.com/spillway/spillway/internal/store"
	"github.com/spillway/spillway/internal/text"
	"github.com/spillway/spillway/replay/target"
	"github.com/spillway/spillway/replay/target/exectarget"
	"github.com/spillway/spillway/replay/target/filetarget"
	"github.com/spillway/spillway/replay/target/httptarget"
	"github.com/spillway/spillway/replay/target/kafkatarget"
	"github.com/spillway/spillway/replay/target/sqltarget"
)

// targets makes a target by the scheme of its address. None of them connects yet.
var targets = map[string]func(op *opener, flag, address string) (target.Target, error){
	"http":  newHTTPTarget,
	"https": newHTTPTarget,
	"kafka": newKafkaTarget,
	"file":  newFileTarget,
	"exec":  newExecTarget,
}

func init() {
	for _, scheme := range sqltarget.Schemes() {
		targets[scheme] = newSQLTarget
	}
}

// openTarget returns the target at an address that the flag has given.
func (op *opener) openTarget(flag, address string) (target.Target, error) {
	address = strings.TrimSpace(address)
	open := targets[schemeOf(address)]
	if open == nil {
		return nil, errkind.Usage("%s must be an address such as http://inventory/orders, kafka://host:9092/topic or file:out.jsonl. It may begin with: %s", flag, schemes(targets))
	}
	if flag == "--to" {
		if err := op.settings.checkShape(schemeOf(address)); err != nil {
			return nil, err
		}
	}
	if op.settings.security.fileFor(flag) != "" && sources[schemeOf(address)] == nil {
		return nil, errkind.Usage("%s is no broker, so its ...-command-config file would be ignored: leave that out. An HTTP target has --to-ca and --to-cert", flag)
	}
	to, err := open(op, flag, address)
	if err != nil && strings.HasPrefix(err.Error(), "--") { // It names its own flag.
		return nil, errkind.Usage("%v", err)
	} else if err != nil {
		return nil, errkind.Usage("%s: %v", flag, err)
	}
	if op.settings.delivery.opened == nil {
		op.settings.delivery.opened = map[target.Target]string{}
	}
	op.settings.delivery.opened[to] = flag
	if c, ok := to.(io.Closer); ok {
		op.keep(c)
	}
	return to, nil
}

// openDeadLetterTopic returns the target for --dlq-topic: a topic on the spill's own broker, or any target's address.
func (op *opener) openDeadLetterTopic(sp *store.Spill, topic string) (target.Target, error) {
	if !strings.Contains(topic, ":") {
		broker := op.settings.brokerOf(sp)
		if !strings.Contains(broker, "://") {
			broker = "kafka://" + broker
		}
		scheme, rest, _ := strings.Cut(broker, "://")
		place, query, _ := strings.Cut(rest, "?")
		topic = strings.TrimSuffix(scheme+"://"+strings.TrimSuffix(place, "/")+"/"+topic+"?"+query, "?")
	}
	to, err := op.openTarget("--dlq-topic", topic)
	if err != nil {
		return nil, err
	}
	force, _ := op.settings.cmd.Flags().GetBool("force") // A command without the flag cannot be forced.
	return to, op.checkTarget(op.settings.cmd.Context(), sp, to, force)
}

func newHTTPTarget(op *opener, flag, address string) (_ target.Target, err error) {
	var c httptarget.Config
	if flag == "--to" {
		c = op.settings.delivery.http
		c.Batch = op.settings.delivery.batch
		switch strings.ToLower(op.settings.delivery.batchFormat) {
		case "", "array":
		case "lines":
			c.BatchLines = true
		default:
			return nil, errkind.Usage("--to-batch-format must be array or lines")
		}
		if op.settings.given("to-batch-format") && c.Batch == 0 {
			return nil, errkind.Usage("--to-batch-format needs the size of a batch, such as --to-batch 100")
		}
	}
	c.URL = address
	if c.Decoder, err = op.decoder(); err != nil {
		return nil, err
	}
	return httptarget.New(c)
}

func newSQLTarget(op *opener, flag, address string) (_ target.Target, err error) {
	if flag != "--to" {
		return nil, errkind.Usage("only --to can be a database: give a file, a topic, a URL or a program")
	}
	c := sqltarget.Config{Address: address, SQL: op.settings.delivery.sql, Batch: op.settings.delivery.batch}
	if c.Decoder, err = op.decoder(); err != nil {
		return nil, err
	}
	return sqltarget.New(c)
}

func newExecTarget(op *opener, flag, address string) (target.Target, error) {
	c := exectarget.Config{Command: address[len("exec:"):], Stderr: op.out.notify}
	if f := op.settings.cmd.Flags().Lookup("workers"); f != nil && flag == "--to" {
		if n, err := text.ParseCount(f.Value.String()); err == nil { // Otherwise it is auto.
			c.Workers = int(n)
		}
	}
	return exectarget.New(c)
}

func newKafkaTarget(op *opener, flag, address string) (target.Target, error) {
	_, rest, _ := strings.Cut(address, "://")
	brokers, topic, _ := strings.Cut(rest, "/")
	if topic == "" {
		return nil, errkind.Usage("name the topic too, as in kafka://host:9092/topic")
	}
	conn, err := op.kafkaConnection(flag, brokers)
	if err != nil {
		return nil, err
	}
	return kafkatarget.New(conn, topic)
}

func newFileTarget(op *opener, _, address string) (target.Target, error) {
	path := strings.TrimPrefix(address[len("file:"):], "//")
	if path == "-" {
		path = "/dev/stdout"
	}
	if path == "/dev/stdout" {
		if op.out.json {
			return nil, errkind.Usage("the records and --json cannot share standard output: name a file")
		}
		op.out.stdout = op.out.stderr
	}
	return filetarget.New(path)
}
