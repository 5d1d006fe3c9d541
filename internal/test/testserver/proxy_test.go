package testserver

import (
	"io"
	"net"
	"testing"
	"time"
)

func TestProxyFailsOnlyWhenTold(t *testing.T) {
	proxy := Proxy(t, Serve(t, func(conn net.Conn) { _, _ = io.Copy(conn, conn) }))
	dial := func() net.Conn {
		conn, err := net.Dial("tcp", proxy.Addr)
		if err != nil {
			return nil // The reset can overtake the handshake's end.
		}
		t.Cleanup(func() { conn.Close() })
		return conn
	}
	expect := func(when string, conn net.Conn, want bool) {
		t.Helper()
		answer := make([]byte, 4)
		if conn != nil && conn.SetDeadline(time.Now().Add(waitLimit)) == nil {
			_, _ = conn.Write([]byte("ping"))
			_, _ = io.ReadFull(conn, answer)
		}
		if got := string(answer) == "ping"; got != want {
			t.Fatalf("%s: answered is %v", when, got)
		}
	}

	first := dial()
	expect("at first", first, true)
	proxy.Cut()
	expect("after a cut", first, false)
	second := dial()
	expect("anew after a cut", second, true)
	proxy.SetDown(true)
	expect("while down", second, false)
	expect("anew while down", dial(), false)
	proxy.SetDown(false)
	proxy.SetDelay(20 * time.Millisecond)
	start := time.Now()
	expect("up again", dial(), true)
	if took := time.Since(start); took < 40*time.Millisecond {
		t.Errorf("a delay of 20ms each way took %v", took)
	}
}
