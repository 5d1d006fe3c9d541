//go:build unix

package e2e

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/spillway/spillway/internal/test/testserver"
)

func TestADrainClaimsNothingIntoADeletedStore(t *testing.T) {
	t.Parallel()
	s := newScene(t, testserver.Kafka(t), 1, nil)
	path := filepath.Join(s.dir, "store.db")
	s.env = append(s.env, "SPILLWAY_STORE="+path)
	s.produce(100, nil)
	member := s.kafka.Client(t, s.member(kgo.DisableAutoCommit())...)
	s.awaitMembers(1)
	drain := s.start(s.args("drain", "--wait", "2m")...)
	drain.until("the records to be staged", func() bool {
		status := s.start("status", "--json")
		<-status.ended
		return strings.Contains(status.text(), `"staged":100`)
	})

	must(t, os.Remove(path))
	member.Close()
	wantText(t, drain.wait(1).text(), "has been deleted")
	offsets, err := s.admin.FetchOffsets(t.Context(), s.group)
	must(t, err)
	if at := offsets[s.topic][0].At; at != 0 {
		t.Fatalf("the group has been moved to %d, past records that no store holds", at)
	}
}
