package testserver

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"testing"
)

// The login of a RabbitMQ's one user.
const RabbitMQUser, RabbitMQPassword = "oncall", "burrow-7-carrots"

// RabbitMQServer is one node, with its version's default limits.
type RabbitMQServer struct {
	// Addr is AMQP's host:port, and Management a URL.
	Addr, Management string
	// Secure is AMQP over TLS, with a certificate that CA has signed.
	Secure string
	CA     Certificate

	programs string
	env      []string
}

// RabbitMQ starts a node of Debian's RabbitMQ for this test alone, with a port mapper of its own. All listens on loopback.
func RabbitMQ(t testing.TB) *RabbitMQServer {
	t.Helper()
	return startRabbitMQ(t, "/usr/lib/rabbitmq/bin", os.Getenv("PATH"))
}

// RabbitMQ4 is [RabbitMQ] for the version 4 that scripts/conda.sh installs, or whose programs are in the folder TEST_RABBITMQ4.
func RabbitMQ4(t testing.TB) *RabbitMQServer {
	t.Helper()
	skipIfShort(t, "RabbitMQ 4")
	if programs := os.Getenv("TEST_RABBITMQ4"); programs != "" {
		return startRabbitMQ(t, programs, os.Getenv("PATH"))
	}
	cache, err := os.UserCacheDir()
	must(t, err)
	folder := filepath.Join(cache, "spillway", "rabbitmq-4.2")
	// Its own Erlang must come before the system's, which is too old for it.
	return startRabbitMQ(t, filepath.Join(folder, "lib", "rabbitmq", "sbin"), filepath.Join(folder, "bin")+string(os.PathListSeparator)+os.Getenv("PATH"))
}

func startRabbitMQ(t testing.TB, programs, path string) *RabbitMQServer {
	t.Helper()
	mapper, web, secure := FreePort(t), FreePort(t), FreePort(t)
	s := &RabbitMQServer{Addr: loopback(FreePort(t)), Management: "http://" + loopback(web), Secure: loopback(secure), CA: NewCA(t, "RabbitMQ"), programs: programs}
	Program(t, "epmd", loopback(mapper), func(string) *exec.Cmd {
		return exec.Command("epmd", "-address", "127.0.0.1", "-port", fmt.Sprint(mapper))
	})
	Program(t, "RabbitMQ", s.Addr, func(dir string) *exec.Cmd {
		config, plugins := filepath.Join(dir, "rabbitmq.config"), filepath.Join(dir, "plugins")
		certificate, pem := s.CA.Issue(t, "broker"), filepath.Join(dir, "server.pem")
		must(t, os.WriteFile(pem, []byte(certificate.PEM()+certificate.KeyPEM(t)), 0o600))
		must(t, os.WriteFile(plugins, []byte("[rabbitmq_management].\n"), 0o600))
		must(t, os.WriteFile(config, fmt.Appendf(nil, `[{rabbit, [{tcp_listeners, [{"127.0.0.1", %s}]}, {default_user, <<%q>>}, {default_pass, <<%q>>},
{ssl_listeners, [{"127.0.0.1", %d}]}, {ssl_options, [{certfile, %q}]},
{collect_statistics_interval, 500}]}, {rabbitmq_management, [{tcp_config, [{ip, "127.0.0.1"}, {port, %d}]}]}].
`, s.Addr[len("127.0.0.1:"):], RabbitMQUser, RabbitMQPassword, secure, pem, web), 0o600))
		const erlang = "+S 2:2 +sbwt none +sbwtdcpu none +sbwtdio none -start_epmd false -kernel inet_dist_use_interface {127,0,0,1}"
		s.env = append(os.Environ(), "PATH="+path, "HOME="+dir, "LANG=C.UTF-8", fmt.Sprint("ERL_EPMD_PORT=", mapper), "ERL_EPMD_ADDRESS=127.0.0.1", "ERL_CRASH_DUMP_SECONDS=0",
			"RABBITMQ_NODENAME=spillway@localhost", fmt.Sprint("RABBITMQ_DIST_PORT=", FreePort(t)),
			"RABBITMQ_CONFIG_FILE="+config, "RABBITMQ_ENABLED_PLUGINS_FILE="+plugins, "RABBITMQ_CONF_ENV_FILE="+filepath.Join(dir, "none"),
			"RABBITMQ_MNESIA_BASE="+filepath.Join(dir, "data"), "RABBITMQ_LOG_BASE="+dir, "RABBITMQ_LOGS=-",
			"RABBITMQ_SERVER_ADDITIONAL_ERL_ARGS="+erlang, "RABBITMQ_CTL_ERL_ARGS="+erlang)
		cmd := exec.Command(filepath.Join(programs, "rabbitmq-server"))
		// With input allowed, the script becomes the server instead of its parent, so that a kill reaches it.
		cmd.Dir, cmd.Env = dir, append([]string{"RABBITMQ_ALLOW_INPUT=1", "RABBITMQ_SERVER_START_ARGS=-noinput"}, s.env...)
		return cmd
	})
	return s
}

// Control runs rabbitmqctl, and returns what it printed.
func (s *RabbitMQServer) Control(t testing.TB, args ...string) string {
	t.Helper()
	cmd := exec.Command(filepath.Join(s.programs, "rabbitmqctl"), args...)
	cmd.Env = s.env
	return mustRun(t, cmd)
}
