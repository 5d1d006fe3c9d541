package security

import (
	"bytes"
	"cmp"
	"crypto"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"strings"

	"github.com/pavlo-v-chernykh/keystore-go/v4"
	"golang.org/x/text/encoding"
	"golang.org/x/text/encoding/charmap"
	"software.sslmate.com/src/go-pkcs12"

	"github.com/spillway/spillway/internal/text"
)

const maxStore = 4 << 20

// material is what a key store, a trust store or a PEM file holds.
type material struct {
	certificates []*x509.Certificate
	keys         []crypto.PrivateKey
}

// secret is a password, and the key that sets it.
type secret struct{ key, value string }

func (s secret) wrong() error {
	if s.value == "" {
		return fmt.Errorf("it needs a password: set %s", s.key)
	}
	return fmt.Errorf("%s is wrong, or the file is damaged", s.key)
}

// open reads what a key holds or names. The format is told from the bytes, since
// Java too reads a PKCS#12 file that is declared as JKS. Private keys are left
// alone if keyPassword is nil.
func (s settings) open(key string, password secret, keyPassword *secret) (m material, err error) {
	content := []byte(s[key])
	if !isInline(key, s[key]) {
		content, err = readStore(s[key])
	}
	switch {
	case err != nil:
	case bytes.HasPrefix(content, []byte{0xfe, 0xed, 0xfe, 0xed}):
		m, err = readJKS(content, password, keyPassword)
	case bytes.HasPrefix(content, []byte{0xce, 0xce, 0xce, 0xce}):
		err = errors.New("JCEKS is not supported: convert it with keytool -importkeystore -deststoretype PKCS12")
	case len(content) > 1 && content[0] == 0x30 && content[1] >= 0x80: // a long ASN.1 sequence
		m, err = readDER(content, password)
	default:
		m, err = readPEM(content, keyPassword)
	}
	if err != nil {
		return material{}, fmt.Errorf("cannot read %s: %w", s.describe(key), err)
	}
	return m, nil
}

func readStore(path string) ([]byte, error) {
	content, err := text.ReadBytes(path, maxStore)
	switch {
	case errors.Is(err, fs.ErrNotExist) && len(path) > 2 && path[1] == ':' && !strings.ContainsAny(path, `\/`):
		return nil, fmt.Errorf(`%w. In a properties file, write / or \\ for each \ of a path`, err)
	case errors.Is(err, fs.ErrNotExist):
		return nil, fmt.Errorf("%w. A path takes no quotes, and a relative one starts from the current folder", err)
	}
	return content, err
}

func readDER(content []byte, password secret) (m material, err error) {
	if m.certificates, err = x509.ParseCertificates(content); err == nil {
		return m, nil
	}
	if m.certificates, err = pkcs12.DecodeTrustStore(content, password.value); err == nil {
		return m, nil
	}
	key, leaf, rest, err := pkcs12.DecodeChain(content, password.value)
	switch {
	case errors.Is(err, pkcs12.ErrIncorrectPassword):
		return m, password.wrong()
	case err != nil:
		return m, fmt.Errorf("it is neither a PKCS#12 file with one private key nor a trust store that keytool made (%w). Convert it to PEM with openssl pkcs12", err)
	}
	return material{append([]*x509.Certificate{leaf}, rest...), []crypto.PrivateKey{key}}, nil
}

func readJKS(content []byte, password secret, keyPassword *secret) (m material, err error) {
	store := keystore.New(keystore.WithOrderedAliases(), keystore.WithCaseExactAliases())
	// As in Java, a trust store may be read without its password, which only guards the digest.
	if err := store.Load(bytes.NewReader(content), latin1(password.value)); err != nil {
		if !strings.Contains(err.Error(), "invalid digest") {
			return m, errors.New("it is a JKS file that is cut short or damaged: copy it again")
		}
		if password.value != "" {
			return m, password.wrong()
		}
	}
	for _, alias := range store.Aliases() {
		chain, notKey := store.GetPrivateKeyEntryCertificateChain(alias)
		if entry, err := store.GetTrustedCertificateEntry(alias); err == nil {
			chain = []keystore.Certificate{entry.Certificate}
		}
		for _, c := range chain {
			// The JDK's own list has a few roots that Go does not parse. Leaving one out can only narrow the trust.
			if certificate, err := x509.ParseCertificate(c.Content); err == nil {
				m.certificates = append(m.certificates, certificate)
			}
		}
		if notKey != nil || keyPassword == nil {
			continue
		}
		entry, err := store.GetPrivateKeyEntry(alias, latin1(keyPassword.value))
		if err != nil {
			return m, keyPassword.wrong()
		}
		key, err := parseKey(entry.PrivateKey)
		if err != nil {
			return m, err
		}
		m.keys = append(m.keys, key)
	}
	return m, nil
}

// latin1 returns a byte for each character, which the JKS reader widens to Java's UTF-16.
func latin1(s string) []byte {
	b, _ := encoding.ReplaceUnsupported(charmap.ISO8859_1.NewEncoder()).Bytes([]byte(s)) // A replaced character makes it a wrong password.
	return b
}

// pairs gives each key its certificate and that one's issuers, in whatever order they were stored.
func (m material) pairs() (pairs []tls.Certificate) {
	for _, key := range m.keys {
		signer, ok := key.(crypto.Signer)
		if !ok {
			continue
		}
		pair := tls.Certificate{PrivateKey: key}
		next := func(c *x509.Certificate) bool {
			public, ok := c.PublicKey.(interface{ Equal(crypto.PublicKey) bool })
			return ok && public.Equal(signer.Public())
		}
		for i := slices.IndexFunc(m.certificates, next); i >= 0 && len(pair.Certificate) < len(m.certificates); i = slices.IndexFunc(m.certificates, next) {
			last := m.certificates[i]
			pair.Certificate, pair.Leaf = append(pair.Certificate, last.Raw), cmp.Or(pair.Leaf, last)
			next = func(c *x509.Certificate) bool { return !c.Equal(last) && last.CheckSignatureFrom(c) == nil }
		}
		if pair.Leaf != nil {
			pairs = append(pairs, pair)
		}
	}
	return pairs
}
