package rabbitmqtarget

import (
	"cmp"
	"context"
	"fmt"
	"net/url"
	"slices"
	"strings"

	"github.com/spillway/spillway/internal/broker/rabbitmq/rabbitconn"
	"github.com/spillway/spillway/internal/text"
)

// routes are a virtual host's exchanges and bindings, as the management API has them.
type routes struct {
	exchanges []exchange
	bindings  []binding
}

type exchange struct {
	Name      string         `json:"name"`
	Type      string         `json:"type"`
	Arguments map[string]any `json:"arguments"`
	Policy    string         `json:"policy"`
	// alternate gets what no binding takes.
	alternate string
}

type binding struct {
	Source      string `json:"source"`
	Destination string `json:"destination"`
	Kind        string `json:"destination_type"`
	Key         string `json:"routing_key"`
}

func readRoutes(ctx context.Context, client *rabbitconn.Client) (*routes, error) {
	r := &routes{}
	if err := client.Ask(ctx, "exchanges", "?disable_stats=true", &r.exchanges); err != nil {
		return nil, err
	}
	alternates := map[string]string{"": ""}
	for i := range r.exchanges {
		e := &r.exchanges[i]
		if _, asked := alternates[e.Policy]; !asked {
			var policy struct {
				Definition map[string]any `json:"definition"`
			}
			if err := client.Ask(ctx, "policies", "/"+url.PathEscape(e.Policy), &policy); err != nil {
				return nil, fmt.Errorf("policy %s of exchange %s cannot be read, which takes the tag policymaker: %w", text.Safe(e.Policy), text.Safe(e.Name), err)
			}
			alternates[e.Policy], _ = policy.Definition["alternate-exchange"].(string)
		}
		own, _ := e.Arguments["alternate-exchange"].(string)
		e.alternate = cmp.Or(own, alternates[e.Policy])
	}
	return r, client.Ask(ctx, "bindings", "", &r.bindings)
}

func (r *routes) exchange(name string) exchange {
	if i := slices.IndexFunc(r.exchanges, func(e exchange) bool { return e.Name == name }); i >= 0 {
		return r.exchanges[i]
	}
	return exchange{}
}

// queues returns those to which an exchange sends a message with this key, or with any key if it is nil.
// It is not certain where an exchange on the way goes by something other than the key.
func (r *routes) queues(from string, key *string) (queues []string, certain bool) {
	certain = true
	for way, i := []string{from}, 0; i < len(way); i++ {
		e, matched := r.exchange(way[i]), false
		visit := func(name string) {
			if !slices.Contains(way, name) {
				way = append(way, name)
			}
		}
		for _, b := range r.bindings {
			if b.Source != way[i] {
				continue
			}
			switch {
			case key == nil, e.Type == "fanout":
			case e.Type == "direct" && b.Key != *key, e.Type == "topic" && !topicMatches(words(b.Key), words(*key)):
				continue
			case e.Type != "direct" && e.Type != "topic":
				certain = false
			}
			matched = true
			if b.Kind == "queue" {
				queues = append(queues, b.Destination)
			} else {
				visit(b.Destination)
			}
		}
		if e.alternate != "" && (key == nil || !matched) {
			visit(e.alternate)
		}
	}
	slices.Sort(queues)
	return slices.Compact(queues), certain
}

func words(key string) []string {
	if key == "" {
		return nil
	}
	return strings.Split(key, ".")
}

// topicMatches applies a topic binding, in which * stands for one word and # for any number of them.
func topicMatches(pattern, key []string) bool {
	// matches[n] means that the pattern so far matches the key's first n words.
	matches := make([]bool, len(key)+1)
	matches[0] = true
	for _, word := range pattern {
		next := make([]bool, len(matches))
		for n := range next {
			if word == "#" {
				next[n] = matches[n] || n > 0 && next[n-1]
			} else {
				next[n] = n > 0 && matches[n-1] && (word == "*" || word == key[n-1])
			}
		}
		matches = next
	}
	return matches[len(key)]
}
