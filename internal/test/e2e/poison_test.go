//go:build unix

package e2e

import (
	"encoding/json"
	"maps"
	"testing"

	"github.com/spillway/spillway"
	"github.com/spillway/spillway/internal/demo/orders"
	"github.com/spillway/spillway/internal/record/jsonl"
)

type deadLetter struct {
	ID, Error string
	Class     spillway.Class
}

func (s *shell) deadLetters() []deadLetter {
	s.t.Helper()
	var list struct {
		Letters []deadLetter `json:"dead_letters"`
	}
	s.run(0, "dlq", "list", "--json").decode(&list)
	return list.Letters
}

// shown returns the record of a dead letter.
func (s *shell) shown(id string) spillway.Record {
	s.t.Helper()
	var letter struct{ Record json.RawMessage }
	s.run(0, "dlq", "show", id, "--json").decode(&letter)
	r, err := jsonl.ParseRecord(letter.Record)
	must(s.t, err)
	return r
}

func TestPoisonIsSetAsideAndRedrivenInOrder(t *testing.T) {
	t.Parallel()
	for name, redrive := range map[string]func(*incident){
		"now": func(in *incident) { in.run(0, "dlq", "redrive", "--all", "--to", in.service.URL) },
		"by the next replay": func(in *incident) {
			in.run(0, "dlq", "redrive", "--all")
			in.run(0, in.replay()...)
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			onEachStore(t, func(t *testing.T, s store) {
				const n, dead = 2000, 3
				in := newIncident(t, s, n, orders.Spec{Keys: 40, Poison: []int64{consumed, 900, 1500}})
				poison, held := poisonAndHeld(in)
				if len(poison) != dead || held == 0 {
					t.Fatalf("the backlog has %d poison orders, with %d behind them", len(poison), held)
				}
				deadTopic := in.kafka.Topic(t, 2, nil)
				in.run(0, in.drain()...)
				want := states{spillway.Dead: dead, spillway.Held: held, spillway.Delivered: n - dead - held}
				in.run(3, in.replay("--dlq-topic", deadTopic)...).wantLedger(want)
				// Another run neither tries them nor publishes them again.
				in.run(3, in.replay("--dlq-topic", deadTopic)...).wantLedger(want)
				if c := in.service.Counts(); c.Orders != consumed+want[spillway.Delivered] || c.Rejected != dead {
					t.Fatalf("the service saw %+v, but the ledger is %v", c, want)
				}

				inTable := map[string]string{}
				for _, letter := range in.deadLetters() {
					original := poison[letter.ID]
					if shown := in.shown(letter.ID); !shown.Equal(&original) || letter.Class != spillway.Rejected {
						t.Errorf("dead letter %+v is %+v, want rejected and %+v", letter, shown, original)
					}
					wantText(t, letter.Error, "422", "unknown SKU "+orders.NewSKU)
					inTable[string(original.Key)] = string(original.Value)
				}
				published, inTopic := readTopic(t, in.kafka, deadTopic), map[string]string{}
				for _, r := range published {
					inTopic[string(r.Key)] = string(r.Value)
				}
				if len(inTable) != dead || len(published) != dead || !maps.Equal(inTable, inTopic) {
					t.Errorf("the table has %v\nthe topic has %d records: %v", inTable, len(published), inTopic)
				}

				in.service.Fix()
				redrive(in)
				in.run(0, "status", "--json").wantLedger(states{spillway.Delivered: n})
				if repeats, left := in.wantStock().Repeats, in.deadLetters(); repeats != 0 || len(left) != 0 {
					t.Errorf("%d repeats; dead letters left: %v", repeats, left)
				}
			})
		})
	}
}

// poisonAndHeld reads the topic, and returns its poison orders by ID and how many orders follow them in their keys.
func poisonAndHeld(in *incident) (poison map[string]spillway.Record, held int64) {
	poison, poisoned := map[string]spillway.Record{}, map[string]bool{}
	for _, r := range readTopic(in.t, in.kafka, in.topic.Name) {
		var order orders.Order
		must(in.t, json.Unmarshal(r.Value, &order))
		if poisoned[order.Key] {
			held++
		} else if order.SKU == orders.NewSKU {
			poison[r.ID().String()], poisoned[order.Key] = r, true
		}
	}
	return poison, held
}
