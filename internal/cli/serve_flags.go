package cli

import (
	"net"
	"net/url"
	"os"
	"strconv"
	"strings"

	"github.com/spf13/pflag"

	"github.com/spillway/spillway/internal/console"
	"github.com/spillway/spillway/internal/errkind"
	"github.com/spillway/spillway/internal/text"
)

const shortestToken = 16

// serveFlags say who may reach the console.
type serveFlags struct {
	listen, token, tokenFile string
	hosts                    []string
	readOnly                 bool
}

func (o *serveFlags) add(f *pflag.FlagSet) {
	f.SortFlags = false
	f.StringVar(&o.listen, "listen", "127.0.0.1:7745", "the `ADDRESS` to listen on: host:port, or :port for every interface; port 0 picks a free one")
	f.BoolVar(&o.readOnly, "read-only", false, "refuse every change")
	f.StringVar(&o.tokenFile, "token-file", "", "a `FILE` with the token that every request must have")
	f.StringVar(&o.token, "token", "", "the `TOKEN` itself; set it as SPILLWAY_SERVE_TOKEN, since other users can see a command line")
	f.StringSliceVar(&o.hosts, "allow-host", nil, "a `NAME` by which the console is reached, such as a proxy's; may repeat")
	markSecret(f, "token")
}

// access returns the guards that the flags ask for, and the address to listen on.
func (o *serveFlags) access() (c console.Config, at *net.TCPAddr, err error) {
	c.ReadOnly = o.readOnly
	if c.Token, err = o.readToken(); err != nil {
		return c, nil, err
	}
	listen := strings.TrimSuffix(strings.TrimPrefix(strings.TrimSpace(o.listen), "http://"), "/")
	if _, err := strconv.Atoi(listen); err == nil {
		listen = "127.0.0.1:" + listen
	}
	host, _, err := net.SplitHostPort(listen)
	if err == nil {
		at, err = net.ResolveTCPAddr("tcp", listen)
	}
	if err != nil {
		return c, nil, errkind.Usage("--listen: %v. Write it like 127.0.0.1:7745", err)
	}
	for _, name := range o.hosts {
		name = strings.TrimSpace(name)
		if u, err := url.Parse(name); err == nil && u.Host != "" {
			name = u.Host
		}
		if name == "" || strings.ContainsAny(name, "*/ ") {
			return c, nil, errkind.Usage("--allow-host takes one whole name, such as spillway.example.com, and not %q", name)
		}
		c.Hosts = append(c.Hosts, name)
	}
	if c.Token == "" && (!at.IP.IsLoopback() || len(c.Hosts) > 0) {
		return c, nil, errkind.Usage("other machines could reach this console, which shows records and can discard them, so it needs a token. " +
			"Make one with: openssl rand -hex 16 > token.txt, and add --token-file token.txt")
	}
	if host != "" && net.ParseIP(host) == nil && host != "localhost" {
		c.Hosts = append(c.Hosts, host)
	}
	if name, err := os.Hostname(); err == nil && !at.IP.IsLoopback() {
		c.Hosts = append(c.Hosts, name)
	}
	return c, at, nil
}

func (o *serveFlags) readToken() (token string, err error) {
	switch token = o.token; {
	case token == "" && o.tokenFile == "":
		return "", nil
	case token != "" && o.tokenFile != "":
		return "", errkind.Usage("the token is given twice: keep only one of --token-file and --token (or SPILLWAY_SERVE_TOKEN)")
	case o.tokenFile != "":
		if token, err = text.ReadFile(o.tokenFile, 4096); err != nil {
			return "", errkind.Usage("--token-file: %v", err)
		}
	}
	token = strings.TrimSpace(token)
	if len(token) < shortestToken || strings.ContainsFunc(token, func(r rune) bool { return r <= ' ' || r > '~' }) {
		return "", errkind.Usage("the token must be one word of at least %d ASCII characters. Make one with: openssl rand -hex 16", shortestToken)
	}
	return token, nil
}

// url returns the console's address for a browser, at a spill's page if one is named.
func (o *serveFlags) url(at *net.TCPAddr, spill string) string {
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
