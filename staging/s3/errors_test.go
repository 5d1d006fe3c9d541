package s3

import (
	"errors"
	"testing"

	"github.com/aws/smithy-go"
	"github.com/stretchr/testify/require"

	"github.com/spillway/spillway/source"
)

func TestOnlyAnInvalidRequestWithoutAReasonIsTriedAgain(t *testing.T) {
	p, _ := proxied(t)
	for message, again := range map[string]bool{"Invalid Request": true, "Missing required header for this request: Content-MD5": false} {
		err := p.explain(mayPut, "spill/a", &smithy.GenericAPIError{Code: "InvalidRequest", Message: message})
		require.Equal(t, again, errors.Is(err, source.ErrUnavailable), err)
	}
}
