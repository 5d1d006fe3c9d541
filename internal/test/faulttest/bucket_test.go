//go:build unix

package faulttest

import (
	"bytes"
	"crypto/sha256"
	"fmt"
	"io"
	"maps"
	"net/http"
	"path"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/spillway/spillway/internal/test/testserver"
)

// bucket is one world's prefix on the S3 server that all share. Spillway alone reaches it through the proxy.
type bucket struct {
	proxy *testserver.S3Proxy
	// deleting is held to pass on a request to delete, and by an audit.
	deleting sync.Mutex
}

func (w *world) newBucket() layout {
	starting.Lock()
	defer starting.Unlock()
	address := testserver.S3(w.t)
	b, objects := &bucket{proxy: testserver.NewS3Proxy(w.t, address)}, testserver.S3Objects(w.t, address)
	b.set(w, testserver.S3Healthy)
	return layout{
		flags: []string{"--pack-to", b.proxy.Address}, env: testserver.S3Env(w.t), s3: b,
		list: func() []string { return slices.Collect(maps.Keys(objects.List())) }, read: objects.Read,
	}
}

// set gives the proxy a fault, and notes each change that it passes on.
func (b *bucket) set(w *world, fault testserver.S3Fault) {
	b.proxy.Set(func(answer http.ResponseWriter, r *http.Request, server http.Handler, over <-chan struct{}) {
		fault(answer, r, http.HandlerFunc(func(answer http.ResponseWriter, r *http.Request) {
			body, err := io.ReadAll(r.Body)
			if err != nil {
				panic(http.ErrAbortHandler)
			}
			r.Body = io.NopCloser(bytes.NewReader(body))
			switch seen := w.history.Packing; {
			case r.Method == http.MethodPut:
				w.with(func() { seen.Puts[r.URL.Path] = append(seen.Puts[r.URL.Path], fmt.Sprintf("%x", sha256.Sum256(body))) })
			case r.Method == http.MethodDelete || r.URL.Query().Has("delete"):
				b.deleting.Lock()
				defer b.deleting.Unlock()
				inUse := slices.DeleteFunc(w.objectsInUse(), func(name string) bool {
					return name != path.Base(r.URL.Path) && !bytes.Contains(body, []byte("/"+name+"</Key>"))
				})
				w.with(func() { seen.DeletedInUse = append(seen.DeletedInUse, inUse...) })
			}
			server.ServeHTTP(answer, r)
		}), over)
	})
}

// objectsInUse returns none while the database is away.
func (w *world) objectsInUse() (names []string) {
	rows, err := w.store.db.Query("SELECT DISTINCT object FROM spillway_packs")
	if err != nil {
		return nil
	}
	defer rows.Close()
	for name := ""; rows.Next() && rows.Scan(&name) == nil; {
		names = append(names, name)
	}
	if rows.Err() != nil {
		return nil
	}
	return names
}

// failS3 does a fault to a share of the requests, at times for longer than a lease. That excuses no repeat.
// The audit at its end would find what was committed or claimed without waiting for S3.
func failS3(share float64, fault testserver.S3Fault) injection {
	return func(w *world, _ *Fault, victim *process, release func()) bool {
		var hit atomic.Bool
		w.layout.s3.set(w, testserver.S3Sometimes(share, func(answer http.ResponseWriter, r *http.Request, server http.Handler, over <-chan struct{}) {
			hit.Store(true)
			fault(answer, r, server, over)
		}))
		defer w.layout.s3.set(w, testserver.S3Healthy)
		release()
		w.until("a request to S3 to fail", func() bool { return hit.Load() || !victim.running() })
		time.Sleep(progress)
		w.pause(lease)
		w.audit()
		return hit.Load()
	}
}
