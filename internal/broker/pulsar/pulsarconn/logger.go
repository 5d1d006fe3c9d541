package pulsarconn

import (
	"context"
	"fmt"
	"math"
	"strings"
	"time"

	"github.com/apache/pulsar-client-go/pulsar/log"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
)

// logger prints nothing. It listens for what the library tells only its log, so the
// tests on a real broker must be run for each new version of the library.
type logger struct {
	log.Logger
	client   *Client
	receiver *Receiver
}

func (l logger) SubLogger(fields log.Fields) log.Logger {
	if name, ok := fields["name"].(string); ok {
		if receiver, ok := l.client.receivers.Load(name); ok {
			l.receiver = receiver.(*Receiver)
			if id, ok := fields["consumerID"].(uint64); ok {
				l.client.consumers.Store(id, receiver)
				context.AfterFunc(l.receiver.connected, func() { l.client.consumers.Delete(id) })
			}
		}
	}
	return l
}

func (l logger) Debug(args ...any) {
	if l.receiver != nil && len(args) == 1 && args[0] == "connection closed and send to connectClosedCh" {
		l.receiver.drop()
	}
}

func (l logger) Warnf(format string, args ...any) {
	if strings.HasPrefix(format, "Failed to establish connection") {
		l.client.refused.Store(new(fmt.Sprintf(format, args...)))
	}
}

// Debugf is shown each command of a broker just before the library acts on it, in the same goroutine.
func (l logger) Debugf(format string, args ...any) {
	if !strings.HasPrefix(format, "Received command") || len(args) != 2 {
		return
	}
	command, isCommand := args[0].(proto.Message)
	if !isCommand {
		return
	}
	if buffer, isFrame := args[1].(interface{ ReadableSlice() []byte }); isFrame {
		l.received(get(command.ProtoReflect(), "message").Message(), buffer.ReadableSlice())
	} else if created := get(command.ProtoReflect(), "producer_success").Message(); len(get(created, "schema_version").Bytes()) > 0 {
		l.client.versions.Store(get(created, "producer_name").String(), get(created, "schema_version").Bytes())
	}
}

// received gives the consumer its frame, and keeps what a message without payload or properties says, such as a tombstone:
// the library takes it for corrupt. It also notes an empty payload that was compressed, which the library hands over as it is.
func (l logger) received(command protoreflect.Message, f frame) {
	if receiver, ok := l.client.consumers.Load(get(command, "consumer_id").Uint()); ok {
		receiver.(*Receiver).latest.Store(&f)
	}
	const maxCompressedEmpty = 32
	metadata, content, ok := f.split()
	if !ok || len(content) > maxCompressedEmpty {
		return
	}
	m, payload := parse("MessageMetadata", metadata), len(content)
	if m == nil || get(m, "null_value").Bool() || get(m, "num_messages_in_batch").Int() > 1 {
		return
	}
	id := get(command, "message_id").Message()
	switch {
	case payload == 0 && get(m, "properties").List().Len() == 0:
		l.client.empties.Store(id.Interface(), &Summary{
			Messages: 1, Key: get(m, "partition_key").String(), OrderingKey: string(get(m, "ordering_key").Bytes()),
			Published: time.UnixMilli(int64(get(m, "publish_time").Uint())), Event: time.UnixMilli(int64(get(m, "event_time").Uint())),
			schemaVersion: get(m, "schema_version").Bytes(),
		})
	case payload > 0 && get(m, "compression").Enum() != 0 && get(m, "uncompressed_size").Uint() == 0:
		l.client.compressedEmpties.Store([2]int64{int64(get(id, "ledgerId").Uint()), int64(get(id, "entryId").Uint())}, nil)
	}
}

// WithFields keeps the library from acknowledging an entry that it cannot read. It has no option for
// that, but logs the ID just before it sends it: so the ID is noted, and changed to one before all entries.
func (l logger) WithFields(fields log.Fields) log.Entry {
	id, isID := fields["msgID"].(proto.Message)
	if why, discards := fields["validationError"]; discards && isID {
		m := id.ProtoReflect()
		e := Entry{Ledger: int64(get(m, "ledgerId").Uint()), Number: int64(get(m, "entryId").Uint()), unread: fmt.Sprint(why)}
		if empty, ok := l.client.empties.LoadAndDelete(id); ok && e.unread == "BatchDeSerializeError" { // Its checksum is right.
			e.empty = empty.(*Summary)
		}
		for _, name := range []protoreflect.Name{"ledgerId", "entryId"} {
			m.Set(m.Descriptor().Fields().ByName(name), protoreflect.ValueOfUint64(math.MaxUint64))
		}
		if l.receiver != nil {
			l.receiver.arrived(e)
		}
	}
	return l.Logger.WithFields(fields)
}

// get reads a field of one of the library's messages, whose Go types it does not export.
func get(m protoreflect.Message, name protoreflect.Name) protoreflect.Value {
	return m.Get(m.Descriptor().Fields().ByName(name))
}
