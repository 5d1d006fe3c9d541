package awsconn_test

import (
	"errors"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"testing"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/sqs"
	"github.com/stretchr/testify/require"

	"github.com/spillway/spillway/internal/broker/awsconn"
	"github.com/spillway/spillway/internal/test/testserver"
	"github.com/spillway/spillway/source"
)

func TestParse(t *testing.T) {
	for address, want := range map[string]string{
		"sqs://": "sqs://", " SQS://US-GOV-WEST-1/orders ": "sqs://us-gov-west-1",
		"sqs:///orders?account=1&endpoint=http://LocalHost:4566/": "sqs://?endpoint=http://localhost:4566&account=1",
		"sqs://eu-west-1?endpoint=https://[::1]:1/a%26b":          "sqs://eu-west-1?endpoint=https://%5B::1%5D:1/a%26b",
	} {
		for range 2 { // The result reads back as itself.
			a, err := awsconn.Parse("sqs", address, "account")
			require.NoError(t, err)
			address = a.String()
			require.Equal(t, want, address)
		}
	}
	for _, address := range []string{
		"sqs://key:hush@eu-west-1", "sqs://key:hush/x@eu-west-1", "sqs://localhost:9324", "sqs:eu-west-1", "kinesis://eu-west-1", "sqs://eu-west-1#hush",
		"sqs://?token=hush", "sqs://?endpoint=", "sqs://?endpoint=localhost:1", "sqs://?endpoint=http://a:hush@b", "sqs://?endpoint=http://a&endpoint=http://b",
	} {
		_, err := awsconn.Parse("sqs", address)
		require.Error(t, err, address)
		require.NotContains(t, err.Error(), "hush")
	}
}

func TestLoadSettlesTheAddress(t *testing.T) {
	testserver.AWSLogin(t, "hush")
	_, err := awsconn.Load(t.Context(), awsconn.Address{Scheme: "sqs"}, nil)
	require.ErrorContains(t, err, "no AWS region")
	t.Setenv("AWS_REGION", "eu-west-1")
	for _, step := range [][3]string{
		{"AWS_ENDPOINT_URL", "http://127.0.0.1:1", "sqs://eu-west-1?endpoint=http://127.0.0.1:1"},
		{"AWS_ENDPOINT_URL_SQS", "http://127.0.0.1:2", "sqs://eu-west-1?endpoint=http://127.0.0.1:2"},
		{"AWS_IGNORE_CONFIGURED_ENDPOINT_URLS", "true", "sqs://eu-west-1"},
	} {
		t.Setenv(step[0], step[1])
		conn, err := awsconn.Load(t.Context(), awsconn.Address{Scheme: "sqs"}, nil)
		require.NoError(t, err)
		require.Equal(t, step[2], conn.String())
	}
}

func explained(t *testing.T, endpoint string) error {
	t.Helper()
	conn, err := awsconn.Load(t.Context(), awsconn.Address{Scheme: "sqs", Region: "eu-west-1", Endpoint: endpoint}, nil)
	require.NoError(t, err)
	client := sqs.NewFromConfig(conn.Config, func(o *sqs.Options) { o.BaseEndpoint, o.Retryer = conn.BaseEndpoint(), aws.NopRetryer{} })
	_, err = client.ListQueues(t.Context(), nil)
	require.Error(t, err)
	err = awsconn.Explain("sqs:ListQueues", err)
	require.NotContains(t, err.Error(), "hush")
	return err
}

func TestExplain(t *testing.T) {
	testserver.AWSLogin(t, "hush")
	for _, c := range []struct {
		status              int
		code, message, want string
		passes              bool
	}{
		{400, "AccessDeniedException", "", "allow sqs:ListQueues", false},
		{400, "KmsAccessDenied", "", "kms:Decrypt", false},
		{403, "ExpiredToken", "", "session has expired", false},
		{400, "UnrecognizedClientException", "", "does not know these credentials", false},
		{400, "InvalidSignatureException", "x-amz-security-token:hush", "clock", false},
		{400, "Other", `\u001b[2J`, `Other: \x1b[2J`, false},
		{404, "", "", "not as AWS does", false},
		{400, "ThrottlingException", "", "throttling", true},
		{503, "", "", "HTTP 503", true},
	} {
		server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
			w.WriteHeader(c.status)
			if c.code != "" {
				fmt.Fprintf(w, `{"__type":"%s","message":"%s"}`, c.code, c.message)
			}
		}))
		err := explained(t, server.URL)
		server.Close()
		require.ErrorContains(t, err, c.want)
		require.Equal(t, c.passes, errors.Is(err, source.ErrUnavailable), "%v", err)
	}
	closed := os.Getenv("AWS_ENDPOINT_URL")
	require.ErrorIs(t, explained(t, closed), source.ErrUnavailable)

	private := httptest.NewUnstartedServer(http.NotFoundHandler())
	private.Config.ErrorLog = log.New(io.Discard, "", 0)
	private.StartTLS()
	defer private.Close()
	require.ErrorContains(t, explained(t, private.URL), "AWS_CA_BUNDLE")

	t.Setenv("AWS_ACCESS_KEY_ID", "")
	require.ErrorContains(t, explained(t, closed), "found no AWS credentials")
	config := filepath.Join(t.TempDir(), "config")
	require.NoError(t, os.WriteFile(config, []byte("[default]\ncredential_process = echo hush\n"), 0o600))
	t.Setenv("AWS_CONFIG_FILE", config)
	require.ErrorContains(t, explained(t, closed), "cannot get AWS credentials")
}
