package notify

import (
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/stretchr/testify/require"
)

func TestNamesStayText(t *testing.T) {
	for plain, want := range map[string]string{
		"Group order-service has 1,200 records (1.5s behind).": "Group order-service has 1,200 records (1.5s behind).",
		"<!channel> <@U123> a&b":                               "&lt;!channel&gt; &lt;`@U123`&gt; a&amp;b",
		"Group @here, and (@sam).":                             "Group `@\u2060here`, and (`@sam`).",
		"<https://example.com|click>":                          "&lt;`https://example.com|click`&gt;",
		"[a](b) www.example.com orders.v1: :fire:":             "`[a](b`) `www.example.com` `orders.v1`: `:fire`:",
		"*a* _b_ ~c~ #d $e$ a\\":                               "`*a*` `_b_` `~c~` `#d` `$e$` `a\\`",
		"a` @all ```":                                          "`aˋ` `@\u2060all` `ˋˋˋ`",
		"&#64;channel":                                         "&amp;`#64;channel`",
		"- raise --max-store\n===":                             "`-` raise `--max-store`\n`===`",
		"a\r\x1b\u202e":                                        "`a\\r\\x1b\\u202e`",
	} {
		require.Equal(t, want, forChat(plain))
	}
}

func TestALongTextKeepsItsNextStepAndCutsNoCommand(t *testing.T) {
	long := strings.Repeat("é", 5000)
	sent := forChat(long + "\n  spillway purge --spill " + long + "\nThen:\n  spillway status")
	require.LessOrEqual(t, utf8.RuneCountInString(sent), longestText)
	require.Contains(t, sent, "```\nspillway status\n```\n(A part was too long")
	require.NotContains(t, sent, "purge")
}
