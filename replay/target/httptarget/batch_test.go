package httptarget

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/spillway/spillway"
	"github.com/spillway/spillway/internal/test/brokertest"
	"github.com/spillway/spillway/replay/target"
)

func deliveries(values ...string) (batch []*target.Delivery) {
	for i, value := range values {
		d := delivery(value)
		d.Offset, d.IdempotencyKey = int64(i), fmt.Sprint("key-", i)
		batch = append(batch, d)
	}
	return batch
}

func TestBatchForms(t *testing.T) {
	r := record(t, nil)
	require.Nil(t, openWith(t, Config{URL: r.url, Batch: 10}).DeliverBatch(t.Context(), deliveries("a", "b")))
	var got []map[string]any
	require.NoError(t, json.Unmarshal([]byte(r.bodies[0]), &got))
	assert.Equal(t, []any{"orders:3:1", "b", "key-1"}, []any{got[1]["id"], got[1]["value"], got[1]["idempotency_key"]})

	lines := openWith(t, Config{URL: r.url, Batch: 10, BatchLines: true, Body: "raw"})
	errs := lines.DeliverBatch(t.Context(), deliveries("{\n\"a\": 1.10}", "1\n2", "[]"))
	brokertest.RequireClass(t, spillway.Rejected, errs[1], "JSON")
	assert.Equal(t, "{\"a\":1.10}\n[]\n", r.bodies[1])
	assert.Equal(t, "application/x-ndjson", r.requests[1].Header.Get("Content-Type"))
}

func TestBatchIsBoundedInBytes(t *testing.T) {
	r := record(t, nil)
	to := openWith(t, Config{URL: r.url, Batch: 3, BatchBytes: 9, Body: "raw"})
	require.Nil(t, to.DeliverBatch(t.Context(), deliveries("111", "222", "1234567890", "1", "2", "3", "4")))
	assert.Equal(t, []string{"[111,222]", "[1234567890]", "[1,2,3]", "[4]"}, r.bodies)
}

func TestBadRecordFailsAlone(t *testing.T) {
	for status, class := range map[int]spillway.Class{422: spillway.Rejected, 500: spillway.Failed, 207: spillway.Failed, 409: ""} {
		var taken []string
		r := record(t, func(body string) int {
			if strings.Contains(body, "0") {
				return status
			}
			taken = append(taken, strings.Trim(body, "[]"))
			return 200
		})
		to := openWith(t, Config{URL: r.url, Batch: 8, Body: "raw", OKStatus: []int{409}})
		errs := to.DeliverBatch(t.Context(), deliveries("1", "2", "0", "4", "5", "6", "7", "8"))
		assert.Equal(t, "1,2,4,5,6,7,8", strings.Join(taken, ","))
		assert.Equal(t, class == "", errs == nil)
		for i, err := range errs {
			if i == 2 {
				brokertest.RequireClass(t, class, err, fmt.Sprint(status))
			} else {
				assert.NoError(t, err)
			}
		}
		keys := map[string]bool{}
		for _, request := range r.requests {
			keys[request.Header.Get("Idempotency-Key")] = true
		}
		assert.Len(t, keys, len(r.requests), "a part must not pass for a repeat of the whole")
	}
}

func TestOutageEndsTheSplitting(t *testing.T) {
	statuses := []int{400, 200, 503}
	r := record(t, func(string) (status int) {
		status, statuses = statuses[0], statuses[1:]
		return status
	})
	errs := openWith(t, Config{URL: r.url, Batch: 4}).DeliverBatch(t.Context(), deliveries("1", "2", "3", "4"))
	assert.Equal(t, []error{nil, nil}, errs[:2])
	brokertest.RequireClass(t, spillway.Unavailable, errs[2], "503")
	brokertest.RequireClass(t, spillway.Unavailable, errs[3], "503")
}
