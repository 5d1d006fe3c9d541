package testserver

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kadm"
)

// SecureKafka is an Apache Kafka with ACLs on, and a listener for each way to
// log in. A user without a login is a superuser, so the helpers work as ever.
type SecureKafka struct {
	*KafkaServer
	// Listeners maps these names to addresses. All but HIDDEN have TLS.
	//
	//	TLS     no login
	//	MTLS    a client certificate from CA; the user is its common name
	//	PLAIN   SASL PLAIN
	//	SCRAM   SCRAM-SHA-256, and SCRAM-SHA-512 whose sessions end after three seconds
	//	OAUTH   a token from Issuer for the audience "kafka"; a session ends with its token
	//	HIDDEN  advertises Hidden, where nothing listens
	Listeners map[string]string
	Hidden    string
	CA        Certificate
	Issuer    *Issuer
}

// NewSecureKafka starts one for this test alone, with a user who has the password for PLAIN and SCRAM.
func NewSecureKafka(t testing.TB, user, password string) *SecureKafka {
	t.Helper()
	skipIfShort(t, "Apache Kafka")
	k := &SecureKafka{Listeners: map[string]string{}, Hidden: loopback(FreePort(t)), CA: NewCA(t, "Kafka test CA"), Issuer: NewIssuer(t)}
	broker, dir := k.CA.Issue(t, "broker"), t.TempDir()
	keys, trusted := filepath.Join(dir, "broker.pem"), filepath.Join(dir, "ca.pem")
	WriteFiles(t, dir, map[string]string{"broker.pem": broker.KeyPEM(t) + broker.PEM(), "ca.pem": k.CA.PEM()})

	opts := KafkaOptions{Port: FreePort(t), JavaFlags: []string{"-Dorg.apache.kafka.sasl.oauthbearer.allowed.urls=" + k.Issuer.KeysURL}}
	advertised, protocols := []string{"PLAINTEXT://" + loopback(opts.Port)}, []string{"PLAINTEXT:PLAINTEXT", "CONTROLLER:PLAINTEXT"}
	for name, protocol := range map[string]string{"TLS": "SSL", "MTLS": "SSL", "PLAIN": "SASL_SSL", "SCRAM": "SASL_SSL", "OAUTH": "SASL_SSL", "HIDDEN": "PLAINTEXT"} {
		addr := loopback(FreePort(t))
		k.Listeners[name], opts.Listeners = addr, append(opts.Listeners, name+"://"+addr)
		if name == "HIDDEN" {
			addr = k.Hidden
		}
		advertised, protocols = append(advertised, name+"://"+addr), append(protocols, name+":"+protocol)
	}
	const classes = "org.apache.kafka.common.security."
	opts.Properties = map[string]string{
		"advertised.listeners": strings.Join(advertised, ","), "listener.security.protocol.map": strings.Join(protocols, ","),
		"connection.failed.authentication.delay.ms": "0",
		"authorizer.class.name":                     "org.apache.kafka.metadata.authorizer.StandardAuthorizer", "super.users": "User:ANONYMOUS",

		"ssl.keystore.type": "PEM", "ssl.keystore.location": keys, "ssl.truststore.type": "PEM", "ssl.truststore.location": trusted,
		"listener.name.mtls.ssl.client.auth": "required", "ssl.principal.mapping.rules": "RULE:^CN=(.*)$/$1/",

		"listener.name.plain.sasl.enabled.mechanisms": "PLAIN",
		"listener.name.plain.plain.sasl.jaas.config":  fmt.Sprintf(classes+"plain.PlainLoginModule required user_%s=%q;", user, password),

		"listener.name.scram.sasl.enabled.mechanisms":                 "SCRAM-SHA-256,SCRAM-SHA-512",
		"listener.name.scram.scram-sha-256.sasl.jaas.config":          classes + "scram.ScramLoginModule required;",
		"listener.name.scram.scram-sha-512.sasl.jaas.config":          classes + "scram.ScramLoginModule required;",
		"listener.name.scram.scram-sha-512.connections.max.reauth.ms": "3000",

		"listener.name.oauth.sasl.enabled.mechanisms":                        "OAUTHBEARER",
		"listener.name.oauth.oauthbearer.sasl.jaas.config":                   classes + `oauthbearer.OAuthBearerLoginModule required unsecuredLoginStringClaim_sub="broker";`,
		"listener.name.oauth.oauthbearer.sasl.server.callback.handler.class": classes + "oauthbearer.OAuthBearerValidatorCallbackHandler",
		"listener.name.oauth.oauthbearer.connections.max.reauth.ms":          "3600000",
		"sasl.oauthbearer.jwks.endpoint.url":                                 k.Issuer.KeysURL,
		"sasl.oauthbearer.expected.audience":                                 "kafka",
		"sasl.oauthbearer.expected.issuer":                                   k.Issuer.TokenURL,
	}
	k.KafkaServer = NewKafka(t, opts)

	for _, mechanism := range []kadm.ScramMechanism{kadm.ScramSha256, kadm.ScramSha512} {
		altered, err := k.Admin(t).AlterUserSCRAMs(t.Context(), nil, []kadm.UpsertSCRAM{{User: user, Mechanism: mechanism, Iterations: 4096, Password: password}})
		must(t, errors.Join(err, altered.Error()))
	}
	return k
}

// Grant gives a user one right on a "topic" or a "group", and waits until the broker knows of it.
func (k *SecureKafka) Grant(t testing.TB, user string, right kadm.ACLOperation, kind, name string) {
	t.Helper()
	acl := kadm.NewACLs().Allow("User:" + user).AllowHosts("*").Operations(right).ResourcePatternType(kadm.ACLPatternLiteral)
	if kind == "group" {
		acl.Groups(name)
	} else {
		acl.Topics(name)
	}
	admin := k.Admin(t)
	created, err := admin.CreateACLs(t.Context(), acl)
	must(t, err)
	must(t, created[0].Err)
	must(t, await(t.Context(), "the ACL on "+name, k.nodes, func(ctx context.Context) error {
		found, err := admin.DescribeACLs(ctx, acl)
		if err == nil && len(found[0].Described) == 0 {
			err = errors.New("it is not listed")
		}
		return err
	}))
}
