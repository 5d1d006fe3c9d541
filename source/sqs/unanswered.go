package sqs

import (
	"errors"
	"net"
	"net/http"
	"strings"

	"github.com/aws/aws-sdk-go-v2/aws"
	smithyhttp "github.com/aws/smithy-go/transport/http"

	"github.com/spillway/spillway/internal/broker/adapter"
	"github.com/spillway/spillway/internal/broker/awsconn"
)

// mayHaveReceived reports whether SQS may have counted a receive for a call that failed:
// the request may have reached it, and it did not refuse.
func mayHaveReceived(err error) bool {
	if err == nil {
		return false
	}
	if send, ok := errors.AsType[*smithyhttp.RequestSendError](err); ok {
		op, isOp := errors.AsType[*net.OpError](send)
		neverSent := isOp && (op.Op == "dial" || op.Op == "proxyconnect") || adapter.IsUntrusted(send)
		return !neverSent
	}
	if status, code := awsconn.Status(err), awsconn.Code(err); status != 0 {
		fromGateway := status >= http.StatusInternalServerError && status != http.StatusServiceUnavailable && (code == "" || code == "UnknownError")
		return status == http.StatusOK || fromGateway
	}
	return strings.Contains(err.Error(), "checksum") // The SDK drops the whole answer for one bad message, with an error of no exported type.
}

// receiveRetryer is the SDK's retryer for a queue with a redrive policy. A receive that SQS may have counted is
// left to the drain, which counts it too. Only a FIFO queue answers the same call with the same messages.
type receiveRetryer struct {
	aws.Retryer
	fifo bool
	// unconfirmed is the last such failure.
	unconfirmed error
}

func (r *receiveRetryer) IsErrorRetryable(err error) bool {
	if mayHaveReceived(err) {
		r.unconfirmed = err
		return r.fifo && r.Retryer.IsErrorRetryable(err)
	}
	return r.Retryer.IsErrorRetryable(err)
}
