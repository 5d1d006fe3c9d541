package security

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/twmb/franz-go/pkg/sasl"
	"github.com/twmb/franz-go/pkg/sasl/plain"
	"github.com/twmb/franz-go/pkg/sasl/scram"

	"github.com/spillway/spillway/source/kafka"
)

// mechanisms holds, for each, the Java classes whose work it does: its login
// modules, and the callback handlers that may be named.
var mechanisms = map[string]struct {
	classes []string
	build   func(s, options settings) (kafka.Mechanism, error)
}{
	"PLAIN":         {passwordModules, withPassword(newPlain)},
	"SCRAM-SHA-256": {passwordModules, withPassword(newScram(scram.Auth.AsSha256Mechanism))},
	"SCRAM-SHA-512": {passwordModules, withPassword(newScram(scram.Auth.AsSha512Mechanism))},
	"OAUTHBEARER": {[]string{
		"OAuthBearerLoginModule", "OAuthBearerLoginCallbackHandler", "DefaultJwtRetriever", "ClientCredentialsJwtRetriever", "FileJwtRetriever", strimziHandler,
	}, newOAuth},
	"AWS_MSK_IAM": {[]string{"IAMLoginModule", "IAMClientCallbackHandler"}, newIAM},
}

var passwordModules = []string{"PlainLoginModule", "ScramLoginModule"}

const mechanismNames = "PLAIN, SCRAM-SHA-256, SCRAM-SHA-512, OAUTHBEARER or AWS_MSK_IAM"

func (s settings) mechanism() (kafka.Mechanism, error) {
	name := strings.ToUpper(cmp.Or(s["sasl.mechanism"], s["sasl.mechanisms"]))
	m, known := mechanisms[name]
	switch {
	case name == "":
		return nil, errors.New("sasl.mechanism is not set: choose " + mechanismNames)
	case name == "GSSAPI":
		return nil, errors.New("Kerberos (GSSAPI) is not supported: use a listener that takes mutual TLS, " + mechanismNames)
	case !known:
		return nil, errors.New("sasl.mechanism must be " + mechanismNames)
	}
	module, options, err := s.jaas()
	if err != nil {
		return nil, err
	}
	if module != "" && !slices.Contains(m.classes, module) {
		return nil, fmt.Errorf("the login module in sasl.jaas.config is not supported for %s: check sasl.mechanism, or use %s", name, m.classes[0])
	}
	for _, key := range []string{"sasl.login.callback.handler.class", "sasl.client.callback.handler.class", "sasl.oauthbearer.jwt.retriever.class"} {
		switch class := s[key][strings.LastIndexByte(s[key], '.')+1:]; {
		case class == "IAMOAuthBearerLoginCallbackHandler":
			return nil, fmt.Errorf("%s asks for MSK IAM by way of OAUTHBEARER: keep only security.protocol, and set sasl.mechanism=AWS_MSK_IAM", key)
		case class != "" && !slices.Contains(m.classes, class):
			return nil, fmt.Errorf("%s names Java code, which Spillway cannot run: give the credentials in the settings themselves", key)
		}
	}
	return m.build(s, options)
}

func withPassword(build func(user, password string, isToken bool) sasl.Mechanism) func(s, options settings) (kafka.Mechanism, error) {
	return func(s, options settings) (kafka.Mechanism, error) {
		// serviceName is Kerberos's, and is often left behind.
		if err := options.only("username", "password", "tokenauth", "serviceName"); err != nil {
			return nil, err
		}
		user, password := cmp.Or(s["sasl.username"], options["username"]), cmp.Or(s["sasl.password"], options["password"])
		if user == "" || password == "" {
			return nil, errors.New("the login needs a user and a password: give both in sasl.jaas.config, or as sasl.username and sasl.password")
		}
		return login{build(user, password, strings.EqualFold(options["tokenauth"], "true"))}, nil
	}
}

func newPlain(user, password string, _ bool) sasl.Mechanism {
	return plain.Auth{User: user, Pass: password}.AsMechanism()
}

func newScram(withHash func(scram.Auth) sasl.Mechanism) func(string, string, bool) sasl.Mechanism {
	return func(user, password string, isToken bool) sasl.Mechanism {
		return withHash(scram.Auth{User: user, Pass: password, IsToken: isToken})
	}
}

// login is one of franz-go's mechanisms, for both clients.
type login struct{ sasl.Mechanism }

func (l login) Start(ctx context.Context, broker string) ([]byte, func([]byte) ([]byte, bool, error), error) {
	session, first, err := l.Authenticate(ctx, broker)
	return first, func(challenge []byte) ([]byte, bool, error) {
		done, response, err := session.Challenge(challenge)
		return response, done, err
	}, err
}
