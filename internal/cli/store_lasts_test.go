package cli

import (
	"bytes"
	"io/fs"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestAContainerIsFoundOrNotRuledOut(t *testing.T) {
	looks := func(variable string, mark error) bool {
		return inContainer(func(name string) string { return map[string]string{variable: "set"}[name] }, func(string) (fs.FileInfo, error) { return nil, mark })
	}
	assert.False(t, looks("HOME", fs.ErrNotExist))
	assert.True(t, looks("HOME", nil))
	assert.True(t, looks("HOME", fs.ErrPermission))
	assert.True(t, looks("ECS_CONTAINER_METADATA_URI_V4", fs.ErrNotExist))
}

func TestServeRefusesAnEmptyToken(t *testing.T) {
	for _, flag := range []string{"--token", "--token-file"} {
		var output bytes.Buffer
		assert.Equal(t, exitUsage, run(t.Context(), []string{"serve", "--listen", "a:b:c", flag, ""}, strings.NewReader(""), &output, &output))
		assert.Contains(t, output.String(), flag+" is empty")
	}
}
