package security

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/spillway/spillway/internal/broker/kafka/kafkaconn"
	"github.com/spillway/spillway/internal/test/testserver"
)

const strimziLogin = "security.protocol=SASL_PLAINTEXT\nsasl.mechanism=OAUTHBEARER\n" +
	"sasl.login.callback.handler.class=io.strimzi.kafka.oauth.client.JaasClientOauthLoginCallbackHandler\n" +
	"sasl.jaas.config=org.apache.kafka.common.security.oauthbearer.OAuthBearerLoginModule required "

// mirror starts a token endpoint whose token is the request's login and form. It refuses the user "old" an encoded secret.
func mirror(t *testing.T) (address, caFile string) {
	server := httptest.NewTLSServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		id, secret, _ := r.BasicAuth()
		if r.ParseForm() != nil || id == "old" && secret != "s+1" {
			w.WriteHeader(http.StatusUnauthorized)
		}
		fmt.Fprintf(w, `{"access_token":"%s:%s %s"}`, id, secret, r.PostForm.Encode())
	}))
	t.Cleanup(server.Close)
	return server.URL, write(t, testserver.Certificate{Certificate: server.Certificate()}.PEM())
}

func bearerOf(token string) string { return "n,,\x01auth=Bearer " + token + "\x01\x01" }

func TestKafkasOwnRequestForAToken(t *testing.T) {
	address, ca := mirror(t)
	file := oauthLogin + "sasl.oauthbearer.client.secret=s+1\nsasl.oauthbearer.scope=a b\n" + endpointKey + "=" + address
	assert.Equal(t, bearerOf("a:s+1 grant_type=client_credentials&scope=a+b"), firstMessage(t, file+"\nhttps.ca.location="+ca, ""))
	assert.Contains(t, firstMessage(t, file+"\nhttps.ca.location="+ca+"\n"+urlencodeKey+"=true", ""), "a:s%2B1 ")

	conn, err := apply(t, file)
	require.NoError(t, err)
	_, _, err = conn.SASL.Start(t.Context(), "")
	require.ErrorContains(t, err, "https.ca.location")
	assert.True(t, kafkaconn.Refused(err))
}

func TestTokenFromAFile(t *testing.T) {
	got := firstMessage(t, oauthLogin+"sasl.oauthbearer.extensions=pool=a, cluster=b\n"+endpointKey+"=file:"+write(t, "abc\r\n"), "")
	assert.Equal(t, "n,,\x01auth=Bearer abc\x01pool=a\x01cluster=b\x01\x01", got)
}

func TestStrimzisGrants(t *testing.T) {
	address, ca := mirror(t)
	t.Setenv("OAUTH_CLIENT_SECRET", "from-environment")
	login := strimziLogin + fmt.Sprintf(`oauth.token.endpoint.uri=%q oauth.ssl.truststore.location=%q oauth.ssl.truststore.type=PEM oauth.client.id=app `, address, ca)
	file := write(t, "from-file\r\n")
	for options, want := range map[string]string{
		`oauth.client.secret="s+1" oauth.scope="a b" oauth.audience=kafka oauth.username.claim=sub`: "app:s%2B1 audience=kafka&grant_type=client_credentials&scope=a+b",

		``: "app:from-environment grant_type=client_credentials",
		`oauth.client.id=old oauth.client.secret="s+1"`:                   "old:s+1 grant_type=client_credentials",
		`oauth.client.secret=s oauth.client.credentials.grant.type=own`:   "app:s grant_type=own",
		`oauth.client.secret=s oauth.access.token=given`:                  "given",
		`oauth.access.token=a oauth.access.token.location="` + file + `"`: "from-file",
		`oauth.refresh.token.location="` + file + `"`:                     ": client_id=app&grant_type=refresh_token&refresh_token=from-file",
		`oauth.refresh.token=r oauth.client.secret=s`:                     "app:s client_id=app&grant_type=refresh_token&refresh_token=r",
		`oauth.password.grant.username=u oauth.password.grant.password=p`: "app: grant_type=password&password=p&username=u",
		`oauth.client.assertion=jwt oauth.client.assertion.type=kind`:     ": client_assertion=jwt&client_assertion_type=kind&client_id=app&grant_type=client_credentials",
	} {
		assert.Equal(t, bearerOf(want), firstMessage(t, login+options+";", ""), options)
	}
	assert.Equal(t, "n,,\x01auth=Bearer a\x01pool=b\x01\x01", firstMessage(t, strimziLogin+`oauth.access.token=a oauth.sasl.extension.pool=b;`, ""))

	conn, err := apply(t, strimziLogin+`oauth.access.token.location="`+file+`";`)
	require.NoError(t, err)
	require.NoError(t, os.WriteFile(file, []byte("renewed"), 0o600))
	first, _, err := conn.SASL.Start(t.Context(), "")
	require.NoError(t, err)
	assert.Equal(t, bearerOf("renewed"), string(first))
}

func TestStrimzisOptionsThatCannotBeHonoured(t *testing.T) {
	const client = `oauth.token.endpoint.uri="https://127.0.0.1:1" oauth.client.id=app `
	for options, want := range map[string]string{
		`oauth.client.secret=` + hidden:                  "oauth.token.endpoint.uri",
		`oauth.token.endpoint.uri="https://127.0.0.1:1"`: "needs oauth.client.id",
		client:                                  "needs oauth.client.secret",
		client + `oauth.client.secrt=` + hidden: "Did you mean oauth.client.secret?",
		client + `oauth.valid.issuer.uri=x`:     "oauth.valid.issuer.uri in sasl.jaas.config is not supported",
		client + `oauth.client.secret="a"` + hidden + `="b"`:                "not Strimzi's",
		client + "\noauth.client.secret=" + hidden:                          "a line of its own",
		client + `oauth.password.grant.username=u`:                          "needs oauth.password.grant.password",
		client + `oauth.client.secret=s oauth.ssl.truststore.location=none`: "oauth.ssl.truststore.location",
	} {
		_, err := apply(t, strimziLogin+options+";")
		require.ErrorContains(t, err, want)
		assert.NotContains(t, err.Error(), hidden)
	}
}
