package cli

import (
	"slices"
	"strconv"
	"strings"

	"github.com/spf13/pflag"

	"github.com/spillway/spillway/internal/errkind"
	"github.com/spillway/spillway/replay/target/httptarget"
	"github.com/spillway/spillway/replay/target/sqltarget"
)

// targetFlags shape what --to is sent. No other target sees them, so that no secret goes to another host.
type targetFlags struct {
	http        httptarget.Config
	oauth       httptarget.OAuth
	batch       int
	batchFormat string
	sql         string
}

// clientSecretVariable has no flag, since every user of a machine can read a command line.
const clientSecretVariable = "SPILLWAY_OAUTH_CLIENT_SECRET"

var (
	oauthFlags = []string{"oauth-token-url", "oauth-client-id", "oauth-client-secret-file", "oauth-scope", "oauth-param"}
	httpFlags  = append([]string{
		"method", "header", "pass-header", "quote-idempotency-key", "body", "ok-status", "to-cert", "to-key", "to-ca", "to-batch-bytes", "to-batch-format",
	}, oauthFlags...)
)

func (o *targetFlags) add(f *pflag.FlagSet) {
	f.StringVar(&o.http.Method, "method", "POST", "the HTTP `METHOD`")
	f.StringArrayVar(&o.http.Headers, "header", nil, "an HTTP `HEADER`, such as 'Authorization: Bearer ${env:TOKEN}' or ${file:PATH}, which may change; may repeat")
	f.StringSliceVar(&o.http.PassHeaders, "pass-header", nil, "also send the record's header of this `NAME`, such as traceparent, as an HTTP header; may repeat")
	f.BoolVar(&o.http.QuoteIdempotencyKey, "quote-idempotency-key", false, "put the Idempotency-Key header in double quotes, as the IETF's draft has it")
	f.StringVar(&o.oauth.TokenURL, "oauth-token-url", "", "get an HTTP target's bearer token from this `URL`, with OAuth client credentials")
	f.StringVar(&o.oauth.ClientID, "oauth-client-id", "", "the OAuth client's `ID`; its secret is "+clientSecretVariable)
	f.StringVar(&o.oauth.ClientSecretFile, "oauth-client-secret-file", "", "a `FILE` that holds the secret instead")
	f.StringArrayVar(&o.oauth.Scopes, "oauth-scope", nil, "a `SCOPE` to ask for; may repeat")
	f.StringArrayVar(&o.oauth.Params, "oauth-param", nil, "another parameter for the token, as `NAME=VALUE`, such as audience=inventory; may repeat")
	f.StringVar(&o.http.Body, "body", "", "send the result of `EXPR` as the HTTP body, in the place of the value")
	f.Var(value[[]int]{into: &o.http.OKStatus, kind: "STATUS", parse: o.moreStatuses, show: showStatuses}, "ok-status", "an HTTP status that also means delivered, such as 409; may repeat")
	f.StringVar(&o.http.CertFile, "to-cert", "", "a client certificate for an https:// target, as a PEM `FILE`")
	f.StringVar(&o.http.KeyFile, "to-key", "", "the PEM `FILE` of its key, unless that is in --to-cert")
	f.StringVar(&o.http.CAFile, "to-ca", "", "the PEM `FILE` of the authorities to trust for an https:// target")
	f.Var(count(&o.batch, 0), "to-batch", "the most records in an HTTP request (default: one, bare) or a SQL transaction (default 100)")
	f.Var(size(&o.http.BatchBytes, 0), "to-batch-bytes", "the largest body of an HTTP batch (default 1MB)")
	f.StringVar(&o.batchFormat, "to-batch-format", "", "an HTTP batch is a JSON `array` (the default), or lines")
	f.StringVar(&o.sql, "sql", "", "the `STATEMENTS` to run for each record; an {expression} is a parameter")
	markSecret(f, "header", "oauth-client-secret-file", "oauth-param")
}

func (o *targetFlags) moreStatuses(list string) ([]int, error) {
	statuses := o.http.OKStatus
	for word := range strings.SplitSeq(list, ",") {
		status, err := strconv.Atoi(strings.TrimSpace(word))
		if err != nil {
			return nil, errkind.Usage("write numbers, such as 409 or 200,202")
		}
		statuses = append(statuses, status)
	}
	return statuses, nil
}

func showStatuses(statuses []int) string { return strings.Join(showEach(statuses, strconv.Itoa), ",") }

// checkShape refuses a flag that a --to of this scheme would ignore.
func (s *settings) checkShape(scheme string) error {
	isHTTP, isSQL := scheme == "http" || scheme == "https", slices.Contains(sqltarget.Schemes(), scheme)
	for _, flag := range httpFlags {
		if s.given(flag) && !isHTTP {
			return errkind.Usage("--%s is for an HTTP target, and --to begins with %s: leave it out", flag, scheme)
		}
	}
	switch {
	case s.given("sql") && !isSQL:
		return errkind.Usage("--sql is for a database, and --to begins with %s: leave it out, or give a --to that begins with one of: %s", scheme, strings.Join(sqltarget.Schemes(), ", "))
	case s.given("to-batch") && !isHTTP && !isSQL:
		return errkind.Usage("--to-batch is for an HTTP target or a database, and --to begins with %s: leave it out", scheme)
	}
	return s.positive("to-batch", "to-batch-bytes")
}
