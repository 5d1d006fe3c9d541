package kafkaconn

import (
	"context"
	"errors"
	"fmt"
	"net"
	"slices"
	"sync"
	"time"

	"github.com/spillway/spillway/internal/text"
	"github.com/spillway/spillway/source"
)

var stepNames = [...]string{"Name resolution", "TCP", "TLS", "Kafka protocol", "Login", "Advertised brokers"}

// probeError is the error of a probe, which doctor can ask for more.
type probeError struct {
	error
	settings Settings
}

func (e probeError) Unwrap() error { return e.error }

func (e probeError) Examine(ctx context.Context, _ string, _ []string) []source.Check {
	return e.settings.Examine(ctx)
}

// loginResult is how one broker answered.
type loginResult struct {
	addr       string
	advertised []string
	fault      fault
}

func (s Settings) loginAll(ctx context.Context, addrs []string) []loginResult {
	ctx, cancel := context.WithTimeout(ctx, probeTimeout)
	defer cancel()
	results := make([]loginResult, len(addrs))
	var all sync.WaitGroup
	for i, addr := range addrs {
		all.Go(func() {
			advertised, err := s.login(ctx, addr)
			f, explained := errors.AsType[fault](err)
			if err == nil {
				f.step = stepAdvertised + 1
			} else if !explained {
				f = fault{stepName, text.Safe(err.Error()), "Check the address", err}
			}
			results[i] = loginResult{addr, advertised, f}
		})
	}
	all.Wait()
	return results
}

// Examine checks each step of a connection, at the address that gets furthest,
// and then logs in at every broker that the cluster advertises.
func (s Settings) Examine(ctx context.Context) (checks []source.Check) {
	if len(s.Brokers) == 0 {
		return nil
	}
	seeds := s.loginAll(ctx, s.Brokers)
	best := slices.MaxFunc(seeds, func(a, b loginResult) int { return int(a.fault.step - b.fault.step) })
	for at := range stepAdvertised + 1 {
		check := source.Check{Name: stepNames[at], Result: source.Passed}
		switch {
		case at == best.fault.step:
			check.Result, check.Detail, check.Fix = source.Failed, text.Safe(best.addr)+": "+best.fault.problem, best.fault.fix
		case at > best.fault.step:
			check.Result, check.Detail = source.Unchecked, "an earlier step failed"
		case at == stepTLS && s.TLS == nil, at == stepLogin && s.SASL == nil, at == stepAdvertised:
			continue
		default:
			s.describe(at, best.addr, &check)
		}
		checks = append(checks, check)
	}
	for _, r := range seeds {
		if best.advertised != nil && r.advertised == nil && !slices.Contains(best.advertised, r.addr) {
			checks = append(checks, source.Check{
				Name: "Address " + text.Safe(r.addr), Result: source.Warning, Detail: r.fault.problem + "; another address in the list answers", Fix: r.fault.fix,
			})
		}
	}
	for _, r := range s.loginAll(ctx, slices.Sorted(slices.Values(best.advertised))) {
		check := source.Check{Name: "Advertised broker " + text.Safe(r.addr), Result: source.Passed, Detail: "it answers"}
		if r.advertised == nil {
			check.Result, check.Detail, check.Fix = source.Failed, "the cluster sends clients there, but "+r.fault.problem, r.fault.fix
			if r.fault.step <= stepTCP {
				check.Fix = fixAdvertised
			}
		}
		checks = append(checks, check)
	}
	return checks
}

// describe says what a step that succeeded has shown.
func (s Settings) describe(at step, addr string, check *source.Check) {
	host, _, _ := net.SplitHostPort(addr)
	switch at {
	case stepName:
		check.Detail = text.Safe(host) + " resolves"
		if net.ParseIP(host) != nil {
			check.Detail = host + " is an IP address"
		}
	case stepTCP:
		check.Detail = "connected to " + text.Safe(addr)
	case stepTLS:
		check.Detail = "the broker's certificate is trusted"
		if s.TLS.InsecureSkipVerify {
			check.Result, check.Detail = source.Warning, "encrypted, but the settings turn off a check of the broker's certificate"
			check.Fix = "Remove ssl.endpoint.identification.algorithm and enable.ssl.certificate.verification, if the certificate allows it"
		}
		for _, c := range s.TLS.Certificates {
			if c.Leaf != nil && time.Until(c.Leaf.NotAfter) < 24*time.Hour {
				check.Result, check.Fix = source.Warning, "Have the client certificate renewed"
				check.Detail += fmt.Sprintf("; the client certificate ends at %s", c.Leaf.NotAfter.Format(time.RFC3339))
			}
		}
	case stepKafka:
		check.Detail = "a broker answers"
		if s.TLS == nil {
			check.Detail += ", without TLS"
		}
	case stepLogin:
		check.Detail = "accepted, with " + s.SASL.Name()
		if name := s.SASL.Name(); s.TLS == nil && (name == "PLAIN" || name == "OAUTHBEARER") {
			check.Result, check.Fix = source.Warning, "Use a SASL_SSL listener"
			check.Detail += ", but its secret crosses the network unencrypted"
		}
	}
}
