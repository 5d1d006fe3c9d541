package console

import (
	"net"
	"net/url"
	"os"
	"strconv"
	"strings"

	"github.com/spillway/spillway/internal/errkind"
	"github.com/spillway/spillway/internal/text"
)

const shortestToken = 16

// Access says who may reach the console, as the flags of the serve command give it.
type Access struct {
	Listen string
	// Token, unless it is empty, must come with every request but those for the page's own files.
	Token, TokenFile string
	// Hosts are the names by which the console may be reached, beside localhost and IP addresses.
	Hosts    []string
	ReadOnly bool
}

// Resolve reads the token, completes Hosts, and returns the address to listen on.
// It refuses a console that other machines could reach without a token.
func (a *Access) Resolve() (at *net.TCPAddr, err error) {
	if err := a.readToken(); err != nil {
		return nil, err
	}
	listen := strings.TrimSuffix(strings.TrimPrefix(strings.TrimSpace(a.Listen), "http://"), "/")
	if _, err := strconv.Atoi(listen); err == nil {
		listen = "127.0.0.1:" + listen
	}
	host, _, err := net.SplitHostPort(listen)
	if err == nil {
		at, err = net.ResolveTCPAddr("tcp", listen)
	}
	if err != nil {
		return nil, errkind.Usage("--listen: %v. Write it like 127.0.0.1:7745", err)
	}
	for i, name := range a.Hosts {
		name = strings.TrimSpace(name)
		if u, err := url.Parse(name); err == nil && u.Host != "" {
			name = u.Host
		}
		if name == "" || strings.ContainsAny(name, "*/ ") {
			return nil, errkind.Usage("--allow-host takes one whole name, such as spillway.example.com, and not %q", name)
		}
		a.Hosts[i] = name
	}
	if a.Token == "" && (!at.IP.IsLoopback() || len(a.Hosts) > 0) {
		return nil, errkind.Usage("other machines could reach this console, which shows records and can discard them, so it needs a token. " +
			"Make one with: openssl rand -hex 16 > token.txt, and add --token-file token.txt")
	}
	if host != "" && net.ParseIP(host) == nil && host != "localhost" {
		a.Hosts = append(a.Hosts, host)
	}
	if name, err := os.Hostname(); err == nil && !at.IP.IsLoopback() {
		a.Hosts = append(a.Hosts, name)
	}
	return at, nil
}

func (a *Access) readToken() (err error) {
	switch {
	case a.Token == "" && a.TokenFile == "":
		return nil
	case a.Token != "" && a.TokenFile != "":
		return errkind.Usage("the token is given twice: keep only one of --token-file and --token (or SPILLWAY_SERVE_TOKEN)")
	case a.TokenFile != "":
		if a.Token, err = text.ReadFile(a.TokenFile, 4096); err != nil {
			return errkind.Usage("--token-file: %v", err)
		}
	}
	a.Token = strings.TrimSpace(a.Token)
	if len(a.Token) < shortestToken || strings.ContainsFunc(a.Token, func(r rune) bool { return r <= ' ' || r > '~' }) {
		return errkind.Usage("the token must be one word of at least %d ASCII characters. Make one with: openssl rand -hex 16", shortestToken)
	}
	return nil
}

// URL returns the console's address for a browser, at a spill's page if one is named.
func URL(at *net.TCPAddr, spill string) string {
	host := at.IP.String()
	if name, err := os.Hostname(); err == nil && at.IP.IsUnspecified() {
		host = name
	}
	address := "http://" + net.JoinHostPort(host, strconv.Itoa(at.Port)) + "/"
	if spill != "" {
		address += "#/spills/" + url.PathEscape(spill)
	}
	return address
}
