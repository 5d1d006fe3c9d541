// Package sqs drains Amazon SQS queues, standard and FIFO. It never creates a
// queue, and receives a message only to take it: every receive counts toward
// a queue's redrive policy.
package sqs

import (
	"context"
	"errors"
	"fmt"
	"path"
	"slices"
	"sync"

	"github.com/aws/aws-sdk-go-v2/aws"
	awssqs "github.com/aws/aws-sdk-go-v2/service/sqs"

	"github.com/spillway/spillway/internal/broker/adapter"
	"github.com/spillway/spillway/internal/broker/awsconn"
	"github.com/spillway/spillway/internal/broker/sqs/sqsconn"
	"github.com/spillway/spillway/internal/concurrent"
	"github.com/spillway/spillway/source"
)

// Config says how to reach SQS.
type Config struct {
	// Address is sqs://REGION, or sqs:// for the region of AWS's own settings. It may have the parameters
	// endpoint, a URL, and account, the queues' owner. A target's has the queue as its path.
	Address string
	// Credentials, if nil, come from AWS's usual chain.
	Credentials aws.CredentialsProvider
}

// Source is a connection to SQS in one region. Its topics are queues.
type Source struct {
	client *sqsconn.Client

	mu     sync.Mutex
	closed bool
	// held has each queue's last batch, and seen what its attributes last showed.
	held map[string]*batch
	seen map[string]state
	// unanswered has a failure that came with a queue's last batch, and waits for its next Receive.
	unanswered map[string]error
	// pointers has the advice for each queue that has handed out a pointer.
	pointers concurrent.PerKey[string, adapter.Notices]
}

var (
	_ source.Lender    = (*Source)(nil)
	_ source.Warner    = (*Source)(nil)
	_ source.Retainer  = (*Source)(nil)
	_ source.Inspector = (*Source)(nil)
	_ source.Examiner  = (*Source)(nil)
)

// Open checks that SQS answers, and knows the credentials.
func Open(ctx context.Context, c Config) (*Source, error) {
	a, err := sqsconn.Parse(c.Address)
	if err != nil {
		return nil, err
	} else if a.Name != "" {
		return nil, errors.New("the address of a source names no queue")
	}
	client, err := sqsconn.New(ctx, a, c.Credentials)
	if err != nil {
		return nil, err
	}
	s := &Source{client: client, held: map[string]*batch{}, seen: map[string]state{}, unanswered: map[string]error{}}
	_, err = client.ListQueues(ctx, &awssqs.ListQueuesInput{MaxResults: aws.Int32(1)})
	if err := awsconn.Explain("sqs:ListQueues", err); err != nil && !errors.Is(err, awsconn.ErrDenied) { // Only a good login is denied.
		return nil, fmt.Errorf("cannot use SQS at %s: %w", s.Address(), err)
	}
	return s, nil
}

// Address returns the region, and the endpoint unless it is AWS's own.
func (s *Source) Address() string { return s.client.Conn.String() }

// Topics lists the queues of the login's own account.
func (s *Source) Topics(ctx context.Context) (names []string, _ error) {
	if sqsconn.Account(s.client.Conn.Address) != "" {
		return nil, errors.New("SQS lists no queues by account: name the queue with -t")
	}
	for pages := awssqs.NewListQueuesPaginator(s.client, &awssqs.ListQueuesInput{MaxResults: aws.Int32(1000)}); pages.HasMorePages(); {
		page, err := pages.NextPage(ctx)
		if err != nil {
			return nil, fmt.Errorf("cannot list the queues at %s: %w. A queue named with -t needs no list", s.Address(), awsconn.Explain("sqs:ListQueues", err))
		}
		for _, url := range page.QueueUrls {
			names = append(names, path.Base(url))
		}
	}
	slices.Sort(names)
	return names, nil
}

// Close gives back what was not acknowledged.
func (s *Source) Close() error {
	s.mu.Lock()
	held := s.held
	s.held, s.closed = nil, true
	s.mu.Unlock()
	for _, b := range held {
		b.giveBack()
	}
	return nil
}

func (s *Source) failure(verb, queue string, err error) error {
	return adapter.Cannot(verb+" queue "+queue, s.Address(), err)
}
