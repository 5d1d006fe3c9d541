package sqs_test

import (
	"bytes"
	"encoding/json"
	"io"
	"maps"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
)

// proxy stands before the emulator, and does what only real SQS would.
type proxy struct {
	address, endpoint string

	mu   sync.Mutex
	rule func(*call)
	seen map[string]bool
}

// call is one request. Unless a rule answers it, the emulator does.
type call struct {
	action   string
	body     []byte
	t        *testing.T
	r        *http.Request
	upstream string
	status   int
	answer   []byte
}

func (e *emulator) proxy(t *testing.T) *proxy {
	p := &proxy{seen: map[string]bool{}}
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		body, err := io.ReadAll(r.Body)
		if err != nil {
			return // The client has gone.
		}
		c := &call{action: strings.TrimPrefix(r.Header.Get("X-Amz-Target"), "AmazonSQS."), body: body, t: t, r: r, upstream: e.endpoint}
		p.mu.Lock()
		rule := p.rule
		p.seen[c.action] = true
		p.mu.Unlock()
		if rule != nil {
			rule(c)
		}
		if c.status == 0 {
			c.forward()
		}
		w.Header().Set("Content-Type", "application/x-amz-json-1.0")
		w.WriteHeader(c.status)
		_, _ = w.Write(c.answer) // The client may have gone.
	}))
	t.Cleanup(server.Close)
	p.address, p.endpoint = addressOf(server.URL, ""), server.URL
	return p
}

func (p *proxy) set(rule func(*call)) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.rule = rule
}

func (p *proxy) actions() []string {
	p.mu.Lock()
	defer p.mu.Unlock()
	return slices.Collect(maps.Keys(p.seen))
}

var upstream = &http.Client{Transport: &http.Transport{MaxIdleConnsPerHost: 100}}

func (c *call) forward() {
	c.status = http.StatusBadGateway
	request, err := http.NewRequestWithContext(c.r.Context(), http.MethodPost, c.upstream, bytes.NewReader(c.body))
	if !assert.NoError(c.t, err) {
		return
	}
	request.Header = c.r.Header.Clone()
	response, err := upstream.Do(request)
	if err != nil {
		return
	}
	defer response.Body.Close()
	if c.answer, err = io.ReadAll(response.Body); err == nil {
		c.status = response.StatusCode
	}
}

func (c *call) reply(status int, answer string) { c.status, c.answer = status, []byte(answer) }

func (c *call) refuse(code string) {
	c.reply(http.StatusBadRequest, `{"__type":"com.amazonaws.sqs#`+code+`","message":"refused"}`)
}

func (c *call) hang() {
	<-c.r.Context().Done()
	c.status = http.StatusGatewayTimeout
}

// edit changes a queue's attributes in the emulator's answer.
func (c *call) edit(change func(attributes map[string]any)) {
	var out struct{ Attributes map[string]any }
	c.forward()
	if c.status == http.StatusOK && assert.NoError(c.t, json.Unmarshal(c.answer, &out)) {
		change(out.Attributes)
		c.answer, _ = json.Marshal(out) // It was JSON.
	}
}

// failFirst fails a batch's first entry, and leaves the others to the emulator.
func (c *call) failFirst(code string, senderFault bool) {
	var in map[string]any
	out := map[string]any{}
	assert.NoError(c.t, json.Unmarshal(c.body, &in))
	entries := in["Entries"].([]any)
	in["Entries"], c.status = entries[1:], http.StatusOK
	if len(entries) > 1 {
		c.body, _ = json.Marshal(in) // It was JSON.
		c.forward()
		assert.NoError(c.t, json.Unmarshal(c.answer, &out))
	}
	out["Failed"] = []any{map[string]any{"Id": entries[0].(map[string]any)["Id"], "Code": code, "SenderFault": senderFault}}
	c.answer, _ = json.Marshal(out)
}
