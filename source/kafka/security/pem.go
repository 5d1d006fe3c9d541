package security

import (
	"bytes"
	"crypto"
	"crypto/x509"
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"regexp"
	"strings"

	"github.com/youmark/pkcs8"

	"github.com/spillway/spillway/internal/text"
)

// pemBlock needs no line breaks, which a value continued in a properties file has lost.
var pemBlock = regexp.MustCompile(`(?s)-----BEGIN ([A-Z0-9 ]+)-----(.*?)-----END [A-Z0-9 ]+-----`)

const toPKCS8 = "convert it with openssl pkcs8 -topk8 -v2 aes256"

func readPEM(content []byte, keyPassword *secret) (m material, err error) {
	content, err = io.ReadAll(text.NewReader(bytes.NewReader(content)))
	if err != nil {
		return m, fmt.Errorf("it is not PEM, PKCS#12 or JKS: %w", err)
	}
	blocks := pemBlock.FindAllStringSubmatch(string(content), -1)
	if blocks == nil {
		return m, errors.New(`it is not PEM, PKCS#12 or JKS. PEM runs from -----BEGIN to -----END; inside a properties file, end each of its lines with a \`)
	}
	for _, block := range blocks {
		kind, body := block[1], block[2]
		isKey := strings.HasSuffix(kind, "PRIVATE KEY") && keyPassword != nil
		if !isKey && kind != "CERTIFICATE" {
			continue
		}
		if strings.Contains(body, "Proc-Type:") {
			return m, errors.New("its key is encrypted in OpenSSL's old way: " + toPKCS8)
		}
		der, err := base64.StdEncoding.DecodeString(strings.Join(strings.Fields(body), ""))
		if err != nil {
			return m, fmt.Errorf("its %s is damaged: copy it again", strings.ToLower(kind))
		}
		var key crypto.PrivateKey
		switch kind {
		case "CERTIFICATE":
			certificate, err := x509.ParseCertificate(der)
			if err != nil {
				return m, fmt.Errorf("a certificate in it cannot be used (%w): copy it again", err)
			}
			m.certificates = append(m.certificates, certificate)
			continue
		case "ENCRYPTED PRIVATE KEY":
			key, err = decryptKey(der, *keyPassword)
		default:
			key, err = parseKey(der)
		}
		if err != nil {
			return m, err
		}
		m.keys = append(m.keys, key)
	}
	return m, nil
}

func decryptKey(der []byte, password secret) (key crypto.PrivateKey, err error) {
	if password.value == "" {
		return nil, password.wrong()
	}
	defer func() {
		if recover() != nil { // The library does not check that a damaged key is whole cipher blocks.
			err = password.wrong()
		}
	}()
	key, err = pkcs8.ParsePKCS8PrivateKey(der, []byte(password.value))
	switch {
	case err == nil:
		return key, nil
	case strings.Contains(err.Error(), "incorrect password"):
		return nil, password.wrong()
	}
	return nil, errors.New("its key is encrypted in a way that is not supported: " + toPKCS8)
}

func parseKey(der []byte) (crypto.PrivateKey, error) {
	if key, err := x509.ParsePKCS8PrivateKey(der); err == nil {
		return key, nil
	}
	if key, err := x509.ParsePKCS1PrivateKey(der); err == nil {
		return key, nil
	}
	if key, err := x509.ParseECPrivateKey(der); err == nil {
		return key, nil
	}
	return nil, errors.New("its private key is damaged, or is not RSA, ECDSA or Ed25519")
}
