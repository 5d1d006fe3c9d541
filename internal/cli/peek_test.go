package cli

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/spillway/spillway/internal/test/storetest"
	"github.com/spillway/spillway/internal/test/testserver"
)

func TestPeekInTheStore(t *testing.T) {
	records := storetest.Orders(0, 0, 10)
	records[2].Key, records[3].Key = []byte("it's\x1b[2J"), []byte("it's\x1b[2J")
	records[5].Key = []byte("A17 ")
	records[9].Value = []byte("\x00\x00\x00\x00\x07\x54")
	r := rigOf(t, records...)
	storetest.Kill(t, r.spill, "no stock", 2)
	peek := func(code int, args ...string) string {
		out := r.run(append([]string{"peek"}, args...), code)
		require.NotContains(t, out, "\x1b")
		return out
	}
	r.says(peek(0, "--top", "key"), "Read 10 records of spill orders in the store. They have 9 values.", "2 20.0%", `it's\x1b[2J`, `--where 'key == "it'\''s\x1b[2J"'`)
	r.says(peek(0, "--where", "offset < 4", "--limit", "3"), "4 of them match (40.0%). By state: 3 pending, 1 dead.", "It is a dead letter: no stock.",
		"cut after 3 records", "--after orders:0:2 --limit 3", "spillway dlq show orders:0:2")
	r.says(peek(0, "--where", "value.n == 42"), "failed on 1, and none of the others matches", "failed on 1 record", "--schema-registry")
	r.says(peek(0, "--where", "value.n > key"), "failed on all of them")
	r.says(peek(0, "--key", "A17 "), `"A17 "`)
	schema := tempFile(t, "n.avsc", `{"type":"record","name":"R","fields":[{"name":"n","type":"int"}]}`)
	r.says(peek(0, "--where", "value.n == 42", "--schema-file", schema), "1 of them matches", `{"n":42}`)
	r.says(peek(0, "orders:0:9", "orders:0:77", "--schema-file", schema), "orders:0:9 is pending", `"n": 42`, "orders:0:77 cannot be shown. It has not been staged")
	r.says(peek(0, "--key", "none", "--json"), `"records":[]`, `"complete":true`)
	for want, args := range map[string]string{
		"--key is empty": "--key=", "use --key": "A17", "must be above 0": "--limit 0", "no state": "--state stuck",
		"lists none": "--top key orders:0:1", "Did you mean key": "--top kye",
	} {
		r.says(peek(2, strings.Fields(args)...), want)
	}
}

func TestPeekConnectsToNoBrokerWhereLookingDoesHarm(t *testing.T) {
	r := rigOf(t)
	nobody := fmt.Sprint("127.0.0.1:", testserver.FreePort(t))
	for _, address := range []string{"amqp://" + nobody, "pulsar://" + nobody, "sqs://eu-west-1?endpoint=http://" + nobody, "kinesis://eu-west-1?endpoint=http://" + nobody} {
		r.run([]string{"peek", "-b", address, "-t", "orders"}, 2, "nothing was read", "spillway drain")
	}
	require.NoFileExists(t, r.path)
}
