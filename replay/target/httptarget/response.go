package httptarget

import (
	"errors"
	"fmt"
	"io"
	"math"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/spillway/spillway"
	"github.com/spillway/spillway/internal/text"
)

// The status decides the outcome. A body is read only for an excerpt and to keep
// the connection, so one that is endless or slow costs just that connection.
const (
	maxBodyBytes = 256 << 10
	maxBodyWait  = 500 * time.Millisecond
)

// outcome closes the response, and returns nil if it says that the target has the records.
func (t *Target) outcome(r *http.Response, records int, used *credentials) error {
	defer r.Body.Close() //nolint:errcheck // The status is all that counts.
	if r.Body != http.NoBody {
		defer time.AfterFunc(maxBodyWait, func() { _ = r.Body.Close() }).Stop()
	}
	if t.accepts(r.StatusCode, records) {
		if r.Body != http.NoBody {
			_, _ = io.CopyN(io.Discard, r.Body, maxBodyBytes)
		}
		return nil
	}
	body, err := io.ReadAll(io.LimitReader(r.Body, maxBodyBytes))
	answer := string(body)
	if err != nil || len(body) == maxBodyBytes {
		answer = text.WholeRunes(used.secrets.trimPartial(answer))
	}

	failure := &spillway.Failure{Class: t.classOf(r.StatusCode, records, used)}
	message := statusName(r.StatusCode)
	if excerpt := used.secrets.excerpt(answer); excerpt != "" {
		message += ": " + excerpt
	}
	if r.StatusCode == http.StatusBadRequest && t.url.Scheme == "http" && wantsTLS(answer) {
		failure.Class = spillway.Misconfigured
	}
	switch {
	case failure.Class == spillway.Misconfigured && r.StatusCode == http.StatusUnauthorized:
		advice, wait := t.login.refusal()
		message = fmt.Sprintf("%s answered %s (%s)", t.name, message, advice)
		if wait {
			failure.Class = spillway.Unavailable
			t.waiting.Store(new(fmt.Sprintf("%s answers %s: %s.", t.name, statusName(r.StatusCode), advice)))
		}
	case failure.Class == spillway.Misconfigured:
		message = fmt.Sprintf("%s answered %s (%s)", t.name, message, t.advice(r, used))
	case failure.Class != spillway.Rejected:
		failure.RetryAfter = retryAfter(r.Header, time.Now())
	}
	failure.Err = errors.New(message)
	return failure
}

// accepts reports whether a status says that the target has all the records. A
// 409 for a batch may be about one of them, and a 207 says that they fared differently.
func (t *Target) accepts(status, records int) bool {
	switch named := slices.Contains(t.okStatus, status); {
	case status/100 != 2:
		return named && records <= 1
	case slices.ContainsFunc(t.okStatus, func(s int) bool { return s/100 == 2 }):
		return named
	}
	return status != http.StatusMultiStatus || records == 0
}

func (t *Target) classOf(status, records int, used *credentials) spillway.Class {
	switch {
	case slices.Contains(t.okStatus, status), status == http.StatusMultiStatus && records > 0:
		return spillway.Failed // The batch is split.
	case status == http.StatusUnsupportedMediaType && (records > 0 || used.header["Content-Type"] != nil):
		return spillway.Misconfigured // No record has chosen the type.
	}
	return classOf(status)
}

// classOf returns the class of any status but a success. 415 is the record's
// fault, because Content-Type follows its value.
func classOf(status int) spillway.Class {
	switch status {
	case 401, 403, 405, 406, 407, 411, 417, 421, 426, 428, 501, 505, 506, 510, 511:
		return spillway.Misconfigured
	case 408, 425, 429, 499, 502, 503, 504, 507, 509, 598, 599:
		return spillway.Unavailable
	case 409, 423, 424:
		return spillway.Failed
	}
	switch {
	case status < 400:
		return spillway.Misconfigured
	case status < 500:
		return spillway.Rejected
	case 520 <= status && status <= 530: // A CDN cannot reach the origin, or is overloaded.
		return spillway.Unavailable
	}
	return spillway.Failed
}

func statusName(status int) string {
	return strings.TrimSpace("HTTP " + strconv.Itoa(status) + " " + http.StatusText(status))
}

// wantsTLS knows the 400 with which Go, nginx, Apache and Tomcat answer plain
// HTTP on a TLS port. It would otherwise make a dead letter of every record.
func wantsTLS(answer string) bool {
	return containsAny(answer, "HTTP request to an HTTPS server", "was sent to HTTPS port", "to an SSL-enabled server port", "port requires TLS")
}

func containsAny(s string, phrases ...string) bool {
	return slices.ContainsFunc(phrases, func(phrase string) bool { return strings.Contains(s, phrase) })
}

func (t *Target) advice(r *http.Response, used *credentials) string {
	switch status, location := r.StatusCode, r.Header.Get("Location"); {
	case status/100 == 3 && location != "":
		return "redirects are not followed; if it is the right address, deliver to " + used.secrets.excerpt(text.RedactURL(location))
	case status/100 == 2:
		return "if that means success, add it to --ok-status"
	case status == http.StatusUnsupportedMediaType:
		return "give the type that it takes with --header 'Content-Type: ...'"
	case status == http.StatusBadRequest:
		return "use https://"
	case status == http.StatusForbidden:
		return "check the credentials"
	case status == http.StatusProxyAuthRequired:
		return "check the credentials in HTTP_PROXY"
	}
	return "check that the URL is the one that takes a " + t.method + " of a record"
}

// retryAfter reads Retry-After, in seconds or as a date. A date is measured
// from the answer's own Date, so that a wrong clock does not shorten the wait.
func retryAfter(h http.Header, now time.Time) time.Duration {
	value := h.Get("Retry-After")
	if strings.Trim(value, "0123456789.") == "" {
		seconds, _ := strconv.ParseFloat(value, 64)
		return time.Duration(min(seconds, math.MaxInt32) * float64(time.Second))
	}
	until, err := http.ParseTime(value)
	if err != nil {
		return 0
	}
	if sent, err := http.ParseTime(h.Get("Date")); err == nil {
		now = sent
	}
	return max(until.Sub(now), 0)
}
