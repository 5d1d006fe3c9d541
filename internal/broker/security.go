package broker

import (
	"cmp"
	"errors"
	"io/fs"
	"os"
	"slices"
	"strings"

	"github.com/spillway/spillway/internal/broker/driver"
	"github.com/spillway/spillway/internal/errkind"
	"github.com/spillway/spillway/internal/text"
	"github.com/spillway/spillway/source/kafka"
	"github.com/spillway/spillway/source/kafka/security"
)

// Passwords have no flags, since every user of a machine can read a command line.
const (
	PasswordVariable    = "SPILLWAY_SASL_PASSWORD"
	KeyPasswordVariable = "SPILLWAY_TLS_KEY_PASSWORD"
	caPasswordVariable  = "SPILLWAY_TLS_CA_PASSWORD"
)

// Security holds the flags that say how to reach a secured broker. Its files are in Kafka's format, for every kind of broker.
type Security struct {
	File                          string
	TLS                           bool
	CA, Cert, Key                 string
	Mechanism, User, PasswordFile string

	ToFile, FallbackFile, DeadLetterFile string
}

// FileFor returns the settings file for the target that a flag names.
func (o *Security) FileFor(flag string) string {
	return map[string]string{"--to": o.ToFile, "--fallback": o.FallbackFile, "--dlq-topic": o.DeadLetterFile}[flag]
}

// secure gives e the TLS and SASL of the file that a flag names, if any, after override has changed its settings.
func secure(e *driver.Endpoint, flag, file string, override func(map[string]string) error) error {
	settings := map[string]string{}
	if file != "" {
		read, err := security.ReadFile(file)
		if err != nil {
			return errkind.Usage("%s: %v", flag, err)
		}
		for key, value := range read {
			settings[strings.ToLower(key)] = value
		}
	}
	if override != nil {
		if err := override(settings); err != nil {
			return err
		}
	}
	conn, err := security.Apply(kafka.Connection{}, settings)
	if err != nil && file == "" {
		return errkind.Usage("%s", asFlags.Replace(err.Error()))
	} else if err != nil {
		return errkind.Usage("%s %s: %v", flag, text.Safe(file), err)
	}
	e.TLS, e.SASL = cmp.Or(conn.TLS, e.TLS), conn.SASL
	e.SettingsFile, e.Settings = file, settings
	return nil
}

// asFlags puts an error in the words of someone who has given no file.
var asFlags = strings.NewReplacer(
	"ssl.truststore.location", "--tls-ca", "ssl.keystore.location", "--tls-cert", "ssl.key.location", "--tls-key",
	"ssl.truststore.password", caPasswordVariable, "ssl.keystore.password", KeyPasswordVariable, "ssl.key.password", KeyPasswordVariable,
	"sasl.mechanism", "--sasl-mechanism", "OAUTHBEARER needs", "OAUTHBEARER needs --command-config, with",
	"give both in sasl.jaas.config, or as sasl.username and sasl.password", "give --sasl-user, and "+PasswordVariable+" or --sasl-password-file",
)

func (o *Security) given() bool { return o.anyFlag() || o.File != "" }

func (o *Security) anyFlag() bool {
	return o.TLS || cmp.Or(o.CA, o.Cert, o.Key, o.Mechanism, o.User, o.PasswordFile) != ""
}

// override puts the flags, and the passwords of the environment, in the place of a file's settings.
func (o *Security) override(settings map[string]string) error {
	password, err := o.password()
	if err != nil {
		return err
	}
	protocol := strings.ToUpper(strings.TrimSpace(settings["security.protocol"]))
	withTLS := o.TLS || cmp.Or(o.CA, o.Cert, o.Key) != "" || strings.HasSuffix(protocol, "SSL")
	withLogin := cmp.Or(o.Mechanism, o.User, o.PasswordFile) != "" || strings.HasPrefix(protocol, "SASL")
	if o.anyFlag() {
		// Flags add to a file's protocol. They never make a mistyped or missing one pass for plaintext.
		for key := range settings {
			withTLS = withTLS || protocol == "" && strings.HasPrefix(key, "ssl.")
			withLogin = withLogin || protocol == "" && strings.HasPrefix(key, "sasl.")
		}
		if protocol == "" && len(settings) > 0 && !withTLS {
			return errkind.Usage("--command-config has no security.protocol, so the login would go out unencrypted. Add security.protocol=SASL_SSL, or SASL_PLAINTEXT if that is meant")
		}
		if slices.Contains([]string{"", "PLAINTEXT", "SSL", "SASL_PLAINTEXT"}, protocol) {
			settings["security.protocol"] = map[[2]bool]string{
				{true, false}: "SSL", {false, true}: "SASL_PLAINTEXT", {true, true}: "SASL_SSL",
			}[[2]bool{withTLS, withLogin}]
		}
	}
	set := func(key, value string, replaces ...string) {
		if value != "" {
			for _, old := range replaces {
				delete(settings, old)
			}
			settings[key] = value
		}
	}
	set("ssl.truststore.location", o.CA, "ssl.truststore.certificates", "ssl.ca.location", "ssl.ca.pem", "enable.ssl.certificate.verification")
	set("ssl.keystore.location", o.Cert, "ssl.keystore.certificate.chain", "ssl.keystore.key", "ssl.certificate.location", "ssl.certificate.pem", "ssl.key.location", "ssl.key.pem")
	set("ssl.key.location", o.Key, "ssl.keystore.key", "ssl.key.pem")
	if withTLS {
		set("ssl.truststore.password", os.Getenv(caPasswordVariable))
		if o.Cert != "" { // The file's password is that of another key store.
			set("ssl.key.password", os.Getenv(KeyPasswordVariable), "ssl.keystore.password")
		}
		set("ssl.key.password", os.Getenv(KeyPasswordVariable))
	}
	if withLogin {
		set("sasl.mechanism", o.Mechanism)
		set("sasl.username", o.User)
		set("sasl.password", password)
	}
	return nil
}

func (o *Security) password() (string, error) {
	if o.PasswordFile == "" {
		return os.Getenv(PasswordVariable), nil
	}
	password, err := text.ReadFile(o.PasswordFile, 64<<10)
	switch {
	case errors.Is(err, fs.ErrNotExist): // What was given may be the password itself, and is not repeated.
		return "", errkind.Usage("--sasl-password-file names no file. Give the name of a file that holds the password, or set %s", PasswordVariable)
	case err != nil:
		return "", errkind.Usage("--sasl-password-file: %v", errors.Unwrap(err))
	case strings.TrimSpace(password) == "":
		return "", errkind.Usage("--sasl-password-file names an empty file: put the password in it")
	}
	return password, nil
}
