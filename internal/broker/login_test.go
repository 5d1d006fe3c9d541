package broker

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/spillway/spillway/internal/broker/driver"
)

// listening returns an opener's Env, and all that it is told.
func listening() (driver.Env, *strings.Builder) {
	told := new(strings.Builder)
	notify := func(message string) { told.WriteString(message) }
	return driver.Env{Notify: notify, NotifyOnce: notify}, told
}

// secured applies the login rule, which connects to nothing.
func secured(t *testing.T, o *Opener, flag, address string) (driver.Endpoint, error) {
	d := driverOf(address)
	to, err := parse(d, address, true)
	require.NoError(t, err)
	from, _ := parse(d, o.Address, false)
	err = o.secureTarget(d, flag, from, &to)
	return to, err
}

func TestOnlyTheSourceGetsItsCredentials(t *testing.T) {
	t.Setenv(PasswordVariable, "secret")
	for address, want := range map[string]bool{"a": true, "B:9092,a:9092": true, "a:9093": false, "c:9092": false, "a:9092,c:9092": false} {
		for _, flag := range []string{"--to", "--fallback", "--dlq-topic"} {
			env, told := listening()
			o := &Opener{Env: env, Security: Security{TLS: true, Mechanism: "plain", User: "me"}, Address: "a:9092,b:9092"}
			to, err := secured(t, o, flag, "kafka://"+address+"/orders")
			if err != nil || (to.SASL != nil) != want || (to.TLS != nil) != want || strings.Contains(told.String(), "-command-config FILE") == want {
				t.Errorf("%s %s: got %+v, %v, %q; want credentials %v", flag, address, to, err, told, want)
			}
		}
	}
}

func TestWhichTargetGetsTheSourcesLogin(t *testing.T) {
	for _, name := range []string{"REDIS_PASSWORD", "RABBITMQ_PASSWORD", "PULSAR_TOKEN", "ROCKETMQ_ACCESS_KEY", "ROCKETMQ_SECRET_KEY"} {
		t.Setenv("SPILLWAY_"+name, "env")
	}
	for _, c := range []struct {
		from, to, login string
		atSource        bool
		notice          string
	}{
		{"redis://u:p@a", "redis://a:6379/1/s", "u:p", true, ""},
		{"redis://a", "redis://a/s", ":env", true, ""},
		{"redis://u:p@a", "redis://v@a/s", "v:env", true, ""},
		{"redis://u:p@a", "redis://:own@a/s", ":own", true, ""},
		{"redis://u:p@a", "redis://a:6380/s", ":", false, "another address than"},
		{"redis://u:p@a", "redis://:own@b/s", ":own", false, ""},
		{"redis+sentinel://u:p@a,b/m", "redis+sentinel://b:26379/m/s", "u:p", true, ""},
		{"redis+sentinel://u:p@a,b/m", "redis+sentinel://a,b/other/s", ":", false, "another address than"},
		{"a:6379", "redis://a/s", ":", false, "another address than"},
		{"amqp://u:p@a", "amqp://a/q", "u:p", true, ""},
		{"amqp://u@a", "amqp://u@a?exchange=x", "u:env", true, ""},
		{"amqp://u:p@a", "amqp://v@a/q", "v:", false, "another address or user than"},
		{"amqp://u:p@a", "amqp://u@b/q", "u:", false, "another address or user than"},
		{"pulsar://token:p@a,b", "pulsar://B/t", ":p", true, ""},
		{"pulsar://a", "pulsar://a/t?schema-version=1", ":env", true, ""},
		{"pulsar://token:p@a", "pulsar://a,c/t", ":", false, "another address than"},
		{"pulsar://token:p@a", "pulsar://token:own@c/t", ":own", false, ""},
		{"rocketmq://u:p@a;b", "rocketmq://b/t", "u:p", true, ""},
		{"rocketmq://u:p@a", "rocketmq://u@a/t", "u:env", true, ""},
		{"rocketmq://u:p@a", "rocketmq://a,c/t", ":", false, "another address than"},
		{"sqs://eu-west-1", "sqs://eu-west-1/q", ":", false, ""},
	} {
		t.Run(c.from+" "+c.to, func(t *testing.T) {
			env, told := listening()
			o := &Opener{Env: env, Address: c.from}
			to, err := secured(t, o, "--to", c.to)
			require.NoError(t, err)
			assert.Equal(t, c.login, to.User+":"+to.Secret)
			assert.Equal(t, c.atSource, to.HasSourceLogin)
			assert.Contains(t, told.String(), c.notice)
			assert.Equal(t, c.notice == "", told.Len() == 0)

			o.Security.TLS = true
			to, err = secured(t, o, "--to", c.to)
			require.NoError(t, err)
			assert.Equal(t, c.atSource, to.TLS != nil)
		})
	}
}

func TestATargetsOwnSettings(t *testing.T) {
	file := filepath.Join(t.TempDir(), "client.properties")
	require.NoError(t, os.WriteFile(file, []byte("security.protocol=SASL_PLAINTEXT\nsasl.mechanism=PLAIN\nsasl.username=u\nsasl.password=p\n"), 0o600))
	env, _ := listening()
	o := &Opener{Env: env, Address: "a", Security: Security{TLS: true, ToFile: file}}
	to, err := secured(t, o, "--to", "kafka://a/t")
	require.NoError(t, err)
	assert.True(t, to.SASL != nil && to.TLS == nil, "the file stands in for all of the source's settings")
	for address, want := range map[string]string{"redis://a/s": "Kafka's alone", "sqs://eu-west-1/q": "takes none", "kinesis://eu-west-1/s": "leave out its"} {
		_, err := secured(t, o, "--to", address)
		assert.ErrorContains(t, err, want)
	}
}

func TestAWSAddressesOfOneRegionAreToldApart(t *testing.T) {
	seen := map[string]bool{}
	for _, address := range []string{"sqs://eu-west-1", "kinesis://eu-west-1", "sqs://eu-west-1?endpoint=http://127.0.0.1:1", "sqs://eu-west-1?endpoint=http://127.0.0.1:2"} {
		for _, host := range hostsOf(address) {
			seen[host] = true
		}
	}
	if len(seen) != 4 {
		t.Errorf("four addresses are taken for %v", seen)
	}
}
