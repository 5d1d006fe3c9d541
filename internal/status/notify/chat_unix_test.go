//go:build unix

package notify

import (
	"os/exec"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/spillway/spillway/internal/text"
)

func TestACopiedCommandMeansTheSame(t *testing.T) {
	names := []string{"orders", "a b", "<!channel>", "@here", "x-@All", "it's <a|b>", "```", "&lt;&amp;", "a\n<`@channel", `\'<`, "postgres://u@db/s?a=1&b=2", `"<"`, "$'<"}
	sent := forChat(`  printf '%s\0' ` + text.ShellCommand(names...))
	command := strings.TrimSuffix(strings.TrimPrefix(sent, "```\n"), "\n```")
	require.NotRegexp(t, "(?i)[<`\n]|&(lt|gt|amp);|@(here|all|channel)", command)
	require.Contains(t, command, " 'postgres://u@db/s?a=1&b=2' ")
	out, err := exec.Command("bash", "-c", command).Output()
	require.NoError(t, err)
	require.Equal(t, strings.Join(names, "\x00")+"\x00", string(out))
}
