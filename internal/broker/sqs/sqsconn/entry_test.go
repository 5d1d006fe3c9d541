package sqsconn

import (
	"testing"

	"github.com/aws/aws-sdk-go-v2/service/sqs/types"
	"github.com/stretchr/testify/require"
)

// The emulator takes such a name, and SQS does not.
func TestAReservedNameIsNotSentBack(t *testing.T) {
	r := Record(&types.Message{
		Body: new("body"), Attributes: map[string]string{"ApproximateReceiveCount": "1"},
		MessageAttributes: map[string]types.MessageAttributeValue{"AWS.origin": {DataType: new("String"), StringValue: new("kept")}},
	})
	e, err := NewEntry(&r, "", false)
	require.NoError(t, err)
	require.NotContains(t, e.MessageAttributes, "AWS.origin")
	require.Regexp(t, "AWS.origin.*kept", *e.MessageAttributes[overflowName].StringValue)
}
