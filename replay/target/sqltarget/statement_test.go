package sqltarget

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestParse(t *testing.T) {
	for _, c := range []struct{ dialect, source, want string }{
		{"postgres", "\uFEFFinsert into t values ({key}, { {'a;': \"}\"} });\r\n;delete from t where a = {offset};", "insert into t values ($1, $2)|delete from t where a = $1"},
		{"postgres", `SELECT '{"a":1};', 'it''s {x}', "{c}", '{key,value}', '\', {key}`, `SELECT '{"a":1};', 'it''s {x}', "{c}", '{key,value}', '\', $1`},
		{"postgres", `SELECT E'\'{', $$'{;$$, $a$ $$ { $a$, a$1, doc ? 'k'`, `SELECT E'\'{', $$'{;$$, $a$ $$ { $a$, a$1, doc ? 'k'`},
		{"postgres", "-- it's {key};\n(SELECT /* { /* ; */ ' */ {key}) -- end", "(SELECT   $1)"},
		{"sqlite", "SELECT [a{], `b{`, '?' /* /* */, {key}", "SELECT [a{], `b{`, '?'  , ?"},
	} {
		statements, err := dialects[c.dialect].parse(c.source)
		require.NoError(t, err, c.source)
		var got []string
		for _, s := range statements {
			got = append(got, s.text)
		}
		assert.Equal(t, c.want, strings.Join(got, "|"))
	}
}

func TestParseRefuses(t *testing.T) {
	for source, want := range map[string]string{
		" ; -- nothing":                    "give the statement",
		"SELECT 'a":                        "never closed",
		"SELECT /* a":                      "never closed",
		"SELECT {key":                      "never closed",
		"SELECT {amount}":                  "value.amount",
		"SELECT $1":                        "placeholder",
		"SELECT ?":                         "placeholder",
		"{raw}":                            "cannot begin",
		"SELECT 1; COMMIT":                 "begins with COMMIT",
		"DELETE FROM t WHERE a = '{key}'":  "leave the quotes out",
		"SELECT 'order-{value.order.id}!'": "leave the quotes out",
	} {
		_, err := dialects["sqlite"].parse(source)
		assert.ErrorContains(t, err, want, source)
	}
}
