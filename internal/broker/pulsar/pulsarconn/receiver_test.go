package pulsarconn

import (
	"errors"
	"math"
	"testing"
	"time"

	"github.com/apache/pulsar-client-go/pulsar"
	"github.com/apache/pulsar-client-go/pulsar/log"
	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/reflect/protoregistry"
)

// subscriber refuses each subscription, and keeps its options.
type subscriber struct {
	pulsar.Client
	options pulsar.ConsumerOptions
}

func (s *subscriber) Subscribe(o pulsar.ConsumerOptions) (pulsar.Consumer, error) {
	s.options = o
	return nil, errors.New("refused")
}

func TestTheLibraryNeverGivesUpChunks(t *testing.T) {
	library := &subscriber{}
	_, err := (&Client{Client: library}).Subscribe(t.Context(), pulsar.ConsumerOptions{})
	require.ErrorContains(t, err, "refused")
	require.False(t, library.options.AutoAckIncompleteChunk)
	require.Greater(t, library.options.ExpireTimeOfIncompleteChunk, 100*365*24*time.Hour)
}

func TestAnUnreadEntryIsKeptEvenByAConsumerThatNobodyReads(t *testing.T) {
	kind, err := protoregistry.GlobalTypes.FindMessageByName("pulsar.proto.MessageIdData")
	require.NoError(t, err)
	id := kind.New()
	logger{Logger: log.DefaultNopLogger(), client: &Client{}}.WithFields(log.Fields{"msgID": id.Interface(), "validationError": "ChecksumMismatch"})
	require.Equal(t, uint64(math.MaxUint64), get(id, "ledgerId").Uint())
}
