package orders

import (
	"bytes"
	"encoding/json"
	"net/http"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/spillway/spillway/internal/test/testserver"
)

func TestGeneratorFollowsItsSpec(t *testing.T) {
	spec := Spec{Seed: 7, Keys: 50, HotShare: 0.5, Size: 400, Poison: []int64{900, 10}}
	g, same := NewGenerator(spec), NewGenerator(spec)
	last, poison := map[string]int64{}, map[string]string{}
	for range 2000 {
		r, twin := g.Next(), same.Next()
		var o Order
		if err := json.Unmarshal(r.Value, &o); err != nil || !r.Equal(&twin) || len(r.Value) != 400 {
			t.Fatalf("%s (%v) should be 400 bytes of JSON, and equal %s", r.Value, err, twin.Value)
		}
		last[o.Key]++
		if o.Key != string(r.Key) || o.Sequence != last[o.Key] {
			t.Fatalf("%s should be order %d of key %s", r.Value, last[o.Key], r.Key)
		}
		if o.SKU == NewSKU {
			poison[o.Key] = o.ID
		}
	}
	if hot := last["customer-00000"]; len(last) != 50 || hot < 900 || hot > 1150 {
		t.Errorf("%d keys, and %d of 2000 orders on the hot one", len(last), hot)
	}
	if len(poison) != 2 || poison["customer-00001"] != "ORD-00000010" || poison["customer-00002"] != "ORD-00000900" {
		t.Errorf("poison orders: %v", poison)
	}
	if tiny := NewGenerator(Spec{Size: 1}).Next(); !json.Valid(tiny.Value) {
		t.Errorf("not JSON: %s", tiny.Value)
	}
}

func TestCheckFindsEachFault(t *testing.T) {
	// A digit delivers that order; ' gives it another idempotency key, and * alters its bytes.
	for calls, want := range map[string]string{
		"0 1 2":     "",
		"0 1 0 1 2": "",
		"0 1":       "applied 2 of 3 orders",
		"0 2 1":     "out of key order",
		"0 1 1' 2":  "1 order twice",
		"0 1* 2":    "bytes differ",
	} {
		g, v := NewGenerator(Spec{Keys: 1}), NewInventory()
		values := [][]byte{g.Next().Value, g.Next().Value, g.Next().Value}
		for call := range strings.FieldsSeq(calls) {
			value := values[call[0]-'0']
			if strings.HasSuffix(call, "*") {
				value = bytes.Replace(value, []byte("note"), []byte("nope"), 1)
			}
			require.NoError(t, v.Apply(call, value))
		}
		if err := v.Counts().Check(g.Tally()); (err == nil) != (want == "") || err != nil && !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %q", calls, err, want)
		}
	}
}

func TestServiceFailsAsTold(t *testing.T) {
	s, err := Serve(testserver.FreePort(t))
	require.NoError(t, err)
	defer s.Close()
	g := NewGenerator(Spec{Poison: []int64{1}})
	values := [][]byte{g.Next().Value, g.Next().Value, []byte("{")}
	post := func(order, want int) {
		t.Helper()
		request, _ := http.NewRequest(http.MethodPost, s.URL, bytes.NewReader(values[order]))
		request.Header.Set("Idempotency-Key", strconv.Itoa(order))
		got := 0
		if response, err := http.DefaultClient.Do(request); err == nil {
			got = response.StatusCode
			response.Body.Close()
		}
		if got != want {
			t.Fatalf("order %d: status %d, want %d", order, got, want)
		}
	}
	s.At(1, func() { s.SetDown(503) })
	post(0, 204)
	post(0, 503)
	s.SetDown(0)
	post(1, 422)
	post(2, 422)
	s.Close()
	post(0, 0)
	require.NoError(t, s.Listen())
	post(0, 204)
	s.Fix()
	s.SetDelay(50 * time.Millisecond)
	start := time.Now()
	post(1, 204)
	if took := time.Since(start); took < 50*time.Millisecond {
		t.Errorf("a slow call took %v", took)
	}
	if c := s.Counts(); c.Check(g.Tally()) != nil || c.Repeats != 1 || c.Rejected != 2 || s.Refused() != 1 {
		t.Errorf("counts %+v, %d refused", c, s.Refused())
	}
}
