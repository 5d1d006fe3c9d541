package evidence

import (
	"cmp"
	"maps"
	"regexp"
	"slices"
	"strings"
	"sync"
	"unicode"

	"github.com/hbollon/go-edlib"
)

// The settings that are judged, by the Java client's names.
const (
	pollRecords    = "max.poll.records"
	pollInterval   = "max.poll.interval.ms"
	fetchMinBytes  = "fetch.min.bytes"
	fetchMaxWait   = "fetch.max.wait.ms"
	sessionTimeout = "session.timeout.ms"
	heartbeat      = "heartbeat.interval.ms"
	groupID        = "group.id"
	groupProtocol  = "group.protocol"
	assignors      = "partition.assignment.strategy"
	applicationID  = "application.id"
)

var (
	numberNames = []string{pollRecords, pollInterval, fetchMinBytes, fetchMaxWait, sessionTimeout, heartbeat}
	// clientNames ends with some that only show the file to be a consumer's.
	clientNames = slices.Concat(numberNames, []string{groupID, groupProtocol, assignors, applicationID},
		strings.Fields(`bootstrap.servers enable.auto.commit auto.offset.reset key.deserializer value.deserializer`))
	// bootNames are the properties of spring.kafka.consumer that are not named as the client's. bootShares are the others.
	bootNames  = map[string]string{"maxpollinterval": pollInterval, "fetchminsize": fetchMinBytes, "fetchmaxwait": fetchMaxWait, "heartbeatinterval": heartbeat}
	bootShares = []string{pollRecords, groupID}

	// namesBySpelling has each name without its separators.
	namesBySpelling = func() map[string]string {
		names := maps.Clone(bootNames)
		names["fetchwaitmaxms"] = fetchMaxWait // librdkafka's
		for _, name := range clientNames {
			names[squash(name)] = name
		}
		return names
	}()
)

// dialect is a client's defaults and names.
type dialect struct {
	owner    string
	defaults map[string]int64
	// renamed holds its own names, by the Java client's.
	renamed     map[string]string
	cooperative string
}

var (
	// javaDialect has the defaults from Kafka 3.0 on.
	javaDialect = &dialect{
		owner:       "the Java client",
		defaults:    map[string]int64{pollRecords: 500, pollInterval: 300_000, fetchMinBytes: 1, fetchMaxWait: 500, sessionTimeout: 45_000, heartbeat: 3000},
		cooperative: "Move to CooperativeStickyAssignor, in two rolling restarts.",
	}
	streamsDialect = &dialect{
		owner:    "Kafka Streams",
		defaults: map[string]int64{pollRecords: 1000, pollInterval: 300_000, fetchMinBytes: 1, fetchMaxWait: 500, sessionTimeout: 45_000, heartbeat: 3000},
	}
	librdkafkaDialect = &dialect{
		owner:       "librdkafka",
		defaults:    map[string]int64{pollInterval: 300_000, fetchMinBytes: 1, fetchMaxWait: 500, sessionTimeout: 45_000, heartbeat: 3000},
		renamed:     map[string]string{fetchMaxWait: "fetch.wait.max.ms"},
		cooperative: "Move to cooperative-sticky. Stop the whole group for that, since its members cannot mix the two kinds.",
	}
)

// place is where a framework takes a consumer's settings.
type place struct {
	// prefix matches the end of what is before the setting's name. Its group, if any, names one consumer.
	prefix *regexp.Regexp
	// boot means that Spring Boot's names are taken there. Otherwise the client's are, and only with dots.
	boot, streams bool
}

func underSpring(prefix string) *regexp.Regexp {
	return regexp.MustCompile(`(?:^|\.)spring\.` + strings.NewReplacer(".", `\.`, "-", `[-._]?`, "NAME", `(.+)`).Replace(prefix) + `$`)
}

// places are Spring's. A later one overrides an earlier one.
var places = []place{
	{prefix: underSpring("kafka.properties")},
	{prefix: underSpring("kafka.consumer"), boot: true},
	{prefix: underSpring("kafka.consumer.properties")},
	{prefix: underSpring("cloud.stream.kafka.(binder).configuration")},
	{prefix: underSpring("cloud.stream.kafka.(binder).consumer-properties")},
	{prefix: underSpring("cloud.stream.kafka.default.consumer.configuration")},
	{prefix: underSpring("cloud.stream.kafka.bindings.NAME.consumer.configuration")},
	{prefix: underSpring("kafka.(streams).properties(?:.main)?(?:.consumer)?"), streams: true},
	{prefix: underSpring("cloud.stream.kafka.(streams).binder.(?:configuration|consumer-properties)(?:.main)?(?:.consumer)?"), streams: true},
}

var (
	// fillers are the words of a prefix that name no consumer.
	fillers = strings.Fields(`spring cloud stream kafka consumer consumers properties props config configuration settings default override main
		mp messaging incoming connector smallrye-kafka smallrye services binders environment env spec template containers data stringdata args command`)
	// otherParty is a prefix whose settings have a consumer's names, but are not a consumer's.
	otherParty     = regexp.MustCompile(`(?:^|[.-])(?:producers?|admin|outgoing|zookeeper|(?:restore|global)\.consumer|rocketmq|rabbitmq|group(?:\.\w+)*\.m(?:in|ax)|group\.(?:consumer|share|streams))(?:\.|$)`)
	springPrefix   = regexp.MustCompile(`(?:^|\.)spring\.(?:kafka|cloud\.stream)(?:\.|$)`)
	relatedKey     = regexp.MustCompile(`maxpoll|pollinterval|pollrecords|sessiontimeout|heartbeat|fetchmin|fetchmaxwait|rebalancetimeout|maxprocessingtime`)
	librdkafkaKeys = regexp.MustCompile(`rdkafka|(?:queuedminmessages|queuedmaxmessageskbytes|fetchwaitmaxms|enableautooffsetstore|enablepartitioneof|saslmechanisms|metadatabrokerlist|sslcalocation|statisticsintervalms)$`)
	javaKeys       = regexp.MustCompile(`(?:maxpollrecords|(?:key|value)deserializer)$`)
	dotNetKey      = regexp.MustCompile(`(?:MaxPollInterval|SessionTimeout|HeartbeatInterval)Ms$`)
	// plainName takes megabytes to compile, which no other command should pay at its start.
	plainName = sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(`^[\pL\d_.%@#:&|!()\[\] -]{1,120}$`) })
)

// squash leaves the letters and digits of a name, in lower case, which is how Spring compares names.
func squash(s string) string {
	return strings.Map(func(c rune) rune {
		if unicode.IsLetter(c) || unicode.IsDigit(c) {
			return unicode.ToLower(c)
		}
		return -1
	}, s)
}

// quotable returns a name, unless it is so odd that it may be something else.
func quotable(name string) string {
	if plainName().MatchString(name) {
		return name
	}
	return "(a name that is not shown)"
}

// setting is a pair that bears on a consumer.
type setting struct {
	pair
	// name is the Java client's. It is empty for a key that looks like a consumer's, but is not understood.
	name string
	// scope names the consumer, from the outside in. It inherits from each scope that its own begins with.
	scope []string
	// rank decides between two keys for one setting.
	rank int
	// ranked means that the rank is Spring's own, and no guess.
	ranked, streams bool
	// ignored means that Spring does not pass it on to the client.
	ignored bool
	// verbatim means that Spring passes the value on as it is, so that it can have no unit.
	verbatim bool
}

// tails returns each place in a key at which a setting's name could begin.
func tails(key string) (starts []int) {
	for i := max(0, len(key)-64); i < len(key); i++ {
		if i == 0 || strings.IndexByte(`._-["`, key[i-1]) >= 0 && strings.IndexByte(`._-["`, key[i]) < 0 {
			starts = append(starts, i)
		}
	}
	return starts
}

// dotted puts a prefix in lower case, with dots for its brackets and for the underscores of a variable.
func dotted(prefix string) string {
	return strings.Join(strings.FieldsFunc(strings.ToLower(prefix), func(c rune) bool { return strings.ContainsRune(`._[]":`, c) }), ".")
}

func scopeOf(prefix string) []string {
	return slices.DeleteFunc(strings.Split(prefix, "."), func(word string) bool { return word == "" || slices.Contains(fillers, word) })
}

// understand says what a pair sets, and for which consumer. ok is false if it has nothing to do with one.
func understand(p pair) (s setting, ok bool) {
	s.pair = p
	starts := tails(p.key)
	i := slices.IndexFunc(starts, func(start int) bool { return namesBySpelling[squash(p.key[start:])] != "" })
	if i < 0 {
		return s, isRelated(p)
	}
	prefix, written := strings.TrimSuffix(dotted(p.key[:starts[i]]), "-"), strings.Trim(p.key[starts[i]:], `]"`)
	s.name = namesBySpelling[squash(written)]
	isVariable, isBoots := written == strings.ToUpper(written), bootNames[squash(written)] != ""
	for rank, place := range places {
		m := place.prefix.FindStringSubmatchIndex(prefix)
		if m == nil {
			continue
		}
		s.scope, s.rank, s.ranked, s.streams = scopeOf(prefix[:m[0]]), rank, true, place.streams
		if strings.Contains(prefix[m[0]:], "spring.cloud.") && !place.streams {
			s.scope = append(s.scope, "binder")
		}
		if len(m) > 2 {
			s.scope = slices.Compact(append(s.scope, prefix[m[2]:m[3]]))
		}
		if place.boot {
			s.ignored = !isBoots && !slices.Contains(bootShares, s.name) || !isVariable && strings.Contains(written, ".")
		} else {
			s.ignored = written != s.name && written != strings.ToUpper(strings.ReplaceAll(s.name, ".", "_"))
			s.verbatim = true
		}
		return s, !s.ignored || isJudged(s.name)
	}
	if isAnotherParty(prefix) {
		return s, false
	}
	if spring := springPrefix.FindStringIndex(prefix); spring != nil {
		s.scope, s.ignored = scopeOf(prefix[:spring[0]]), true
		return s, isJudged(s.name)
	}
	s.scope, s.rank = scopeOf(prefix), strings.Count(prefix, ".")+min(len(prefix), 1)
	if len(s.scope) > 0 && (isBoots || s.name == applicationID) { // Such a name may be any library's, in any unit.
		s.name = ""
		return s, isRelated(p)
	}
	return s, true
}

// isAnotherParty goes by what follows the word kafka, since an application's name may stand before it.
func isAnotherParty(prefix string) bool {
	return otherParty.MatchString(prefix[max(0, strings.LastIndex(prefix, "kafka")):])
}

func isJudged(name string) bool {
	return slices.Contains(numberNames, name) || name == assignors || name == groupProtocol
}

// isRelated reports whether a pair that is not understood may be meant for a consumer's poll, fetch or session.
func isRelated(p pair) bool {
	key := squash(p.key)
	if isAnotherParty(dotted(p.key)) {
		return false
	}
	stem := relatedKey.FindStringIndex(key)
	if stem != nil && (stem[0] == 0 || strings.Contains(key, "kafka") || strings.Contains(key, "consumer")) || strings.Contains(key+" "+squash(p.value), "maxpoll") {
		return true
	}
	return slices.ContainsFunc(tails(p.key), func(start int) bool {
		tail := squash(p.key[start:])
		return slices.ContainsFunc(numberNames, func(name string) bool {
			name = squash(name)
			return max(len(name)-len(tail), len(tail)-len(name)) <= 1 && edlib.OSADamerauLevenshteinDistance(tail, name) == 1
		})
	})
}

func (d *dialect) nameOf(name string) string { return cmp.Or(d.renamed[name], name) }
