package notify

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"net/http"
	"os"
	"strconv"
	"strings"
	"time"

	"github.com/spillway/spillway/internal/text"
)

// failure is an attempt that did not deliver. It wraps nothing, since the errors of net/http quote the URL and its host.
type failure struct {
	message           string
	answered, refused bool
	retryAfter        time.Duration
}

func (f *failure) Error() string { return f.message }

// Refused reports whether err is an answer that the same notice would get again, and not an outage.
func Refused(err error) bool {
	f, ok := errors.AsType[*failure](err)
	return ok && f.refused
}

// RetryAfter returns how long the hook has asked to be left alone, or 0.
func RetryAfter(err error) time.Duration {
	if f, ok := errors.AsType[*failure](err); ok {
		return f.retryAfter
	}
	return 0
}

func unreachable(err error) error {
	why := "the connection to the hook broke, or what answered does not speak HTTP"
	if _, ok := errors.AsType[*net.DNSError](err); ok {
		why = "the name of the hook's host could not be looked up"
	} else if _, ok := errors.AsType[*tls.CertificateVerificationError](err); ok {
		why = "the hook's certificate has expired, is for another name, or is not trusted. On Linux, SSL_CERT_FILE names the authorities to trust"
	} else if errors.Is(err, http.ErrSchemeMismatch) {
		why = "the hook speaks plain HTTP, and its URL begins with https://"
	} else if errors.Is(err, context.DeadlineExceeded) {
		why = "the hook did not answer within " + text.Duration(postTimeout)
	} else if call, ok := errors.AsType[*os.SyscallError](err); ok {
		why = "the hook could not be reached: " + call.Err.Error()
	}
	return &failure{message: why}
}

func (h *Hook) notAccepted(resp *http.Response, answer string) error {
	status := resp.StatusCode
	f := &failure{answered: true, message: strings.TrimSpace(fmt.Sprintf("the hook answered %d %s", status, http.StatusText(status)))}
	// Slack answers with one word, such as channel_is_archived. Anything longer may quote the URL.
	if word := strings.TrimSpace(answer); strings.Contains(word, "_") && len(word) <= 40 &&
		strings.Trim(word, "abcdefghijklmnopqrstuvwxyz_") == "" && !strings.Contains(h.config.URL+h.config.RoutingKey, word) {
		f.message += " (" + word + ")"
	}
	switch {
	case status >= 500, status == http.StatusRequestTimeout, status == http.StatusTooManyRequests:
		f.retryAfter = retryAfter(resp.Header.Get("Retry-After"))
		return f
	case status < 400:
		f.message += ", and a redirect is not followed. Give the URL that it leads to"
	case h.config.Format == PagerDuty:
		f.message += ". Check the URL and the integration key"
	default:
		f.message += ". Check the URL, and that the hook is still turned on"
	}
	f.refused = true
	return f
}

// retryAfter reads seconds or a date, and believes no more than ten minutes.
func retryAfter(header string) time.Duration {
	seconds, err := strconv.ParseUint(header, 10, 32)
	wait := time.Duration(seconds) * time.Second
	if at, errDate := http.ParseTime(header); err != nil && errDate == nil {
		wait = time.Until(at)
	}
	return min(max(wait, 0), 10*time.Minute)
}
