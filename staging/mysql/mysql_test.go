package mysql_test

import (
	"context"
	"os"
	"testing"

	"github.com/spillway/spillway/internal/test/storetest"
	"github.com/spillway/spillway/internal/test/testserver"
	"github.com/spillway/spillway/staging"
	"github.com/spillway/spillway/staging/mysql"
)

func TestMain(m *testing.M) { os.Exit(testserver.Main(m)) }

func at(address string) storetest.Opener {
	return func(ctx context.Context) (*staging.Store, error) { return mysql.Open(ctx, address) }
}

func TestConformance(t *testing.T) {
	storetest.Run(t, func(t testing.TB) storetest.Opener { return at(testserver.MySQL(t)) })
}
