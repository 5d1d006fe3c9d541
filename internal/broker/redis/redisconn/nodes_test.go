package redisconn

import (
	"fmt"
	"net"
	"strings"
	"testing"

	"github.com/gomodule/redigo/redis"
	"github.com/stretchr/testify/require"

	"github.com/spillway/spillway/internal/test/testserver"
)

// answering starts a fake server that knows only the given commands. In a reply, | ends a line.
func answering(t *testing.T, replies map[string]string) string {
	return testserver.Serve(t, func(conn net.Conn) {
		for in := redis.NewConn(conn, 0, 0); ; {
			words, err := redis.Strings(in.Receive())
			if err != nil {
				return
			}
			reply, known := replies[strings.Join(words, " ")]
			if !known {
				reply = "-ERR unknown command"
			}
			fmt.Fprint(conn, strings.ReplaceAll(reply, "|", "\r\n"), "\r\n")
		}
	})
}

func TestANodeThatHasLeftTheClusterIsPassedOver(t *testing.T) {
	seed := answering(t, map[string]string{"CLUSTER SLOTS": "*1|*3|:0|:16383|*2|$9|127.0.0.1|:7000"})
	nodes := Settings{Server: seed}.Nodes()
	defer nodes.Close()
	nodes.known = []string{answering(t, map[string]string{"CLUSTER SLOTS": "*0"}), seed}
	primary, err := nodes.For(t.Context(), "orders")
	require.NoError(t, err)
	require.Equal(t, "127.0.0.1:7000", primary.Server)
}

func TestAProxyThatKnowsNoUsers(t *testing.T) {
	proxy := answering(t, map[string]string{"AUTH default pw": "-ERR wrong number of arguments for 'auth' command", "AUTH pw": "+OK"})
	nodes := Settings{Server: proxy, Password: "pw"}.Nodes()
	defer nodes.Close()
	clustered, err := nodes.Connect(t.Context())
	require.NoError(t, err)
	require.False(t, clustered)
}
