package text

import (
	"regexp"
	"slices"
	"strings"
)

const mask = "xxxxx"

var (
	// settings matches the start of a connection string such as "host=db password=x".
	settings = regexp.MustCompile(`^\s*[\w. -]+=`)
	// secretName matches a setting that holds a secret, up to its value.
	secretName = regexp.MustCompile(`(?i)(pass|pwd|secret|token|key|credential|auth|sig|jaas)[\w.-]*\s*=\s*`)
	// quoted matches a value in quotes or braces, even one that is never closed.
	quoted      = regexp.MustCompile(`(?s)^('(\\.|''|[^'])*'?|"(\\.|""|[^"])*"?|\{(\}\}|[^}])*\}?)`)
	nextSetting = regexp.MustCompile(`[^\\]([\s;]+[\w.]+\s*=)`)
	// hosts matches one or more of host and host:port.
	hosts = regexp.MustCompile(`^((\[[^\]]*\]|\w+\([^)]*\)|[^:,\[]*)(:\d*)?(,|\s*$|;.*))*$`)
	// localName matches what names a file or a program, where @ and : are ordinary.
	localName = regexp.MustCompile(`^(file:|sqlite:|exec:|[/.~]|[A-Za-z]:\\)`)
	// plainEndpoint matches a URL with no place for a secret.
	plainEndpoint = regexp.MustCompile(`^https?://([\w.-]+|\[[\da-fA-F:]+\])(:\d{1,5})?/?$`)
	// inQuery matches an address up to a point inside a named query value.
	inQuery = regexp.MustCompile(`(?s)\?(.*&)?[\w.-]+=[^&]*$`)
)

// publicParameters are the query parameters whose values are shown. Any other
// may be a secret under a name that nobody foresaw.
var publicParameters = []string{
	"account", "application_name", "charset", "connect_timeout", "database", "db", "dbname", "host", "mode",
	"pool_max_conns", "port", "region", "search_path", "ssl", "sslcert", "sslmode", "sslrootcert",
	"allow-unflushed", "socket", "ssl-ca", "ssl-cert", "ssl-mode",
	"target_session_attrs", "timeout", "tls", "use-id", "user",
}

// RedactURL returns an address or connection string with its secrets masked:
// a password, a token in the place of the user, a fragment, and query values
// other than those known to be harmless. The address need not parse. Where it
// can be read in two ways, what is secret in either is masked. A secret in a
// URL's path cannot be told from the rest, and stays; so does the start of an
// unescaped password that reads as a port and a query, as in 80?a=b.
func RedactURL(s string) string {
	isSettings := settings.MatchString(s)
	if isSettings {
		s = redactSettings(s)
	}
	if scheme, rest, ok := strings.Cut(s, "://"); ok && !strings.ContainsAny(scheme, "@?") && !strings.Contains(scheme, ":/") &&
		(!strings.Contains(scheme, ":") || strings.HasPrefix(scheme, "jdbc:") || isSettings || localName.MatchString(s)) {
		return redactSettings(scheme) + "://" + redactTail(redactUser(strings.ToLower(strings.TrimSpace(scheme)), rest))
	}
	switch {
	case isSettings && !strings.Contains(strings.Split(s, "@")[0], ":"), isSettings && !strings.Contains(s, "@"):
		return s
	case localName.MatchString(s) || !strings.Contains(s, "@"):
		return redactTail(s)
	}
	return redactTail(redactUser("", s))
}

var (
	address = regexp.MustCompile(`[a-zA-Z][\w+.-]*://[^\s"]*[^\s".,:;)]`)
	webPath = regexp.MustCompile(`(?i)^(https?://[^/?#]*)[/?#].+`)
)

// RedactMessage returns a message as one safe line, with each address in it masked as by [RedactURL], and without the paths of web addresses.
func RedactMessage(message string) string {
	message = address.ReplaceAllStringFunc(message, func(url string) string {
		return webPath.ReplaceAllString(RedactURL(url), "$1/...")
	})
	return Safe(strings.Join(strings.Fields(message), " "))
}

// redactUser masks the credentials in s, which is what follows the scheme.
func redactUser(scheme, s string) string {
	authority := s
	if i := strings.IndexAny(s, "/?#"); i >= 0 {
		authority = s[:i]
	}
	at := strings.LastIndexByte(authority, '@')
	wellFormed := hosts.MatchString(authority[at+1:])

	// An @ further on may end a password in which / ? or # was not escaped.
	for i := len(s) - 1; i > len(authority); i-- {
		if s[i] != '@' {
			continue
		}
		if inQuery.MatchString(s[:i]) {
			if wellFormed && at < 0 { // After credentials, even a good host may be a part of the password.
				continue
			}
			return mask // What follows may be a host, or the rest of a secret value.
		}
		if !strings.HasPrefix(scheme, "http") || at >= 0 || strings.Contains(s[:i], ":") {
			at = i
		}
		break
	}
	if at < 0 {
		if user, _, ok := strings.Cut(authority, ":"); ok && !wellFormed {
			return user + ":" + mask + s[len(authority):] // A password whose @host is missing.
		}
		return s
	}

	user, password, hasPassword := strings.Cut(s[:at], ":")
	isDatabase := strings.Contains(scheme, "postgres") || strings.Contains(scheme, "mysql")
	switch {
	case strings.Contains(user, "=") || secretName.MatchString(password):
		return mask // The @ may be inside a setting's value.
	case isDatabase && !hasPassword:
		return s
	case !isDatabase && slices.Contains([]string{"", "x", "X", "x-oauth-basic"}, password):
		return mask + s[at:]
	}
	return user + ":" + mask + s[at:]
}

// redactTail masks the query and the fragment, and settings before them.
func redactTail(s string) string {
	i := strings.IndexAny(s, "?#")
	if i < 0 || secretName.MatchString(s[:i]) {
		if i >= 0 {
			s = s[:i]
		}
		return redactSettings(s)
	}
	if s[i] == '#' {
		return s[:i+1] + mask
	}
	var parameters []string
	for p := range strings.SplitSeq(s[i+1:], "&") {
		name, value, named := strings.Cut(p, "=")
		switch {
		case p == "":
		case !named || strings.Trim(value, "=") == "" || strings.Contains(name, "#"): // A bare token, perhaps in base64.
			p = mask
		case name == "endpoint" && plainEndpoint.MatchString(value):
		case !slices.Contains(publicParameters, strings.ToLower(name)) || strings.ContainsAny(value, "=#?:"):
			p = name + "=" + mask
		}
		parameters = append(parameters, p)
	}
	return s[:i+1] + strings.Join(parameters, "&")
}

// redactSettings masks the values of secret name=value settings. A value runs
// up to the next setting, so that one with spaces in it is masked whole.
func redactSettings(s string) string {
	var b strings.Builder
	for {
		m := secretName.FindStringIndex(s)
		if m == nil {
			return b.String() + s
		}
		b.WriteString(s[:m[1]] + mask)
		s = s[m[1]:]
		from := max(len(quoted.FindString(s))-1, 0)
		next := nextSetting.FindStringSubmatchIndex(s[from:])
		if next == nil {
			return b.String()
		}
		s = s[from+next[2]:]
	}
}
