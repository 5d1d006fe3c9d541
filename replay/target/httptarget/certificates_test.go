package httptarget

import (
	"crypto/ed25519"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/spillway/spillway"
	"github.com/spillway/spillway/internal/test/brokertest"
)

func asPEM(kind string, der []byte) string {
	return string(pem.EncodeToMemory(&pem.Block{Type: kind, Bytes: der}))
}

func selfSigned(t *testing.T) (certificate, key string) {
	public, private, err := ed25519.GenerateKey(nil)
	require.NoError(t, err)
	template := &x509.Certificate{NotAfter: time.Now().Add(time.Hour)}
	der, err := x509.CreateCertificate(rand.Reader, template, template, public, private)
	require.NoError(t, err)
	keyDER, err := x509.MarshalPKCS8PrivateKey(private)
	require.NoError(t, err)
	return asPEM("CERTIFICATE", der), asPEM("PRIVATE KEY", keyDER)
}

func TestClientCertificate(t *testing.T) {
	certificate, key := selfSigned(t)
	s := httptest.NewUnstartedServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {}))
	// Up to TLS 1.2 a refusal comes within the handshake, and so cannot race with the request.
	s.TLS = &tls.Config{ClientAuth: tls.RequireAndVerifyClientCert, ClientCAs: x509.NewCertPool(), MaxVersion: tls.VersionTLS12}
	s.TLS.ClientCAs.AppendCertsFromPEM([]byte(certificate))
	s.Config.ErrorLog = log.New(io.Discard, "", 0)
	s.StartTLS()
	defer s.Close()
	ca := write(t, "\uFEFF"+strings.ReplaceAll(asPEM("CERTIFICATE", s.Certificate().Raw), "\n", "\r\n    "))
	deliver := func(c Config) error {
		c.URL = s.URL
		return openWith(t, c).Deliver(t.Context(), delivery("{}"))
	}

	require.NoError(t, deliver(Config{CAFile: ca, CertFile: write(t, certificate), KeyFile: write(t, key)}))
	require.NoError(t, deliver(Config{CAFile: ca, CertFile: write(t, key+certificate)}))
	brokertest.RequireClass(t, spillway.Misconfigured, deliver(Config{CAFile: ca}), "--to-cert")
	brokertest.RequireClass(t, spillway.Misconfigured, deliver(Config{CertFile: write(t, key+certificate)}), "--to-ca")
	_, otherKey := selfSigned(t)
	_, err := New(Config{URL: s.URL, CertFile: write(t, certificate), KeyFile: write(t, otherKey)})
	require.ErrorContains(t, err, "they are a pair")
}
