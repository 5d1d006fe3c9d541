package rocketmq

import (
	"crypto/tls"
	"errors"
	"net"
	"net/url"
	"regexp"
	"strconv"
	"strings"
)

// Connection says how to reach a cluster, for reading and for writing.
type Connection struct {
	// NameServers holds one or more host:port. The brokers are learnt from them.
	NameServers []string
	// AccessKey and SecretKey, if set, sign every request.
	AccessKey, SecretKey string
	// TLS, if not nil, encrypts every connection.
	TLS *tls.Config
}

var (
	hostName  = regexp.MustCompile(`^[\w.:-]+$`)
	topicName = regexp.MustCompile(`^[\w%|-]*$`)
	// No part of the address is repeated: any of it may be a misplaced secret.
	errAddress = errors.New("write RocketMQ's address as rocketmq://[accessKey:secretKey@]nameserver:9876[,...], with /topic after it for a target")
)

// ParseAddress reads rocketmq://[accessKey:secretKey@]host[:port][,...][/topic].
// Name servers may also be parted by semicolons, as RocketMQ's own settings have them.
func ParseAddress(address string) (c Connection, topic string, err error) {
	scheme, rest, _ := strings.Cut(strings.TrimSpace(address), "://")
	if !strings.EqualFold(scheme, "rocketmq") {
		return c, "", errAddress
	}
	if at := strings.LastIndexByte(rest, '@'); at >= 0 {
		access, secret, _ := strings.Cut(rest[:at], ":")
		var errAccess error
		c.AccessKey, errAccess = url.PathUnescape(access)
		if c.SecretKey, err = url.PathUnescape(secret); err != nil || errAccess != nil {
			return Connection{}, "", errors.New("write a % in the access key or the secret key as %25")
		}
		rest = rest[at+1:]
	}
	rest, topic, _ = strings.Cut(rest, "/")
	for _, server := range strings.FieldsFunc(rest, func(r rune) bool { return strings.ContainsRune(",; ", r) }) {
		host, port, err := net.SplitHostPort(server)
		if err != nil {
			host, port, err = net.SplitHostPort(server + ":9876")
		}
		if n, errPort := strconv.ParseUint(port, 10, 16); err != nil || errPort != nil || n == 0 || !hostName.MatchString(host) {
			return Connection{}, "", errAddress
		}
		c.NameServers = append(c.NameServers, net.JoinHostPort(strings.ToLower(host), port))
	}
	if len(c.NameServers) == 0 || !topicName.MatchString(topic) {
		return Connection{}, "", errAddress
	}
	return c, topic, nil
}
