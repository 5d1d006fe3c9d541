package expression

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/spillway/spillway"
)

func TestAge(t *testing.T) {
	aged := func(at time.Time) *View {
		return NewView(t.Context(), &spillway.Record{Timestamp: at, Value: []byte(`{"ttl":60,"age":7}`)}, nil)
	}
	old := aged(time.Now().Add(-90 * time.Minute))
	for source, view := range map[string]*View{
		`age > "1h" && age < "2h" && "1d" > age`: old,
		`age > 3600 && age < 2 * 3600.0`:         old,
		`age > duration("1h")`:                   old,
		`age > value.ttl && age != nil`:          old,
		`int(age.Minutes()) == 90`:               old,
		`age == nil`:                             aged(time.UnixMilli(-1)),
		`age == 0`:                               aged(time.Now().Add(time.Hour)),
	} {
		p, err := Compile(source)
		require.NoError(t, err, source)
		is, err := p.Bool(view)
		require.NoError(t, err, source)
		require.True(t, is && p.UsesAge(), source)
		for _, stable := range []func(string) (*Program, error){CompileStable, CompileDelivery} {
			_, err = stable(source)
			require.ErrorContains(t, err, "Age changes with time", source)
		}
	}

	for _, source := range []string{`value.age == 7`, `let age = value.age; age == 7`} {
		p, err := Compile(source)
		require.NoError(t, err, source)
		is, err := p.Bool(old)
		require.NoError(t, err, source)
		require.True(t, is && !p.UsesAge(), source)
	}

	for source, want := range map[string]string{`age > 1h`: `in quotes: age > "1h"`, `age > "soon"`: "soon"} {
		_, err := Compile(source)
		require.ErrorContains(t, err, want)
	}

	p, err := Compile(`age < "1h"`)
	require.NoError(t, err)
	_, err = p.Bool(aged(time.UnixMilli(-1)))
	require.Equal(t, spillway.Rejected, spillway.ClassOf(err), "a record without a timestamp is neither old nor new")
}
