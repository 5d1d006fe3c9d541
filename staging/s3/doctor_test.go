package s3

import (
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/spillway/spillway/internal/test/testserver"
)

func examined(t *testing.T, address string, phrases ...string) {
	t.Helper()
	got := fmt.Sprint(opened(t, address).Examine(t.Context()))
	for _, phrase := range phrases {
		assert.Contains(t, got, phrase)
	}
}

// only does a fault to the requests that have a parameter.
func only(parameter string, fault testserver.S3Fault) testserver.S3Fault {
	return func(w http.ResponseWriter, r *http.Request, server http.Handler, over <-chan struct{}) {
		if r.URL.Query().Has(parameter) {
			fault(w, r, server, over)
		} else {
			server.ServeHTTP(w, r)
		}
	}
}

func TestExaminingRights(t *testing.T) {
	proxy := testserver.NewS3Proxy(t, testserver.S3(t))
	address, stored := proxy.Address, testserver.S3Objects(t, proxy.Address)
	examined(t, address, "Write passed", "Read passed", "Delete passed", "List passed", "Durability passed", "Versioning passed")
	examined(t, strings.Replace(address, testserver.S3Bucket, "mistyped", 1), "Access failed", "no bucket mistyped", "durability unchecked")
	t.Setenv("AWS_ACCESS_KEY_ID", testserver.S3ReadOnlyKey)
	examined(t, address, "Write failed access denied: allow s3:PutObject", "Read and delete unchecked", "List passed")
	t.Setenv("AWS_ACCESS_KEY_ID", testserver.S3WriteOnlyKey)
	examined(t, address, "Write passed", "Read failed", "List warning", "Durability unchecked", "allow s3:GetLifecycleConfiguration", "Versioning unchecked")
	require.Empty(t, stored.List())

	proxy.Set(only("delete", testserver.S3Error(http.StatusForbidden, "AccessDenied")))
	got := fmt.Sprint(opened(t, address).Examine(t.Context()))
	require.Contains(t, got, "Delete warning")
	require.Len(t, stored.List(), 1)
	for name := range stored.List() {
		require.Regexp(t, "aws s3 rm s3://.*/"+name, got)
	}
}

func TestExaminingABucketsSettings(t *testing.T) {
	t.Parallel()
	address := testserver.S3InNewBucket(t)
	bucket := testserver.S3Objects(t, address)
	bucket.Configure("versioning", "<VersioningConfiguration><Status>Enabled</Status></VersioningConfiguration>")
	examined(t, address, "Delete passed", "Versioning warning", "NoncurrentVersionExpiration")
	require.Zero(t, bucket.Versions(), "what is left of the probe")

	bucket.Configure("lifecycle", "<LifecycleConfiguration><Rule><ID>tidy</ID><Status>Enabled</Status><Filter><Prefix>spills/</Prefix></Filter>"+
		"<Expiration><Days>3</Days></Expiration></Rule></LifecycleConfiguration>")
	examined(t, address, "Durability warning", "delete packs after 3 days")
	examined(t, strings.Replace(address, "/spills?", "/spills2?", 1), "Durability passed")
}

// SeaweedFS keeps only a rule's prefix and days, so the proxy answers with these.
func TestLifecycleRules(t *testing.T) {
	t.Parallel()
	proxy := testserver.NewS3Proxy(t, testserver.S3(t))
	p := opened(t, proxy.Address)
	const expire, tag = "<Expiration><Days>1</Days></Expiration>", "<Tag><Key>k</Key><Value>v</Value></Tag>"
	const deletes, harmless = `warning lifecycle rule "r" could delete packs after 1 day`, "passed"
	prefix := func(s string) string { return "<Prefix>" + s + "</Prefix>" }
	filter := func(s string) string { return "<Filter>" + s + "</Filter>" + expire }
	move := func(class string) string {
		return "<Transition><Days>30</Days><StorageClass>" + class + "</StorageClass></Transition>"
	}
	for _, c := range [][2]string{
		{filter(""), deletes},
		{filter(prefix(p.prefix[:3])), deletes},
		{filter(prefix(p.prefix + "spillway-7")), deletes},
		{filter(prefix(p.prefix + "logs/")), harmless},
		{prefix(p.prefix) + expire, deletes},
		{prefix("LOGS/") + expire, harmless},
		{filter(tag), harmless},
		{filter("<And>" + prefix(p.prefix) + tag + "</And>"), harmless},
		{filter("<And>" + prefix(p.prefix) + "<ObjectSizeLessThan>4096</ObjectSizeLessThan></And>"), deletes},
		{filter("<ObjectSizeGreaterThan>1048576</ObjectSizeGreaterThan>"), deletes},
		{filter("<ObjectSizeGreaterThan>6000000000</ObjectSizeGreaterThan>"), harmless},
		{expire + "<Status>Disabled</Status>", harmless},
		{"<Expiration><Date>2030-01-01T00:00:00Z</Date></Expiration>", "delete packs from 2030-01-01 on"},
		{"<Expiration><ExpiredObjectDeleteMarker>true</ExpiredObjectDeleteMarker></Expiration>", harmless},
		{"<NoncurrentVersionExpiration><NoncurrentDays>1</NoncurrentDays></NoncurrentVersionExpiration>", harmless},
		{move("STANDARD_IA") + move("GLACIER_IR"), harmless},
		{move("GLACIER") + expire, "archive packs in GLACIER after 30 days and delete packs"},
		{move("DEEP_ARCHIVE"), "archive packs in DEEP_ARCHIVE"},
	} {
		proxy.Set(answering(http.StatusOK, "<LifecycleConfiguration><Rule><ID>r</ID><Status>Enabled</Status>"+c[0]+"</Rule></LifecycleConfiguration>"))
		_, check := p.checkLifecycle(t.Context())
		assert.Contains(t, fmt.Sprint(check), c[1], c[0])
	}
}
