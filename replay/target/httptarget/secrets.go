package httptarget

import (
	"cmp"
	"net/url"
	"slices"
	"strings"

	"github.com/spillway/spillway/internal/text"
)

const (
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

func secretsOf(u *url.URL) secrets {
	var s secrets
	add := func(secret string) {
		s = append(s, secret, url.QueryEscape(secret), url.PathEscape(secret), strings.ReplaceAll(secret, "/", `\/`))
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

// excerpt returns the start of an answer on one line, without secrets or control codes.
func (s secrets) excerpt(answer string) string {
	for _, secret := range s {
		answer = strings.ReplaceAll(answer, secret, "xxxxx")
	}
	words := strings.Fields(text.Clip(answer, 20*excerptLength))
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
