package security

import (
	"crypto/hmac"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"net/url"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

// The credentials of the examples in AWS's documentation.
const exampleID, exampleSecret = "AKIAIOSFODNN7EXAMPLE", "wJalrXUtnFEMI/K7MDENG/bPxRfiCYEXAMPLEKEY"

// sigV4 signs a GET in its query, step by step as the specification has it.
func sigV4(host, path, payloadHash string, query url.Values) string {
	_, scope, _ := strings.Cut(query.Get("X-Amz-Credential"), "/")
	canonical := strings.Join([]string{"GET", path, strings.ReplaceAll(query.Encode(), "+", "%20"), "host:" + host, "", "host", payloadHash}, "\n")
	toSign := fmt.Sprintf("AWS4-HMAC-SHA256\n%s\n%s\n%x", query.Get("X-Amz-Date"), scope, sha256.Sum256([]byte(canonical)))
	key := []byte("AWS4" + exampleSecret)
	for _, part := range append(strings.Split(scope, "/"), toSign) {
		mac := hmac.New(sha256.New, key)
		mac.Write([]byte(part))
		key = mac.Sum(nil)
	}
	return fmt.Sprintf("%x", key)
}

// MSK publishes no example, so the signer above is held to S3's, and then judges our login.
func TestIAMLoginIsSignedAsSpecified(t *testing.T) {
	query := url.Values{
		"X-Amz-Algorithm": {"AWS4-HMAC-SHA256"}, "X-Amz-Credential": {exampleID + "/20130524/us-east-1/s3/aws4_request"},
		"X-Amz-Date": {"20130524T000000Z"}, "X-Amz-Expires": {"86400"}, "X-Amz-SignedHeaders": {"host"},
	}
	const published = "aeeed9bbccd4d02ee5c0109b86d86835f995330da4c265957d157751f604d404"
	if got := sigV4("examplebucket.s3.amazonaws.com", "/test.txt", "UNSIGNED-PAYLOAD", query); got != published {
		t.Fatalf("the test's own signer gives %s, want %s", got, published)
	}

	const token = "session/with+signs ="
	for name, value := range map[string]string{
		"AWS_EC2_METADATA_DISABLED": "true", "AWS_PROFILE": "", "AWS_DEFAULT_PROFILE": "", "AWS_DEFAULTS_MODE": "legacy",
		"AWS_CONFIG_FILE": write(t, ""), "AWS_SHARED_CREDENTIALS_FILE": write(t, ""),
		"AWS_ACCESS_KEY_ID": exampleID, "AWS_SECRET_ACCESS_KEY": exampleSecret, "AWS_SESSION_TOKEN": token,
	} {
		t.Setenv(name, value)
	}
	const host = "b-1.orders.abc123.c2.kafka.eu-west-2.amazonaws.com" // Only signed, and never dialled.
	var got map[string]string
	require.NoError(t, json.Unmarshal([]byte(firstMessage(t, `security.protocol=SASL_SSL
sasl.mechanism=AWS_MSK_IAM
sasl.jaas.config=software.amazon.msk.auth.iam.IAMLoginModule required;
sasl.client.callback.handler.class=software.amazon.msk.auth.iam.IAMClientCallbackHandler`, host+":9098")), &got))

	signed, err := time.Parse("20060102T150405Z", got["x-amz-date"])
	if err != nil || time.Since(signed).Abs() > 15*time.Minute {
		t.Errorf("it is dated %s (%v)", got["x-amz-date"], err)
	}
	query.Set("Action", "kafka-cluster:Connect")
	query.Set("X-Amz-Credential", exampleID+signed.Format("/20060102")+"/eu-west-2/kafka-cluster/aws4_request")
	query.Set("X-Amz-Date", got["x-amz-date"])
	query.Set("X-Amz-Expires", "900")
	query.Set("X-Amz-Security-Token", token)
	query.Set("X-Amz-Signature", sigV4(host, "/", fmt.Sprintf("%x", sha256.Sum256(nil)), query))
	query.Set("version", "2020_10_22")
	query.Set("host", host)
	for name := range query {
		if want := query.Get(name); got[strings.ToLower(name)] != want {
			t.Errorf("%s is %q, want %q", name, got[strings.ToLower(name)], want)
		}
	}
}
