package cli

import (
	"bytes"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestServeRefusesAnEmptyToken(t *testing.T) {
	for _, flag := range []string{"--token", "--token-file"} {
		var output bytes.Buffer
		assert.Equal(t, exitUsage, run(t.Context(), []string{"serve", "--listen", "a:b:c", flag, ""}, strings.NewReader(""), &output, &output))
		assert.Contains(t, output.String(), flag+" is empty")
	}
}
