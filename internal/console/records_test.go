package console

import (
	"testing"

	"github.com/spillway/spillway/internal/store"
	"github.com/spillway/spillway/internal/test/storetest"
)

func TestRecordsAndTop(t *testing.T) {
	r := newRig(t, Access{ReadOnly: true})
	r.fill()
	r.want(r.do(api+"/records?key=k3", ""), 200, `"matched":1`, `"value":"{\"n\":3}"`, `"state":"dead"`)
	r.want(r.do(api+"/records?key=", ""), 200, `"records":[]`)
	r.want(r.do(api+"/records?state=pending&limit=2&after=orders:0:4&shown=true", ""), 200, `"next_after":"orders:0:6"`, `"records":[{"id":"orders:0:5"`, `"form":"json"`)
	r.want(r.do(api+"/top?by=offset%252&state=dead", ""), 200, `"read":4`, `"top":[{"value":0,`)
	for _, wrong := range []string{"records?by=key", "records?id=7", "records?state=stuck", "records?source=disk", "top?by=kye", "top?limit=1001", "top?source=broker"} {
		r.want(r.do(api+"/"+wrong, ""), 400, "bad_request")
	}

	storetest.Must(store.Of(r.store).Create(t.Context(), "log", "app", "kafka.test:9092"))
	r.want(r.do("/api/v1/spills/log", ""), 200, `"only_store":""`)
	r.want(r.do("/api/v1/spills/log/top?source=broker", ""), 503, "broker_unavailable", "no broker answers")
	storetest.Pending(t, r.store, "log", storetest.Orders(0, 0, 1)...)
	r.want(r.do("/api/v1/spills/log/records?source=broker&id=orders:0:1", ""), 503, "no broker answers")
	r.want(r.do("/api/v1/spills/log/records?source=broker&id=payroll:0:1", ""), 400, "not of a topic of spill log")
	storetest.Must(store.Of(r.store).Create(t.Context(), "queue", "", "amqp://rabbit.test"))
	r.want(r.do("/api/v1/spills/queue", ""), 200, `"only_store":"RabbitMQ shows`)
	r.want(r.do("/api/v1/spills/queue/records?source=broker", ""), 400, "nothing was read")
}
