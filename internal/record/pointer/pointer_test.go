package pointer

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/spillway/spillway"
)

func TestOf(t *testing.T) {
	const object = `{"s3BucketName":"large","s3Key":"a/1"}`
	for _, test := range []struct{ header, value, want string }{
		{"ExtendedPayloadSize", `["software.amazon.payloadoffloading.PayloadS3Pointer",` + object + `]`, "s3://large/a/1"},
		{"SQSLargePayloadSize", `["com.amazon.sqs.javamessaging.MessageS3Pointer", ` + object + `]`, "s3://large/a/1"},
		{"ExtendedPayloadSize", object, "s3://large/a/1"},
		{"ExtendedPayloadSize", `{"order":7,"note":"s3BucketName"}`, ""},
		{"trace", object, ""},
	} {
		place, ok := Of(&spillway.Record{Value: []byte(test.value), Headers: []spillway.Header{{Key: test.header}}})
		require.Equal(t, []any{test.want, test.want != ""}, []any{place, ok}, test.value)
	}
}
