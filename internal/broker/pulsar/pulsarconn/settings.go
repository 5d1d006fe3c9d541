// Package pulsarconn is what the Pulsar source and target share: the client, the
// admin API, their errors, and how a message becomes a record and back.
package pulsarconn

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"net/url"
	"strings"

	"github.com/spillway/spillway/internal/broker/adapter"
	"github.com/spillway/spillway/internal/text"
)

const defaultNamespace = "public/default"

// Settings has the fields of the source's Connection.
type Settings struct {
	Servers          []string
	Namespace        string
	Admin            string
	Token, TokenFile string
	TLS              *tls.Config
}

// Address returns the URL without the token.
func (s Settings) Address() string {
	if s.Namespace == "" {
		return s.serviceURL()
	}
	return s.serviceURL() + "/" + s.Namespace
}

func (s Settings) serviceURL() string {
	if s.TLS != nil {
		return "pulsar+ssl://" + strings.Join(s.Servers, ",")
	}
	return "pulsar://" + strings.Join(s.Servers, ",")
}

// AdminURL returns the admin API's address: the one given, or else the usual port of the first server.
func (s Settings) AdminURL() (*url.URL, error) {
	if s.Admin == "" && len(s.Servers) > 0 {
		host, _, _ := net.SplitHostPort(s.Servers[0]) // The connection reports a server that is malformed.
		if s.TLS != nil {
			return &url.URL{Scheme: "https", Host: net.JoinHostPort(host, "8443")}, nil
		}
		return &url.URL{Scheme: "http", Host: net.JoinHostPort(host, "8080")}, nil
	}
	u, err := url.Parse(strings.TrimRight(s.Admin, "/"))
	if err != nil || u.Scheme != "http" && u.Scheme != "https" || u.Hostname() == "" || strings.ContainsAny(s.Admin, "@?#") {
		return nil, errors.New("write the address of Pulsar's admin API as http://host:8080 or https://host:8443, with no login and no options")
	}
	return u, nil
}

// token reads the file each time, since whatever issues tokens may have replaced it.
func (s Settings) token() (string, error) {
	if s.Token != "" || s.TokenFile == "" {
		return s.Token, nil
	}
	token, err := text.ReadFile(s.TokenFile, 1<<20)
	if errors.Is(err, text.ErrBinary) {
		return "", fmt.Errorf("the token's file in SPILLWAY_PULSAR_TOKEN_FILE: %w", text.ErrBinary)
	}
	token = strings.TrimSpace(token)
	if err != nil || token == "" { // The name is left out: it may be the token, in the wrong variable.
		return "", errors.New("the token's file is missing, unreadable or empty: check SPILLWAY_PULSAR_TOKEN_FILE")
	}
	return token, nil
}

// Topic is tenant/namespace/name.
type Topic string

// Topic resolves name, tenant/namespace/name or persistent://tenant/namespace/name.
func (s Settings) Topic(name string) (Topic, error) {
	full, qualified := strings.CutPrefix(name, "persistent://")
	if !qualified && !strings.Contains(name, "/") {
		full = s.namespace() + "/" + name
	}
	parts := strings.Split(full, "/")
	valid := len(parts) == 3
	for _, part := range parts {
		valid = valid && strings.Trim(part, ".") != ""
	}
	if !valid {
		return "", fmt.Errorf("%s is not a persistent Pulsar topic: write orders, tenant/namespace/orders or persistent://tenant/namespace/orders", text.Safe(name))
	}
	return Topic(full), nil
}

func (s Settings) namespace() string { return cmp.Or(s.Namespace, defaultNamespace) }

// URL is the topic's name in Pulsar's own tools.
func (t Topic) URL() string { return "persistent://" + string(t) }

// Whole returns the topic of which t is a partition, or else t.
func (t Topic) Whole() Topic {
	const mark = "-partition-"
	if i := strings.LastIndex(string(t), mark); i > 0 && strings.Trim(string(t[i+len(mark):]), "0123456789") == "" {
		return t[:i]
	}
	return t
}

// Path is the topic's place in the admin API, with more segments after it.
func (t Topic) Path(more ...string) string {
	path := "persistent"
	for _, segment := range append(strings.Split(string(t), "/"), more...) {
		path += "/" + url.PathEscape(segment)
	}
	return path
}

// NamespacePath is the place of one of the policies of the topic's namespace in the admin API.
func (t Topic) NamespacePath(policy string) string {
	namespace := t[:max(0, strings.LastIndexByte(string(t), '/'))]
	return "namespaces" + strings.TrimPrefix(namespace.Path(policy), "persistent")
}

const loginHint = "check the token (SPILLWAY_PULSAR_TOKEN, SPILLWAY_PULSAR_TOKEN_FILE, or token:TOKEN@ in the address) or the client certificate"

// unreachable explains why there was no answer.
func unreachable(ctx context.Context, err error, hint string) error {
	if ctx.Err() != nil {
		return ctx.Err()
	}
	if wrapped, ok := errors.AsType[*url.Error](err); ok {
		err = wrapped.Err
	}
	if adapter.IsUntrusted(err) {
		return fmt.Errorf("%s: check the host's name, or give the certificate of its authority", text.Safe(err.Error()))
	}
	return adapter.Unavailable("%s: %s", text.Safe(err.Error()), hint)
}
