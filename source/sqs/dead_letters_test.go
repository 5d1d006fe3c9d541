package sqs_test

import (
	"testing"

	awssqs "github.com/aws/aws-sdk-go-v2/service/sqs"
	"github.com/stretchr/testify/require"

	"github.com/spillway/spillway/internal/test/clitest"
	"github.com/spillway/spillway/internal/test/sourcetest"
)

// Two queues share one dead-letter queue.
func (e *emulator) deadLetters(t *testing.T) {
	dead, sent := e.queue(t, "", nil), map[string][]string{}
	for i := range 2 {
		attributes := policy(dead, 1)
		attributes["VisibilityTimeout"] = "0"
		queue := e.queue(t, "", attributes)
		sent[queue] = numbered(100*i, 100*i+20)
		e.send(t, queue, 1, sent[queue]...)
		sourcetest.Await(t, "the dead letters", func() bool {
			_, err := e.app.ReceiveMessage(t.Context(), &awssqs.ReceiveMessageInput{QueueUrl: e.url(queue), MaxNumberOfMessages: 10})
			require.NoError(t, err)
			return e.backlog(t, dead) == 20*(i+1)
		})
	}
	sh, importing := clitest.New(t, secret), []string{"dlq", "import", "-b", e.address, "-t", dead}
	require.Contains(t, sh.Unwrapped(2, importing...), "takes about 40 messages out of "+dead)
	require.Contains(t, sh.Run(0, append(importing, "--yes")...), "Imported 40 new dead letters")
	require.Zero(t, e.backlog(t, dead))
	for queue := range sent {
		require.Contains(t, sh.Causes(), "20 dead-lettered from queue "+queue+": it was received too often, and SQS records no error")
	}

	sh.Run(0, "dlq", "redrive", "--all", "--to", "origin")
	for queue, bodies := range sent {
		require.ElementsMatch(t, bodies, bodiesOf(e.consume(t, queue)))
	}
}
