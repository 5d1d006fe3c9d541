package redis

import (
	"cmp"
	"crypto/tls"
	"errors"
	"net"
	"net/url"
	"regexp"
	"strconv"
	"strings"

	"github.com/spillway/spillway/internal/broker/redis/redisconn"
)

// Connection says how to reach a server, any node of a cluster, or the primary that Sentinels watch.
type Connection struct {
	// Server is host:port. With Master, it is one or more Sentinels, with commas between them.
	Server         string
	DB             int
	User, Password string
	// TLS is nil for none.
	TLS *tls.Config
	// Master is the Sentinels' name for the primary.
	Master string
	// SentinelUser and SentinelPassword are the Sentinels' login. Without it, one that asks for a login gets the primary's.
	SentinelUser, SentinelPassword string
	// NoWait has a write count as done before the replicas have it, under Sentinel or in a cluster. A failover can then undo it.
	NoWait bool
}

// sentinelURL matches the scheme, the login, the hosts, the master's name, the rest of the path, and the options.
var sentinelURL = regexp.MustCompile(`(?i)^(rediss?)\+sentinel://([^/?#]*@)?([^/?#@]+)/([^/?#@]+)(/[^?#]*)?(?:\?([^#]*))?$`)

var errSentinelAddress = errors.New("write the address as redis+sentinel://user:password@sentinel-1:26379,sentinel-2:26379/MASTER_NAME/0, or rediss+sentinel:// for TLS, " +
	"with no options but sentinel-user and sentinel-password, and percent-encode any / ? # @ & + or % in a password or a name")

// ParseAddress reads redis[s]://[user:password@]host[:port][/database][/stream], and
// redis[s]+sentinel://[user:password@]host[:port][,...]/master[/database][/stream][?sentinel-user=U&sentinel-password=P].
func ParseAddress(address string) (c Connection, stream string, err error) {
	address = strings.TrimSpace(address)
	if scheme, _, _ := strings.Cut(address, ":"); strings.HasSuffix(strings.ToLower(scheme), "sentinel") {
		return parseSentinels(address)
	}
	return parseServer(address, "6379")
}

func parseServer(address, defaultPort string) (c Connection, stream string, err error) {
	u, err := url.Parse(address)
	if err != nil || u.Scheme != "redis" && u.Scheme != "rediss" || u.Hostname() == "" || strings.ContainsAny(address, "?#") || strings.Contains(u.EscapedPath(), "@") || strings.Contains(u.Host, ",") {
		return c, "", errors.New("write the address as redis://user:password@host:6379/0, or rediss:// for TLS, with one host and no options, and percent-encode any / ? # @ or % in a password or a name. " +
			"For Sentinels, write redis+sentinel://host:26379,host:26379/MASTER_NAME/0")
	}
	c.Server, c.User = net.JoinHostPort(u.Hostname(), cmp.Or(u.Port(), defaultPort)), u.User.Username()
	c.Password, _ = u.User.Password()
	if u.Scheme == "rediss" {
		c.TLS = &tls.Config{MinVersion: tls.VersionTLS12}
	}
	stream = strings.TrimPrefix(u.Path, "/")
	first, rest, _ := strings.Cut(stream, "/")
	if db, err := strconv.ParseUint(first, 10, 31); err == nil {
		c.DB, stream = int(db), rest
	}
	return c, stream, nil
}

func parseSentinels(address string) (c Connection, stream string, err error) {
	part := sentinelURL.FindStringSubmatch(address)
	if part == nil {
		return c, "", errSentinelAddress
	}
	var servers []string
	for host := range strings.SplitSeq(part[3], ",") {
		if c, stream, err = parseServer(part[1]+"://"+part[2]+strings.TrimSpace(host)+part[5], redisconn.SentinelPort); err != nil {
			return Connection{}, "", errSentinelAddress
		}
		servers = append(servers, c.Server)
	}
	master, errMaster := url.PathUnescape(part[4])
	options, errOptions := url.ParseQuery(part[6])
	c.Server, c.Master, c.SentinelUser, c.SentinelPassword = strings.Join(servers, ","), master, options.Get("sentinel-user"), options.Get("sentinel-password")
	options.Del("sentinel-user")
	options.Del("sentinel-password")
	if errMaster != nil || errOptions != nil || len(options) > 0 {
		return Connection{}, "", errSentinelAddress
	}
	return c, stream, nil
}
