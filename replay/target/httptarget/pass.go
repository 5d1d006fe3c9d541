package httptarget

import (
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"sync/atomic"
	"unicode/utf8"

	"github.com/spillway/spillway"
	"github.com/spillway/spillway/internal/text"
)

// neverPassed would let a record choose where a request goes, who sends it, or how it is framed.
var neverPassed = []string{"Authorization", "Expect", "Host", "Keep-Alive", "Proxy-Authorization", "Proxy-Connection", "Te", "Trailer", "Upgrade"}

// passedHeader is a header of the records that is sent as one of the request.
type passedHeader struct {
	// given is the user's spelling, and name is HTTP's.
	given, name string
	// found, missing and unfit are whether any record had the header, lacked it, and had a value that HTTP cannot carry.
	found, missing, unfit atomic.Bool
}

func (t *Target) setPassed(c Config) error {
	if len(c.PassHeaders) > 0 && c.Batch > 0 {
		return errors.New("--pass-header cannot go with --to-batch, since the records of a batch share one request's headers: leave one out. Each item of a batch has its record's headers, unless --body leaves them out")
	}
	fixed := t.login.current.Load().header
	for _, given := range c.PassHeaders {
		given = strings.TrimSpace(given)
		switch name := http.CanonicalHeaderKey(given); {
		case !isToken(name):
			return fmt.Errorf("--pass-header %q is no name of an HTTP header: give the name alone, such as traceparent", text.Clip(strings.SplitAfter(given, ":")[0], 60))
		case slices.Contains(ownHeaders, name), slices.Contains(neverPassed, name):
			return fmt.Errorf("--pass-header %s: no record may set that header, so leave it out. The record's own is in Spillway-Header", given)
		case fixed[name] != nil:
			return fmt.Errorf("--pass-header %s: every request has that header already, so leave it out here or in --header", given)
		default:
			t.passed = append(t.passed, &passedHeader{given: given, name: name})
		}
	}
	return nil
}

// set gives h the record's last header of that name, in any case. A value that HTTP cannot
// carry is left out, and is no reason to lose the record: Spillway-Header has it still.
func (p *passedHeader) set(h http.Header, headers []spillway.Header) {
	for _, header := range slices.Backward(headers) {
		if len(header.Key) != len(p.name) || !strings.EqualFold(header.Key, p.name) { // Equal lengths keep the folding to ASCII.
			continue
		}
		p.found.Store(true)
		if value := string(header.Value); !utf8.ValidString(value) || hasControl(value) {
			p.unfit.Store(true)
		} else if header.Value != nil {
			h[p.name] = []string{value}
		}
		return
	}
	p.missing.Store(true)
}

func (p *passedHeader) warnings() (warnings []string) {
	if p.missing.Load() && !p.found.Load() {
		warnings = append(warnings, fmt.Sprintf("--pass-header %s: no record so far has a header of that name. See which they have with --dry-run.", p.given))
	}
	if p.unfit.Load() {
		warnings = append(warnings, fmt.Sprintf("--pass-header %s: some records have a line break or binary data there, which no HTTP header can hold. "+
			"They are sent without it, and have the value in Spillway-Header.", p.given))
	}
	return warnings
}
