package exectarget

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestALongLineOfStandardErrorIsCutBetweenCharacters(t *testing.T) {
	var pieces []string
	line := strings.Repeat("€", maxStderrLine)
	_, err := (&lines{each: func(piece string) { pieces = append(pieces, piece) }}).Write([]byte(line + "\n"))
	require.NoError(t, err)
	require.Len(t, pieces, 3)
	require.Equal(t, line, strings.Join(pieces, ""))
}
