// Package mysqlconn connects to MySQL and MariaDB, for the store and the SQL
// target alike. Their sessions are the same, so a target's statement means the
// same on either.
package mysqlconn

import (
	"cmp"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"maps"
	"net"
	"net/url"
	"os"
	"slices"
	"strings"

	"github.com/go-sql-driver/mysql"

	"github.com/spillway/spillway/internal/text"
)

var options = []string{"allow-unflushed", "socket", "ssl-ca", "ssl-cert", "ssl-key", "ssl-mode"}

// Server is a database, and how to log in to it.
type Server struct {
	// Location names it for people, without secrets.
	Location string
	// AllowUnflushed accepts a server that answers a commit before it is on disk.
	AllowUnflushed bool

	config *mysql.Config
}

// Parse reads mysql://user:password@host:port/database?options. Without a password there, it takes MYSQL_PWD.
func Parse(address string) (*Server, error) {
	s, err := parse(address)
	if err != nil {
		return nil, fmt.Errorf("%s is not a valid MySQL address: %w", text.Safe(text.RedactURL(address)), err)
	}
	return s, nil
}

// parse quotes nothing of the address, since any part may be a piece of an unescaped password.
func parse(address string) (*Server, error) {
	malformed := errors.New("write mysql://user@host:3306/database, with any special character in the password percent-encoded")
	u, err := url.Parse(address)
	if err != nil {
		return nil, malformed
	}
	query, err := url.ParseQuery(u.RawQuery)
	database := strings.TrimPrefix(u.Path, "/")
	if err != nil || u.User.Username() == "" || database == "" || u.Fragment != "" || strings.ContainsAny(u.Host, ",()") ||
		strings.ContainsAny(strings.TrimPrefix(u.EscapedPath(), "/"), "/@") {
		return nil, malformed
	}
	if slices.ContainsFunc(slices.Collect(maps.Keys(query)), func(name string) bool { return !slices.Contains(options, name) }) {
		return nil, errors.New("its only options are " + strings.Join(options, ", "))
	}
	for name, values := range query {
		if len(values) > 1 {
			return nil, errors.New("it gives " + name + " more than once")
		}
	}
	allow := strings.ToLower(query.Get("allow-unflushed"))
	if allow != "" && allow != "true" && allow != "false" {
		return nil, errors.New("allow-unflushed must be true or false")
	}

	c := mysql.NewConfig()
	host := cmp.Or(u.Hostname(), "localhost")
	c.User, c.DBName, c.Net, c.Addr = u.User.Username(), database, "tcp", net.JoinHostPort(host, cmp.Or(u.Port(), "3306"))
	location := "mysql://" + c.User + "@" + c.Addr + "/" + database
	if socket := query.Get("socket"); socket != "" {
		c.Net, c.Addr, location = "unix", socket, "mysql://"+c.User+"@/"+database+"?socket="+socket
	}
	password, _ := u.User.Password()
	c.Passwd = cmp.Or(password, os.Getenv("MYSQL_PWD"))
	return &Server{Location: text.Safe(location), AllowUnflushed: allow == "true", config: c}, secure(c, host, query)
}

// secure follows the mysql client's options of the same names.
func secure(c *mysql.Config, host string, query url.Values) error {
	ca, cert, key := query.Get("ssl-ca"), query.Get("ssl-cert"), query.Get("ssl-key")
	mode := strings.ReplaceAll(strings.ToUpper(query.Get("ssl-mode")), "-", "_")
	switch {
	case mode != "":
	case ca != "":
		mode = "VERIFY_IDENTITY"
	case cert != "":
		mode = "REQUIRED"
	default:
		mode = "PREFERRED"
	}
	config := &tls.Config{ServerName: host, MinVersion: tls.VersionTLS12, InsecureSkipVerify: mode != "VERIFY_IDENTITY"}
	switch mode {
	case "DISABLED", "PREFERRED", "REQUIRED":
		if ca != "" || mode == "DISABLED" && cert != "" {
			return errors.New("this ssl-mode would ignore the certificates: give VERIFY_CA or VERIFY_IDENTITY")
		}
	case "VERIFY_CA":
		config.VerifyConnection = func(state tls.ConnectionState) error { return verifyChain(state.PeerCertificates, config.RootCAs) }
	case "VERIFY_IDENTITY":
	default:
		return errors.New("ssl-mode must be DISABLED, PREFERRED, REQUIRED, VERIFY_CA or VERIFY_IDENTITY")
	}
	if ca != "" {
		pem, err := readPEM(ca)
		config.RootCAs = x509.NewCertPool()
		if err != nil || !config.RootCAs.AppendCertsFromPEM(pem) {
			return fmt.Errorf("ssl-ca: %w", cmp.Or(err, errors.New("the file holds no PEM certificate")))
		}
	}
	if cert != "" || key != "" {
		certPEM, errCert := readPEM(cert)
		keyPEM, errKey := readPEM(cmp.Or(key, cert))
		pair, err := tls.X509KeyPair(certPEM, keyPEM)
		if err = cmp.Or(errCert, errKey, err); err != nil {
			return fmt.Errorf("ssl-cert and ssl-key: %w", err)
		}
		config.Certificates = []tls.Certificate{pair}
	}
	if mode != "DISABLED" {
		c.TLS, c.AllowFallbackToPlaintext = config, mode == "PREFERRED"
	}
	return nil
}

func verifyChain(chain []*x509.Certificate, roots *x509.CertPool) error {
	between := x509.NewCertPool()
	for _, c := range chain[1:] {
		between.AddCert(c)
	}
	if _, err := chain[0].Verify(x509.VerifyOptions{Roots: roots, Intermediates: between}); err != nil {
		return &tls.CertificateVerificationError{UnverifiedCertificates: chain, Err: err}
	}
	return nil
}

func readPEM(path string) ([]byte, error) {
	content, err := text.ReadFile(path, 16<<20)
	return []byte(content), err
}
