package postgres_test

import (
	"os"
	"testing"

	"github.com/spillway/spillway/internal/test/storetest"
	"github.com/spillway/spillway/internal/test/testserver"
)

func TestMain(m *testing.M) { os.Exit(testserver.Main(m)) }

func TestConformance(t *testing.T) { storetest.Run(t, storetest.Postgres) }
