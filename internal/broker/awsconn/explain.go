package awsconn

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"net/http"
	"strings"

	"github.com/aws/aws-sdk-go-v2/aws/retry"
	"github.com/aws/smithy-go"
	smithyhttp "github.com/aws/smithy-go/transport/http"

	"github.com/spillway/spillway/internal/errkind"
	"github.com/spillway/spillway/internal/text"
	"github.com/spillway/spillway/source"
)

const whereCredentialsGo = "set AWS_PROFILE, or AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or run with an IAM role"

// ErrDenied is in the chain of an explained error if the login is good and lacks a permission.
var ErrDenied = errors.New("access denied")

// Code returns AWS's name for an error, such as ResourceNotFoundException, or "".
func Code(err error) string {
	if api, ok := errors.AsType[smithy.APIError](err); ok {
		return api.ErrorCode()
	}
	return ""
}

// Status returns the HTTP status of the answer that an error came with, or 0.
func Status(err error) int {
	if r, ok := errors.AsType[*smithyhttp.ResponseError](err); ok && r.Response != nil && r.Response.Response != nil {
		return r.HTTPStatusCode()
	}
	return 0
}

// Explain words the error of a call that needs an IAM action, such as sqs:ReceiveMessage.
// Throttling and faults of the network or the service get [source.ErrUnavailable] in their chain.
// It returns nil for nil, and a cancellation as it is.
func Explain(action string, err error) error {
	if err == nil || errors.Is(err, context.Canceled) {
		return err
	}
	say := func(kind error, format string, args ...any) error {
		return errkind.Errorf(errors.Join(err, kind), "%s", text.Safe(fmt.Sprintf(format, args...)))
	}
	if c, ok := errors.AsType[*credentialsError](err); ok {
		if strings.Contains(c.Error(), "no EC2 IMDS role found") { // The end of the chain.
			return say(nil, "found no AWS credentials: %s", whereCredentialsGo)
		}
		var kind error
		if _, ok := errors.AsType[*smithyhttp.RequestSendError](c.error); ok {
			kind = source.ErrUnavailable
		}
		// A credential_process that prints bad JSON has its output, secrets and all, quoted after this.
		cause, _, _ := strings.Cut(c.Error(), "parse failed of process output")
		return say(kind, "cannot get AWS credentials (%s): log in again, as with aws sso login, or %s", text.Clip(cause, 400), whereCredentialsGo)
	}
	status, code, message, fault := Status(err), Code(err), "", smithy.FaultUnknown
	if api, ok := errors.AsType[smithy.APIError](err); ok {
		message, fault = text.Clip(api.ErrorMessage(), 500), api.ErrorFault()
	}
	_, throttled := retry.DefaultThrottleErrorCodes[code]
	_, timedOut := retry.DefaultRetryableErrorCodes[code]
	switch name := strings.TrimSuffix(code, "Exception"); {
	case name == "ExpiredToken", name == "TokenRefreshRequired":
		return say(nil, "the AWS session has expired: get new credentials, as with aws sso login, and run the command again")
	case name == "InvalidClientTokenId", name == "UnrecognizedClient", name == "InvalidSecurity", name == "MissingAuthenticationToken",
		name == "InvalidAccessKeyId", name == "InvalidToken":
		return say(nil, "the service does not know these credentials (%s): check the access key, its session token and the region", code)
	case name == "SignatureDoesNotMatch", name == "InvalidSignature", name == "IncompleteSignature", name == "RequestExpired",
		name == "RequestTimeTooSkewed": // The message quotes the session token.
		return say(nil, "the service refused the request's signature (%s): check the secret key, and this machine's clock", code)
	case strings.HasPrefix(strings.ToUpper(name), "KMS") && strings.HasSuffix(name, "AccessDenied"):
		return say(ErrDenied, "access to the encryption key is denied: allow kms:Decrypt, and kms:GenerateDataKey to write, on the KMS key (%s)", message)
	case name == "AccessDenied", name == "NotAuthorized":
		return say(ErrDenied, "access denied: allow %s to this IAM user or role (%s)", action, message)
	case throttled, status == http.StatusTooManyRequests, strings.Contains(name, "Throttl"):
		return say(source.ErrUnavailable, "the service is throttling %s (%s: %s)", action, code, message)
	case status >= http.StatusInternalServerError, timedOut:
		return say(source.ErrUnavailable, "the service failed with HTTP %d (%s)", status, strings.Trim(code+": "+message, ": "))
	case fault == smithy.FaultServer:
		return say(source.ErrUnavailable, "the service failed (%s: %s)", code, message)
	case code != "" && code != "UnknownError":
		return say(nil, "%s: %s", code, message)
	}
	if cert, ok := errors.AsType[*tls.CertificateVerificationError](err); ok {
		return say(nil, "the endpoint's certificate is not trusted (%v): name its authority's file in AWS_CA_BUNDLE", cert.Err)
	}
	if errors.Is(err, http.ErrSchemeMismatch) {
		return say(nil, "the endpoint does not speak TLS: write it with http://")
	}
	if send, ok := errors.AsType[*smithyhttp.RequestSendError](err); ok {
		return say(source.ErrUnavailable, "no answer (%v): check the region, the endpoint and the network", send.Err)
	}
	if _, isNetwork := errors.AsType[net.Error](err); isNetwork || strings.Contains(err.Error(), "unexpected EOF") {
		return say(source.ErrUnavailable, "the answer did not come, or was cut short (%v)", err)
	}
	if status != 0 && status != http.StatusOK {
		return say(nil, "the endpoint answered HTTP %d, and not as AWS does: check its URL", status)
	}
	return say(nil, "%s", text.Clip(err.Error(), 500))
}
