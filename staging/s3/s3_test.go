package s3

import (
	"context"
	"os"
	"strings"
	"testing"

	"github.com/spillway/spillway/internal/store/objects"
	"github.com/spillway/spillway/internal/test/storetest"
	"github.com/spillway/spillway/internal/test/testserver"
)

func TestMain(m *testing.M) { os.Exit(testserver.Main(m)) }

func TestPlace(t *testing.T) {
	opener := func(ctx context.Context, address string) (objects.Place, error) {
		return open(ctx, address, stallLimit)
	}
	t.Run("plain", func(t *testing.T) {
		storetest.RunPlace(t, opener, func(t *testing.T) string { return testserver.S3(t) })
	})
	t.Run("through a proxy, under an odd prefix", func(t *testing.T) {
		storetest.RunPlace(t, opener, func(t *testing.T) string {
			return strings.Replace(testserver.NewS3Proxy(t, testserver.S3(t)).Address, "?", "/a b+c&<é>=%25%3F%23?", 1)
		})
	})
}
