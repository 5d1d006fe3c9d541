package s3

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"time"

	awshttp "github.com/aws/aws-sdk-go-v2/aws/transport/http"
	awss3 "github.com/aws/aws-sdk-go-v2/service/s3"
)

// stallLimit ends a request in which no byte moves. A limit on its whole time would fail a large object on a slow line.
const stallLimit = 25 * time.Second

type stallError time.Duration

func (e stallError) Error() string { return fmt.Sprintf("nothing moved for %v", time.Duration(e)) }

// RetryableError leaves the next try to the store, which says that it waits.
func (stallError) RetryableError() bool { return false }

type stallWatcher struct {
	client awss3.HTTPClient
	limit  time.Duration
}

// watchForStalls replaces a client's limit on the whole time of a request.
func watchForStalls(client awss3.HTTPClient, limit time.Duration) awss3.HTTPClient {
	if buildable, ok := client.(*awshttp.BuildableClient); ok {
		client = buildable.WithTimeout(0)
	}
	return stallWatcher{client, limit}
}

func (w stallWatcher) Do(request *http.Request) (*http.Response, error) {
	ctx, cancel := context.WithCancelCause(request.Context())
	timer := time.AfterFunc(w.limit, func() { cancel(stallError(w.limit)) })
	moved := func() { timer.Reset(w.limit) }
	end := func() {
		timer.Stop()
		cancel(nil)
	}
	request = request.WithContext(ctx)
	if request.Body != nil && request.Body != http.NoBody {
		request.Body = watchedBody{request.Body, ctx, moved, func() {}}
	}
	response, err := w.client.Do(request)
	if err != nil {
		defer end()
		return nil, orStall(ctx, err)
	}
	moved()
	response.Body = watchedBody{response.Body, ctx, moved, end}
	return response, nil
}

// orStall keeps a stall from looking as if the caller had cancelled.
func orStall(ctx context.Context, err error) error {
	if stall, ok := context.Cause(ctx).(stallError); ok { //nolint:errorlint // A cause is not wrapped.
		return stall
	}
	return err
}

type watchedBody struct {
	body          io.ReadCloser
	ctx           context.Context
	moved, closed func()
}

func (b watchedBody) Read(p []byte) (int, error) {
	n, err := b.body.Read(p)
	if err != nil && err != io.EOF {
		return n, orStall(b.ctx, err)
	}
	b.moved()
	return n, err
}

func (b watchedBody) Close() error {
	defer b.closed()
	return b.body.Close()
}
