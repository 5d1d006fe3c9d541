package testserver

import (
	"bytes"
	"context"
	"encoding/xml"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strings"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	v4 "github.com/aws/aws-sdk-go-v2/aws/signer/v4"
)

// S3Prefix is a test's own view of the objects at an address. Names are relative to its prefix.
type S3Prefix struct {
	t       testing.TB
	address string
	// bucket is a URL.
	bucket, prefix string
}

// S3Objects returns the objects at an address from [S3]. It reaches them directly, also if the address is an [S3Proxy]'s.
func S3Objects(t testing.TB, address string) *S3Prefix {
	t.Helper()
	u, err := url.Parse(address)
	must(t, err)
	s, err := sharedS3()
	must(t, err)
	address = strings.Replace(address, u.Query().Get("endpoint"), s.Endpoint, 1)
	return &S3Prefix{t, address, s.Endpoint + "/" + u.Host, keyPrefix(u)}
}

func keyPrefix(address *url.URL) string { return strings.TrimPrefix(address.Path+"/", "/") }

// List returns each object's size.
func (p *S3Prefix) List() map[string]int64 {
	p.t.Helper()
	sizes, err := ListS3(context.Background(), p.address)
	must(p.t, err)
	return sizes
}

// Read returns an object, which must exist.
func (p *S3Prefix) Read(name string) []byte {
	p.t.Helper()
	return p.call(http.MethodGet, p.path(name), nil)
}

// Write creates or overwrites an object.
func (p *S3Prefix) Write(name string, data []byte) {
	p.t.Helper()
	p.call(http.MethodPut, p.path(name), data)
}

// Delete deletes an object.
func (p *S3Prefix) Delete(name string) {
	p.t.Helper()
	p.call(http.MethodDelete, p.path(name), nil)
}

// Configure gives the bucket a setting, such as lifecycle or versioning, in S3's XML.
func (p *S3Prefix) Configure(setting, document string) {
	p.t.Helper()
	p.call(http.MethodPut, "?"+setting, []byte(document))
}

// Versions returns how many versions and delete markers there are.
func (p *S3Prefix) Versions() int {
	p.t.Helper()
	return bytes.Count(p.call(http.MethodGet, "?versions&prefix="+url.QueryEscape(p.prefix), nil), []byte("<Key>"))
}

func (p *S3Prefix) path(name string) string {
	return "/" + strings.NewReplacer("%2F", "/", "+", "%20").Replace(url.QueryEscape(p.prefix+name))
}

func (p *S3Prefix) call(method, rest string, body []byte) []byte {
	p.t.Helper()
	answer, err := s3Request(context.Background(), method, p.bucket+rest, body)
	must(p.t, err)
	return answer
}

// ListS3 returns the size of each object at an address of an [S3Server], by its name after the prefix.
func ListS3(ctx context.Context, address string) (map[string]int64, error) {
	u, err := url.Parse(address)
	if err != nil {
		return nil, err
	}
	sizes, query := map[string]int64{}, url.Values{"list-type": {"2"}, "prefix": {keyPrefix(u)}}
	for {
		var page struct {
			NextContinuationToken string
			Contents              []struct {
				Key  string
				Size int64
			}
		}
		answer, err := s3Request(ctx, http.MethodGet, u.Query().Get("endpoint")+"/"+u.Host+"?"+query.Encode(), nil)
		if err == nil {
			err = xml.Unmarshal(answer, &page)
		}
		for _, object := range page.Contents {
			sizes[strings.TrimPrefix(object.Key, keyPrefix(u))] = object.Size
		}
		if err != nil || page.NextContinuationToken == "" {
			return sizes, err
		}
		query.Set("continuation-token", page.NextContinuationToken)
	}
}

// s3Request calls the server as its administrator. The SDK's client would lengthen the link of every test binary.
func s3Request(ctx context.Context, method, target string, body []byte) (answer []byte, err error) {
	for tries := 1; ; tries++ { // SeaweedFS may fail any request that is under way when another client dies.
		answer, err = s3RequestOnce(ctx, method, target, body)
		if passing := errors.Is(err, io.ErrUnexpectedEOF) || err != nil && strings.Contains(err.Error(), "InternalError"); !passing || tries == 5 {
			return answer, err
		}
	}
}

func s3RequestOnce(ctx context.Context, method, target string, body []byte) ([]byte, error) {
	const unsigned = "UNSIGNED-PAYLOAD"
	request, err := http.NewRequestWithContext(ctx, method, target, bytes.NewReader(body))
	if err != nil {
		return nil, err
	}
	request.Header.Set("X-Amz-Content-Sha256", unsigned)
	signer := v4.NewSigner(func(o *v4.SignerOptions) { o.DisableURIPathEscaping = true })
	if err := signer.SignHTTP(ctx, aws.Credentials{AccessKeyID: s3AdminKey, SecretAccessKey: S3Secret}, request, unsigned, "s3", S3Region, time.Now()); err != nil {
		return nil, err
	}
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return nil, err
	}
	defer response.Body.Close()
	answer, err := io.ReadAll(response.Body)
	if response.StatusCode >= http.StatusMultipleChoices {
		return nil, fmt.Errorf("%s %s: %s: %s", method, target, response.Status, answer)
	}
	return answer, err
}
