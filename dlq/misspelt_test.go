package dlq_test

import (
	"testing"

	"github.com/spillway/spillway/dlq"
	"github.com/spillway/spillway/internal/test/storetest"
)

func TestAMisspeltFieldChangesNothing(t *testing.T) {
	t.Parallel()
	desk := aside(t, storetest.SQLite(t).Open(t), `{}`, `{"tier":"vip"}`, `{"tier":"free"}`)
	_, err := desk.Discard(t.Context(), dlq.Selection{Filter: where(`value.teir != "vip"`)}, "")
	refused(t, err, dlq.ErrNoField, "Did you mean value.tier?")
	for source, want := range map[string]string{`value.tier != "vip"`: "2", `value.currency == nil`: "3", `get(value, "teir") == nil`: "3"} {
		same(t, source, storetest.Must(desk.Discard(t.Context(), dlq.Selection{Filter: where(source)}, "", dlq.DryRun())).Letters, want)
	}
}
