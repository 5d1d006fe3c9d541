package console

import (
	"io/fs"
	"net/http"
	"regexp"
	"strings"
	"testing"

	"github.com/spillway/spillway"
	"github.com/spillway/spillway/internal/store"
	"github.com/spillway/spillway/internal/test/storetest"
)

const token = "0123456789abcdef"

func TestHostAndOrigin(t *testing.T) {
	open, guarded := newRig(t, Access{}), newRig(t, Access{Token: token, Hosts: []string{"Console.test"}})
	for _, c := range []struct {
		rig     *rig
		status  int
		headers []string
	}{
		{open, 200, []string{"Host", "localhost:9000"}},
		{open, 200, []string{"Host", "[::1]:7745"}},
		{open, 200, []string{"Origin", "http://127.0.0.1:7745", "Sec-Fetch-Site", "same-origin"}},
		{open, 403, []string{"Host", "other.test:7745", "Origin", "http://other.test:7745"}},
		{open, 403, []string{"Host", "localhost.other.test"}},
		{open, 403, []string{"Host", "192.0.2.7:7745"}},
		{open, 403, []string{"Host", ""}},
		{open, 403, []string{"Origin", "http://127.0.0.1:8080"}},
		{open, 403, []string{"Origin", "null"}},
		{open, 403, []string{"Sec-Fetch-Site", "cross-site"}},
		{guarded, 200, []string{"Host", "192.0.2.7:7745"}},
		{guarded, 200, []string{"Host", "console.test."}},
		{guarded, 200, []string{"Origin", "https://console.test"}},
		{guarded, 200, []string{"Origin", "https://proxy.test", "Sec-Fetch-Site", "same-origin"}},
		{open, 403, []string{"Origin", "https://proxy.test", "Sec-Fetch-Site", "same-origin"}},
		{guarded, 403, []string{"Host", "other.test", "Origin", "https://other.test", "Sec-Fetch-Site", "same-origin"}},
		{guarded, 403, []string{"Origin", "https://other.test", "Sec-Fetch-Site", "cross-site"}},
		{guarded, 403, []string{"Host", "other.test"}},
		{guarded, 403, []string{"Host", "console.test", "Origin", "https://other.test"}},
	} {
		if w := c.rig.do("/api/v1/spills", "", append(c.headers, "Authorization", "Bearer "+token)...); w.Code != c.status {
			t.Errorf("%q: status %d, want %d: %s", c.headers, w.Code, c.status, w.Body)
		}
	}
}

func TestTheTokenGuardsAllButThePage(t *testing.T) {
	r := newRig(t, Access{Token: token})
	r.fill()
	r.Handle("GET /mounted", http.HandlerFunc(func(http.ResponseWriter, *http.Request) {}))
	r.want(r.do("/", ""), 200, "<title>Spillway")
	for _, path := range []string{"/api/v1/spills", api, api + "/dead-letters/orders:0:1", api + "/report", "/mounted"} {
		for _, header := range []string{"", "Bearer", "Bearer " + token[1:], "Bearer " + token + "0", "Basic " + token} {
			r.want(r.do(path, "", "Authorization", header), 401, `"unauthorized"`)
		}
		r.want(r.do(path, "", "Authorization", "bearer "+token), 200)
	}
	r.want(r.do(api+"/pause", `{"confirm":true}`), 401)
}

func TestARefusedChangeChangesNothing(t *testing.T) {
	untouched := func(sp *store.Spill) {
		t.Helper()
		storetest.WantLedger(t, sp, storetest.Counts{spillway.Pending: 6, spillway.Dead: 4})
		if events, err := sp.Events(t.Context(), 0, 10); err != nil || len(events) > 0 {
			t.Errorf("events %v, %v", events, err)
		}
	}
	r := newRig(t, Access{ReadOnly: true})
	sp := r.fill()
	for _, route := range []string{"/pause", "/resume", "/tune", "/redrive", "/discard"} {
		r.want(r.do(api+route, `{"confirm":true,"all":true}`), 403, `"read_only"`)
	}
	r.want(r.do(api, ""), 200, `"read_only":true`)
	untouched(sp)

	r = newRig(t, Access{})
	sp = r.fill()
	const all = `{"confirm":true,"all":true}`
	r.want(r.do(api+"/redrive", all, "Content-Type", "text/plain"), 415)
	r.want(r.do(api+"/redrive", all, "Origin", "http://other.test"), 403)
	r.want(r.do(api+"/redrive", all+strings.Repeat(" ", maxBody)), 413, "1 MiB")
	r.want(r.do(api+"/redrive", ""), 404, "no_route")
	r.want(r.do(api+"/discard", all), 400, "needs a reason")
	r.want(r.do(api+"/tune", `{"confirm":true,"rate":5}`), 400, "no replay is running")
	r.want(r.do(api+"/redrive", `{"confirm":true,"ids":["orders:0:0","orders:0:9"]}`), 409, "orders:0:9 is pending")
	for body, want := range map[string]string{
		`{"all":true}`:                           "confirm",
		`{"confirm":true}`:                       "no dead letters are picked",
		`{"confirm":true,"all":true,"were":"x"}`: "unknown field",
		`{"confirm":true,"all":"yes"}`:           "field all cannot be a JSON string",
		`{"confirm":true,"where":"key =="}`:      "where",
		all + all:                                "goes on after",
		strings.Repeat("[", 100_000):             "not the JSON object",
	} {
		r.want(r.do(api+"/redrive", body), 400, want)
	}
	untouched(sp)
}

func TestThePageIsSelfContained(t *testing.T) {
	r := newRig(t, Access{})
	names, err := fs.Glob(page, "page/*")
	if err != nil || len(names) < 10 {
		t.Fatal(names, err)
	}
	forbidden := regexp.MustCompile(`https?://|innerHTML|outerHTML|insertAdjacentHTML|document\.write|\beval\(`)
	for _, name := range names {
		w := r.do(strings.TrimPrefix(name, "page"), "")
		if w.Code != 200 || w.Header().Get("Content-Type") == "" || !strings.HasPrefix(w.Header().Get("Content-Security-Policy"), "default-src 'none'") {
			t.Errorf("%s: status %d, headers %v", name, w.Code, w.Header())
		}
		if found := forbidden.FindString(strings.ReplaceAll(w.Body.String(), "http://www.w3.org/2000/svg", "")); found != "" {
			t.Errorf("%s has %s", name, found)
		}
	}
}
