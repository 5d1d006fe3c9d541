package evidence

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/spillway/spillway/internal/text"
	"github.com/spillway/spillway/lag"
)

const (
	probeCalls = 6
	// ProbeTimeout bounds one call, and the time in which new ones begin.
	ProbeTimeout = 10 * time.Second
)

// ParseProbe reads the address of a dependency. Its error does not quote it.
func ParseProbe(address string) (*url.URL, error) {
	u, err := url.Parse(strings.TrimSpace(address))
	if err != nil || u.Scheme != "http" && u.Scheme != "https" || u.Hostname() == "" {
		return nil, errors.New("give a URL such as http://inventory:8080/stock/A17")
	}
	if u.User == nil && strings.Contains(u.Path+u.RawQuery+u.Fragment, "@") && u.Port() != "" { // What reads as a port may be a password's start.
		return nil, errors.New("percent-encode the @ in the URL, or the / ? or # in its password")
	}
	return u, nil
}

// Probe times a few GET requests, one after another, and follows no redirect.
// It also returns the mean time of the answers, or 0 if that says nothing of the real work.
func Probe(ctx context.Context, u *url.URL, timeout time.Duration) (lag.Finding, time.Duration, error) {
	transport := &http.Transport{Proxy: http.ProxyFromEnvironment, DisableCompression: true}
	defer transport.CloseIdleConnections()
	client := &http.Client{Transport: transport, Timeout: timeout, CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }}
	name := text.Safe(u.Scheme + "://" + u.Host) // Even a path can be a secret.
	var times []time.Duration
	calls, failed, why, odd := 0, 0, "", 0
	for start := time.Now(); calls < probeCalls && time.Since(start) < timeout; calls++ {
		began := time.Now()
		status, err := get(ctx, client, u)
		switch _, untrusted := errors.AsType[*tls.CertificateVerificationError](err); {
		case ctx.Err() != nil:
			return lag.Finding{}, 0, ctx.Err()
		case untrusted:
			return lag.Finding{}, 0, fmt.Errorf("probe %s: its certificate is not trusted; check the host's name, or name its authority's certificate in SSL_CERT_FILE", name)
		case err != nil:
			failed, why = failed+1, failure(err, timeout)
		case status >= 500 && status != http.StatusNotImplemented || status == http.StatusTooManyRequests:
			failed, why = failed+1, fmt.Sprint("HTTP ", status)
		default:
			times = append(times, time.Since(began))
			if status >= 300 {
				odd = status
			}
		}
	}
	f := lag.Finding{Cause: "dependency_latency", Weight: lag.WeightNote + 3, Next: "Give that rate, times a consumer's threads, to spillway plan --consumer-rate."}
	var mean time.Duration
	if len(times) > 2 {
		times = times[1:] // The first also made the connection.
	}
	if len(times) > 0 {
		for _, t := range times {
			mean += t / time.Duration(len(times))
		}
		f.Evidence = fmt.Sprintf("%s answers in %s (the mean of %s, from %s to %s). At one call a record, %s.",
			name, text.Duration(mean), plural(len(times), "call"), text.Duration(slices.Min(times)), text.Duration(slices.Max(times)), throughput(mean))
	}
	if mean >= slow {
		f.Cause, f.Weight = "slow_dependency", lag.WeightCause+1
		f.Next = "Fix it first: more consumers add to its load. If it stays slow, drain the backlog and replay it later."
	}
	if odd != 0 {
		f.Evidence += fmt.Sprintf(" But it answered HTTP %d, which may be much quicker than the real work.", odd)
		f.Next, mean = "Probe a URL that answers a GET with 200.", 0
	}
	if failed > 0 {
		f.Cause, f.Weight = "dependency_failing", lag.WeightCause+2
		f.Evidence = strings.TrimSpace(fmt.Sprintf("%d of %s to %s from this machine failed: %s. %s", failed, plural(calls, "call"), name, why, f.Evidence))
		f.Next = "Check that the consumers see the same. If so, fix it first; to keep the backlog safe meanwhile, drain it."
	}
	return f, mean, nil
}

func get(ctx context.Context, client *http.Client, u *url.URL) (status int, err error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, u.String(), nil)
	if err != nil {
		return 0, err
	}
	request.Header.Set("User-Agent", "spillway-probe")
	response, err := client.Do(request)
	if err != nil {
		return 0, err
	}
	defer response.Body.Close()
	_, err = io.Copy(io.Discard, io.LimitReader(response.Body, 1<<20))
	return response.StatusCode, err
}

// failure names an error's kind. Its own text can hold the URL, or what the server sent.
func failure(err error, timeout time.Duration) string {
	if _, ok := errors.AsType[*net.DNSError](err); ok {
		return "the host's name was not found"
	}
	if e, ok := errors.AsType[net.Error](err); ok && e.Timeout() {
		return "no answer in " + text.Duration(timeout)
	}
	if e, ok := errors.AsType[*net.OpError](err); ok && (e.Op == "dial" || e.Op == "proxyconnect") {
		return "no connection"
	}
	return "the connection broke, or does not speak that scheme's protocol"
}
