package redis_test

import (
	"context"
	"crypto/rand"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/spillway/spillway"
	"github.com/spillway/spillway/internal/test/sourcetest"
	"github.com/spillway/spillway/source"
	"github.com/spillway/spillway/source/redis"
)

// oneGroup is a plain queue whose count includes the group's pending entries.
type oneGroup struct{ sourcetest.OneGroup }

func (q oneGroup) Waiting(ctx context.Context, topic string) (int64, error) {
	backlogs, err := q.Backlog(ctx, group, []string{topic})
	if err != nil {
		return 0, err
	}
	b := backlogs[spillway.Partition{Topic: topic}]
	return b.Ready + *b.InFlight, nil
}

func (s *server) conformance(t *testing.T) {
	sourcetest.RunQueue(t, sourcetest.QueueHarness{
		Open: func(t *testing.T) source.Queue {
			src, err := redis.Open(t.Context(), redis.Config{Connection: redis.Connection{Server: s.addr, Password: password}})
			require.NoError(t, err)
			t.Cleanup(func() { _ = src.Close() }) // The suite may have closed it.
			return oneGroup{sourcetest.OneGroup{Grouped: src, Group: group}}
		},
		Queue: func(t *testing.T, values []string) string {
			name := rand.Text()
			s.stream(t, name, 0)
			pipe := s.Pipeline()
			for _, value := range values {
				pipe.Do(t.Context(), "XADD", name, "*", "value", value)
			}
			_, err := pipe.Exec(t.Context())
			require.NoError(t, err)
			return name
		},
	})
}
