package testserver

import (
	"context"
	"crypto/hmac"
	"crypto/sha256"
	_ "embed"
	"encoding/base64"
	"fmt"
	"io"
	"net"
	"net/http"
	"os/exec"
	"strconv"
	"strings"
	"testing"
)

//go:embed java/PulsarApplication.java
var pulsarSource string

// PulsarAdmin is the role that may do everything at a [PulsarServer]. Any other has no rights until it is granted some.
const PulsarAdmin = "admin"

const pulsarSigningKey = "a key that signs the tokens of tests only"

// Topics and subscriptions are created on first use, as they are by default, so that tests notice an accident.
// Limits, retention and the deletion of idle topics are the defaults too.
// The bookie needs the frame size that Pulsar's own configuration gives it, or it refuses the largest messages.
const pulsarSettings = `clusterName=standalone
bindAddress=127.0.0.1
advertisedAddress=127.0.0.1
allowLoopback=true
managedLedgerDefaultEnsembleSize=1
managedLedgerDefaultWriteQuorum=1
managedLedgerDefaultAckQuorum=1
managedLedgerCacheSizeMB=16
defaultNumberOfNamespaceBundles=1
loadBalancerEnabled=false
activeConsumerFailoverDelayTimeMillis=100
webSocketServiceEnabled=false
nettyMaxFrameSizeBytes=5253120
journalSyncData=false
journalPreAllocSizeMB=1
journalRemoveFromPageCache=false
diskUsageThreshold=0.999
diskUsageWarnThreshold=0.998
diskUsageLwmThreshold=0.998
dbStorage_writeCacheMaxSizeMb=16
dbStorage_readAheadCacheMaxSizeMb=16
dbStorage_rocksDB_blockCacheSize=8388608
tlsCertificateFilePath=server.pem
tlsKeyFilePath=server.key
tlsTrustCertsFilePath=ca.pem
authenticationEnabled=true
authorizationEnabled=true
authenticationProviders=org.apache.pulsar.broker.authentication.AuthenticationProviderToken,org.apache.pulsar.broker.authentication.AuthenticationProviderTls
brokerClientAuthenticationPlugin=org.apache.pulsar.client.impl.auth.AuthenticationToken
superUserRoles=` + PulsarAdmin + "\n"

// PulsarServer is a standalone Apache Pulsar. It needs a login: a token, or a certificate that names the role.
type PulsarServer struct {
	// Addr and Web are the ports of the broker and of its admin API. SecureAddr and SecureWeb are the same with TLS.
	Addr, Web, SecureAddr, SecureWeb string
	// CA has signed the server's certificate, and is trusted to sign those of clients.
	CA Certificate

	java jvm
}

// PulsarClasspath returns the broker's jars, which Maven fetches once.
func PulsarClasspath(ctx context.Context) (string, error) {
	return FetchJars(ctx, "pulsar", "org.apache.pulsar:pulsar-broker:4.0.7", "org.slf4j:slf4j-simple:2.0.13")
}

// Pulsar starts a server for this test alone, with more lines for its broker.conf.
func Pulsar(t testing.TB, settings ...string) *PulsarServer {
	t.Helper()
	skipIfShort(t, "Java and Maven")
	java, err := newJVM(t.Context(), PulsarClasspath)
	must(t, err)
	java = java.with("-Dslf4j.provider=org.slf4j.simple.SimpleServiceProvider", "--add-opens=java.base/sun.net=ALL-UNNAMED", "--add-opens=java.base/java.util.zip=ALL-UNNAMED")

	s := &PulsarServer{CA: NewCA(t, "Pulsar"), java: java}
	for name, addr := range map[string]*string{
		"brokerServicePort": &s.Addr, "webServicePort": &s.Web, "brokerServicePortTls": &s.SecureAddr, "webServicePortTls": &s.SecureWeb,
	} {
		port := FreePort(t)
		*addr, settings = loopback(port), append(settings, fmt.Sprint(name, "=", port))
	}
	interfaces, err := net.Interfaces()
	must(t, err)
	for _, i := range interfaces {
		if i.Flags&net.FlagLoopback != 0 { // Otherwise the bookie listens on all.
			settings = append(settings, "listeningInterface="+i.Name)
			break
		}
	}
	settings = append(settings, "brokerClientAuthenticationParameters=token:"+s.Token(PulsarAdmin))
	certificate, bookie := s.CA.Issue(t, "broker"), FreePort(t)
	Program(t, "Pulsar", s.Addr, func(dir string) *exec.Cmd {
		WriteFiles(t, dir, map[string]string{
			"broker.conf": pulsarSettings + strings.Join(settings, "\n") + "\ntokenSecretKey=data:;base64," + base64.StdEncoding.EncodeToString([]byte(pulsarSigningKey)),
			"server.pem":  certificate.PEM(), "server.key": certificate.KeyPEM(t), "ca.pem": s.CA.PEM(),
		})
		cmd := java.with("-Xmx512m", "-XX:MaxDirectMemorySize=512m", "-XX:+UnlockDiagnosticVMOptions", "-XX:-BytecodeVerificationRemote",
			"-Djava.io.tmpdir="+dir, "-Dio.netty.tryReflectionSetAccessible=true",
			"--add-opens=java.base/java.io=ALL-UNNAMED", "--add-opens=java.base/java.nio=ALL-UNNAMED", "--add-opens=java.base/jdk.internal.misc=ALL-UNNAMED",
			"--add-opens=java.management/sun.management=ALL-UNNAMED", "--add-opens=java.base/jdk.internal.platform=ALL-UNNAMED",
		).command(context.Background(), "warn", "org.apache.pulsar.PulsarStandaloneStarter",
			"--config", "broker.conf", "-nfw", "-nss", "--advertised-address", "127.0.0.1", "--bookkeeper-port", strconv.Itoa(bookie))
		cmd.Dir = dir
		return cmd
	})
	must(t, await(t.Context(), "Pulsar's default namespace", nil, func(ctx context.Context) error {
		_, err := s.call(ctx, http.MethodGet, "persistent/public/default", "")
		return err
	}))
	return s
}

// ProduceKeyed has the Java client send 30 messages to each of two topics, in batches and alone, in each kind of
// compression. Those of the first have a KeyValue schema with the key apart, and those of the second keys of text and of bytes.
func (s *PulsarServer) ProduceKeyed(t testing.TB, pairs, bytes string) {
	t.Helper()
	s.application(t, "produce", pairs, bytes)
}

// ConsumeKeyed returns what the Java client makes of the keys and values that [PulsarServer.ProduceKeyed] sends, a line for each message.
func (s *PulsarServer) ConsumeKeyed(t testing.TB, pairs, bytes string) []string {
	t.Helper()
	return linesAfter(s.application(t, "consume", pairs, bytes, "30"), "got ")
}

func (s *PulsarServer) application(t testing.TB, args ...string) string {
	t.Helper()
	java, err := s.java.compile(t.Context(), "PulsarApplication", pulsarSource)
	must(t, err)
	args = append([]string{"pulsar://" + s.Addr, s.Token(PulsarAdmin)}, args...)
	return mustRun(t, java.with("-Djava.io.tmpdir="+t.TempDir()).command(t.Context(), "warn", "PulsarApplication", args...))
}

// Token returns a login for the role.
func (s *PulsarServer) Token(role string) string {
	claims := unpadded([]byte(`{"alg":"HS256"}`)) + "." + unpadded(fmt.Appendf(nil, `{"sub":%q}`, role))
	signature := hmac.New(sha256.New, []byte(pulsarSigningKey))
	signature.Write([]byte(claims))
	return claims + "." + unpadded(signature.Sum(nil))
}

// Admin calls the admin API at a path below /admin/v2/, and returns its answer. The test fails if it is refused.
func (s *PulsarServer) Admin(t testing.TB, method, path, body string) string {
	t.Helper()
	answer, err := s.call(t.Context(), method, path, body)
	must(t, err)
	return answer
}

func (s *PulsarServer) call(ctx context.Context, method, path, body string) (string, error) {
	request, err := http.NewRequestWithContext(ctx, method, "http://"+s.Web+"/admin/v2/"+path, strings.NewReader(body))
	if err != nil {
		return "", err
	}
	request.Header.Set("Authorization", "Bearer "+s.Token(PulsarAdmin))
	request.Header.Set("Content-Type", "application/json")
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return "", err
	}
	defer response.Body.Close()
	answer, err := io.ReadAll(response.Body)
	if err == nil && response.StatusCode >= http.StatusMultipleChoices {
		err = fmt.Errorf("%s %s: %s: %s", method, path, response.Status, answer)
	}
	return string(answer), err
}
