package rabbitconn

import (
	"bufio"
	"bytes"
	"io"
	"testing"
	"testing/iotest"

	amqp "github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/require"
)

func TestHeadersOfAnUnknownTypeAreKeptAsTheyCame(t *testing.T) {
	frame := func(table string) string {
		payload := "\x00\x3c\x00\x00" + "\x00\x00\x00\x00\x00\x00\x00\x00" + "\x20\x80" + table + "\x02id"
		return "\x02\x00\x01\x00\x00\x00" + string([]byte{byte(len(payload))}) + payload + "\xce"
	}
	const heartbeat, unknown = "\x08\x00\x00\x00\x00\x00\x00\xce", "\x00\x00\x00\x04\x01h?!"
	c := New(Settings{})
	c.headerStore.reset()
	in := iotest.OneByteReader(bytes.NewBufferString(heartbeat + frame(unknown) + heartbeat))
	out, err := io.ReadAll(&frames{in: bufio.NewReader(in), headerStore: &c.headerStore})
	require.NoError(t, err)
	require.Equal(t, heartbeat+frame("\x00\x00\x00\x0a\x00l\x00\x00\x00\x00\x00\x00\x00\x01")+heartbeat, string(out))
	headers, err := c.Headers(amqp.Table{"": int64(1)})
	require.NoError(t, err)
	require.Equal(t, amqp.Table{Undecoded: []byte(unknown)}, headers)
	_, err = c.Headers(amqp.Table{"": int64(1)})
	require.ErrorIs(t, err, amqp.ErrClosed, "a message must never pass without its headers")
}
