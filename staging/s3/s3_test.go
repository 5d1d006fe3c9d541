package s3

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"strings"
	"testing"
	"time"

	awss3 "github.com/aws/aws-sdk-go-v2/service/s3"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/spillway/spillway"
	"github.com/spillway/spillway/internal/store/objects"
	"github.com/spillway/spillway/internal/test/storetest"
	"github.com/spillway/spillway/internal/test/testserver"
	"github.com/spillway/spillway/source"
)

func TestMain(m *testing.M) { os.Exit(testserver.Main(m)) }

func opened(t *testing.T, address string) *place {
	t.Helper()
	p, err := open(t.Context(), address, stallLimit)
	require.NoError(t, err)
	return p
}

// proxied returns a place behind a proxy, with the object spill/a.
func proxied(t *testing.T) (*place, *testserver.S3Proxy) {
	proxy := testserver.NewS3Proxy(t, testserver.S3(t))
	p := opened(t, proxy.Address)
	require.NoError(t, p.Put(t.Context(), "spill/a", []byte("0123456789")))
	return p, proxy
}

// each makes one call of each kind.
func each(ctx context.Context, p *place) map[string]error {
	_, errGet := p.Get(ctx, "spill/a", 2, 5)
	_, _, errClear := p.Clear(ctx, "other")
	return map[string]error{
		"get": errGet, "clear": errClear, "make": p.Make(ctx, "spill"), "put": p.Put(ctx, "spill/b", []byte("b")), "delete": p.Delete(ctx, []string{"spill/c"}),
	}
}

// answering is a server that gives each request the same answer. Headers are names and values in turn.
func answering(status int, body string, headers ...string) testserver.S3Fault {
	return func(w http.ResponseWriter, r *http.Request, _ http.Handler, _ <-chan struct{}) {
		_, _ = io.Copy(io.Discard, r.Body)
		for i := 0; i < len(headers); i += 2 {
			w.Header().Set(headers[i], headers[i+1])
		}
		w.WriteHeader(status)
		fmt.Fprint(w, body)
	}
}

func TestPlace(t *testing.T) {
	t.Parallel()
	opener := func(ctx context.Context, address string) (objects.Place, error) {
		return open(ctx, address, stallLimit)
	}
	storetest.RunPlace(t, opener, func(t *testing.T) string { return strings.Replace(testserver.S3(t), "?", "/a b+c&<é>=%25%3F%23?", 1) })
}

func TestAddresses(t *testing.T) {
	testserver.AWSLogin(t, "hush")
	t.Setenv("AWS_ENDPOINT_URL", "")
	settles := func(given, want string) {
		t.Helper()
		require.Equal(t, want, opened(t, given).Address())
		require.Equal(t, want, opened(t, want).Address())
	}
	settles("S3://backlogs/", "s3://backlogs?region=us-east-1&endpoint=aws")
	t.Setenv("AWS_REGION", "eu-west-1")
	settles("s3://backlogs/a b/c/", "s3://backlogs/a%20b/c?region=eu-west-1&endpoint=aws")
	t.Setenv("AWS_ENDPOINT_URL", "http://127.0.0.1:1")
	t.Setenv("AWS_ENDPOINT_URL_S3", "http://127.0.0.1:2/")
	settles("s3://backlogs/a", "s3://backlogs/a?region=eu-west-1&endpoint=http://127.0.0.1:2")
	settles("s3://backlogs/a?endpoint=http://127.0.0.1:3&region=auto", "s3://backlogs/a?region=auto&endpoint=http://127.0.0.1:3")

	for given, words := range map[string]string{
		"s3://":                                            "must read s3://BUCKET/PREFIX",
		"s3:/backlogs":                                     "must read s3://BUCKET/PREFIX",
		"s3://backlogs/100%":                               "%25",
		"s3://backlogs/a#b":                                "%23",
		"s3://key:hush@backlogs":                           "takes no credentials",
		"s3://key:hush/hush@backlogs":                      "holds no credentials",
		"s3://key:12/hush@backlogs":                        "a bucket's name",
		"s3://backlogs?secret=hush":                        "no parameter secret",
		"s3://backlogs?region=a/b":                         "a region's name",
		"s3://backlogs?endpoint=minio":                     "must be a URL",
		"s3://backlogs?endpoint=http://key:hush@127.0.0.1": "without a login",
		"s3://127.0.0.1:9000/backlogs":                     "?endpoint=URL",
		"s3://backlogs.s3.amazonaws.com/a":                 "a bucket's name",
		"s3://ab":                                          "a bucket's name",
		"s3://backlogs/a//b":                               "no //",
		"s3://backlogs/a/../b":                             "no //",
		"s3://backlogs/a%1B":                               "printable",
		"s3://backlogs/" + strings.Repeat("é", 401):        "802 bytes",
	} {
		_, err := open(t.Context(), given, stallLimit)
		require.ErrorIs(t, err, spillway.ErrUsage, given)
		assert.ErrorContains(t, err, words, given)
		assert.NotContains(t, err.Error(), "hush")
	}
}

func TestTheLongestPrefixLeavesRoomForNames(t *testing.T) {
	t.Parallel()
	address := testserver.S3(t)
	rest := maxPrefix - len(opened(t, address).prefix)
	address = strings.Replace(address, "?", "/"+strings.Repeat("abcdefghi/", maxPrefix)[:rest]+"?", 1)
	storetest.Pending(t, packedTo(t, address).Open(t), "spill", storetest.Orders(0, 0, 3)...)
	stored := testserver.S3Objects(t, address).List()
	require.Len(t, stored, 1)
	for name := range stored {
		require.Less(t, maxPrefix+len(name)+len("9223372036854775807"), 1024)
	}
}

type clientFunc func(*http.Request) (*http.Response, error)

func (f clientFunc) Do(r *http.Request) (*http.Response, error) { return f(r) }

// No request leaves this test: its client answers in the place of the network.
func TestWhatGoesToAWS(t *testing.T) {
	testserver.AWSLogin(t, "hush") // Its AWS_ENDPOINT_URL must not count.
	p := opened(t, "s3://backlogs/a?region=us-east-1&endpoint=aws")
	var hosts []string
	p.client = awss3.New(p.client.Options(), func(o *awss3.Options) {
		o.HTTPClient = clientFunc(func(r *http.Request) (*http.Response, error) {
			hosts = append(hosts, r.URL.Scheme+"://"+r.URL.Host+r.URL.Path)
			assert.Equal(t, "123456789", string(storetest.Must(io.ReadAll(r.Body))))
			assert.Equal(t, "4waSgw==", r.Header.Get("X-Amz-Checksum-Crc32c"), "the standard's check value, E3069283")
			assert.Equal(t, "UNSIGNED-PAYLOAD", r.Header.Get("X-Amz-Content-Sha256"))
			assert.Contains(t, r.Header.Get("Authorization"), "x-amz-checksum-crc32c")
			assert.Empty(t, r.Header.Get("Content-Md5")+r.Header.Get("Content-Encoding"))
			answer, w := answering(http.StatusOK, "", "ETag", "e"), httptest.NewRecorder()
			if !strings.Contains(r.Header.Get("Authorization"), "/eu-north-1/") {
				answer = answering(http.StatusMovedPermanently, "<Error><Code>PermanentRedirect</Code></Error>", "X-Amz-Bucket-Region", "eu-north-1")
			}
			answer(w, r, nil, nil)
			return w.Result(), nil
		})
	})
	for range 2 {
		require.NoError(t, p.Put(t.Context(), "spill/b", []byte("123456789")))
	}
	const home = "https://backlogs.s3.eu-north-1.amazonaws.com/a/spill/b"
	require.Equal(t, []string{"https://backlogs.s3.us-east-1.amazonaws.com/a/spill/b", home, home}, hosts)
}

func TestOtherServersGetOnlyAnMD5(t *testing.T) {
	t.Setenv("AWS_USE_FIPS_ENDPOINT", "") // So that the next one is undone.
	proxy := testserver.NewS3Proxy(t, testserver.S3(t))
	t.Setenv("AWS_USE_FIPS_ENDPOINT", "true")
	proxy.Set(func(w http.ResponseWriter, r *http.Request, server http.Handler, _ <-chan struct{}) {
		assert.NotContains(t, strings.ToLower(fmt.Sprint(r.Header)), "x-amz-checksum", r.Method)
		assert.NotContains(t, strings.ToLower(fmt.Sprint(r.Header)), "x-amz-sdk-checksum", r.Method)
		assert.Equal(t, r.Method != http.MethodGet, strings.Contains(r.Header.Get("Authorization"), "content-md5"), r.Method)
		server.ServeHTTP(w, r)
	})
	p := opened(t, proxy.Address)
	require.NoError(t, p.Put(t.Context(), "spill/a", []byte("a")))
	for call, err := range each(t.Context(), p) {
		require.NoError(t, err, call)
	}
}

func TestWhatMayPassIsUnavailable(t *testing.T) {
	t.Parallel()
	for name, fault := range map[string]testserver.S3Fault{
		"away":              testserver.S3Away,
		"slow down":         testserver.S3SlowDown,
		"internal error":    testserver.S3Error(http.StatusInternalServerError, "InternalError"),
		"request timeout":   testserver.S3Error(http.StatusBadRequest, "RequestTimeout"),
		"a gateway's page":  answering(http.StatusBadGateway, "<html><body><hr>bad gateway</body></html>"),
		"too many requests": answering(http.StatusTooManyRequests, "wait"),
		"cut short":         answering(http.StatusOK, "<A>", "Content-Length", "100", "ETag", "e"),
		"an error in a 200": testserver.S3Error(http.StatusOK, "InternalError"),
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			p, proxy := proxied(t)
			proxy.Set(fault)
			for call, err := range each(t.Context(), p) {
				if name == "cut short" && call == "put" || name == "an error in a 200" && call == "get" {
					continue // The headers say all of a PUT, and the body of a GET is the object.
				}
				assert.ErrorContains(t, err, p.URL(""), call)
				assert.ErrorIs(t, err, source.ErrUnavailable, call)
			}
		})
	}
}

func TestWhatWillNotPassSaysWhatToDo(t *testing.T) {
	t.Parallel()
	for words, fault := range map[string]testserver.S3Fault{
		"does not answer as S3 does": answering(http.StatusOK, "<html>Welcome</html>"),
		"HTTP 404":                   answering(http.StatusNotFound, "404 page not found"),
		"with ?region=":              testserver.S3Error(http.StatusMovedPermanently, "PermanentRedirect"),
		"does not offer":             testserver.S3Error(http.StatusNotImplemented, "NotImplemented"),
		"session has expired":        testserver.S3Error(http.StatusBadRequest, "ExpiredToken"),
		"this machine's clock":       testserver.S3Error(http.StatusForbidden, "RequestTimeTooSkewed"),
		"is archived":                testserver.S3Error(http.StatusForbidden, "InvalidObjectState"),
	} {
		t.Run(words, func(t *testing.T) {
			t.Parallel()
			p, proxy := proxied(t)
			proxy.Set(fault)
			for call, err := range each(t.Context(), p) {
				assert.ErrorContains(t, err, words, call)
				assert.NotErrorIs(t, err, source.ErrUnavailable, call)
				assert.NotErrorIs(t, err, objects.ErrMissing, call)
			}
		})
	}
}

func TestAMissingBucket(t *testing.T) {
	t.Parallel()
	errs := each(t.Context(), opened(t, strings.Replace(testserver.S3(t), testserver.S3Bucket, "mistyped", 1)))
	for _, call := range []string{"make", "get"} {
		require.ErrorContains(t, errs[call], "has no bucket mistyped", call)
		require.NotErrorIs(t, errs[call], objects.ErrMissing)
	}
	require.Error(t, errs["put"])
	require.NoError(t, errs["clear"])
	require.NoError(t, errs["delete"])
}

func TestLogins(t *testing.T) {
	address := testserver.S3(t)
	as := func(key, secret string) map[string]error {
		t.Setenv("AWS_ACCESS_KEY_ID", key)
		t.Setenv("AWS_SECRET_ACCESS_KEY", secret)
		errs := each(t.Context(), opened(t, address))
		for call, err := range errs {
			assert.NotErrorIs(t, err, source.ErrUnavailable, call)
			assert.NotContains(t, fmt.Sprint(err), testserver.S3Secret, call)
		}
		return errs
	}
	assert.ErrorContains(t, as("nobody", testserver.S3Secret)["make"], "does not know these credentials")
	assert.ErrorContains(t, as(testserver.S3Key, testserver.S3Secret+"x")["put"], "check the secret key")
	assert.ErrorContains(t, as("", "")["put"], "found no AWS credentials")

	errs := as(testserver.S3ReadOnlyKey, testserver.S3Secret)
	assert.ErrorContains(t, errs["put"], "allow s3:PutObject")
	assert.ErrorContains(t, errs["delete"], "allow s3:DeleteObject")
	errs = as(testserver.S3WriteOnlyKey, testserver.S3Secret)
	assert.NoError(t, errs["make"])
	assert.ErrorContains(t, errs["clear"], "allow s3:ListBucket")
	assert.ErrorContains(t, errs["get"], "allow s3:GetObject, and s3:ListBucket")
	assert.NotErrorIs(t, errs["get"], objects.ErrMissing)
}

func TestRangesOfOddServers(t *testing.T) {
	t.Parallel()
	p, proxy := proxied(t)
	proxy.Set(answering(http.StatusOK, "0123456789", "ETag", "e"))
	for at, want := range map[int64]string{0: "01234", 2: "23456", 8: "89", 12: ""} {
		require.Equal(t, want, string(storetest.Must(p.Get(t.Context(), "spill/a", at, 5))), "a server that ignores the range")
	}
	for _, fault := range []testserver.S3Fault{
		answering(http.StatusPartialContent, "23", "ETag", "e", "Content-Range", "bytes 2-6/10", "Content-Length", "5"),
		answering(http.StatusPartialContent, "23", "ETag", "e", "Content-Range", "bytes 2-3/10"),
	} {
		proxy.Set(fault)
		_, err := p.Get(t.Context(), "spill/a", 2, 5)
		require.ErrorIs(t, err, source.ErrUnavailable, "too few bytes must not pass for a damaged pack")
	}
	proxy.Set(answering(http.StatusPartialContent, "34567", "ETag", "e", "Content-Range", "bytes 3-7/10"))
	_, err := p.Get(t.Context(), "spill/a", 2, 5)
	require.ErrorIs(t, err, errNotS3)
}

func TestBytesThatChangeOnTheWayAreSentAgain(t *testing.T) {
	t.Parallel()
	p, proxy := proxied(t)
	proxy.Set(func(w http.ResponseWriter, r *http.Request, server http.Handler, _ <-chan struct{}) {
		r.Body = io.NopCloser(bytes.NewReader(bytes.ToUpper(storetest.Must(io.ReadAll(r.Body)))))
		server.ServeHTTP(w, r)
	})
	err := p.Put(t.Context(), "spill/b", []byte("bytes"))
	require.ErrorIs(t, err, source.ErrUnavailable)
	require.ErrorContains(t, err, "damaged on its way")
	proxy.Set(testserver.S3Error(http.StatusBadRequest, "BadDigest"))
	require.ErrorIs(t, p.Put(t.Context(), "spill/b", []byte("bytes")), source.ErrUnavailable)

	// An ETag that is no MD5 costs one reading back.
	proxy.Set(func(w http.ResponseWriter, r *http.Request, server http.Handler, _ <-chan struct{}) {
		if r.Method == http.MethodPut {
			w.Header().Set("ETag", strings.Repeat("7", 32))
			w = httptest.NewRecorder()
		}
		server.ServeHTTP(w, r)
	})
	before, _ := proxy.Requests()
	for range 2 {
		require.NoError(t, p.Put(t.Context(), "spill/b", []byte("bytes")))
	}
	after, _ := proxy.Requests()
	require.Equal(t, before+3, after)
	require.Equal(t, "bytes", string(testserver.S3Objects(t, proxy.Address).Read("spill/b")))
}

func TestAKeyThatIsNotDeletedIsAnError(t *testing.T) {
	t.Parallel()
	p, proxy := proxied(t)
	refusing := func(code string) error {
		proxy.Set(answering(http.StatusOK, "<DeleteResult><Deleted><Key>a</Key></Deleted><Error><Key>b</Key><Code>"+code+"</Code></Error></DeleteResult>"))
		return p.Delete(t.Context(), []string{"a", "b"})
	}
	require.ErrorContains(t, refusing("AccessDenied"), "allow s3:DeleteObject")
	require.ErrorIs(t, refusing("InternalError"), source.ErrUnavailable)
	require.ErrorIs(t, refusing("SlowDown"), source.ErrUnavailable)
	require.NoError(t, refusing("NoSuchKey"))
}

func TestClearingTakesEveryPage(t *testing.T) {
	t.Parallel()
	p, proxy := proxied(t)
	for i := range 6 {
		require.NoError(t, p.Put(t.Context(), fmt.Sprint("spill/", i), []byte("x")))
	}
	count, size, err := p.clear(t.Context(), "spill", 2)
	require.NoError(t, err)
	require.Equal(t, []int64{7, 16}, []int64{count, size})
	require.Empty(t, testserver.S3Objects(t, proxy.Address).List())

	require.NoError(t, p.Put(t.Context(), "spill/a", []byte("x")))
	proxy.Set(only("delete", answering(http.StatusOK, "<DeleteResult><Deleted><Key>a</Key></Deleted></DeleteResult>")))
	_, _, err = p.Clear(t.Context(), "spill")
	require.ErrorContains(t, err, "still lists")

	proxy.Set(only("list-type", answering(http.StatusOK, "<ListBucketResult><IsTruncated>false</IsTruncated><Contents><Key>"+p.prefix+"spill/a</Key></Contents></ListBucketResult>")))
	_, _, err = p.Clear(t.Context(), "other")
	require.ErrorIs(t, err, errNotS3, "a server that ignores the prefix")
	require.Len(t, testserver.S3Objects(t, proxy.Address).List(), 1)
}

func TestOnlyAStallEndsARequest(t *testing.T) {
	t.Parallel()
	const limit = 2 * time.Second
	run := func(name string, fault testserver.S3Fault, test func(*testing.T, *place)) {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			proxy := testserver.NewS3Proxy(t, testserver.S3(t))
			proxy.Set(fault)
			test(t, storetest.Must(open(t.Context(), proxy.Address, limit)))
			all, _ := proxy.Requests()
			require.EqualValues(t, 1, all)
		})
	}
	stalled := func(t *testing.T, err error) {
		require.ErrorIs(t, err, source.ErrUnavailable)
		require.ErrorContains(t, err, "nothing moved for 2s")
		require.NotErrorIs(t, err, context.Canceled)
	}
	trickle := func(pieces int) testserver.S3Fault {
		return func(w http.ResponseWriter, _ *http.Request, _ http.Handler, over <-chan struct{}) {
			w.Header().Set("ETag", "e")
			for range pieces {
				fmt.Fprint(w, "x")
				_ = http.NewResponseController(w).Flush()
				time.Sleep(limit / 8)
			}
			<-over
		}
	}
	run("no answer", testserver.S3Hanging, func(t *testing.T, p *place) { stalled(t, p.Put(t.Context(), "spill/a", []byte("a"))) })
	run("half an answer", trickle(1), func(t *testing.T, p *place) {
		_, err := p.Get(t.Context(), "spill/a", 0, 10)
		stalled(t, err)
	})
	run("a slow answer", trickle(10), func(t *testing.T, p *place) { require.Len(t, storetest.Must(p.Get(t.Context(), "spill/a", 0, 10)), 10) })
	// The object is far larger than what the two sockets buffer.
	run("a slow upload", func(w http.ResponseWriter, r *http.Request, _ http.Handler, _ <-chan struct{}) {
		for range 10 {
			_, _ = io.CopyN(io.Discard, r.Body, 2<<20)
			time.Sleep(limit / 8)
		}
		answering(http.StatusOK, "", "ETag", "e")(w, r, nil, nil)
	}, func(t *testing.T, p *place) { require.NoError(t, p.Put(t.Context(), "spill/a", make([]byte, 32<<20))) })
}
