// Package console is the web console of a store: a page, and the JSON API under it.
package console

import (
	"context"
	"embed"
	"io/fs"
	"net/http"
	"path"
	"sync"

	"github.com/spillway/spillway/dlq"
	"github.com/spillway/spillway/internal/store"
	"github.com/spillway/spillway/source"
	"github.com/spillway/spillway/staging"
)

// Config is what a console shows, and to whom. Its functions are called concurrently, except as noted.
type Config struct {
	// Access must have been resolved.
	Access
	// OpenStore is called, one call at a time, until it succeeds. The console does not close the store.
	OpenStore func(context.Context) (*staging.Store, error)
	// OpenSource connects to a spill's broker. The console closes the source.
	OpenSource func(context.Context, *store.Spill) (source.Source, error)
	// SuggestedFlags end each suggested command, as [status.Suggester.Flags] do.
	SuggestedFlags []string
	// Decoder, unless it is nil, decodes values that are not plain JSON.
	Decoder dlq.Decoder
}

// Server is a console. It must be closed.
type Server struct {
	config Config
	mux    *http.ServeMux
	// ctx ends when the server is closed, and work is what Close then waits for.
	ctx    context.Context
	cancel context.CancelFunc
	work   sync.WaitGroup
	// opening is a lock on opened that a request can give up waiting for.
	opening chan struct{}
	opened  *staging.Store
	// scans bounds the requests that may read every dead letter, so that the store keeps connections for the rest.
	scans chan struct{}

	mu       sync.Mutex
	monitors map[string]*lagMonitor
}

// New returns a console. It opens nothing until it is asked something.
func New(c Config) *Server {
	s := &Server{config: c, mux: http.NewServeMux(), opening: make(chan struct{}, 1), scans: make(chan struct{}, 2), monitors: map[string]*lagMonitor{}}
	s.ctx, s.cancel = context.WithCancel(context.Background())
	s.mux.HandleFunc("/", servePage)

	const spill = "/api/v1/spills/{spill}"
	for route, answer := range map[string]http.HandlerFunc{
		"GET /api/v1/spills":                  s.read(s.spills),
		"GET /api/v1/watched":                 s.read(s.watched),
		"GET " + spill:                        s.read(s.spill),
		"GET " + spill + "/samples":           s.read(s.samples),
		"GET " + spill + "/events":            s.read(s.events),
		"GET " + spill + "/lag":               s.read(s.lag),
		"GET " + spill + "/report":            s.scan(s.report),
		"GET " + spill + "/records":           s.scan(s.records),
		"GET " + spill + "/top":               s.scan(s.top),
		"GET " + spill + "/causes":            s.scan(s.causes),
		"GET " + spill + "/dead-letters":      s.scan(s.letters),
		"GET " + spill + "/dead-letters/{id}": s.read(s.letter),
		"POST " + spill + "/pause":            change(s, pause),
		"POST " + spill + "/resume":           change(s, resume),
		"POST " + spill + "/tune":             change(s, tune),
		"POST " + spill + "/redrive":          change(s, s.redrive),
		"POST " + spill + "/discard":          change(s, s.discard),
		"GET /api/v1/plan":                    servePlan,
		"GET /api/v1/presets":                 servePresets,
	} {
		s.Handle(route, answer)
	}
	s.Handle("GET "+spill+"/dead-letters/{id}/value", s.read(s.letterValue))
	s.Handle("POST "+spill+"/dead-letters/{id}/correct", change(s, s.correct))
	s.Handle("/api/", http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		refuse(w, http.StatusNotFound, "no_route", "the API has no such route for this method: see docs/reference/console.md")
	}))
	return s
}

// Handle adds a route, as [http.ServeMux.Handle] does. It is guarded as the API is, by the token too.
func (s *Server) Handle(pattern string, h http.Handler) { s.mux.Handle(pattern, s.authorized(h)) }

// Close stops the changes that are under way, between two transactions, and the measuring of lag.
func (s *Server) Close() error {
	s.mu.Lock()
	s.cancel()
	s.mu.Unlock()
	s.work.Wait()
	return nil
}

// Store returns the store, and opens it if that has not yet succeeded.
func (s *Server) Store(ctx context.Context) (*staging.Store, error) {
	select {
	case s.opening <- struct{}{}:
		defer func() { <-s.opening }()
	case <-ctx.Done():
		return nil, ctx.Err()
	}
	if s.opened == nil {
		st, err := s.config.OpenStore(ctx)
		if err != nil {
			return nil, err
		}
		s.opened = st
	}
	return s.opened, nil
}

//go:embed page
var page embed.FS

// Package mime would ask the system, and Windows may call a script plain text.
var contentTypes = map[string]string{
	".html": "text/html; charset=utf-8", ".css": "text/css; charset=utf-8", ".js": "text/javascript; charset=utf-8", ".svg": "image/svg+xml",
}

func servePage(w http.ResponseWriter, r *http.Request) {
	name := r.URL.Path
	if name == "/" {
		name = "/index.html"
	}
	content, err := fs.ReadFile(page, "page"+name)
	if err != nil || r.Method != http.MethodGet && r.Method != http.MethodHead {
		refuse(w, http.StatusNotFound, "no_route", "the console has no such page: open /")
		return
	}
	w.Header().Set("Content-Type", contentTypes[path.Ext(name)])
	_, _ = w.Write(content) // It fails only if the browser has left.
}
