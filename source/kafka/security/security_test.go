package security

import (
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"net"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"github.com/youmark/pkcs8"

	"github.com/spillway/spillway/internal/test/testserver"
	"github.com/spillway/spillway/internal/text/properties"
	"github.com/spillway/spillway/source/kafka"
)

const (
	hidden     = "hunter"
	plainLogin = "security.protocol=SASL_PLAINTEXT\nsasl.mechanism=PLAIN\n"
	jaasLine   = plainLogin + "sasl.jaas.config=org.apache.kafka.common.security.plain.PlainLoginModule required "
	oauthLogin = "security.protocol=SASL_PLAINTEXT\nsasl.mechanism=OAUTHBEARER\nsasl.oauthbearer.client.id=a\nsasl.oauthbearer.client.secret=" + hidden + "\n"
	withTLS    = "security.protocol=SSL\n"
)

func apply(t *testing.T, file string) (kafka.Connection, error) {
	t.Helper()
	settings, err := properties.Parse(file)
	require.NoError(t, err)
	return Apply(kafka.Connection{}, settings)
}

func firstMessage(t *testing.T, file, broker string) string {
	t.Helper()
	conn, err := apply(t, file)
	require.NoError(t, err)
	first, _, err := conn.SASL.Start(t.Context(), broker)
	require.NoError(t, err)
	return string(first)
}

func write(t *testing.T, content string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "file")
	require.NoError(t, os.WriteFile(path, []byte(content), 0o600))
	return filepath.ToSlash(path)
}

func oneLine(pem string) string { return strings.ReplaceAll(pem, "\n", "") + "\n" }

func TestPasswordsAreReadAsJavaReadsThem(t *testing.T) {
	for file, want := range map[string]string{
		jaasLine + `username="u" password="a b;c=d#e";`:                   "a b;c=d#e",
		jaasLine + `username='u' password='say "hi"' ; `:                  `say "hi"`,
		jaasLine + `username=u password=bare-word;`:                       "bare-word",
		jaasLine + `username = "u" password = "a\\"b\\\\c\\101\\tx"`:      "a\"b\\cA\tx",
		jaasLine + "\\\r\n  username=\"u\" \\\r\n  password=\"é\";\r\n":   "é",
		plainLogin + "sasl.username = u \nSASL.Password: p${x}  \nacks=1": "p${x}",
	} {
		if got := firstMessage(t, file, ""); got != "\x00u\x00"+want {
			t.Errorf("%s: got %q, want the password %q", file, got, want)
		}
	}
}

func TestWhatCannotBeHonouredIsAnError(t *testing.T) {
	ca := testserver.NewCA(t, "ca")
	client := ca.Issue(t, "client")
	der, err := pkcs8.MarshalPrivateKey(client.Key, []byte("right"), nil)
	require.NoError(t, err)
	encrypted := withTLS + "ssl.key.pem=" + oneLine(string(pem.EncodeToMemory(&pem.Block{Type: "ENCRYPTED PRIVATE KEY", Bytes: der})))
	for file, want := range map[string]string{
		"security.protocol=TLS":                             "must be PLAINTEXT, SSL",
		"sasl.password=" + hidden:                           "security.protocol is not",
		"consumer.security.protocol=SSL":                    "no prefix",
		"securty.protocol=SSL":                              "security.protocol is not",
		"SECURITY_PROTOCOL=SSL":                             "Did you mean security.protocol?",
		withTLS + "ssl.crl.location=x":                      "ssl.crl.location is not supported",
		withTLS + "ssl.trustore.location=x":                 "Did you mean ssl.truststore.location?",
		withTLS + "ssl.key.password" + hidden:               "its =",
		withTLS + "ssl.keystore.type=PKCS11":                "choose from JKS",
		withTLS + "ssl.enabled.protocols=TLSv1.1":           "TLSv1.2",
		withTLS + "ssl.cipher.suites=RC4":                   "no supported suite",
		withTLS + `ssl.ca.location=C:\kafka\ca.pem`:         `write / or \\`,
		withTLS + "ssl.ca.location=" + write(t, hidden):     "not PEM",
		withTLS + "ssl.ca.pem=" + oneLine(client.KeyPEM(t)): "holds no certificate",

		withTLS + "ssl.ca.location=" + write(t, "\xfe\xed\xfe\xed\x00"):                                   "cut short",
		withTLS + "ssl.ca.location=" + write(t, strings.Repeat("x", maxStore+1)):                          "limit",
		withTLS + "ssl.certificate.pem=" + oneLine(client.PEM()):                                          "no private key",
		withTLS + "ssl.certificate.pem=" + oneLine(ca.PEM()) + "ssl.key.pem=" + oneLine(client.KeyPEM(t)): "belongs to the private key",

		encrypted:                                "needs a password",
		encrypted + "ssl.key.password=" + hidden: "ssl.key.password is wrong",

		"security.protocol=SASL_SSL":                                  "sasl.mechanism is not set",
		"security.protocol=SASL_SSL\nsasl.mechanism=GSSAPI":           "Kerberos",
		plainLogin + "sasl.username=u":                                "a user and a password",
		plainLogin + "sasl.client.callback.handler.class=my.Handler":  "Java code",
		plainLogin + "sasl.jaas.config=my.VaultLoginModule required;": "login module",
		plainLogin + "config.providers=env\nsasl.password=${env:P}":   "config provider",
		jaasLine + "\nusername=\"u\"\npassword=\"" + hidden + "\";":   "a line of its own",
		jaasLine + `username="u" password="a"` + hidden + `";`:        "Check its quotes",
		jaasLine + `username="u" password="a"` + hidden + `="b";`:     "not supported",
		jaasLine + `userName="u" password="` + hidden + `";`:          "Did you mean username?",

		oauthLogin: "needs " + endpointKey,
		oauthLogin + endpointKey + "=https://a:" + hidden + "@127.0.0.1/": "no user or password",
		oauthLogin + "sasl.oauthbearer.assertion.file=x":                  "not supported",
		oauthLogin + "sasl.oauthbearer.extensions=a_b=" + hidden:          "name=value",
	} {
		if _, err := apply(t, file); err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), hidden) {
			t.Errorf("%.200s\ngot %v, want %q and no secret", file, err, want)
		}
	}
}

func TestOtherKeysAreIgnored(t *testing.T) {
	conn, err := apply(t, "acks=all\ngroup.protocol=consumer\nschema.registry.ssl.truststore.location=x\nsasl.login.refresh.window.factor=0.8\nsasl.kerberos.service.name=kafka")
	if err != nil || conn.TLS != nil || conn.SASL != nil {
		t.Errorf("got %+v, %v", conn, err)
	}
}

func TestTrust(t *testing.T) {
	ca, other := testserver.NewCA(t, "ca"), testserver.NewCA(t, "other")
	server := ca.Issue(t, "broker")
	listener, err := tls.Listen("tcp", "127.0.0.1:0", &tls.Config{Certificates: []tls.Certificate{{Certificate: [][]byte{server.Raw}, PrivateKey: server.Key}}})
	require.NoError(t, err)
	defer listener.Close()
	go func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			_ = conn.(*tls.Conn).Handshake() // The client's error is the one that counts.
			conn.Close()
		}
	}()
	const anyName = "ssl.endpoint.identification.algorithm=\n"
	trusting := func(c testserver.Certificate) string { return "ssl.ca.pem=" + oneLine(c.PEM()) }
	for _, c := range []struct {
		settings, host string
		version        uint16 // 0 for a certificate that is refused
	}{
		{trusting(ca), "127.0.0.1", tls.VersionTLS13},
		{"ssl.ca.location=" + write(t, string(ca.Raw)), "127.0.0.1", tls.VersionTLS13},
		{"ssl.ca.location=" + filepath.ToSlash(filepath.Dir(write(t, "\ufeff"+strings.ReplaceAll(ca.PEM(), "\n", "\r\n")))), "127.0.0.1", tls.VersionTLS13},
		{trusting(ca) + "ssl.protocol=TLSv1.2", "127.0.0.1", tls.VersionTLS12},
		{trusting(ca) + "ssl.cipher.suites=TLS_ECDHE_ECDSA_WITH_AES_256_GCM_SHA384", "127.0.0.1", tls.VersionTLS12},
		{trusting(ca), "elsewhere", 0},
		{trusting(other), "127.0.0.1", 0},
		{trusting(ca) + anyName, "elsewhere", tls.VersionTLS13},
		{trusting(other) + anyName, "elsewhere", 0},
		{anyName, "127.0.0.1", 0},
		{"enable.ssl.certificate.verification=false", "elsewhere", tls.VersionTLS13},
	} {
		conn, err := apply(t, withTLS+c.settings)
		require.NoError(t, err)
		conn.TLS.ServerName = c.host
		raw, err := net.Dial("tcp", listener.Addr().String())
		require.NoError(t, err)
		client := tls.Client(raw, conn.TLS)
		err = client.Handshake()
		if _, refused := errors.AsType[*tls.CertificateVerificationError](err); refused != (c.version == 0) || !refused && client.ConnectionState().Version != c.version {
			t.Errorf("%.40s at %s: got %v and version %x, want %x", c.settings, c.host, err, client.ConnectionState().Version, c.version)
		}
		raw.Close()
	}
}

func TestChainIsPutInOrder(t *testing.T) {
	ca := testserver.NewCA(t, "ca")
	client := ca.Issue(t, "client")
	conn, err := apply(t, withTLS+"ssl.keystore.location="+write(t, ca.PEM()+testserver.NewCA(t, "other").PEM()+client.KeyPEM(t)+client.PEM()))
	require.NoError(t, err)
	var names []string
	for _, der := range conn.TLS.Certificates[0].Certificate {
		c, err := x509.ParseCertificate(der)
		require.NoError(t, err)
		names = append(names, c.Subject.CommonName)
	}
	if got := strings.Join(names, " "); got != "client ca" {
		t.Errorf("the chain is %s", got)
	}
}
