package expression

import (
	"encoding/json"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
)

// Documents with a few bytes changed are JSON exactly when encoding/json says
// so, and their canonical form then means the same to it.
func TestParseAgreesWithEncodingJSON(t *testing.T) {
	const alphabet = "{}[]\",:\\u0189eE+-. \n\tatfn/\x01"
	seeds := []string{order, `[0,-1.5e+10,true,false,null,{},[],""]`, `"\"\\\/\b\f\n\r\t\u00e9\ud83d\ude00"`, `-0.10`}
	random := rand.New(rand.NewPCG(1, 2))
	valid := 0
	for i := range 40_000 {
		b := []byte(seeds[i%len(seeds)])
		for range random.IntN(3) {
			at := random.IntN(len(b))
			b = slices.Replace(b, at, at+random.IntN(2), []byte{alphabet[random.IntN(len(alphabet))]}[:random.IntN(2)]...)
		}
		value, err := parseJSON(string(b))
		require.Equal(t, json.Valid(b), err == nil, "%s: %v", b, err)
		var want, got any
		if json.Unmarshal(b, &want) != nil {
			continue
		}
		canonical, err := appendJSON(nil, value, 0)
		require.NoError(t, err)
		if slices.Contains(canonical, 0xed) {
			continue // A lone surrogate, which encoding/json does not keep.
		}
		require.NoError(t, json.Unmarshal(canonical, &got), "%s", canonical)
		require.Equal(t, want, got, "%s", b)
		valid++
	}
	require.Greater(t, valid, 10_000)
}
