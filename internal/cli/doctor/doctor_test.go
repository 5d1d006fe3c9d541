package doctor

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/spillway/spillway/internal/database"
	"github.com/spillway/spillway/internal/store"
	"github.com/spillway/spillway/internal/test/testserver"
	"github.com/spillway/spillway/source"
	"github.com/spillway/spillway/source/kafka"
	"github.com/spillway/spillway/staging/sqlite"
)

func want(t *testing.T, checks []source.Check, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if got := fmt.Sprint(checks); !strings.Contains(got, part) {
			t.Errorf("%q is missing from %s", part, got)
		}
	}
}

func TestBrokerWithoutChecksOfItsOwn(t *testing.T) {
	k := testserver.Embedded(t)
	topic := k.Topic(t, 2, nil)
	src, err := kafka.Open(t.Context(), kafka.Config{Connection: kafka.Connection{Brokers: k.Addrs}})
	require.NoError(t, err)
	defer src.Close()
	want(t, Broker(t.Context(), struct{ source.Log }{src}, "", []string{topic, topic + "x"}),
		"Connection passed", "Group unchecked", topic+" passed it has 2 partitions", topic+"x failed", "Did you mean "+topic+"?", "Rights unchecked")
	want(t, Unreachable(t.Context(), errors.New("it is down"), "", nil), "Connection failed it is down", "rights unchecked")
}

func TestExaminingCreatesNoStore(t *testing.T) {
	dir, ctx := t.TempDir(), database.WhileExamining(t.Context())
	st, err := sqlite.Open(ctx, filepath.Join(dir, "new.db"))
	require.NoError(t, err)
	defer st.Close()
	db := store.Of(st).DB()
	want(t, Store(ctx, db, nil), "Access passed there is no store yet")
	want(t, Store(ctx, &database.DB{Adapter: struct{ database.Adapter }{db.Adapter}}, nil), "Rights and durability unchecked")
	if err := db.Migrate(ctx, database.Schema{"CREATE TABLE spillway_store (version integer);"}); err != nil {
		t.Error(err)
	}
	if left, err := os.ReadDir(dir); err != nil || len(left) > 0 {
		t.Errorf("left behind: %v (%v)", left, err)
	}
	_, err = sqlite.Open(ctx, filepath.Join(dir, "missing", "new.db"))
	want(t, Store(ctx, nil, err), "Access failed", "its folder does not exist", "Rights and durability unchecked")
}
