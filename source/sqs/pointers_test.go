package sqs_test

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	awssqs "github.com/aws/aws-sdk-go-v2/service/sqs"
	"github.com/aws/aws-sdk-go-v2/service/sqs/types"
	"github.com/stretchr/testify/require"

	"github.com/spillway/spillway"
	"github.com/spillway/spillway/internal/test/clitest"
)

const pointerBody = `["software.amazon.payloadoffloading.PayloadS3Pointer",{"s3BucketName":"large","s3Key":"order-7"}]`

// pointers drains what an extended client has sent.
func (e *emulator) pointers(t *testing.T) {
	drained := func() (sh *clitest.Shell, queue, file string) {
		queue = e.queue(t, "", nil)
		e.send(t, queue, 1, "whole")
		_, err := e.app.SendMessage(t.Context(), &awssqs.SendMessageInput{
			QueueUrl: e.url(queue), MessageBody: new(pointerBody),
			MessageAttributes: map[string]types.MessageAttributeValue{"ExtendedPayloadSize": {DataType: new("Number"), StringValue: new("2000000")}},
		})
		require.NoError(t, err)
		sh = clitest.New(t, secret)
		require.Contains(t, sh.Unwrapped(0, "drain", "-b", e.address, "-t", queue), "only point to their payloads in S3, such as s3://large/order-7")
		return sh, queue, filepath.Join(t.TempDir(), "out.jsonl")
	}
	lines := func(file string) int {
		written, err := os.ReadFile(file)
		require.NoError(t, err)
		return strings.Count(string(written), "\n")
	}
	sh, _, file := drained()
	sh.Unwrapped(3, "replay", "--to", "file:"+file)
	require.Equal(t, 1, lines(file))
	require.Contains(t, sh.Unwrapped(0, "dlq", "list", "--json"), "s3://large/order-7")
	sh.Unwrapped(0, "dlq", "redrive", "--all", "--to", "file:"+file, "--send-pointers")
	require.Equal(t, 2, lines(file))

	sh, queue, _ := drained()
	elsewhere := strings.Replace(addressOf(e.endpoint, queue), "eu-west-1", "us-east-2", 1)
	require.Contains(t, sh.Unwrapped(2, "replay", "--to", elsewhere), "own source queue", "the endpoint is the same")
	side := e.queue(t, "", nil)
	sh.Unwrapped(0, "replay", "--to", "sqs:///"+side, "--slow-call", "1m")
	require.ElementsMatch(t, []string{"whole", pointerBody}, bodiesOf(e.consume(t, side)))

	// Headers that sort before the attribute do not crowd it out.
	var headers []spillway.Header
	for i := range 12 {
		headers = append(headers, spillway.Header{Key: fmt.Sprint("A", i), Value: []byte("x")})
	}
	headers = append(headers, spillway.Header{Key: "ExtendedPayloadSize", Value: []byte("2000000")})
	require.NoError(t, newTarget(t, e.endpoint, side).Deliver(t.Context(), delivery(0, nil, pointerBody, headers...)))
	require.Contains(t, e.consume(t, side)[0].MessageAttributes, "ExtendedPayloadSize")
}
