package container

import (
	"io/fs"
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestAContainerIsFoundOrNotRuledOut(t *testing.T) {
	looks := func(variable string, mark error) bool {
		return Inside(func(name string) string { return map[string]string{variable: "set"}[name] }, func(string) (fs.FileInfo, error) { return nil, mark })
	}
	assert.False(t, looks("HOME", fs.ErrNotExist))
	assert.True(t, looks("HOME", nil))
	assert.True(t, looks("HOME", fs.ErrPermission))
	assert.True(t, looks("ECS_CONTAINER_METADATA_URI_V4", fs.ErrNotExist))
}
