package httptarget

import (
	"cmp"
	"encoding/json"
	"html"
	"net/url"
	"slices"
	"strings"

	"github.com/spillway/spillway/internal/text"
)

const (
	masked        = "xxxxx"
	excerptLength = 200
	// A query value shorter than this is masked only after its name: masking every
	// 1 for the sake of ?v=1 would ruin the excerpt.
	minQuerySecret = 5
	// A path segment this long may be a webhook's token.
	minPathSecret = 20
)

// secrets are the texts to keep out of errors, longest first. Servers often
// quote the request in their answer.
type secrets []string

// secretsOf returns the URL's secrets and the others, each in the forms that an answer may quote it in.
func secretsOf(u *url.URL, others ...string) secrets {
	var s secrets
	add := func(secret string) {
		inJSON, _ := json.Marshal(secret) // Text always encodes.
		quoted := strings.NewReplacer(`\`, `\\`, `"`, `\"`).Replace(secret)
		s = append(s, secret, url.QueryEscape(secret), url.PathEscape(secret), percentEncode(secret, isUnreserved), html.EscapeString(secret),
			string(inJSON[1:len(inJSON)-1]), quoted, strings.ReplaceAll(quoted, "/", `\/`), strings.ReplaceAll(quoted, "=", `\u003d`))
	}
	for _, secret := range others {
		add(secret)
	}
	if u.User != nil {
		password, _ := u.User.Password()
		add(basicCredentials(u.User))
		add(password)
		if password == "" || len(u.User.Username()) >= minPathSecret || strings.EqualFold(password, "x") {
			add(u.User.Username()) // A token in the place of the user.
		}
	}
	for parameter := range strings.SplitSeq(u.RawQuery, "&") {
		_, value, _ := strings.Cut(parameter, "=")
		if strings.Trim(value, "=") == "" {
			value = parameter
		}
		if len(value) < minQuerySecret {
			add(parameter)
			continue
		}
		decoded, _ := url.QueryUnescape(value)
		add(value)
		add(decoded)
	}
	for segment := range strings.SplitSeq(u.Path, "/") {
		if len(segment) >= minPathSecret {
			add(segment)
		}
	}
	s = slices.DeleteFunc(s, func(secret string) bool { return len(secret) < 2 })
	slices.SortFunc(s, func(a, b string) int { return cmp.Or(cmp.Compare(len(b), len(a)), cmp.Compare(a, b)) })
	return slices.Compact(s)
}

func (s secrets) mask(in string) string {
	for _, secret := range s {
		in = strings.ReplaceAll(in, secret, masked)
	}
	return in
}

// excerpt returns the start of an answer on one line, without secrets or control codes.
func (s secrets) excerpt(answer string) string {
	words := strings.Fields(text.Clip(s.mask(answer), 20*excerptLength))
	return text.Clip(text.Safe(strings.Join(words, " ")), excerptLength)
}

// trimPartial removes the start of a secret from the end of an answer that was cut short.
func (s secrets) trimPartial(answer string) string {
	longest := 0
	for _, secret := range s {
		for n := len(secret); n > longest; n-- {
			if strings.HasSuffix(answer, secret[:n]) {
				longest = n
			}
		}
	}
	return answer[:len(answer)-longest]
}
