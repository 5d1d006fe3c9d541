// Package redisconn is what the Redis source and target share: the client, its
// errors, and how an entry's fields become a record and back.
package redisconn

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"net/url"
	"strconv"
	"strings"

	"github.com/spillway/spillway/internal/broker/adapter"
	"github.com/spillway/spillway/internal/text"
	"github.com/spillway/spillway/source"
)

// Settings has the fields of the source's Connection.
type Settings struct {
	Server         string
	DB             int
	User, Password string
	TLS            *tls.Config

	Master                         string
	SentinelUser, SentinelPassword string
	NoWait                         bool
}

// Address returns the URL without the password.
func (s Settings) Address() string {
	u := url.URL{Scheme: "redis", Host: s.Server, Path: "/" + strconv.Itoa(s.DB)}
	if s.TLS != nil {
		u.Scheme = "rediss"
	}
	if s.User != "" {
		u.User = url.User(s.User)
	}
	if s.Master != "" {
		return s.sentinelAddress(u)
	}
	return u.String()
}

// explained is an error that has its next step already.
type explained struct{ error }

func (e explained) Unwrap() error { return e.error }

// Explain adds the next step to an error of the client, and [source.ErrUnavailable] if it may pass.
func (s Settings) Explain(err error) error {
	if _, done := errors.AsType[explained](err); done || err == nil || errors.Is(err, context.Canceled) {
		return err
	}
	message := text.Safe(err.Error())
	for _, password := range []string{s.Password, s.SentinelPassword} {
		if password != "" { // A server that does not know a command quotes its arguments.
			message = strings.ReplaceAll(message, "'"+password+"'", "'xxxxx'")
		}
	}
	switch code, _, _ := strings.Cut(message, " "); code {
	case "NOAUTH", "WRONGPASS":
		return fmt.Errorf("the login was refused (%s): check the user in the address, and the password there or in SPILLWAY_REDIS_PASSWORD", code)
	case "NOPERM":
		return fmt.Errorf("%s: grant it with ACL SETUSER", message)
	case "MOVED", "ASK":
		return fmt.Errorf("another node of the cluster has the stream (%s): give that node's address", message)
	case "READONLY":
		return errors.New("the server is a replica: give the primary's address or, if Sentinels watch it, theirs as redis+sentinel://host:26379/MASTER_NAME")
	case "OOM":
		return fmt.Errorf("%w: it is at its maxmemory, and takes no new entry. Raise that, or remove entries with XTRIM: to read or acknowledge them frees nothing", source.ErrUnavailable)
	case "LOADING", "BUSY", "TRYAGAIN", "CLUSTERDOWN", "MASTERDOWN", "NOREPLICAS", "MISCONF":
		return fmt.Errorf("%w (%s)", source.ErrUnavailable, message)
	}
	if strings.Contains(message, "SELECT is not allowed in cluster mode") {
		return errors.New("the server is in a cluster, which has only database 0: leave the number out of the address")
	}
	if strings.Contains(message, "wrong number of arguments for 'auth'") {
		return errors.New("the server knows no users, so it is too old: Spillway needs Redis 7.0 or later")
	}
	if adapter.IsUntrusted(err) {
		return fmt.Errorf("%s: check the host's name, or give the certificate of its authority", message)
	}
	if isCut(err) || strings.Contains(message, "max number of clients") {
		return fmt.Errorf("%w (%s): check the address, and whether it needs redis:// or rediss://", source.ErrUnavailable, message)
	}
	return errors.New(message)
}

// isCut reports whether a connection could not be made, or was lost.
func isCut(err error) bool {
	_, failed := errors.AsType[net.Error](err)
	return failed && !errors.Is(err, context.Canceled) || errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF)
}
