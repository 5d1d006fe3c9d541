package replay_test

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/spillway/spillway"
	"github.com/spillway/spillway/internal/test/storetest"
	"github.com/spillway/spillway/replay"
)

// customers returns orders of which every tenth is a VIP's.
func customers(from, to int64) []spillway.Record {
	records := storetest.Orders(0, from, to)
	for i := range records {
		n, tier := records[i].Offset, "plain"
		if n%10 == 0 {
			tier = "vip"
		}
		records[i].Value = fmt.Appendf(nil, `{"id":%d,"tier":%q,"customer":{"country":"NL"},"items":[{"sku":"a"}]}`, n, tier)
		records[i].Headers = []spillway.Header{{Key: "trace-id", Value: []byte("t")}}
	}
	return records
}

func says(t *testing.T, message string, words ...string) {
	t.Helper()
	for _, w := range words {
		if !strings.Contains(message, w) {
			t.Fatalf("%q does not say %q", message, w)
		}
	}
}

func TestFieldThatNoRecordHasChangesNothing(t *testing.T) {
	simulate(t, customers(0, 200), func(t *testing.T, r *rig) {
		for _, c := range []struct {
			opts replay.Options
			want string
		}{
			{replay.Options{Filter: `value.teir == "vip"`, Limit: 10}, "--filter reads value.teir, which none of the 200 records has. Did you mean value.tier?"},
			{replay.Options{Filter: `value?.teir == "vip"`, Force: true}, "Did you mean value.tier?"},
			{replay.Options{Filter: `value.tier == "vip" && value.custmer.country == "NL"`}, "Did you mean value.customer.country?"},
			{replay.Options{Filter: `any(value.items, .skew == "a")`}, "value.items[].skew, which none of the 200 records has. Those of value.items[] are sku."},
			{replay.Options{Filter: `value.country == "NL"`}, "Did you mean value.customer.country?"},
			{replay.Options{Filter: `headers["trace_id"] == "t"`}, `Did you mean headers["trace-id"]?`},
			{replay.Options{Filter: `"trace_id" in headers`}, `Did you mean headers["trace-id"]?`},
			{replay.Options{UniqueKey: `value.Id`}, "--unique-key reads value.Id"},
			{replay.Options{UniqueKey: `[value.tier, value.idd]`}, "Did you mean value.id?"},
			{replay.Options{OrderKey: `value.customer.contry ?? value.nation`}, "--order-key reads value.customer.contry"},
			{replay.Options{Delay: `value.teir == "vip" ? "20s" : "0s"`}, "--delay reads value.teir"},
		} {
			preview, err := replay.DryRun(t.Context(), r.store, r, c.opts)
			r.check(err)
			says(t, preview.MissingField, c.want)
			result := r.run(c.opts)
			r.want(counts{pending: 200})
			equal(t, "stopped", result.Stopped, replay.StoppedMissingField)
			says(t, result.MissingField, c.want)
		}
		equal(t, "calls", len(r.calls), 0)
		r.run(replay.Options{Filter: `value.tier == "vip"`}) // Without Force, since no rule was remembered.
		r.want(counts{delivered: 20, spillway.Filtered: 180})
	})
}

func TestRareOrOptionalFieldIsNoMistake(t *testing.T) {
	records := customers(0, 300)
	records[299].Partition, records[299].Value = 1, []byte(`{"id":299,"refund":true}`)
	for _, c := range []struct {
		opts    replay.Options
		sent    int64
		warning string
	}{
		{replay.Options{Filter: `value.refund == true`, Batch: 10}, 1, ""},
		{replay.Options{Filter: `value.tier == "gold"`}, 0, ""},
		{replay.Options{Filter: `get(value, "gift") == true`}, 0, ""},
		{replay.Options{Filter: `value.teir != "vip"`}, 300, "Did you mean value.tier?"},
		{replay.Options{UniqueKey: `value.eventId ?? value.id`}, 300, "value.eventId"},
		{replay.Options{Delay: `headers.wait != nil ? headers.wait : "0s"`}, 300, "headers.wait"},
		{replay.Options{Filter: `value.tier == "gold"`, UniqueKey: `value.goldCard`}, 0, ""},
	} {
		simulate(t, records, func(t *testing.T, r *rig) {
			var told string
			c.opts.Notify = func(message string) { told += message }
			result := r.run(c.opts)
			equal(t, "stopped", result.Stopped, "")
			equal(t, "delivered", result.Delivered, c.sent)
			equal(t, "it warns: "+told, told != "", c.warning != "")
			says(t, told, c.warning)
		})
	}
}

func TestFilterOnValuesThatAreNotJSONMakesNoDeadLetter(t *testing.T) {
	records := orders(1, 30, 30)
	for i := range records {
		records[i].Value = []byte("\x00\x00\x00\x00\x07avro")
	}
	simulate(t, records, func(t *testing.T, r *rig) {
		says(t, r.run(replay.Options{Filter: `value.tier == "vip"`}).MissingField, "No value could be read", "--schema-registry")
		r.want(counts{pending: 30})
	})
}

func TestFedReplayDropsNothingWhileAFieldIsUnseen(t *testing.T) {
	simulate(t, nil, func(t *testing.T, r *rig) {
		feeding := make(chan struct{})
		wait := r.start(replay.Options{Feeding: feeding, Filter: `value.teir == "vip"`})
		time.Sleep(time.Minute)
		storetest.Pending(t, r.store, "shop", customers(0, 50)...)
		says(t, wait().MissingField, "Did you mean value.tier?")
		r.want(counts{pending: 50})

		// Without a near name, the field may only be rare.
		var told string
		wait = r.start(replay.Options{Feeding: feeding, Filter: `value.refund == true`, Notify: func(message string) { told += message }})
		time.Sleep(time.Minute)
		r.want(counts{pending: 50})
		refund := storetest.Orders(0, 50, 51)
		refund[0].Value = []byte(`{"refund":true}`)
		storetest.Pending(t, r.store, "shop", refund...)
		time.Sleep(5 * time.Second)
		r.want(counts{delivered: 1, spillway.Filtered: 50})
		close(feeding)
		wait()
		equal(t, "times that it told of the wait", strings.Count(told, "value.refund"), 1)
	})
}

func TestRuleThatWasRememberedWithoutRecordsIsCheckedLater(t *testing.T) {
	simulate(t, nil, func(t *testing.T, r *rig) {
		r.run(replay.Options{Filter: `value.teir == "vip"`})
		storetest.Pending(t, r.store, "shop", customers(0, 50)...)
		says(t, r.run(replay.Options{}).MissingField, "value.teir", "--force")
		r.want(counts{pending: 50})
	})
}
