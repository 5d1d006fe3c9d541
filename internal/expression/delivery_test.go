package expression_test

import (
	"context"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/spillway/spillway"
	"github.com/spillway/spillway/internal/expression"
)

type viaJSON struct{}

func (viaJSON) Decode(ctx context.Context, r *spillway.Record) (any, bool, error) {
	value, err := expression.ParseDecoded(ctx, r.Value)
	return value, true, err
}

func TestDeliveryKeepsEveryDigit(t *testing.T) {
	p, err := expression.CompileDelivery("[value[0], value[1], value[2] * 2, value[3], idempotency_key]")
	require.NoError(t, err)
	record := &spillway.Record{Value: []byte("[12345678901234567.89, 1e-400, -0.250, 1.5E2]")}
	for _, decoder := range []expression.Decoder{nil, viaJSON{}} {
		got, err := p.Bytes(expression.NewView(t.Context(), record, decoder).Delivery("once"))
		require.NoError(t, err)
		require.Equal(t, `[12345678901234567.89,1e-400,-0.5,150,"once"]`, string(got))
	}
}
