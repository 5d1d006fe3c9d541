package pulsarconn

import (
	"testing"

	"github.com/stretchr/testify/require"
)

func TestASchemaIsKnownByItsContentAlone(t *testing.T) {
	for _, s := range []Schema{{Type: avro, Data: `{"a":1,"b":2}`}, {Type: avro, Data: `{ "b": 2, "a": 1 }`, Version: 7, Properties: map[string]string{"owner": "shop"}}} {
		require.Equal(t, "AVRO:3b2198f99a869354470da545", s.ID())
	}
	ids := map[string]bool{}
	for _, s := range []Schema{
		{Type: keyValue, Data: `{"key":"","value":{"a":1}}`},
		{Type: keyValue, Data: `{"key":"","value":{"a":2}}`},
		{Type: keyValue, Data: `{"key":{"a":1},"value":""}`},
		{Type: keyValue, Data: `{"key":{"a":1},"value":""}`, Properties: map[string]string{keyEncoding: "SEPARATED"}},
	} {
		ids[s.ID()] = true
	}
	require.Len(t, ids, 4)
}
