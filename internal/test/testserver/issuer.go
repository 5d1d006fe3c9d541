package testserver

import (
	"crypto"
	"crypto/rand"
	"crypto/rsa"
	"crypto/sha256"
	"encoding/base64"
	"fmt"
	"net/http"
	"net/http/httptest"
	"sync"
	"testing"
	"time"
)

// Issuer is an OAuth server that grants signed tokens for client credentials.
// A token's subject is the client's ID, and its audience the scope asked for.
type Issuer struct {
	// TokenURL grants tokens, and KeysURL has the key that verifies them.
	TokenURL, KeysURL string

	key     *rsa.PrivateKey
	mu      sync.Mutex
	clients map[string]*issuerClient
}

type issuerClient struct {
	secret   string
	lifetime time.Duration
	tokens   []string
}

// NewIssuer starts an issuer that knows no client yet.
func NewIssuer(t testing.TB) *Issuer {
	t.Helper()
	key, err := rsa.GenerateKey(rand.Reader, 2048)
	must(t, err)
	i := &Issuer{key: key, clients: map[string]*issuerClient{}}
	mux := http.NewServeMux()
	mux.HandleFunc("POST /token", i.grant)
	mux.HandleFunc("GET /keys", func(w http.ResponseWriter, _ *http.Request) {
		fmt.Fprintf(w, `{"keys":[{"kty":"RSA","kid":"only","use":"sig","alg":"RS256","e":"AQAB","n":%q}]}`, unpadded(key.N.Bytes()))
	})
	server := httptest.NewServer(mux)
	t.Cleanup(server.Close)
	i.TokenURL, i.KeysURL = server.URL+"/token", server.URL+"/keys"
	return i
}

// Register adds a client, whose tokens last for lifetime.
func (i *Issuer) Register(id, secret string, lifetime time.Duration) {
	i.mu.Lock()
	defer i.mu.Unlock()
	i.clients[id] = &issuerClient{secret: secret, lifetime: lifetime}
}

// Tokens returns those that a registered client has been granted.
func (i *Issuer) Tokens(id string) []string {
	i.mu.Lock()
	defer i.mu.Unlock()
	return i.clients[id].tokens
}

func (i *Issuer) grant(w http.ResponseWriter, r *http.Request) {
	id, secret, _ := r.BasicAuth()
	i.mu.Lock()
	defer i.mu.Unlock()
	client := i.clients[id]
	if client == nil || client.secret != secret || r.PostFormValue("grant_type") != "client_credentials" {
		// It repeats the secret, as a careless server would.
		http.Error(w, fmt.Sprintf(`{"error":"invalid_client","error_description":%q}`, "no client has the secret "+secret), http.StatusUnauthorized)
		return
	}
	now := time.Now()
	claims := fmt.Sprintf(`{"iss":%q,"sub":%q,"aud":%q,"jti":%q,"iat":%d,"exp":%d}`, i.TokenURL, id, r.PostFormValue("scope"), rand.Text(), now.Unix(), now.Add(client.lifetime).Unix())
	token := unpadded([]byte(`{"alg":"RS256","kid":"only"}`)) + "." + unpadded([]byte(claims))
	digest := sha256.Sum256([]byte(token))
	signature, err := rsa.SignPKCS1v15(nil, i.key, crypto.SHA256, digest[:])
	if err != nil {
		http.Error(w, err.Error(), http.StatusInternalServerError)
		return
	}
	token += "." + unpadded(signature)
	client.tokens = append(client.tokens, token)
	fmt.Fprintf(w, `{"access_token":%q,"token_type":"Bearer","expires_in":%d}`, token, int(client.lifetime.Seconds()))
}

func unpadded(b []byte) string { return base64.RawURLEncoding.EncodeToString(b) }
