package httptarget

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/spillway/spillway"
	"github.com/spillway/spillway/internal/broker/adapter/oauth"
	"github.com/spillway/spillway/internal/text"
)

// renewalWait is how long a login that has worked may be refused before that stops a replay. A
// secret that is mounted in a pod may change a minute or more after its old value was revoked.
const renewalWait = 2 * time.Minute

// login keeps the headers that every request has up to date with their files and their token.
type login struct {
	url   *url.URL
	lines []string
	files []*secretFile
	// tokens is nil without OAuth.
	tokens *oauth.Client
	// hidden are the secrets that no header has.
	hidden []string

	current atomic.Pointer[credentials]
	// accepted is whether the target has ever taken a record.
	accepted atomic.Bool
	// refusedSince is the time of the first 401 since the target last took one, or nil.
	refusedSince atomic.Pointer[time.Time]
}

// credentials are the headers that every request has at one time. They never change.
type credentials struct {
	header http.Header
	// read is what each file held, and token is empty without OAuth.
	read  []string
	token string
	// hidden are the secrets in header. secrets also has those that they replaced.
	hidden  []string
	secrets secrets
}

// start reads the files for the first time. It fetches no token.
func (l *login) start() error {
	var read []string
	_, _, err := fixedHeader(l.url, l.lines, func(path string) (string, error) {
		if i := slices.IndexFunc(l.files, func(f *secretFile) bool { return f.path == path }); i >= 0 {
			return read[i], nil
		}
		f := &secretFile{path: path}
		secret, err := f.read(true)
		l.files, read = append(l.files, f), append(read, secret)
		return secret, err
	})
	if err != nil {
		return err
	}
	first, err := l.build(read, "", nil)
	l.current.Store(first)
	return err
}

func (l *login) build(read []string, token string, replaced []string) (*credentials, error) {
	header, hidden, err := fixedHeader(l.url, l.lines, func(path string) (string, error) {
		return read[slices.IndexFunc(l.files, func(f *secretFile) bool { return f.path == path })], nil
	})
	if err != nil {
		return nil, err
	}
	if l.tokens != nil {
		if header["Authorization"] != nil {
			return nil, errors.New("--oauth-token-url gives the Authorization header: leave out the login in --header or in the URL")
		}
		header["Authorization"], hidden = []string{"Bearer " + token}, append(hidden, token)
	}
	return &credentials{header, read, token, hidden, secretsOf(l.url, slices.Concat(l.hidden, hidden, replaced)...)}, nil
}

// get returns the credentials for a request. With force it reads each file, even if that looks unchanged.
func (l *login) get(ctx context.Context, force bool) (_ *credentials, err error) {
	token := ""
	if l.tokens != nil {
		token, err = l.tokens.Token(ctx)
		if failure, ok := errors.AsType[*oauth.Error](err); ok && failure.Final {
			return nil, spillway.Misconfigured.Wrap(err)
		} else if err != nil {
			return nil, spillway.Unavailable.Wrap(err)
		}
	}
	read := make([]string, len(l.files))
	for i, f := range l.files {
		read[i], _ = f.read(force) // The last secret may well be good still. If it is not, refusal names the file's fault.
	}
	old := l.current.Load()
	if token == old.token && slices.Equal(read, old.read) {
		return old, nil
	}
	next, err := l.build(read, token, old.hidden)
	if err != nil {
		return nil, spillway.Misconfigured.Wrap(err)
	}
	l.current.Store(next)
	return next, nil
}

// renew returns other credentials than those that got a 401 or a 403, or nil if there are none.
func (l *login) renew(ctx context.Context, used *credentials, status int) (*credentials, error) {
	if l.tokens != nil && status == http.StatusUnauthorized {
		l.tokens.Discard(used.token)
	}
	next, err := l.get(ctx, true)
	if err != nil || next.token == used.token && slices.Equal(next.read, used.read) {
		return nil, err
	}
	return next, nil
}

func refusesLogin(status int) bool {
	return status == http.StatusUnauthorized || status == http.StatusForbidden
}

func (l *login) accept() {
	if !l.accepted.Load() || l.refusedSince.Load() != nil {
		l.accepted.Store(true)
		l.refusedSince.Store(nil)
	}
}

// refusal says what to do about a 401 that renew has not cured, and whether to wait for it to pass.
func (l *login) refusal() (advice string, wait bool) {
	var paths []string
	var fault error
	for _, f := range l.files {
		if _, err := f.read(false); !f.isPipe() {
			paths, fault = append(paths, text.Safe(f.path)), cmp.Or(fault, err)
		}
	}
	switch {
	case l.tokens != nil:
		advice = "it refuses a token that was just issued: check that --oauth-scope and --oauth-param ask for what it expects"
	case fault != nil:
		advice = fault.Error()
	case len(paths) > 0:
		advice = "check the credentials, and write a valid one to " + strings.Join(paths, " or ")
	default:
		return "check the credentials", false
	}
	if !l.accepted.Load() {
		return advice, false
	}
	since := l.refusedSince.Load()
	if since == nil {
		since = new(time.Now())
		l.refusedSince.CompareAndSwap(nil, since)
	}
	if time.Since(*since) >= renewalWait {
		return advice, false
	}
	return fmt.Sprintf("%s; the login has worked, so it is tried again for %s", advice, text.Duration(renewalWait)), true
}
