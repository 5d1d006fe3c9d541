package cli

import (
	"testing"

	"github.com/stretchr/testify/require"
)

func TestASuggestionNamesAVariableInPlaceOfASecret(t *testing.T) {
	for address, want := range map[string]string{
		"postgres://app:hunter2@db/spillway": `"${STORE_URL:?}"`, "postgres://app@db/spillway": "postgres://app@db/spillway", "my store.db": "'my store.db'",
	} {
		op := &opener{alone: true, settings: &settings{store: address, typed: map[string]bool{"store": true}}}
		require.Equal(t, "spillway status --store "+want, op.suggester("orders").Command("status"))
	}
}
