package evidence

import (
	"cmp"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/samber/lo"
)

// maxConsumers bounds the consumers, times the profiles, that are judged.
const maxConsumers = 1000

// config is the settings that bear on lag, of each consumer in some files.
type config struct {
	consumers []*consumerConfig
	// dialect is nil unless a key shows which client the files are for.
	dialect *dialect
}

// consumerConfig is what one consumer runs with, in one profile.
type consumerConfig struct {
	// about names it, and is empty for the only one.
	about           []string
	values          map[string]value
	streams, logged bool
	// ignored are the keys that Spring does not pass on, unknown those that are not understood,
	// and replaced the settings that are given twice.
	ignored, unknown, replaced []string
	// supposed means that values has the ignored keys' too, as if the application read them itself.
	supposed bool
	// inherited means that other consumers add to these settings, so that there may be none that has only these.
	inherited bool
}

type value struct {
	text string
	// fallback means that it is a placeholder's default, which the environment may replace.
	fallback bool
	// recent means that only a recent Spring Boot knows its key.
	recent bool
	// verbatim means that the client gets it as it is, and so takes no unit.
	verbatim bool
}

// layer is a document with the profile in which it applies. The profile "" always does.
type layer struct {
	profile  string
	pairs    []pair
	settings []setting
}

var (
	profileKey  = regexp.MustCompile(`spring(?:configactivateon(?:profile|cloudplatform)|profiles)\d?$`)
	activeKey   = regexp.MustCompile(`springprofilesactive$`)
	quarkusKey  = regexp.MustCompile(`^%([\w,-]+)\.(.*)`)
	placeholder = regexp.MustCompile(`\$\{([^${}:]*)(:-?([^${}]*))?\}`)
)

// newConfig finds each consumer in the documents. Of two documents, the later overrides the earlier.
func newConfig(documents []document) (*config, error) {
	c := &config{}
	var layers []layer
	for _, d := range documents {
		if d.line == 0 {
			layers = append(layers, layersOf(d)...)
			continue
		}
		if len(d.pairs) > 0 {
			block := consumersIn(layersOf(d))[0]
			block.logged, block.about = true, []string{fmt.Sprintf("logged at line %d", d.line)}
			c.consumers, c.dialect = append(c.consumers, block), javaDialect
		}
	}
	profiles := [][]string{{""}}
	for _, l := range layers {
		if l.profile != "" {
			profiles = append(profiles, []string{"", l.profile})
		}
		for _, p := range l.pairs {
			key := squash(p.key)
			if active := splitList(p.value); activeKey.MatchString(key) && len(active) > 1 {
				profiles = append(profiles, append([]string{""}, active...))
			}
			if springPrefix.MatchString(dotted(p.key)) || javaKeys.MatchString(key) {
				c.dialect = javaDialect
			} else if c.dialect == nil && (librdkafkaKeys.MatchString(key) || dotNetKey.MatchString(p.key)) {
				c.dialect = librdkafkaDialect
			}
		}
	}
	profiles = lo.UniqBy(profiles, func(names []string) string { return strings.Join(names, ",") })
	scopes := lo.Uniq(lo.FlatMap(layers, func(l layer, _ int) []string {
		return lo.Map(l.settings, func(s setting, _ int) string { return strings.Join(s.scope, ".") })
	}))
	if len(c.consumers)+len(profiles)*max(1, len(scopes)) > maxConsumers {
		return nil, fmt.Errorf("it has over %s and profiles, which is the limit; give the settings of one application", plural(maxConsumers, "consumer"))
	}
	for _, active := range profiles {
		for _, found := range consumersIn(lo.Filter(layers, func(l layer, _ int) bool { return slices.Contains(active, l.profile) })) {
			if len(active) > 1 {
				found.about = append(found.about, "profile "+quotable(strings.Join(active[1:], " and ")))
			} else if len(profiles) > 1 {
				found.about = append(found.about, "no profile")
			}
			c.consumers = append(c.consumers, found)
		}
	}
	if len(c.consumers) == 0 {
		return nil, errors.New("it holds no setting of a Kafka consumer; give properties or YAML with keys such as max.poll.records, or a log with the client's ConsumerConfig values")
	}
	return c, nil
}

func splitList(s string) []string {
	return lo.Compact(lo.Map(strings.Split(s, ","), func(item string, _ int) string { return strings.TrimSpace(item) }))
}

// layersOf returns a document once for each profile that it names. Quarkus names a profile in each key instead.
func layersOf(d document) (layers []layer) {
	var profiles []string
	byProfile := map[string]*layer{"": {}}
	order := []string{""}
	for _, p := range d.pairs {
		profile := ""
		if m := quarkusKey.FindStringSubmatch(p.key); m != nil {
			profile, p.key = m[1], m[2]
		} else if profileKey.MatchString(squash(p.key)) {
			profiles = append(profiles, splitList(p.value)...)
		}
		if byProfile[profile] == nil {
			byProfile[profile], order = &layer{profile: profile}, append(order, profile)
		}
		l := byProfile[profile]
		l.pairs = append(l.pairs, p)
		if s, ok := understand(p); ok {
			l.settings = append(l.settings, s)
		}
	}
	for _, profile := range order {
		l := *byProfile[profile]
		if profile != "" || len(profiles) == 0 {
			layers = append(layers, l)
			continue
		}
		for _, l.profile = range profiles {
			layers = append(layers, l)
		}
	}
	return layers
}

// consumersIn returns the consumers that some layers set up together.
func consumersIn(layers []layer) (consumers []*consumerConfig) {
	var settings, replaced []setting
	variables := map[string]string{}
	for _, l := range layers {
		earlier := map[string]setting{}
		for _, s := range l.settings {
			place := fmt.Sprint(s.name, s.scope, s.ignored)
			before, ok := earlier[place]
			if ok && isJudged(s.name) && before.value != s.value && (before.rank == s.rank || !before.ranked || !s.ranked) &&
				!strings.Contains(before.value+s.value, "${") {
				replaced = append(replaced, s)
			}
			earlier[place] = s
		}
		settings = append(settings, l.settings...)
		for _, p := range l.pairs {
			variables[squash(p.key)] = p.value
		}
	}
	// A scope that only has a group's name or an address runs with the settings around it.
	scopes := lo.Filter(settings, func(s setting, _ int) bool { return isJudged(s.name) || s.name == "" || s.name == applicationID })
	if len(scopes) == 0 {
		scopes = slices.Clone(settings[:min(1, len(settings))])
	}
	slices.SortStableFunc(scopes, func(a, b setting) int { return cmp.Compare(len(a.scope), len(b.scope)) })
	scopes = lo.UniqBy(scopes, func(s setting) string { return strings.Join(s.scope, ".") })
	slices.SortStableFunc(settings, func(a, b setting) int {
		return cmp.Or(cmp.Compare(len(a.scope), len(b.scope)), cmp.Compare(a.rank, b.rank))
	})
	for _, owner := range scopes {
		applies := func(s setting, _ int) bool { return within(owner.scope, s.scope) }
		own := lo.Filter(settings, applies)
		for _, supposed := range []bool{false, true} {
			c := newConsumer(own, variables, supposed)
			c.replaced = lo.Uniq(lo.Map(lo.Filter(replaced, applies), func(s setting, _ int) string { return s.name }))
			c.inherited = slices.ContainsFunc(scopes, func(s setting) bool { return len(s.scope) > len(owner.scope) && within(s.scope, owner.scope) })
			if len(owner.scope) > 0 {
				c.about = []string{"under " + quotable(strings.Join(owner.scope, "."))}
			}
			consumers = append(consumers, c)
			if len(c.ignored) == 0 {
				break
			}
		}
	}
	return consumers
}

// within reports whether a scope is the outer one, or lies in it.
func within(scope, outer []string) bool {
	return len(outer) <= len(scope) && slices.Equal(outer, scope[:len(outer)])
}

// newConsumer applies settings in order.
func newConsumer(settings []setting, variables map[string]string, supposed bool) *consumerConfig {
	c := &consumerConfig{values: map[string]value{}, supposed: supposed}
	meant := map[string]value{}
	c.streams = slices.ContainsFunc(settings, func(s setting) bool { return s.streams || s.name == applicationID })
	for _, s := range settings {
		switch {
		case s.name == "":
			c.unknown = append(c.unknown, quotable(s.key))
		case s.ignored:
			c.ignored, meant[s.name] = append(c.ignored, quotable(s.key)), resolve(s.value, variables)
		case c.streams && !s.streams && strings.Contains(dotted(s.key), "spring.kafka.consumer"): // Those are the listeners'.
		default:
			v := resolve(s.value, variables)
			v.recent = strings.HasSuffix(squash(s.key), "springkafkaconsumermaxpollinterval")
			v.verbatim = s.verbatim
			c.values[s.name] = v
		}
	}
	if supposed {
		c.values = lo.Assign(c.values, meant)
	}
	c.unknown, c.ignored = lo.Uniq(c.unknown), lo.Uniq(c.ignored)
	return c
}

// resolve fills in ${NAME} and ${NAME:default} from the files' own keys. One that it cannot fill in stays.
func resolve(s string, variables map[string]string) (v value) {
	for range 8 {
		m := placeholder.FindStringSubmatchIndex(s)
		if m == nil || len(s) > 4096 {
			break
		}
		filling, ok := variables[squash(s[m[2]:m[3]])]
		if !ok || strings.Contains(filling, s[m[0]:m[1]]) { // KEY=${KEY:5} takes the variable of that name from outside.
			if m[4] < 0 {
				break
			}
			filling, v.fallback = s[m[6]:m[7]], true
		}
		s = s[:m[0]] + filling + s[m[1]:]
	}
	v.text = strings.TrimSpace(s)
	return v
}
