package redisconn

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/url"
	"slices"
	"strings"

	"github.com/mna/redisc"
	"github.com/samber/lo"

	"github.com/spillway/spillway/internal/text"
	"github.com/spillway/spillway/source"
)

// SentinelPort is the default port of a Sentinel.
const SentinelPort = "26379"

// askSentinel sends commands with the Sentinels' own login. Without one it tries no login, and then that of the primary.
func (s Settings) askSentinel(ctx context.Context, server string, commands ...Command) (replies []any, err error) {
	logins := []Settings{{User: s.SentinelUser, Password: s.SentinelPassword, TLS: s.TLS}}
	if s.SentinelPassword == "" && s.Password != "" {
		logins = append(logins, Settings{User: s.User, Password: s.Password, TLS: s.TLS})
	}
	for _, login := range logins {
		client := login.newClient(server)
		replies, err = client.Pipeline(ctx, commands...)
		_ = client.pool.Close() // The replies have been read.
		if !Refused(err, "NOAUTH") {
			break
		}
	}
	return replies, err
}

// masters returns the names of what a Sentinel watches.
func (s Settings) masters(ctx context.Context, server string) (names []string, _ error) {
	replies, err := s.askSentinel(ctx, server, Command{"SENTINEL", "MASTERS"})
	for _, master := range List(At(replies, 0)) {
		names = append(names, Text(Map(master)["name"]))
	}
	slices.Sort(names)
	return names, err
}

// readPrimary asks one Sentinel for the primary, and then that server whether it is one.
func (n *Nodes) readPrimary(ctx context.Context, from string) error {
	replies, err := n.askSentinel(ctx, from, Command{"SENTINEL", "MASTER", n.Master}, Command{"SENTINEL", "REPLICAS", n.Master}, Command{"SENTINEL", "SENTINELS", n.Master})
	if err != nil {
		return explained{fmt.Errorf("asking Sentinel %s: %w", text.Safe(from), n.explainSentinel(ctx, from, err))}
	}
	if hasFlag(replies[0], "s_down", "failover_in_progress") {
		return explained{fmt.Errorf("%w (Sentinel %s finds the primary down, or is replacing it)", source.ErrUnavailable, text.Safe(from))}
	}
	primary := n.client(addressOf(replies[0]))
	hello, err := primary.Do(ctx, "HELLO")
	if err != nil {
		return explained{fmt.Errorf("at %s, which Sentinel %s gives as the primary: %w", text.Safe(primary.Server), text.Safe(from), n.Settings.Explain(err))}
	}
	if Text(Map(hello)["role"]) != "master" {
		return explained{fmt.Errorf("%w (Sentinel %s gives %s as the primary, which is a replica)", source.ErrUnavailable, text.Safe(from), text.Safe(primary.Server))}
	}
	// A replica that another Sentinel has just promoted is still counted, so the old primary cannot confirm a write.
	var replicas int64
	for _, replica := range List(replies[1]) {
		if !hasFlag(replica, "s_down") && Text(Map(replica)["master-link-status"]) == "ok" {
			replicas++
		}
	}
	n.expectReplicas(primary, replicas)
	others := strings.Split(n.Server, ",")
	for _, sentinel := range List(replies[2]) {
		others = append(others, addressOf(sentinel))
	}
	n.setLayout([]slotRange{{0, redisc.HashSlots - 1, primary}}, from, others)
	return nil
}

// addressOf and hasFlag read what a Sentinel says of one server.
func addressOf(server any) string {
	return net.JoinHostPort(Text(Map(server)["ip"]), Text(Map(server)["port"]))
}

func hasFlag(server any, flags ...string) bool {
	return lo.Some(strings.Split(Text(Map(server)["flags"]), ","), flags)
}

func (s Settings) explainSentinel(ctx context.Context, server string, err error) error {
	switch {
	case Refused(err, "NOAUTH"), Refused(err, "WRONGPASS"):
		return errors.New("the login was refused: give the Sentinels' password in SPILLWAY_REDIS_SENTINEL_PASSWORD or, for a target on other servers, end its address with ?sentinel-password=PASSWORD")
	case Refused(err, "unknown command"):
		return errors.New("it is no Sentinel: give the Sentinels' addresses, or write redis:// for the server itself")
	case Refused(err, "No such master"):
		names, _ := s.masters(ctx, server) // Without them, the message still says what is wrong.
		return fmt.Errorf("it watches no master named %s: after the hosts, write one of the names that it has (%s)", text.Safe(s.Master), text.Safe(text.List(names, 5)))
	}
	return s.Explain(err)
}

var errSentinel = errors.New("the server is a Sentinel")

// orSentinel returns what to write if a server that has refused a plain address is a Sentinel, and otherwise the refusal.
func (s Settings) orSentinel(ctx context.Context, refusal error) error {
	if !errors.Is(refusal, errSentinel) && !Refused(refusal, "") {
		return refusal
	}
	names, err := s.masters(ctx, s.Server)
	s.Master = "MASTER_NAME"
	switch {
	case len(names) == 1:
		s.Master = names[0]
		return explained{fmt.Errorf("%w: write the address as %s, with any other Sentinels after commas", errSentinel, text.Safe(s.Address()))}
	case len(names) > 1:
		return explained{fmt.Errorf("%w: write the address as %s, with one of the names %s", errSentinel, s.Address(), text.Safe(text.List(names, 5)))}
	case err == nil || errors.Is(refusal, errSentinel):
		return explained{fmt.Errorf("%w: write the address as %s", errSentinel, s.Address())}
	case strings.HasSuffix(s.Server, ":"+SentinelPort):
		return explained{fmt.Errorf("%w. If the server is a Sentinel, write the address as %s", s.Explain(refusal), s.Address())}
	}
	return refusal
}

// sentinelAddress returns the URL without the passwords. It names no primary, so a failover does not change it.
func (s Settings) sentinelAddress(plain url.URL) string {
	user := ""
	if plain.User != nil {
		user = plain.User.String() + "@"
	}
	return plain.Scheme + "+sentinel://" + user + s.Server + "/" + url.PathEscape(s.Master) + plain.Path
}
