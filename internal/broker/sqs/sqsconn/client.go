// Package sqsconn is what the SQS source and target share: the client, and the form of a message as a record.
package sqsconn

import (
	"context"
	"errors"
	"fmt"
	"regexp"
	"strings"
	"sync"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/sqs"
	"github.com/aws/aws-sdk-go-v2/service/sqs/types"
	"github.com/aws/smithy-go"

	"github.com/spillway/spillway/internal/broker/awsconn"
	"github.com/spillway/spillway/source"
)

// PerCall is the most messages that one call receives, sends, deletes or hides.
const PerCall = 10

const accountOption = "account"

var (
	accountPattern = regexp.MustCompile(`^\d{12}$`)
	namePattern    = regexp.MustCompile(`^[\w-]{1,80}(\.fifo)?$`)
)

// Parse reads sqs://REGION/QUEUE?endpoint=URL&account=ID, of which every part may be left out.
func Parse(address string) (awsconn.Address, error) {
	a, err := awsconn.Parse("sqs", address, accountOption)
	if account := Account(a); account != "" && !accountPattern.MatchString(account) {
		return a, errors.New("the address's account must be the 12 digits of the AWS account that owns the queue")
	}
	return a, err
}

// Account returns the queues' owner, or "" for the account of the login.
func Account(a awsconn.Address) string { return a.Options[accountOption] }

// CheckName fails for what no queue can be called.
func CheckName(queue string) error {
	if !namePattern.MatchString(queue) {
		return errors.New("a queue's name is up to 80 letters, digits, - and _, and may end in .fifo. Of a queue's URL or ARN, give only the last part")
	}
	return nil
}

// IsFIFO reports whether the queue is a FIFO queue, as its name always shows.
func IsFIFO(queue string) bool { return strings.HasSuffix(queue, ".fifo") }

// Client calls SQS in one region.
type Client struct {
	*sqs.Client
	Conn *awsconn.Conn
	urls sync.Map
}

// New returns a client. It calls no server.
func New(ctx context.Context, a awsconn.Address, credentials aws.CredentialsProvider) (*Client, error) {
	conn, err := awsconn.Load(ctx, a, credentials)
	if err != nil {
		return nil, err
	}
	return &Client{Conn: conn, Client: sqs.NewFromConfig(conn.Config, func(o *sqs.Options) { o.BaseEndpoint = conn.BaseEndpoint() })}, nil
}

// URL returns the name by which calls know a queue.
func (c *Client) URL(ctx context.Context, queue string) (*string, error) {
	if url, ok := c.urls.Load(queue); ok {
		return url.(*string), nil
	}
	if err := CheckName(queue); err != nil {
		return nil, err
	}
	in := &sqs.GetQueueUrlInput{QueueName: &queue}
	if account := Account(c.Conn.Address); account != "" {
		in.QueueOwnerAWSAccountId = &account
	}
	out, err := c.GetQueueUrl(ctx, in)
	if err != nil {
		return nil, Explain("GetQueueUrl", queue, err)
	}
	if out.QueueUrl == nil {
		return nil, errors.New("the endpoint does not answer as SQS does: check its URL")
	}
	c.urls.Store(queue, out.QueueUrl)
	return out.QueueUrl, nil
}

// Explain words the error of a call on a queue. action is IAM's name for the call, without the prefix.
func Explain(action, queue string, err error) error {
	if _, unknown := errors.AsType[*types.QueueDoesNotExist](err); unknown || strings.HasSuffix(awsconn.Code(err), "NonExistentQueue") {
		return &source.UnknownTopicError{Topic: queue}
	}
	if _, full := errors.AsType[*types.OverLimit](err); full {
		return fmt.Errorf("%w: the queue has as many messages in flight as SQS allows. Stop the consumers that hold them", source.ErrUnavailable)
	}
	return awsconn.Explain("sqs:"+action, err)
}

// EntryError returns the failure of one entry of a batch as an error for [Explain].
func EntryError(e types.BatchResultErrorEntry) error {
	fault := smithy.FaultServer
	if e.SenderFault {
		fault = smithy.FaultClient
	}
	return &smithy.GenericAPIError{Code: aws.ToString(e.Code), Message: aws.ToString(e.Message), Fault: fault}
}
