package dlq_test

import (
	"bytes"
	"encoding/csv"
	"encoding/json"
	"fmt"
	"io"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"
	"golang.org/x/text/encoding/unicode"

	"github.com/spillway/spillway"
	"github.com/spillway/spillway/dlq"
	"github.com/spillway/spillway/drain"
	"github.com/spillway/spillway/internal/store"
	"github.com/spillway/spillway/internal/test/storetest"
	"github.com/spillway/spillway/internal/test/testserver"
	"github.com/spillway/spillway/source/kafka"
	"github.com/spillway/spillway/staging"
)

func export(t *testing.T, s *staging.Store, spill string, opts dlq.ExportOptions) string {
	var b strings.Builder
	storetest.Must(storetest.Must(dlq.Open(t.Context(), s, spill)).Export(t.Context(), &b, opts))
	return b.String()
}

func TestAnExportIsImportedWithoutLoss(t *testing.T) {
	t.Parallel()
	storetest.EachDatabase(t, func(t *testing.T, s *staging.Store) {
		ctx := t.Context()
		desk, drained := incident(t, s)
		storetest.Must(desk.Redrive(ctx, dlq.Selection{IDs: ids("orders:2:1")}, dlq.Correct(dlq.Correction{Bytes: []byte("\xff\x00")})))
		storetest.Must(desk.Add(ctx, ids("orders:2:1"), "naïve <again>"))
		clean := export(t, s, "spill", dlq.ExportOptions{})
		for _, part := range []string{`"correction":{"number":1,"value_base64":"/wA="}`, `"error":"HTTP 422: no sku 2"`, `"value":null`, `"value":"{\"n\":1}"`} {
			same(t, part, strings.Contains(clean, part), "true")
		}
		var array bytes.Buffer
		same(t, "indenting", json.Indent(&array, []byte("["+strings.ReplaceAll(strings.TrimSpace(clean), "\n", ",")+"]"), "", "  "), "<nil>")
		windows := strings.ReplaceAll(clean, "\n", "\r\n")
		for name, saved := range map[string]string{
			"clean": clean, "notepad": "\uFEFF" + windows, "array": array.String(), "fenced": "```json\n" + clean + "```", "twice": "\uFEFF" + clean + "\uFEFF" + clean,
			"powershell": storetest.Must(unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(windows)),
			"pasted":     "\n  " + strings.TrimSpace(strings.ReplaceAll(clean, "\n", " \n\n\u00a0 ")),
		} {
			same(t, name, storetest.Must(dlq.ImportFile(ctx, strings.NewReader(saved), "f", s, dlq.ImportOptions{Spill: name})).Letters, "3")
			same(t, name, export(t, s, name, dlq.ExportOptions{}), clean)
		}
		storetest.Must(storetest.Must(dlq.Open(ctx, s, "clean")).Discard(ctx, dlq.Selection{IDs: ids("orders:2:1")}, ""))
		again := storetest.Must(dlq.ImportFile(ctx, strings.NewReader(clean), "f", s, dlq.ImportOptions{Spill: "clean"}))
		same(t, "a second import", []any{again.Letters, again.Known, again.Event}, "[0 3 0]")
		sp := storetest.Must(store.Of(s).Spill(ctx, "clean"))
		storetest.WantLedger(t, sp, storetest.Counts{spillway.Dead: 2, spillway.Discarded: 1})
		same(t, "the audit trail", trail(t, sp)[0], `import {"from":"f","letters":3,"freed":0}`)

		_, err := dlq.ImportFile(ctx, strings.NewReader(strings.Replace(clean, `"k4"`, `"other"`, 1)), "f", s, dlq.ImportOptions{Spill: "clean"})
		refused(t, err, nil, "line 3: another record has the ID orders:10:4")
		_, err = dlq.ImportFile(ctx, strings.NewReader(clean), "f", s, dlq.ImportOptions{Spill: drained.Name})
		refused(t, err, dlq.ErrOtherKind, "drained")
	})
}

func TestABadLineIsNamed(t *testing.T) {
	t.Parallel()
	ctx, s := t.Context(), storetest.SQLite(t).Open(t)
	line := func(offset int) string {
		return fmt.Sprintf(`{"topic":"t","partition":0,"offset":%d,"timestamp":"2026-12-25T03:00:00Z","value":"v","dead_letter":{"class":"failed","error":"e","first_at":"2026-12-25T03:00:00Z","last_at":"2026-12-25T03:00:00Z"}}`+"\n", offset)
	}
	with := func(old, changed string) string { return strings.Replace(line(1), old, changed, 1) }
	for bad, words := range map[string]string{
		"id,key\n": "not CSV", line(1)[:13] + "\n": "cut short", line(1)[:5] + "\n": "wrapped", line(-1): "from 0 up", with(`"t"`, `"\u0000"`): "printable",
		with(`"value"`, `"valeu"`): "value is missing", with("failed", "odd"): "each class", with(`"last_at":"2026`, `"last_at":"26`): "must be a time",
		with(`"error"`, `"correction":{"number":1},"error"`): "needs a number from 1 up, and a value",
	} {
		_, err := dlq.ImportFile(ctx, strings.NewReader(line(0)+"\n"+bad+line(2)), "f", s, dlq.ImportOptions{})
		refused(t, err, nil, "f, line 3: ")
		refused(t, err, nil, words)
	}
	var long strings.Builder
	for i := range 10_100 {
		long.WriteString(line(i))
	}
	long.WriteString("oops")
	_, err := dlq.ImportFile(ctx, strings.NewReader(long.String()), "f", s, dlq.ImportOptions{})
	refused(t, err, nil, "line 10101")
	same(t, "spills after bad files", storetest.Must(s.Spills(ctx)), "[]")

	done, err := dlq.ImportFile(ctx, io.MultiReader(strings.NewReader(long.String())), "pipe", s, dlq.ImportOptions{})
	refused(t, err, nil, "line 10101")
	same(t, "a pipe's result says what is in the store", []any{done.Letters, storetest.Must(s.Ledger(ctx, done.Spill)).Staged}, "[10000 10000]")
}

func TestALetterNeedsNoTimes(t *testing.T) {
	t.Parallel()
	ctx, s := t.Context(), storetest.SQLite(t).Open(t)
	storetest.Must(dlq.ImportFile(ctx, strings.NewReader(`
		{"topic":"t","partition":0,"offset":0,"timestamp":"2026-03-04T02:00:00Z","value":"v","dead_letter":{"error":"no sku 1"}}
		{"topic":"t","partition":0,"offset":1,"value":"v","dead_letter":{"history":[{"at":"2026-03-05T02:00:00Z","class":"rejected","error":"no sku 2"}]}}
	`), "f", s, dlq.ImportOptions{}))
	var got []string
	for _, l := range storetest.Must(storetest.Must(dlq.Open(ctx, s, "")).List(ctx, dlq.ListOptions{})).Letters {
		got = append(got, fmt.Sprint(l.First.Day(), l.Last.Day(), " ", l.Class, " ", l.Error))
	}
	same(t, "days, class and error", got, "[4 4 failed no sku 1 5 5 rejected no sku 2]")
}

func TestCSVRunsNoFormula(t *testing.T) {
	t.Parallel()
	s := storetest.SQLite(t).Open(t)
	cells := [][2]string{
		{"=CMD()", "'=CMD()"}, {" +1", "' +1"}, {"@a", "'@a"}, {"\t-1", `\t-1`}, {`a;"=1`, `a;'"=1`}, {"a\r\n=1\xff", `a\r\n=1\xff`},
		{"9007199254740993", "'9007199254740993"}, {`{"a":-1}`, `{"a":-1}`},
	}
	var values []string
	for _, c := range cells {
		values = append(values, c[0])
	}
	aside(t, s, values...)
	rows := storetest.Must(csv.NewReader(strings.NewReader(export(t, s, "", dlq.ExportOptions{CSV: true}))).ReadAll())
	for i, c := range cells {
		same(t, rows[0][12], rows[i+1][12], c[1])
	}
}

func TestCSVInventsNoTimestamp(t *testing.T) {
	t.Parallel()
	s := storetest.SQLite(t).Open(t)
	const line = `{"topic":"t","partition":0,"offset":0,"timestamp":"1969-12-31T23:59:59.999Z","value":"v"}`
	done := storetest.Must(dlq.ImportFile(t.Context(), strings.NewReader(line), "f", s, dlq.ImportOptions{}))
	rows := storetest.Must(csv.NewReader(strings.NewReader(export(t, s, done.Spill, dlq.ExportOptions{CSV: true}))).ReadAll())
	same(t, rows[0][1], rows[1][1], "")
}

func TestImportOfATopic(t *testing.T) {
	t.Parallel()
	ctx, s, k := t.Context(), storetest.SQLite(t).Open(t), testserver.Embedded(t)
	topic, client := k.Topic(t, 1, nil), k.Client(t)
	log := storetest.Must(kafka.Open(ctx, kafka.Config{Connection: kafka.Connection{Brokers: k.Addrs}}))
	defer log.Close()
	produce := func(n int) {
		for range n {
			storetest.Must(client.ProduceSync(ctx, &kgo.Record{Topic: topic, Value: []byte("v")}).First())
		}
	}
	read := func(spill string) (dlq.Imported, error) {
		return dlq.ImportTopics(ctx, log, s, []string{topic}, dlq.ImportOptions{Spill: spill})
	}
	_, err := dlq.ImportTopics(ctx, log, s, []string{topic + "x"}, dlq.ImportOptions{})
	refused(t, err, nil, "Did you mean --topic "+topic)
	same(t, "spills after a misspelt topic", storetest.Must(s.Spills(ctx)), "[]")

	produce(3)
	done := storetest.Must(read(""))
	same(t, "letters without headers", []any{done.Spill == topic, done.Letters, done.Unexplained}, "[true 3 3]")
	produce(4)
	expired := kadm.Offsets{}
	expired.AddOffset(topic, 0, 5, -1)
	storetest.Must(k.Admin(t).DeleteRecords(ctx, expired))
	done = storetest.Must(read(""))
	same(t, "new and lost", []any{done.Letters, done.Lost}, "[2 2]")

	from := storetest.Must(drain.ParsePosition("earliest"))
	_, err = drain.Run(ctx, log, s, drain.Options{Topics: []string{topic}, From: from})
	refused(t, err, drain.ErrUsage, "imported dead letters")
	storetest.Must(drain.Run(ctx, log, s, drain.Options{Spill: "copy", Topics: []string{topic}, From: from}))
	_, err = read("copy")
	refused(t, err, dlq.ErrOtherKind, "drained")

	storetest.Exec(t, store.Of(s), "UPDATE spillway_staged SET record_key = record_value")
	produce(1)
	_, err = read("")
	refused(t, err, nil, "created again")
	same(t, "staged in all", storetest.Must(s.Ledger(ctx, topic)).Staged, "5")
}
