package report

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/spillway/spillway"
	"github.com/spillway/spillway/dlq"
	"github.com/spillway/spillway/internal/store"
	"github.com/spillway/spillway/internal/test/storetest"
	"github.com/spillway/spillway/staging"
)

func newSpill(t *testing.T, name string) *store.Spill {
	return storetest.Pending(t, storetest.SQLite(t).Open(t), name, storetest.Orders(0, 0, 10)...)
}

func render(t *testing.T, r *Report) (html, markdown string) {
	var h, m strings.Builder
	require.NoError(t, r.HTML(&h))
	require.NoError(t, r.Markdown(&m))
	return h.String(), m.String()
}

func want(t *testing.T, output string, present bool, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if strings.Contains(output, part) != present {
			t.Errorf("%q: want present %v in:\n%.6000s", part, present, output)
		}
	}
}

// samples makes one for each pair of a second and a count of pending records, out of 1,000.
func samples(pairs ...int64) (all []store.Sample) {
	for i := 0; i < len(pairs); i += 2 {
		all = append(all, store.Sample{At: time.Unix(pairs[i], 0), Staged: 1000, Replays: 1, LatencySeconds: 0.02, States: map[spillway.State]int64{spillway.Pending: pairs[i+1]}})
	}
	return all
}

func TestEachFormatEscapesWhatItIsGiven(t *testing.T) {
	const markup = "<script>x</script> | [a](b) ![c](d) *e* `f` \\| &lt;"
	sp := newSpill(t, markup)
	desk, err := dlq.Open(t.Context(), store.Wrap[staging.Store](sp.Store()), "")
	require.NoError(t, err)
	ids := []spillway.ID{{Topic: "orders", Offset: 1}, {Topic: "orders", Offset: 2}, {Topic: "orders", Offset: 3}}
	_, err = desk.Add(t.Context(), ids, markup)
	require.NoError(t, err)
	_, err = desk.Redrive(t.Context(), dlq.Selection{IDs: ids[:1]})
	require.NoError(t, err)
	sp.Store().SetCommand(ConsoleCommand(markup+"\n# heading", "127.0.0.1"))
	_, err = desk.Discard(t.Context(), dlq.Selection{IDs: ids[1:2]}, markup)
	require.NoError(t, err)

	r, err := Read(t.Context(), sp)
	require.NoError(t, err)
	r.points = History(samples(0, 1000, 2, 500, 4, 0))
	html, markdown := render(t, r)
	want(t, html, false, "<script", "ZgotmplZ", "NaN", "src=", "href=")
	want(t, html, true, "&lt;script&gt;x&lt;/script&gt;", `d="M70 10h0.1L470 77.5L870 145"`, "through the console of")
	want(t, markdown, false, "<", "[a]", " *e*", " `f`", `\|`, "\n# heading")
	want(t, markdown, true, "| 3 | 1 | 1 | 1 |", "It is not over: there are 8 pending and 1 dead.", "| staged | 10 |", "3 records died at least once",
		strings.Repeat("#", 15)+strings.Repeat(" ", 24)+"500     250/s     20ms")
	for line := range strings.Lines(markdown) {
		if strings.Contains(line, "Discarded 1") && strings.Count(line, "|") != 5 {
			t.Errorf("a row of the timeline has other cells than its four: %s", line)
		}
	}
}

func TestALongAuditTrailKeepsBothEnds(t *testing.T) {
	sp := newSpill(t, "orders")
	require.NoError(t, sp.Update(t.Context(), store.Lock{}, func(tx *store.Tx) (err error) {
		for i := 0; i < 2*keptEvents+7 && err == nil; i++ {
			_, err = tx.Audit("claim", map[string]int{"claimed": i})
		}
		return err
	}))
	r, err := Read(t.Context(), sp)
	require.NoError(t, err)
	_, markdown := render(t, r)
	want(t, markdown, true, "Claimed 0 records", "Claimed 1,999 ", "Left out here: 7 events", "Claimed 2,007 ", "Claimed 4,006 ", "| claim | 4,007 |", "no history to draw")
	want(t, markdown, false, "Claimed 2,000 ", "Claimed 2,006 ")
}

func TestHistoryMeasuresNothingAcrossASilence(t *testing.T) {
	for name, c := range map[string]struct {
		samples []store.Sample
		want    string
	}{
		"a silence":   {samples(0, 1000, 2, 800, 600, 800, 602, 700), "- 100 gap- 50"},
		"thinned out": {samples(0, 1000, 100, 900, 200, 700, 202, 690), "- 1 2 5"},
		"a redrive":   {samples(0, 0, 2, 40, 4, 0), "- 0 20"},
		"a trickle":   {samples(0, 9, 2, 9, 4, 8, 8, 8, 10, 7), "- 0 0.25 0.125 0.2"},
		"a stop":      {samples(0, 1000, 2, 800, 4, 800), "- 100 0"},
		"one moment":  {samples(0, 1000, 2, 800, 2, 700, 4, 600), "- 100 100 100"},
	} {
		var got []string
		for _, p := range History(c.samples) {
			word := "-"
			if p.Rate != nil {
				word = fmt.Sprint(*p.Rate)
			}
			if p.AfterGap {
				word = "gap" + word
			}
			got = append(got, word)
		}
		if strings.Join(got, " ") != c.want {
			t.Errorf("%s: %v, want %s", name, got, c.want)
		}
	}
}

func TestAnEventWithoutWordsIsGivenAsStored(t *testing.T) {
	for action, detail := range map[string]string{"new_action": `{"n":1}`, "claim": `{"claimed":"many"}`} {
		if got := Describe(store.Event{Action: action, Detail: json.RawMessage(detail)}); got != action+": "+detail {
			t.Errorf("%s is told as %s", action, got)
		}
	}
}

func TestTheCausesThatAreLeftOutAreMentioned(t *testing.T) {
	sp := storetest.Pending(t, storetest.SQLite(t).Open(t), "orders", storetest.Orders(0, 0, keptCauses+1)...)
	for n := range int64(keptCauses + 1) {
		storetest.Kill(t, sp, "no "+strings.Repeat("z", int(n)+1), n)
		if n+1 >= keptCauses {
			r, err := Read(t.Context(), sp)
			require.NoError(t, err)
			require.Len(t, r.causeSection().Rows, keptCauses)
			_, markdown := render(t, r)
			want(t, markdown, n == keptCauses, "there are more")
		}
	}
}
