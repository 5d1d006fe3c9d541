package testserver

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
)

const (
	// S3Bucket is the bucket that every [S3Server] has.
	S3Bucket = "packs"
	// S3Region is the region in its addresses.
	S3Region = "us-east-1"
	// S3Key is the access key of the user who may read, write, list and delete, and S3Secret the secret of every user.
	S3Key, S3Secret = awsKey, "s3-secret-of-the-tests"
	// S3ReadOnlyKey and S3WriteOnlyKey are the access keys of users with fewer rights.
	S3ReadOnlyKey, S3WriteOnlyKey = "read-only", "write-only"

	s3AdminKey = "admin"
)

var s3Rights = map[string]string{
	s3AdminKey: `"Admin"`, S3Key: `"Read", "Write", "List"`, S3ReadOnlyKey: `"Read", "List"`, S3WriteOnlyKey: `"Write"`,
}

// S3Server is a SeaweedFS, which checks each request's signature and its user's rights.
type S3Server struct {
	server
	// Endpoint is its URL.
	Endpoint string

	login map[string]string
}

var sharedS3 = shared(func(bool) (*S3Server, error) { return StartS3(context.Background()) })

// S3 returns the address of an empty prefix on the test binary's S3 server, as --pack-to takes it.
// It calls [S3Server.LogIn], so parallel tests and the programs that they start need nothing more.
func S3(t testing.TB) string {
	t.Helper()
	return runningS3(t).Address(strings.ToLower(rand.Text()))
}

// S3Env returns the server's login as NAME=value, for a program that does not inherit the environment.
func S3Env(t testing.TB) []string {
	t.Helper()
	return runningS3(t).Env()
}

// S3InNewBucket is [S3] with a bucket to itself, for a test that changes a bucket's settings.
func S3InNewBucket(t testing.TB) string {
	t.Helper()
	bucket := strings.ToLower(rand.Text())
	address := strings.Replace(runningS3(t).Address("spills"), S3Bucket, bucket, 1)
	S3Objects(t, address).Configure("", "")
	return address
}

func runningS3(t testing.TB) *S3Server {
	t.Helper()
	skipIfShort(t, "SeaweedFS")
	s, err := sharedS3()
	must(t, err)
	must(t, s.LogIn())
	return s
}

// StartS3 starts the SeaweedFS that scripts/conda.sh installs, or the one in the folder TEST_SEAWEEDFS.
func StartS3(ctx context.Context) (_ *S3Server, err error) {
	programs := os.Getenv("TEST_SEAWEEDFS")
	if programs == "" {
		cache, err := os.UserCacheDir()
		if err != nil {
			return nil, err
		}
		programs = filepath.Join(cache, "spillway", "seaweedfs-4.09", "bin")
	}
	s := &S3Server{server: server{name: "SeaweedFS"}}
	if s.dir, err = newScratch("", "s3"); err != nil {
		return nil, err
	}
	defer func() {
		if err != nil {
			err = errors.Join(err, s.Close())
		}
	}()
	args := []string{
		"-logtostderr", "server", "-dir=.", "-ip=127.0.0.1", "-ip.bind=127.0.0.1", "-master.telemetry=false", "-master.peers=none", "-volume.max=1000",
		"-filer.localSocket=filer.sock", "-s3", "-s3.localSocket=s3.sock", "-s3.config=users.json", "-s3.port.iceberg=0",
	}
	for _, part := range []string{"master", "volume", "filer", "s3"} {
		port, err1 := ReservePort(0)
		grpc, err2 := ReservePort(0)
		if err := errors.Join(err1, err2); err != nil {
			return nil, err
		}
		args = append(args, fmt.Sprintf("-%s.port=%d", part, port), fmt.Sprintf("-%s.port.grpc=%d", part, grpc))
		s.addr = loopback(port)
	}
	var users []string
	for key, rights := range s3Rights {
		users = append(users, fmt.Sprintf(`{"name": %q, "credentials": [{"accessKey": %[1]q, "secretKey": %q}], "actions": [%s]}`, key, S3Secret, rights))
	}
	closedPort, err := ReservePort(0)
	if err := errors.Join(err, os.WriteFile(filepath.Join(s.dir.path, "users.json"), []byte(`{"identities": [`+strings.Join(users, ",")+`]}`), 0o600)); err != nil {
		return nil, err
	}
	s.Endpoint, s.login = "http://"+s.addr, awsLogin(S3Secret, s.dir.path, closedPort)
	s.node = &process{log: filepath.Join(s.dir.path, "server.log"), fatal: syscall.SIGKILL, command: func() *exec.Cmd {
		cmd := exec.Command(filepath.Join(programs, "weed"), args...)
		cmd.Dir, cmd.Env = s.dir.path, []string{"HOME=" + s.dir.path, "TMPDIR=" + s.dir.path} // It would make a user of AWS_ACCESS_KEY_ID.
		return cmd
	}}
	// An administrator's first object creates the bucket, and shows that all parts of the server are up.
	s.ready = func(ctx context.Context) error {
		_, err := s3Request(ctx, http.MethodPut, s.Endpoint+"/"+S3Bucket+"/ready", []byte("ready"))
		return err
	}
	return s, s.start(ctx)
}

// Address returns that of a prefix in [S3Bucket], as --pack-to takes it.
func (s *S3Server) Address(prefix string) string {
	return fmt.Sprintf("s3://%s/%s?region=%s&endpoint=%s", S3Bucket, prefix, S3Region, s.Endpoint)
}

// Env returns the login of [S3Key] as NAME=value. As with [AWSLogin], a client without an endpoint finds only a closed loopback port.
func (s *S3Server) Env() (env []string) {
	for name, value := range s.login {
		env = append(env, name+"="+value)
	}
	return env
}

// LogIn puts [S3Server.Env] in the place of this program's AWS settings, for good.
func (s *S3Server) LogIn() (err error) {
	for _, name := range awsVariables() {
		if s.login[name] == "" {
			err = errors.Join(err, os.Unsetenv(name))
		}
	}
	for name, value := range s.login {
		err = errors.Join(err, os.Setenv(name, value))
	}
	return err
}
