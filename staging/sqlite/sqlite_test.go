package sqlite_test

import (
	"os"
	"testing"

	"github.com/spillway/spillway/internal/test/storetest"
	"github.com/spillway/spillway/internal/test/testserver"
)

func TestMain(m *testing.M) { os.Exit(testserver.Main(m)) }

func TestConformance(t *testing.T) { storetest.Run(t, storetest.SQLite) }

func TestConformanceWithPacksInAFolder(t *testing.T) {
	storetest.RunPacked(t, func(t testing.TB) storetest.Opener { return storetest.SQLite(t).Packed(t.TempDir()) })
}
