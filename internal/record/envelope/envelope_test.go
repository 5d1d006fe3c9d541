package envelope_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/spillway/spillway"
	"github.com/spillway/spillway/internal/record/envelope"
)

func TestReadAndStrip(t *testing.T) {
	for name, c := range map[string]struct {
		// headers are name=value, or a name alone for null.
		headers    []string
		want, kept string
	}{
		"no headers of a death": {[]string{"trace=1", "spillway.id=a:1:2"}, "  -1 -1 failed  0", "trace spillway.id"},
		"ours": {
			[]string{"trace", "spillway.dead.class=rejected", "spillway.dead.error=HTTP 422", "spillway.dead.attempts=3", "spillway.id=a:b:1:2", "spillway.idempotency-key=k"},
			"spillway a:b 1 2 rejected HTTP 422 3", "trace",
		},
		"Spring after retry topics": {
			[]string{
				"kafka_original-topic=orders", "kafka_original-partition=\x00\x00\x00\x02", "kafka_original-offset=\x00\x00\x00\x00\x00\x00\x01\x00", "retry_topic-attempts=\x00\x00\x00\x02",
				"kafka_exception-message=first", "kafka_original-topic=orders-retry-0", "kafka_original-partition=\x00\x00\x00\x05", "trace=1", "retry_topic-backoff-timestamp=x",
				"kafka_exception-fqcn=Wrapper", "kafka_exception-cause-fqcn=a.Boom", "kafka_exception-message=second",
			},
			"spring orders 2 256 failed a.Boom: second 0", "trace",
		},
		"Spring with damaged numbers": {
			[]string{"kafka_dlt-original-topic=orders", "kafka_dlt-original-partition=2", "kafka_dlt-original-offset", "kafka_dlt-exception-fqcn=a.DeserializationException"},
			"spring orders -1 -1 rejected a.DeserializationException 0", "",
		},
		"Connect, repeated and null": {
			[]string{
				"__connect.errors.topic=old", "__connect.errors.topic=orders", "__connect.errors.partition=-4", "__connect.errors.offset=9", "__connect.errors.stage=VALUE_CONVERTER",
				"__connect.errors.exception.message", "__connect.errors.exception.stacktrace=A: a\r\n\tat x\r\nCaused by: B: b\r\n\tSuppressed: C\r\n\tCaused by: D: d\r\n",
			},
			"connect orders -1 9 rejected B: b 0", "",
		},
		"the latest of two deaths": {
			[]string{"kafka_dlt-original-topic=orders", "spillway.dead.class=odd", "spillway.dead.error=e", "spillway.id=orders-dlt:0:1"},
			"spillway orders-dlt 0 1 failed e 0", "kafka_dlt-original-topic",
		},
	} {
		var headers []spillway.Header
		for _, h := range c.headers {
			key, value, has := strings.Cut(h, "=")
			headers = append(headers, spillway.Header{Key: key})
			if has {
				headers[len(headers)-1].Value = []byte(value)
			}
		}
		var kept []string
		for _, h := range envelope.Strip(headers) {
			kept = append(kept, h.Key)
		}
		e := envelope.Read(headers)
		if got := fmt.Sprintf("%s %s %d %d %s %s %d", e.Writer, e.Topic, e.Partition, e.Offset, e.Class, e.Error, e.Attempts); got != c.want || strings.Join(kept, " ") != c.kept {
			t.Errorf("%s: read %q and kept %q, want %q and %q", name, got, kept, c.want, c.kept)
		}
	}
}
