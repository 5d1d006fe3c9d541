package cli

import (
	"io"
	"os"
	"slices"
	"strings"

	"github.com/spillway/spillway/dlq"
	"github.com/spillway/spillway/internal/broker"
	"github.com/spillway/spillway/internal/errkind"
	"github.com/spillway/spillway/internal/store"
	"github.com/spillway/spillway/internal/text"
	"github.com/spillway/spillway/replay/target"
	"github.com/spillway/spillway/replay/target/exectarget"
	"github.com/spillway/spillway/replay/target/filetarget"
	"github.com/spillway/spillway/replay/target/httptarget"
	"github.com/spillway/spillway/replay/target/sqltarget"
	"github.com/spillway/spillway/staging"
)

// targetKind is a kind of target other than a broker. None connects when it is made.
type targetKind struct {
	schemes []string
	open    func(op *opener, flag, address string) (target.Target, error)
}

var targetKinds = []targetKind{
	{[]string{"http", "https"}, newHTTPTarget},
	{sqltarget.Schemes(), newSQLTarget},
	{[]string{"exec"}, newExecTarget},
	{[]string{"file"}, newFileTarget},
}

// openTarget returns the target at an address that the flag has given, unless that is where the spill is drained from.
// group, unless empty, is the one that it forwards to.
func (op *opener) openTarget(sp *store.Spill, flag, address, group string) (to target.Target, err error) {
	address = strings.TrimSpace(address)
	scheme, schemes := schemeOf(address), broker.Schemes()
	for _, kind := range targetKinds {
		schemes = append(schemes, kind.schemes...)
	}
	if !slices.Contains(schemes, scheme) {
		slices.Sort(schemes)
		return nil, errkind.Usage("%s must be an address such as http://inventory/orders, %s or file:out.jsonl. It may begin with: %s", flag, broker.ExampleTarget, strings.Join(schemes, ", "))
	}
	if flag == "--to" {
		if err := op.settings.checkShape(scheme); err != nil {
			return nil, err
		}
	}
	brokers := op.brokers()
	brokers.ToGroup = group
	brokers.Force, _ = op.settings.cmd.Flags().GetBool("force") // A command without the flag cannot be forced.
	switch kind := slices.IndexFunc(targetKinds, func(k targetKind) bool { return slices.Contains(k.schemes, scheme) }); {
	case kind < 0:
		to, err = brokers.OpenTarget(op.settings.cmd.Context(), sp, flag, address)
	case brokers.Security.FileFor(flag) != "":
		err = errkind.Usage("%s is no broker, so its ...-command-config file would be ignored: leave that out. An HTTP target has --to-ca and --to-cert", flag)
	default:
		if to, err = targetKinds[kind].open(op, flag, address); err != nil {
			err = broker.FlagError(flag, err)
		}
	}
	return op.keepTarget(to, err)
}

// keepTarget closes a target, if it was made, when the command has ended.
func (op *opener) keepTarget(to target.Target, err error) (target.Target, error) {
	if err != nil {
		return nil, err
	}
	if c, ok := to.(io.Closer); ok {
		op.keep(c)
	}
	return to, nil
}

// openDestination returns the target of --to, and settles what it gets of each record.
func (op *opener) openDestination(sp *store.Spill, flags *replayFlags) (target.Target, error) {
	if sp.Imported != "" && broker.KeysRoute(sp.Address) && !op.settings.given("after-dead") { // One letter would hold all that follow it.
		flags.ContinueAfterDead = true
	}
	toOrigin := strings.EqualFold(strings.TrimSpace(flags.to), origin)
	// The origin needs the error headers to find its way, and strips them itself.
	if err := op.setRewrite(&flags.Options, sp.Imported != "" && !toOrigin); err != nil {
		return nil, err
	}
	switch address := strings.TrimSpace(flags.to); {
	case flags.toGroup == "" && op.settings.given("to-group"):
		return nil, errkind.Usage("--to-group is empty: name the group that reads the target")
	case flags.toGroup != "" && (!strings.Contains(address, "://") || !broker.Forwards(address)):
		return nil, errkind.Usage("--to-group is offered only for a target such as %s, where a group's commits show what it has handled: leave it out", broker.ExampleTarget)
	case !toOrigin:
		return op.openTarget(sp, "--to", flags.to, flags.toGroup)
	case sp.Imported == "":
		return nil, errkind.Usage("--to origin is for dead letters from spillway dlq import, and spill %s was drained. Name a target, such as --to %s", sp.Name, broker.ExampleTarget)
	case op.settings.schemas.decode:
		return nil, errkind.Usage("the consumers of the original topics expect the bytes that they wrote: leave out --decode")
	case op.settings.brokerOf(sp) == "":
		return nil, errkind.Usage("spill %s came from a file: name the broker of the original topics with -b", sp.Name)
	}
	if err := op.settings.checkShape(origin); err != nil {
		return nil, err
	}
	ctx := op.settings.cmd.Context()
	decoder, err := op.decoder()
	if err != nil {
		return nil, err
	}
	letters, err := dlq.Open(ctx, store.Wrap[staging.Store](sp.Store()), sp.Name)
	if err != nil {
		return nil, err
	}
	if flags.Rewrite, err = letters.WithDecoder(decoder).OriginRewrite(ctx); err != nil {
		return nil, err
	}
	return op.keepTarget(op.brokers().OpenOrigin(sp))
}

// origin is the --to that stands for each imported letter's original topic.
const origin = "origin"

// openDeadLetterTopic returns the target for --dlq-topic: a topic on the spill's own broker, or any target's address.
func (op *opener) openDeadLetterTopic(sp *store.Spill, topic string) (target.Target, error) {
	if !strings.Contains(topic, ":") {
		topic = broker.TopicAddress(op.settings.brokerOf(sp), topic)
	}
	return op.openTarget(sp, "--dlq-topic", topic, "")
}

func newHTTPTarget(op *opener, flag, address string) (_ target.Target, err error) {
	var c httptarget.Config
	if flag == "--to" {
		c = op.settings.delivery.http
		c.Batch = op.settings.delivery.batch
		if slices.ContainsFunc(oauthFlags, op.settings.given) {
			c.OAuth = new(op.settings.delivery.oauth)
			c.OAuth.ClientSecret = os.Getenv(clientSecretVariable)
		}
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
