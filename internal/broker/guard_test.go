package broker

import (
	"cmp"
	"context"
	"errors"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/spillway/spillway"
	"github.com/spillway/spillway/internal/broker/driver"
	"github.com/spillway/spillway/internal/store"
	"github.com/spillway/spillway/internal/test/storetest"
)

// stubbed is a real driver, but for the one question that needs a connection.
type stubbed struct {
	driver.Driver
	answer error
	asked  *bool
}

var (
	errSame  = errors.New("same")
	errOther = errors.New("other")
	errDoubt = errors.New("no answer")
)

func (s stubbed) SameCluster(context.Context, driver.Check) (bool, error) {
	*s.asked = true
	if errors.Is(s.answer, errSame) || errors.Is(s.answer, errOther) {
		return errors.Is(s.answer, errSame), nil
	}
	return false, s.answer
}

func TestWhichTargetIsTheSource(t *testing.T) {
	t.Setenv("AWS_EC2_METADATA_DISABLED", "true")
	drained := storetest.Pending(t, storetest.SQLite(t).Open(t), "shop", storetest.Orders(0, 0, 1)...)
	const own = "own source"
	for name, c := range map[string]struct {
		// spill is the address that the spill remembers, and flag that of -b.
		spill, flag, to string
		topics          []string
		// A relay's spill is not made yet, and the one with orders is another.
		force, fromFile, relay bool
		// answer is nil where the brokers must not be asked.
		answer          error
		refusal, notice string
		notUsage        bool
	}{
		"kafka":                    {spill: "a", to: "kafka://a/orders", answer: errSame, refusal: own},
		"kafka, another topic":     {spill: "a", to: "kafka://a/other"},
		"kafka, a topic of -t":     {spill: "a", to: "kafka://a/other", topics: []string{"other"}, answer: errSame, refusal: own},
		"kafka, another cluster":   {spill: "a", to: "kafka://b/orders", answer: errOther},
		"kafka, in doubt":          {spill: "a", to: "kafka://b/orders", answer: errDoubt, refusal: "cannot be told: no answer"},
		"kafka, target down":       {spill: "a", to: "kafka://b/orders", answer: driver.Failure{Err: errDoubt}, refusal: "no answer", notUsage: true},
		"kafka, forced":            {spill: "a", to: "kafka://a/orders", force: true, answer: errSame, notice: "--to is the spill's own source topic orders, which --force allows."},
		"kafka, forced in doubt":   {spill: "a", to: "kafka://a/orders", force: true, answer: errDoubt},
		"kafka, from a file":       {flag: "a", to: "kafka://a/orders", fromFile: true},
		"kafka, spill of redis":    {spill: "redis://a", flag: "a", to: "kafka://a/orders"},
		"kafka, -b of redis":       {spill: "a", flag: "redis://a", to: "kafka://a/orders", answer: errSame, refusal: own},
		"kafka, relay":             {spill: "a", to: "kafka://a/new", topics: []string{"new"}, relay: true, answer: errSame, refusal: own},
		"kafka, other spill":       {spill: "a", to: "kafka://a/orders", topics: []string{"new"}, relay: true},
		"redis":                    {spill: "redis://a", to: "redis://a/orders", refusal: "own source stream orders"},
		"redis, other spill":       {spill: "redis://a", to: "redis://a/orders", topics: []string{"new"}, relay: true},
		"redis, from a file":       {flag: "redis://a", to: "redis://a/orders", fromFile: true, refusal: own},
		"redis, forced":            {spill: "redis://a", to: "redis://b/orders", force: true},
		"redis, another database":  {spill: "redis://a", to: "redis://a/1/orders"},
		"redis, an alias":          {spill: "redis://a", to: "redis://b/orders", answer: errSame, refusal: own},
		"redis, in doubt":          {spill: "redis://a", to: "redis://b/orders", answer: errDoubt, refusal: "another server cannot be told"},
		"redis, spill of kafka":    {spill: "a", to: "redis://a/orders"},
		"rocketmq, shared server":  {spill: "rocketmq://a,b", to: "rocketmq://b,c/orders", refusal: own},
		"rocketmq, other cluster":  {spill: "rocketmq://a", to: "rocketmq://b/orders", answer: errOther},
		"pulsar":                   {spill: "pulsar://a", to: "pulsar://a/orders", refusal: own},
		"rabbitmq":                 {spill: "amqp://a", to: "amqp://a/orders", answer: errSame, refusal: "leads to the spill's own source queue"},
		"rabbitmq, -b of kafka":    {spill: "amqp://a", flag: "b", to: "amqp://a/orders", answer: errSame, refusal: own},
		"sqs, the source's region": {spill: "sqs://eu-west-1", to: "sqs:///orders", answer: errSame, refusal: own},
		"sqs, another region":      {spill: "sqs://eu-west-1", to: "sqs://us-east-1/orders"},
		"sqs, another account":     {spill: "sqs://eu-west-1?account=111111111111", to: "sqs:///orders?account=222222222222"},
		"kinesis":                  {spill: "kinesis://eu-west-1", to: "kinesis://eu-west-1/orders", answer: errSame, refusal: own},
		"kinesis, another region":  {spill: "kinesis://eu-west-1", to: "kinesis://us-east-1/orders"},
		"kinesis, unreadable -b":   {flag: "kinesis://no_region", to: "kinesis://eu-west-1/orders", refusal: "cannot be told"},
	} {
		t.Run(name, func(t *testing.T) {
			found := *drained
			found.Address = c.spill
			if c.fromFile {
				found.Imported = store.FromFile
			}
			sp := &found
			if c.relay {
				sp = &store.Spill{Address: c.spill}
			}
			env, told := listening()
			env.Topics = c.topics
			o := &Opener{Env: env, Address: c.flag, Force: c.force}
			d := stubbed{driverOf(c.to), cmp.Or(c.answer, errDoubt), new(bool)}
			to, err := parse(d, c.to, true)
			require.NoError(t, err)

			err = o.guardSource(t.Context(), d, sp, "--to", to, nil)
			assert.Equal(t, c.answer != nil, *d.asked, "asked the brokers")
			assert.Equal(t, c.notice, told.String())
			if c.refusal == "" {
				assert.NoError(t, err)
				return
			}
			assert.ErrorContains(t, err, c.refusal)
			assert.Equal(t, !c.notUsage, errors.Is(err, spillway.ErrUsage))
		})
	}
}
