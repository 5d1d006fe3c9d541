package console

import (
	"crypto/sha256"
	"crypto/subtle"
	"net/http"
	"net/netip"
	"net/url"
	"slices"
	"strings"

	"github.com/spillway/spillway/internal/text"
)

// policy lets the page load only its own files, and lets no string become markup or code.
const policy = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; base-uri 'none'; " +
	"form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'; trusted-types 'none'"

func (s *Server) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	h := w.Header()
	h.Set("Content-Security-Policy", policy)
	h.Set("X-Content-Type-Options", "nosniff")
	h.Set("Referrer-Policy", "same-origin")
	h.Set("Cross-Origin-Resource-Policy", "same-origin")
	h.Set("Cache-Control", "no-store")
	switch name := hostName(r.Host); {
	case !s.knownHost(name):
		refuse(w, http.StatusForbidden, "wrong_host", "this console does not go by the name "+text.Clip(name, 100)+". Use its IP address, or start spillway serve with --allow-host for that name")
	case !s.ownOrigin(r):
		refuse(w, http.StatusForbidden, "wrong_origin", "this request comes from a page of another site. Behind a proxy that changes the Host header, start spillway serve with a token, and with --allow-host for the proxy's name")
	default:
		s.mux.ServeHTTP(w, r)
	}
}

func hostName(host string) string {
	return strings.TrimSuffix(strings.ToLower((&url.URL{Host: host}).Hostname()), ".")
}

// knownHost keeps out a site that has pointed its own name at this address. The port may be a tunnel's.
func (s *Server) knownHost(name string) bool {
	ip, err := netip.ParseAddr(name)
	return name == "localhost" || err == nil && (ip.IsLoopback() || s.config.Token != "") || s.allowed(name)
}

func (s *Server) allowed(name string) bool {
	return slices.ContainsFunc(s.config.Hosts, func(host string) bool { return hostName(host) == name })
}

func (s *Server) ownOrigin(r *http.Request) bool {
	origin := r.Header.Get("Origin")
	if origin == "" {
		return true
	}
	// A proxy may have changed Host. No page can set this header, and the token keeps out whoever else reaches the proxy.
	if s.config.Token != "" && r.Header.Get("Sec-Fetch-Site") == "same-origin" {
		return true
	}
	u, err := url.Parse(origin)
	return err == nil && u.Host != "" && (strings.EqualFold(u.Host, r.Host) || s.allowed(hostName(u.Host)))
}

func (s *Server) authorized(next http.Handler) http.Handler {
	want := sha256.Sum256([]byte(s.config.Token)) // Hashes have one length, so the time taken does not tell the token's.
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		scheme, token, _ := strings.Cut(r.Header.Get("Authorization"), " ")
		got := sha256.Sum256([]byte(strings.TrimSpace(token)))
		switch site := r.Header.Get("Sec-Fetch-Site"); {
		case site == "cross-site" || site == "same-site": // An image or a link on another site sends no Origin.
			refuse(w, http.StatusForbidden, "wrong_origin", "this request comes from a page of another site")
		case s.config.Token != "" && (subtle.ConstantTimeCompare(got[:], want[:]) != 1 || !strings.EqualFold(scheme, "Bearer")):
			w.Header().Set("WWW-Authenticate", "Bearer")
			refuse(w, http.StatusUnauthorized, "unauthorized", "this console needs its token, in the header Authorization: Bearer TOKEN")
		default:
			next.ServeHTTP(w, r)
		}
	})
}
