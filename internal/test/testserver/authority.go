package testserver

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"net"
	"os/exec"
	"testing"
	"time"
)

// Certificate is a certificate and its key.
type Certificate struct {
	*x509.Certificate
	Key *ecdsa.PrivateKey
}

// NewCA returns the certificate of an authority that nobody trusts.
func NewCA(t testing.TB, name string) Certificate {
	t.Helper()
	return Certificate{}.sign(t, &x509.Certificate{
		Subject: pkix.Name{CommonName: name}, IsCA: true, BasicConstraintsValid: true, KeyUsage: x509.KeyUsageCertSign,
	})
}

// Issue returns a certificate for a client of that name, or for a server at 127.0.0.1.
func (ca Certificate) Issue(t testing.TB, name string) Certificate {
	t.Helper()
	return ca.sign(t, &x509.Certificate{
		Subject: pkix.Name{CommonName: name}, IPAddresses: []net.IP{{127, 0, 0, 1}}, KeyUsage: x509.KeyUsageDigitalSignature,
		ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth, x509.ExtKeyUsageClientAuth},
	})
}

// IssueToCommonName returns a server's certificate that has no subject alternative name.
func (ca Certificate) IssueToCommonName(t testing.TB, host string) Certificate {
	t.Helper()
	return ca.sign(t, &x509.Certificate{Subject: pkix.Name{CommonName: host}, KeyUsage: x509.KeyUsageDigitalSignature})
}

func (ca Certificate) sign(t testing.TB, template *x509.Certificate) Certificate {
	t.Helper()
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	must(t, err)
	template.NotBefore, template.NotAfter = time.Now().Add(-time.Hour), time.Now().AddDate(0, 0, 7)
	if ca.Key == nil {
		ca = Certificate{template, key}
	}
	der, err := x509.CreateCertificate(rand.Reader, template, ca.Certificate, key.Public(), ca.Key)
	must(t, err)
	certificate, err := x509.ParseCertificate(der)
	must(t, err)
	return Certificate{certificate, key}
}

// PEM returns the certificate.
func (ca Certificate) PEM() string {
	return string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: ca.Raw}))
}

// KeyPEM returns the key, as PKCS#8 without a password.
func (ca Certificate) KeyPEM(t testing.TB) string {
	t.Helper()
	der, err := x509.MarshalPKCS8PrivateKey(ca.Key)
	must(t, err)
	return string(pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: der}))
}

// Keytool runs the JDK's keytool in a folder. The test fails if it does.
func Keytool(t testing.TB, dir string, args ...string) {
	t.Helper()
	skipIfShort(t, "Java")
	cmd := exec.CommandContext(t.Context(), "keytool", append([]string{"-J-XX:TieredStopAtLevel=1", "-J-XX:+UseSerialGC", "-noprompt"}, args...)...)
	cmd.Dir = dir
	mustRun(t, cmd)
}
