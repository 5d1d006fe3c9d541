package rocketmq_test

import (
	"encoding/binary"
	"encoding/json"
	"fmt"
	"hash/crc32"
	"io"
	"net"
	"strconv"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/spillway/spillway"
	"github.com/spillway/spillway/internal/broker/rocketmq/rocketconn"
	"github.com/spillway/spillway/internal/test/sourcetest"
	"github.com/spillway/spillway/internal/test/testserver"
	"github.com/spillway/spillway/source"
	"github.com/spillway/spillway/source/rocketmq"
)

// fake stands in for a broker in states that a real one takes days to reach. A nil answer to a pull cuts the connection.
func fake(t *testing.T, pull func(from, count int64) *rocketconn.Frame) *rocketmq.Source {
	return open(t, rocketmq.Connection{NameServers: []string{fakeServer(t, "", pull)}})
}

// fakeServer also lists the brokers of a table, and returns its address.
func fakeServer(t *testing.T, brokers string, pull func(from, count int64) *rocketconn.Frame) string {
	return serve(t, func(addr string, request *rocketconn.Frame) *rocketconn.Frame {
		if request.Code == 11 {
			from, _ := strconv.ParseInt(request.Fields["queueOffset"], 10, 64)
			count, _ := strconv.ParseInt(request.Fields["maxMsgNums"], 10, 64)
			return pull(from, count)
		}
		return &rocketconn.Frame{Body: fmt.Appendf(nil,
			`{"brokerDatas":[{"brokerName":"broker-a","brokerAddrs":{0:%q}}],"queueDatas":[{"brokerName":"broker-a","readQueueNums":1}],"brokerAddrTable":{%s}}`, addr, brokers)}
	})
}

// serve answers requests at the address that it returns. A nil answer cuts the connection.
func serve(t *testing.T, respond func(addr string, request *rocketconn.Frame) *rocketconn.Frame) string {
	return testserver.Serve(t, func(conn net.Conn) {
		for sizes := make([]byte, 8); ; {
			var request rocketconn.Frame
			if _, err := io.ReadFull(conn, sizes); err != nil {
				return
			}
			header := make([]byte, binary.BigEndian.Uint32(sizes[4:]))
			if _, err := io.ReadFull(conn, header); err != nil || json.Unmarshal(header, &request) != nil {
				return
			}
			answer := respond(conn.LocalAddr().String(), &request)
			if answer == nil {
				return
			}
			answer.Opaque, answer.Flag = request.Opaque, 1
			header, _ = json.Marshal(answer)
			out := binary.BigEndian.AppendUint32(nil, uint32(4+len(header)+len(answer.Body)))
			out = binary.BigEndian.AppendUint32(out, uint32(len(header)))
			if _, err := conn.Write(append(append(out, header...), answer.Body...)); err != nil {
				return
			}
		}
	})
}

// stored returns a message whose body is its offset.
func stored(offset int64) []byte {
	body := fmt.Append(nil, offset)
	m := make([]byte, 88+len(body)+3)
	for at, n := range map[int]uint32{0: uint32(len(m)), 4: 0xdaa320a7, 8: crc32.ChecksumIEEE(body) & 0x7fffffff, 24: uint32(offset), 84: uint32(len(body))} {
		binary.BigEndian.PutUint32(m[at:], n)
	}
	copy(m[88:], body)
	return m
}

var fakeQueue = source.Partition{Partition: spillway.Partition{Topic: "orders"}, End: 2000}

func TestShortPullsExpiryAndACutConnection(t *testing.T) {
	expired, deleted := spillway.Range{To: 100}, spillway.Range{From: 700, To: 750}
	var pulls atomic.Int64
	src := fake(t, func(from, count int64) *rocketconn.Frame {
		n, answer := pulls.Add(1), &rocketconn.Frame{}
		if n == 1 || n == 20 {
			return nil
		} else if n == 2 {
			return &rocketconn.Frame{Code: 215} // flow control
		} else if from < expired.To {
			return &rocketconn.Frame{Code: 21, Fields: rocketconn.Fields{"minOffset": fmt.Sprint(expired.To)}}
		}
		for left := min(count, 1+n*7%32); left > 0; from++ {
			if from < deleted.From || from >= deleted.To {
				answer.Body, left = append(answer.Body, stored(from)...), left-1
			}
		}
		return answer
	})
	records, lost := sourcetest.Read(t, src, fakeQueue, sourcetest.Whole(fakeQueue))
	require.Equal(t, []spillway.Range{expired, deleted}, lost)
	require.Len(t, records, 1850)
	for _, r := range records {
		require.Equal(t, fmt.Sprint(r.Offset), string(r.Value))
	}
}

func TestADamagedMessageIsNeverStaged(t *testing.T) {
	changed := stored(0)
	changed[88]++
	for _, m := range [][]byte{changed, stored(0)[:60], {0, 0, 0, 1}} {
		src := fake(t, func(int64, int64) *rocketconn.Frame { return &rocketconn.Frame{Body: m} })
		require.ErrorContains(t, src.Fetch(t.Context(), fakeQueue, spillway.Range{To: 1}, func(source.Batch) error { return nil }), "damaged")
	}
}

func TestANameServerThatKnowsLessIsPassedOver(t *testing.T) {
	const a, b = `"broker-a":{"brokerAddrs":{0:"127.0.0.1:1"}}`, `"broker-b":{"brokerAddrs":{0:"127.0.0.1:2"}}`
	src := open(t, rocketmq.Connection{NameServers: []string{fakeServer(t, a, nil), fakeServer(t, a+","+b, nil)}})
	require.Contains(t, src.Coverage(), "broker-b")
}
