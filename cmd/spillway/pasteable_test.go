package main

import (
	"testing"

	"github.com/stretchr/testify/require"
)

func TestASuggestionNamesAVariableInPlaceOfASecret(t *testing.T) {
	for address, want := range map[string]string{
		"postgres://app:hunter2@db/spillway": `"${STORE_URL:?}"`, "postgres://app@db/spillway": "postgres://app@db/spillway", "my store.db": "'my store.db'",
	} {
		a := &app{alone: true, typed: map[string]bool{"store": true}}
		a.store = address
		require.Equal(t, "spillway status --store "+want, a.suggest("orders", "status"))
	}
}
