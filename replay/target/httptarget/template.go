package httptarget

import (
	"errors"
	"fmt"
	"net/url"
	"slices"
	"strings"

	"github.com/spillway/spillway"
	"github.com/spillway/spillway/internal/expression"
	"github.com/spillway/spillway/internal/text"
)

// template is a URL's path and query, with expressions in them.
type template struct {
	// texts has the encoded text before each expression, and then that after the last.
	texts       []string
	expressions []*expression.Program
}

// parseTemplate returns the address without its expressions, and a template if it has any.
func parseTemplate(address string) (fixed string, t *template, err error) {
	first := strings.IndexByte(address, '{')
	if first < 0 {
		return address, nil, nil
	}
	scheme, rest, _ := strings.Cut(address[:first], "://")
	hostEnd := strings.IndexAny(rest, "/?")
	if hostEnd < 0 {
		return "", nil, errors.New("an {expression} may stand in the URL's path or query, but not before them: no record may choose where requests go")
	}
	fixed, t = scheme+"://"+rest[:hostEnd], &template{}
	for rest = address[len(fixed):]; ; {
		before, _, found := strings.Cut(rest, "{")
		t.texts = append(t.texts, percentEncode(before, isURLText))
		fixed += before
		if !found {
			return fixed, t, nil
		}
		rest = rest[len(before):]
		if strings.HasPrefix(rest, "{env:") || strings.HasPrefix(rest, "{file:") {
			return "", nil, errors.New("${env:NAME} and ${file:PATH} are read in --header, not in the URL")
		}
		var p *expression.Program
		if p, rest, err = expression.CutBraces(rest); err != nil {
			return "", nil, fmt.Errorf("in the URL (where a plain { is %%7B): %w", err)
		}
		t.expressions = append(t.expressions, p)
	}
}

func isURLText(c byte) bool {
	return isUnreserved(c) || strings.IndexByte("%/?:@!$&'()*+,;=[]", c) >= 0
}

// fill returns base with the path and query for one record.
func (t *template) fill(base *url.URL, view *expression.View) (*url.URL, error) {
	filled := t.texts[0]
	for i, p := range t.expressions {
		value, err := p.Bytes(view)
		if err != nil {
			return nil, fmt.Errorf("the URL: %w", err)
		}
		inPath := !strings.Contains(filled, "?")
		switch {
		case value == nil:
			return nil, rejectValue(p, "null")
		case inPath && len(value) == 0: // /orders/ is the collection, and not an order.
			return nil, rejectValue(p, "empty")
		}
		filled += percentEncode(string(value), isUnreserved)
		// Servers resolve these two segments however they are encoded.
		if next := t.texts[i+1]; inPath && (next != "" || i+1 == len(t.expressions)) {
			if end := strings.IndexAny(next, "/?;"); end >= 0 {
				next = next[:end]
			}
			if segment := filled[strings.LastIndexByte(filled, '/')+1:] + next; slices.Contains([]string{".", ".."}, segment) {
				return nil, rejectValue(p, `"`+segment+`", which would name another path`)
			}
		}
		filled += t.texts[i+1]
	}
	u := *base
	u.RawPath, u.RawQuery, _ = strings.Cut(filled, "?")
	var err error
	if u.Path, err = url.PathUnescape(u.RawPath); err != nil {
		return nil, spillway.Misconfigured.Wrap(errors.New("the URL has a % just before an {expression}: write it as %25"))
	}
	return &u, nil
}

func rejectValue(p *expression.Program, what string) error {
	return spillway.Rejected.Wrap(fmt.Errorf("the URL: {%s} is %s", text.Clip(text.Safe(p.String()), 80), what))
}
