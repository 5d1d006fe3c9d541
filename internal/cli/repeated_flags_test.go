package cli

import (
	"strings"
	"testing"
)

func TestAFlagThatIsOverriddenIsNamed(t *testing.T) {
	for args, named := range map[string]string{
		"lag -g A -g B":                       "--group",
		"lag -g A --group=B":                  "--group",
		"plan --lag 1 --lag 2":                "--lag",
		"replay --to file:a --to file:secret": "--to",
		"lag -g A -g A":                       "",
		"lag -t a -t b":                       "",
		"replay --header a:1 --header b:2 --ok-status 409 --ok-status 410": "",
	} {
		t.Chdir(t.TempDir())
		var out strings.Builder
		run(t.Context(), strings.Fields(args), nil, &out, &out)
		if told := strings.Contains(out.String(), named+" is given more than once"); told != (named != "") || strings.Contains(out.String(), "secret") {
			t.Errorf("%s:\n%s", args, &out)
		}
	}
}
