package sqs

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

func TestFindings(t *testing.T) {
	for q, want := range map[state]string{
		{visible: 5, unconsumed: time.Second}: "",
		{visible: 5, unconsumed: time.Minute}: "no_consumers",
		{visible: 5, inFlight: 100_000}:       "",
		{visible: 5, inFlight: 119_000}:       "in_flight_limit",
	} {
		got := ""
		for _, f := range findings("orders", q) {
			got += f.Cause
		}
		require.Equal(t, want, got, "%+v", q)
	}
}
