package httptarget_test

import (
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/spillway/spillway/replay/target"
	"github.com/spillway/spillway/replay/target/httptarget"
)

func TestExpressionInAHeaderIsSentAsItIsWithAWarning(t *testing.T) {
	got := make(chan string, 1)
	server := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) { got <- r.Header.Get("X-Tenant") }))
	defer server.Close()
	t.Setenv("value", "{key}")
	for value, warned := range map[string]bool{
		"{key}": true, "s3cret-{value.tenant}": true, `{ headers["s3cret"] }`: true, "{upper(key)}": true, `{"a-" + key}`: true, "{{value.id}}": true,
		"s3cret": false, `{"key":"s3cret"}`: false, "{3f2504e0-4f89-11d3-9a0c-0305e82c3301}": false, "${env:value}": false, "{monkey}": false,
	} {
		to, err := httptarget.New(httptarget.Config{URL: server.URL, Headers: []string{"x-tenant: " + value}})
		require.NoError(t, err)
		require.NoError(t, to.Deliver(t.Context(), new(target.Delivery)))
		require.NoError(t, to.Close())
		require.Equal(t, strings.Replace(value, "${env:value}", "{key}", 1), <-got)
		warnings := strings.Join(to.Warnings(), " ")
		require.Equal(t, warned, strings.Contains(warnings, "--header X-Tenant"), value)
		require.NotContains(t, warnings, "s3cret")
	}
}
