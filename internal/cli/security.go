package cli

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"
	"strings"

	"github.com/spf13/pflag"

	"github.com/spillway/spillway/internal/errkind"
	"github.com/spillway/spillway/internal/store"
	"github.com/spillway/spillway/internal/text"
	"github.com/spillway/spillway/source/kafka"
	"github.com/spillway/spillway/source/kafka/security"
)

// Passwords have no flags, since every user of a machine can read a command line.
const (
	passwordVariable    = "SPILLWAY_SASL_PASSWORD"
	keyPasswordVariable = "SPILLWAY_TLS_KEY_PASSWORD"
	caPasswordVariable  = "SPILLWAY_TLS_CA_PASSWORD"
)

// securityFlags say how to reach a secured broker.
type securityFlags struct {
	file                          string
	tls                           bool
	ca, cert, key                 string
	mechanism, user, passwordFile string

	toFile, fallbackFile, deadLetterFile string
	// spill is the one that the command works on, once that is known.
	spill *store.Spill
}

// add adds the flags for the broker that is read, which every command has.
func (o *securityFlags) add(f *pflag.FlagSet) {
	f.StringVar(&o.file, "command-config", "", "a client.properties `FILE` with Kafka's TLS and login, in Java's or librdkafka's keys")
	f.BoolVar(&o.tls, "tls", false, "connect to Kafka with TLS; the other --tls flags imply it")
	f.StringVar(&o.ca, "tls-ca", "", "the CAs to trust: a PEM, PKCS#12 or JKS `FILE` (default: the system's)")
	f.StringVar(&o.cert, "tls-cert", "", "a client certificate: a PEM, PKCS#12 or JKS `FILE`; its password is "+keyPasswordVariable)
	f.StringVar(&o.key, "tls-key", "", "the PEM `FILE` of its key, unless that is in --tls-cert")
	f.StringVar(&o.mechanism, "sasl-mechanism", "", "log in with this `MECHANISM`: PLAIN, SCRAM-SHA-256, SCRAM-SHA-512 or AWS_MSK_IAM")
	f.StringVar(&o.user, "sasl-user", "", "the `USER` to log in as; the password is "+passwordVariable)
	f.StringVar(&o.passwordFile, "sasl-password-file", "", "a `FILE` that holds the password instead")
	markSecret(f, "sasl-password-file") // A password is easily given in the place of its file.
}

// addTargets adds the flags for the brokers that are written.
func (o *securityFlags) addTargets(f *pflag.FlagSet) {
	f.StringVar(&o.toFile, "to-command-config", "", "the client.properties `FILE` for a kafka:// --to (default: the source's, if the address is)")
	f.StringVar(&o.fallbackFile, "fallback-command-config", "", "the same `FILE` for --fallback")
	f.StringVar(&o.deadLetterFile, "dlq-command-config", "", "the same `FILE` for --dlq-topic")
}

// typedSettings returns the flags on the command line that a suggested command needs too, to reach the same broker and store.
func (s *settings) typedSettings() (words []string) {
	if s.typed["tls"] && s.security.tls {
		words = append(words, "--tls")
	}
	for _, name := range []string{"config", "command-config", "tls-ca", "tls-cert", "tls-key", "sasl-mechanism", "sasl-user", "sasl-password-file"} {
		if !s.typed[name] {
			continue
		}
		value := s.cmd.Flags().Lookup(name).Value.String()
		if _, err := os.Stat(value); err != nil && name == "sasl-password-file" {
			value = "FILE"
		}
		words = append(words, "--"+name, text.ShellQuote(value))
	}
	return words
}

// kafkaConnection returns the settings for the Kafka cluster that a flag names: --broker, --to, --fallback or --dlq-topic.
func (op *opener) kafkaConnection(flag, address string) (kafka.Connection, error) {
	conn, err := kafka.ParseAddress(address)
	if err != nil {
		return conn, errkind.Usage("%v", err)
	}
	o := &op.settings.security
	fileFlag := strings.TrimSuffix(flag, "-topic") + "-command-config"
	file := o.fileFor(flag)
	switch {
	case file != "":
		return secure(conn, fileFlag, file, nil)
	case flag == "--broker" || op.isSource(conn):
		return secure(conn, "--command-config", o.file, o.override)
	case o.file != "" || o.anyFlag():
		op.out.notify(fmt.Sprintf("%s names another address than the source's, so it gets neither the source's TLS nor its login. If it needs them, add %s FILE.", flag, fileFlag))
	}
	return conn, nil
}

// fileFor returns the settings file for the target that a flag names.
func (o *securityFlags) fileFor(flag string) string {
	return map[string]string{"--to": o.toFile, "--fallback": o.fallbackFile, "--dlq-topic": o.deadLetterFile}[flag]
}

// isSource reports whether each of conn's brokers is one that the source was named by, and so may have its credentials.
func (op *opener) isSource(conn kafka.Connection) bool {
	from, err := kafka.ParseAddress(op.settings.brokerOf(op.settings.security.spill))
	return err == nil && !slices.ContainsFunc(conn.Brokers, func(broker string) bool {
		return !slices.ContainsFunc(from.Brokers, func(known string) bool { return strings.EqualFold(known, broker) })
	})
}

// secure applies the file that a flag names, if any, after override has changed its settings.
func secure(conn kafka.Connection, flag, file string, override func(map[string]string) error) (kafka.Connection, error) {
	settings := map[string]string{}
	if file != "" {
		read, err := security.ReadFile(file)
		if err != nil {
			return conn, errkind.Usage("%s: %v", flag, err)
		}
		for key, value := range read {
			settings[strings.ToLower(key)] = value
		}
	}
	if override != nil {
		if err := override(settings); err != nil {
			return conn, err
		}
	}
	conn, err := security.Apply(conn, settings)
	if err != nil && file == "" {
		return conn, errkind.Usage("%s", asFlags.Replace(err.Error()))
	} else if err != nil {
		return conn, errkind.Usage("%s %s: %v", flag, text.Safe(file), err)
	}
	return conn, nil
}

// asFlags puts an error in the words of someone who has given no file.
var asFlags = strings.NewReplacer(
	"ssl.truststore.location", "--tls-ca", "ssl.keystore.location", "--tls-cert", "ssl.key.location", "--tls-key",
	"ssl.truststore.password", caPasswordVariable, "ssl.keystore.password", keyPasswordVariable, "ssl.key.password", keyPasswordVariable,
	"sasl.mechanism", "--sasl-mechanism", "OAUTHBEARER needs", "OAUTHBEARER needs --command-config, with",
	"give both in sasl.jaas.config, or as sasl.username and sasl.password", "give --sasl-user, and "+passwordVariable+" or --sasl-password-file",
)

func (o *securityFlags) anyFlag() bool {
	return o.tls || cmp.Or(o.ca, o.cert, o.key, o.mechanism, o.user, o.passwordFile) != ""
}

// override puts the flags, and the passwords of the environment, in the place of a file's settings.
func (o *securityFlags) override(settings map[string]string) error {
	password, err := o.password()
	if err != nil {
		return err
	}
	protocol := strings.ToUpper(strings.TrimSpace(settings["security.protocol"]))
	withTLS := o.tls || cmp.Or(o.ca, o.cert, o.key) != "" || strings.HasSuffix(protocol, "SSL")
	withLogin := cmp.Or(o.mechanism, o.user, o.passwordFile) != "" || strings.HasPrefix(protocol, "SASL")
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
	set("ssl.truststore.location", o.ca, "ssl.truststore.certificates", "ssl.ca.location", "ssl.ca.pem", "enable.ssl.certificate.verification")
	set("ssl.keystore.location", o.cert, "ssl.keystore.certificate.chain", "ssl.keystore.key", "ssl.certificate.location", "ssl.certificate.pem", "ssl.key.location", "ssl.key.pem")
	set("ssl.key.location", o.key, "ssl.keystore.key", "ssl.key.pem")
	if withTLS {
		set("ssl.truststore.password", os.Getenv(caPasswordVariable))
		if o.cert != "" { // The file's password is that of another key store.
			set("ssl.key.password", os.Getenv(keyPasswordVariable), "ssl.keystore.password")
		}
		set("ssl.key.password", os.Getenv(keyPasswordVariable))
	}
	if withLogin {
		set("sasl.mechanism", o.mechanism)
		set("sasl.username", o.user)
		set("sasl.password", password)
	}
	return nil
}

func (o *securityFlags) password() (string, error) {
	if o.passwordFile == "" {
		return os.Getenv(passwordVariable), nil
	}
	password, err := text.ReadFile(o.passwordFile, 64<<10)
	switch {
	case errors.Is(err, fs.ErrNotExist): // What was given may be the password itself, and is not repeated.
		return "", errkind.Usage("--sasl-password-file names no file. Give the name of a file that holds the password, or set %s", passwordVariable)
	case err != nil:
		return "", errkind.Usage("--sasl-password-file: %v", errors.Unwrap(err))
	case strings.TrimSpace(password) == "":
		return "", errkind.Usage("--sasl-password-file names an empty file: put the password in it")
	}
	return password, nil
}
