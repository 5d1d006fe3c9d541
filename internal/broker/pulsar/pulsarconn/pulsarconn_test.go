package pulsarconn

import (
	"crypto/tls"
	"net/http"
	"net/http/httptest"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/spillway/spillway"
)

func TestAdminURLIsDerived(t *testing.T) {
	for want, s := range map[string]Settings{
		"http://one:8080":     {Servers: []string{"one:6650", "two:6650"}},
		"https://[::1]:8443":  {Servers: []string{"[::1]:6651"}, TLS: &tls.Config{}},
		"https://gate/pulsar": {Servers: []string{"one:6650"}, Admin: "https://gate/pulsar/"},
	} {
		u, err := s.AdminURL()
		require.NoError(t, err)
		require.Equal(t, want, u.String())
	}
}

func TestRedirectsKeepTheLoginAndTLS(t *testing.T) {
	plain := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { t.Error("the request left TLS") }))
	defer plain.Close()
	owner := httptest.NewTLSServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		_, _ = w.Write([]byte(`"` + r.Header.Get("Authorization") + `"`))
	}))
	defer owner.Close()
	first := httptest.NewTLSServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		http.Redirect(w, r, map[string]string{"/admin/v2/owner": owner.URL, "/admin/v2/plain": plain.URL}[r.URL.Path], http.StatusTemporaryRedirect)
	}))
	defer first.Close()
	admin, err := NewAdmin(Settings{Admin: first.URL, Token: "secret", TLS: first.Client().Transport.(*http.Transport).TLSClientConfig})
	require.NoError(t, err)
	defer admin.Close()
	var login string
	require.NoError(t, admin.Get(t.Context(), "owner", &login))
	require.Equal(t, "Bearer secret", login)
	require.ErrorContains(t, admin.Get(t.Context(), "plain", &login), "without TLS")
}

func TestARecordOfAnotherBrokerKeepsEveryHeader(t *testing.T) {
	m := Message(&spillway.Record{Key: []byte{0xff}, Headers: []spillway.Header{
		{Key: "hop", Value: []byte("a")}, {Key: "hop", Value: []byte("b")}, {Key: "trace", Value: []byte{0xfe}}, {Key: "null"},
	}})
	require.Equal(t, "/w==", m.Key)
	require.Equal(t, map[string]string{"hop": "a", "hop.2": "b", "trace.base64": "/g==", "null": "", carrierKeyBytes: ""}, m.Properties)
}
