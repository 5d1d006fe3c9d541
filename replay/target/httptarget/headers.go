package httptarget

import (
	"encoding/base64"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"os"
	"regexp"
	"slices"
	"strings"
	"unicode"

	"github.com/spillway/spillway/internal/text"
)

var (
	reference = regexp.MustCompile(`\$\{[^}]*\}?`)
	// publicHeaders hold no secret, unless it comes from the environment or a file. Any other may.
	publicHeaders = []string{"Accept", "Accept-Language", "Content-Type", "Host", "User-Agent"}
	ownHeaders    = []string{
		"Connection", "Content-Length", "Idempotency-Key", "Spillway-Header", "Spillway-Id", "Spillway-Key", "Spillway-Null", "Transfer-Encoding",
	}
	loginSchemes = []string{"apikey", "basic", "bearer", "token"}
)

// fixedHeader returns the headers that every request has, and the secrets in them.
func fixedHeader(u *url.URL, lines []string, readFile func(path string) (string, error)) (h http.Header, hidden []string, err error) {
	h = http.Header{}
	for i, line := range lines {
		name, value, found := strings.Cut(line, ":")
		name = http.CanonicalHeaderKey(strings.TrimSpace(name))
		if !found || !isToken(name) {
			// The line is not quoted, since it may be a bare secret.
			return nil, nil, fmt.Errorf("--header number %d does not begin with a name and a colon: write it like 'Authorization: Bearer ${env:TOKEN}'", i+1)
		}
		if slices.Contains(ownHeaders, name) {
			return nil, nil, fmt.Errorf("--header %s: Spillway sets that header for each request, so leave it out", name)
		}
		value, read, err := expand(value, readFile)
		if err != nil {
			return nil, nil, fmt.Errorf("--header %s: %w", name, err)
		}
		h.Add(name, value)
		hidden = append(hidden, read...)
		if !slices.Contains(publicHeaders, name) {
			hidden = append(hidden, secretParts(value)...)
		}
	}
	if h["User-Agent"] == nil {
		h.Set("User-Agent", "spillway")
	}
	if u.User != nil && h["Authorization"] != nil {
		return nil, nil, errors.New("both the URL and --header Authorization hold a login: leave one out")
	} else if u.User != nil {
		h.Set("Authorization", "Basic "+basicCredentials(u.User))
	}
	return h, hidden, nil
}

var (
	quotedText = regexp.MustCompile(`"[^"]*"`)
	// braced finds braces that hold one of the names that expressions see.
	braced = regexp.MustCompile(`\{[^{}]*\b(key|raw|value|headers|topic|partition|offset|timestamp|idempotency_key)\b[^{}]*\}`)
)

// headerWarnings names the headers that seem meant to differ from record to record. It quotes
// no value, and does not look at what a reference stands for.
func headerWarnings(lines []string) (warnings []string) {
	for _, line := range lines {
		name, value, _ := strings.Cut(line, ":")
		value = reference.ReplaceAllString(value, "")
		// JSON has such names only in quotes, and an expression may stand inside quotes as a whole.
		if slices.ContainsFunc(braced.FindAllString(value, -1), func(s string) bool { return braced.MatchString(quotedText.ReplaceAllString(s, "")) }) {
			warnings = append(warnings, fmt.Sprintf("--header %s holds what looks like an {expression}, and every request gets that very text: "+
				"expressions work in the URL and in --body, but not in headers. Each request has the record's key in Spillway-Key, and its headers in Spillway-Header.",
				http.CanonicalHeaderKey(strings.TrimSpace(name))))
		}
	}
	return warnings
}

// expand replaces the references in a header's value, and also returns what they stood for.
func expand(value string, readFile func(string) (string, error)) (_ string, read []string, err error) {
	value = strings.TrimSpace(reference.ReplaceAllStringFunc(value, func(ref string) string {
		secret, errRead := readReference(ref, readFile)
		if err == nil {
			err = errRead
		}
		read = append(read, secret)
		return secret
	}))
	switch {
	case err != nil:
		return "", nil, err
	case hasControl(value):
		return "", nil, errors.New("its value has a line break or another control character: it must be one line of text")
	case value == "" || slices.Contains(loginSchemes, strings.ToLower(value)):
		return "", nil, errors.New("its value is missing: put the header in single quotes, so that the shell leaves ${env:NAME} alone")
	}
	return value, read, nil
}

func readReference(ref string, readFile func(string) (string, error)) (string, error) {
	kind, name, _ := strings.Cut(strings.TrimSuffix(ref[len("${"):], "}"), ":")
	kind, name = strings.ToLower(strings.TrimSpace(kind)), strings.TrimSpace(name)
	switch {
	case !strings.HasSuffix(ref, "}") || name == "" || kind != "env" && kind != "file":
		return "", errors.New("a ${...} must be ${env:NAME} or ${file:PATH}")
	case kind == "env" && strings.TrimSpace(os.Getenv(name)) == "":
		return "", fmt.Errorf("the environment variable %s is not set, or is empty: export it", text.Safe(name))
	case kind == "env":
		return strings.TrimSpace(os.Getenv(name)), nil
	}
	return readFile(name)
}

func hasControl(value string) bool {
	return strings.ContainsFunc(value, func(r rune) bool { return unicode.IsControl(r) && r != '\t' })
}

// secretParts returns a value, and those parts of it that an answer may quote alone.
func secretParts(value string) (parts []string) {
	words := strings.FieldsFunc(value, func(r rune) bool { return strings.ContainsRune(" \t,;=\"", r) })
	if scheme, encoded, _ := strings.Cut(value, " "); strings.EqualFold(scheme, "basic") {
		login, _ := base64.StdEncoding.DecodeString(strings.TrimSpace(encoded))
		_, password, _ := strings.Cut(string(login), ":")
		parts = append(parts, string(login), password)
	}
	for _, word := range append(words, value) {
		if len(word) >= minQuerySecret && !slices.Contains(loginSchemes, strings.ToLower(word)) {
			parts = append(parts, word)
		}
	}
	return parts
}

// isToken reports whether s can be a method, or a header's name.
func isToken(s string) bool {
	return s != "" && !strings.ContainsFunc(s, func(r rune) bool {
		return r > unicode.MaxASCII || !isUnreserved(byte(r)) && !strings.ContainsRune("!#$%&'*+^`|", r)
	})
}
