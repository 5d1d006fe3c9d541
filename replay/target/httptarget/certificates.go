package httptarget

import (
	"cmp"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"strings"

	"github.com/spillway/spillway/internal/text"
)

const maxPEMBytes = 4 << 20

// setCertificates also returns the authorities of CAFile, in PEM.
func (t *Target) setCertificates(c Config) (authorities []byte, err error) {
	issuerHasTLS := c.OAuth != nil && strings.HasPrefix(strings.ToLower(strings.TrimSpace(c.OAuth.TokenURL)), "https:")
	switch {
	case t.url.Scheme != "https" && (c.CertFile != "" || c.KeyFile != "" || c.CAFile != "" && !issuerHasTLS):
		return nil, errors.New("--to-ca, --to-cert and --to-key are for TLS: begin the URL with https://")
	case c.KeyFile != "" && c.CertFile == "":
		return nil, errors.New("--to-key needs its certificate: add --to-cert")
	}
	config := t.transport.TLSClientConfig
	if c.CAFile != "" {
		if authorities, err = readPEM("--to-ca", c.CAFile, "CERTIFICATE"); err != nil {
			return nil, err
		}
		config.RootCAs = x509.NewCertPool()
		if added := config.RootCAs.AppendCertsFromPEM(authorities); !added {
			return nil, fmt.Errorf("--to-ca: the certificates in %s are damaged: fetch the file again", text.Safe(c.CAFile))
		}
	}
	if c.CertFile != "" {
		err = setClientCertificate(config, c)
	}
	return authorities, err
}

func setClientCertificate(config *tls.Config, c Config) error {
	chain, err := readPEM("--to-cert", c.CertFile, "CERTIFICATE")
	if err != nil {
		return err
	}
	key, err := readPEM("--to-key", cmp.Or(c.KeyFile, c.CertFile), "PRIVATE KEY")
	if err != nil {
		return err
	}
	if strings.Contains(string(key), "ENCRYPTED") {
		return errors.New("--to-key is encrypted: write a copy without a passphrase, with: openssl pkey -in KEY -out COPY")
	}
	pair, err := tls.X509KeyPair(chain, key)
	if err != nil {
		return fmt.Errorf("--to-cert and --to-key cannot be used (%w): check that they are a pair", err)
	}
	// Go would withhold a certificate whose authority the server does not list, and the server would then say that none came.
	config.GetClientCertificate = func(*tls.CertificateRequestInfo) (*tls.Certificate, error) { return &pair, nil }
	return nil
}

// readPEM returns a file that must hold a block of this kind. Lines may be indented, as they are when cut from YAML.
func readPEM(flag, path, kind string) ([]byte, error) {
	content, err := text.ReadFile(path, maxPEMBytes)
	if err != nil {
		return nil, fmt.Errorf("%s takes a PEM file: %w", flag, err)
	}
	if !strings.Contains(content, kind+"-----") {
		return nil, fmt.Errorf("%s: %s holds no %s in PEM: name a file with a line like -----BEGIN %s-----", flag, text.Safe(path), strings.ToLower(kind), kind)
	}
	var pem []byte
	for _, line := range strings.FieldsFunc(content, func(r rune) bool { return r == '\n' || r == '\r' }) {
		pem = append(append(pem, strings.TrimSpace(line)...), '\n')
	}
	return pem, nil
}
