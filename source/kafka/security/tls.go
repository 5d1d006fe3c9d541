package security

import (
	"cmp"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/spillway/spillway/internal/text"
)

func (s settings) tls() (*tls.Config, error) {
	config := &tls.Config{MinVersion: tls.VersionTLS12}
	hostCheck, err1 := s.choice("ssl.endpoint.identification.algorithm", "https", "none")
	verify, err2 := s.choice("enable.ssl.certificate.verification", "true", "false")
	_, err3 := s.choice("ssl.keystore.type", "JKS", "PKCS12", "PEM")
	var err4, err5 error
	config.RootCAs, err4 = s.roots()
	config.Certificates, err5 = s.identity()
	if err := cmp.Or(err1, err2, err3, err4, err5, s.limitVersions(config), s.limitSuites(config)); err != nil {
		return nil, err
	}
	// Java turns the check of the host's name off with an empty value, and librdkafka with "none".
	_, named := s["ssl.endpoint.identification.algorithm"]
	chainOnly := named && hostCheck != "https" && verify != "false"
	config.InsecureSkipVerify = chainOnly || verify == "false"
	config.VerifyConnection = func(state tls.ConnectionState) error {
		// Go offers every suite of TLS 1.3, whatever is listed.
		if config.CipherSuites != nil && !slices.Contains(config.CipherSuites, state.CipherSuite) {
			return fmt.Errorf("the broker chose %s, which is not in ssl.cipher.suites", tls.CipherSuiteName(state.CipherSuite))
		}
		if chainOnly {
			return verifyChain(state.PeerCertificates, config.RootCAs)
		}
		return nil
	}
	return config, nil
}

func verifyChain(chain []*x509.Certificate, roots *x509.CertPool) error {
	if _, err := chain[0].Verify(x509.VerifyOptions{Roots: roots, Intermediates: poolOf(chain[1:])}); err != nil {
		return &tls.CertificateVerificationError{UnverifiedCertificates: chain, Err: err}
	}
	return nil
}

func poolOf(certificates []*x509.Certificate) *x509.CertPool {
	pool := x509.NewCertPool()
	for _, c := range certificates {
		pool.AddCert(c)
	}
	return pool
}

func (s settings) limitVersions(config *tls.Config) error {
	newest, err := s.choice("ssl.protocol", "TLS", "TLSv1.2", "TLSv1.3")
	if err != nil {
		return err
	}
	enabled := list(strings.ToLower(cmp.Or(s["ssl.enabled.protocols"], "TLSv1.2,TLSv1.3")))
	config.MaxVersion = tls.VersionTLS13
	if !slices.Contains(enabled, "tlsv1.2") {
		config.MinVersion = tls.VersionTLS13
	}
	if !slices.Contains(enabled, "tlsv1.3") || newest == "tlsv1.2" {
		config.MaxVersion = tls.VersionTLS12
	}
	if config.MinVersion > config.MaxVersion {
		return errors.New("ssl.enabled.protocols and ssl.protocol must allow TLSv1.2 or TLSv1.3")
	}
	return nil
}

func (s settings) limitSuites(config *tls.Config) error {
	names := list(s["ssl.cipher.suites"])
	if len(names) == 0 {
		return nil
	}
	var versions []uint16
	for _, suite := range tls.CipherSuites() {
		if slices.Contains(names, suite.Name) {
			config.CipherSuites, versions = append(config.CipherSuites, suite.ID), append(versions, suite.SupportedVersions...)
		}
	}
	if len(versions) == 0 {
		return errors.New("ssl.cipher.suites names no supported suite: use the standard names, such as TLS_AES_128_GCM_SHA256, or remove it")
	}
	config.MaxVersion = min(config.MaxVersion, slices.Max(versions))
	return nil
}

// roots returns the CAs to trust, or nil for the system's.
func (s settings) roots() (*x509.CertPool, error) {
	if _, err := s.choice("ssl.truststore.type", "JKS", "PKCS12", "PEM"); err != nil {
		return nil, err
	}
	var trusted []*x509.Certificate
	for _, key := range []string{"ssl.truststore.location", "ssl.truststore.certificates", "ssl.ca.location", "ssl.ca.pem"} {
		if s[key] == "" || s[key] == "probe" { // librdkafka's word for the system's CAs
			continue
		}
		found, err := s.trusted(key)
		if err != nil {
			return nil, err
		}
		if len(found) == 0 {
			return nil, fmt.Errorf("%s holds no certificate: give it that of the CA that signed the brokers'", s.describe(key))
		}
		trusted = append(trusted, found...)
	}
	if trusted == nil {
		return nil, nil
	}
	return poolOf(trusted), nil
}

// trusted returns the certificates in a file, or in the files of a folder, which librdkafka allows.
func (s settings) trusted(key string) (found []*x509.Certificate, err error) {
	entries, err := os.ReadDir(s[key])
	if err != nil {
		contents, err := s.open(key, secret{"ssl.truststore.password", s["ssl.truststore.password"]}, nil)
		return contents.certificates, err
	}
	for _, entry := range entries {
		// A folder of CAs has other files too. One that is skipped can only narrow the trust.
		contents, _ := settings{key: filepath.Join(s[key], entry.Name())}.open(key, secret{}, nil)
		found = append(found, contents.certificates...)
	}
	return found, nil
}

// identity returns the client's certificate, if it has one.
func (s settings) identity() ([]tls.Certificate, error) {
	store := secret{"ssl.keystore.password", s["ssl.keystore.password"]}
	key := secret{"ssl.key.password", cmp.Or(s["ssl.key.password"], store.value)}
	var all material
	var from []string
	for _, name := range []string{
		"ssl.keystore.location", "ssl.keystore.certificate.chain", "ssl.keystore.key",
		"ssl.certificate.location", "ssl.certificate.pem", "ssl.key.location", "ssl.key.pem",
	} {
		if s[name] == "" {
			continue
		}
		contents, err := s.open(name, secret{store.key, cmp.Or(store.value, key.value)}, &key)
		if err != nil {
			return nil, err
		}
		all.certificates, all.keys = append(all.certificates, contents.certificates...), append(all.keys, contents.keys...)
		from = append(from, s.describe(name))
	}
	if from == nil {
		return nil, nil
	}
	pairs := all.pairs()
	switch where := strings.Join(from, " and "); {
	case len(all.keys) == 0:
		return nil, fmt.Errorf("there is no private key in %s: a client certificate needs its key", where)
	case len(pairs) == 0:
		return nil, fmt.Errorf("no certificate in %s belongs to the private key: give the certificate that was issued for it", where)
	}
	return pairs, nil
}

// describe names a key, with its value if that is a file's name.
func (s settings) describe(key string) string {
	if isInline(key, s[key]) {
		return key
	}
	return key + " " + text.Clip(text.Safe(s[key]), 200)
}

func isInline(key, value string) bool {
	return !strings.HasSuffix(key, ".location") || strings.Contains(value, "-----BEGIN")
}
